/* Registers host memory and dma-bufs. */
#include <errno.h>
#include <sys/mman.h>

#include "common/witness.h"
#include "kernel/object.h"
#include "kernel/verbs.h"

static int check_access(u32 access)
{
    enum { FLUSH = 3 << 8, KNOWN = (1 << 10) - 1, OPTIONAL = (1 << 30) - (1 << 20) };
    if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) && !(access & IBV_ACCESS_LOCAL_WRITE))
        return EINVAL;
    if (access & ~(KNOWN | OPTIONAL)) return EINVAL;
    return access & FLUSH ? EOPNOTSUPP : 0;
}

/* Faults the pages in, as pinning would. A kernel before 5.14 cannot, and says EINVAL. */
static bool populate(u64 start, u64 length, bool writable)
{
    enum { POPULATE_READ = 22, POPULATE_WRITE };
    return !madvise(PTR(start & -PAGE), length + start % PAGE, writable ? POPULATE_WRITE : POPULATE_READ) ||
           errno == EINVAL;
}

static int create_mr(int fd, const struct mr_request *request, u64 address, u64 mapped, struct object **out)
{
    const u32 access = request->access;
    const bool on_demand = access & IBV_ACCESS_ON_DEMAND;
    struct object *pd = object_get(fd, request->pd, PD);
    if (!pd || !request->length || (address ^ request->iova) % PAGE) return EINVAL;
    const int error = check_access(access);
    if (error) return error;
    if (!on_demand && (address > -(u64)PAGE || request->length > -(u64)PAGE - address)) return EINVAL;
    if (!on_demand && !populate(address, request->length, access & IBV_ACCESS_LOCAL_WRITE)) return EFAULT;

    struct object *mr = object_create(fd, MR, pd);
    if (!mr) return ENOMEM;
    mr->buffer = address;
    mr->mr = (struct mr){.iova = request->iova, .length = request->length, .access = access, .mapped = mapped};
    witness(self, "mr",
            "\"device\":\"mlx5_%d\",\"bytes\":%lu,\"access\":%u,\"relaxed_ordering\":%s,\"on_demand\":%s,\"dmabuf\":%s",
            mr->device, request->length, access, json_bool(access & IBV_ACCESS_RELAXED_ORDERING), json_bool(on_demand),
            json_bool(mapped));
    *out = mr;
    return 0;
}

int register_mr(int fd, const struct mr_request *request, struct object **out)
{
    return create_mr(fd, request, request->start, 0, out);
}

/* Any descriptor that can be mapped will do, such as a memfd. */
int register_dmabuf_mr(int fd, int dmabuf, const struct mr_request *request, struct object **out)
{
    const u64 in_page = request->start % PAGE, mapped = in_page + request->length;
    u8 *mapping = raw_mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, request->start - in_page);
    if (mapping == MAP_FAILED) return EINVAL;
    const int error = create_mr(fd, request, (u64)mapping + in_page, mapped, out);
    if (error) munmap(mapping, mapped);
    return error;
}
