/* Registers host memory, GPU memory and dma-bufs. */
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/witness.h"
#include "kernel/device.h"
#include "kernel/efa.h"
#include "kernel/file.h"
#include "kernel/gpu.h"
#include "kernel/object.h"
#include "kernel/verbs.h"

/* The memory behind an MR. */
struct backing {
    u64 address; /* Where the card reaches it. */
    u64 mapped;  /* The length of a mapping that was made for it, or 0. */
    bool dmabuf, data_direct;
    const struct gpu *gpu;
};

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

static void witness_mr(const struct object *mr, const struct backing *backing)
{
    const u32 access = mr->mr.access;
    char gpu[32] = "null";
    if (backing->gpu) sprintf(gpu, "\"0000:%02x:00.0\"", backing->gpu->pci.bus);
    witness(self, "mr",
            "\"device\":\"%s\",\"bytes\":%lu,\"access\":%u,\"relaxed_ordering\":%s,\"on_demand\":%s,\"dmabuf\":%s,"
            "\"gpu\":%s,\"data_direct\":%s",
            port_of(mr)->name, mr->mr.length, access, json_bool(access & IBV_ACCESS_RELAXED_ORDERING),
            json_bool(access & IBV_ACCESS_ON_DEMAND), json_bool(backing->dmabuf), gpu, json_bool(backing->data_direct));
}

static int create_mr(int fd, const struct mr_request *request, const struct backing *backing, struct object **out)
{
    const u32 access = request->access;
    const u64 address = backing->address;
    const bool on_demand = access & IBV_ACCESS_ON_DEMAND;
    /* The kernel finds no pages behind a GPU's pointer. On demand, it does not look until the card does. */
    const bool pageless = backing->gpu && !backing->mapped;
    struct object *pd = object_get(fd, request->pd, PD);
    if (!pd || !request->length || (address ^ request->iova) % PAGE) return EINVAL;
    int error = check_access(access);
    if (!error && is_efa(pd)) error = efa_check_mr(port_of(pd), access, request->length);
    if (error) return error;
    if (!on_demand && (address > -(u64)PAGE || request->length > -(u64)PAGE - address)) return EINVAL;
    if (!on_demand && (pageless || !populate(address, request->length, access & IBV_ACCESS_LOCAL_WRITE))) return EFAULT;

    struct object *mr = object_create(fd, MR, pd);
    if (!mr) return ENOMEM;
    mr->buffer = address;
    mr->mr = (struct mr){.iova = request->iova, .length = request->length, .access = access,
                         .mapped = backing->mapped, .unpageable = pageless};
    port_of(mr)->reaches_gpu |= !!backing->gpu;
    witness_mr(mr, backing);
    *out = mr;
    return 0;
}

static u64 mapped_length(const struct mr_request *request) { return request->start % PAGE + request->length; }

/* `mapping` starts at the page of the request's first byte, and belongs to the MR from here on. */
static int create_mapped_mr(int fd, const struct mr_request *request, u8 *mapping, struct backing backing,
                            struct object **out)
{
    if (mapping == MAP_FAILED) return EINVAL;
    backing.address = (u64)mapping + request->start % PAGE;
    backing.mapped = mapped_length(request);
    const int error = create_mr(fd, request, &backing, out);
    if (error) munmap(mapping, backing.mapped);
    return error;
}

/* The kernel asks a peer-memory module only for pages that it has failed to pin. */
int register_mr(int fd, const struct mr_request *request, struct object **out)
{
    struct allocation a;
    const bool on_gpu = modelcard_gpu_find(request->start, &a);
    const struct backing backing = {.address = request->start, .gpu = on_gpu ? a.gpu : NULL};
    if (!on_gpu || request->access & IBV_ACCESS_ON_DEMAND || !peer_memory_is_loaded() ||
        !pages_hold(&a, request->start, request->length))
        return create_mr(fd, request, &backing, out);
    return create_mapped_mr(fd, request, gpu_map(request->start & -PAGE, mapped_length(request)), backing, out);
}

/* Besides a GPU's dma-buf, any descriptor that can be mapped will do, such as a memfd. */
int register_dmabuf_mr(int fd, int dmabuf, const struct mr_request *request, struct object **out)
{
    enum {
        ALLOWED = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
                  IBV_ACCESS_RELAXED_ORDERING
    };
    const u64 first_page = request->start & -PAGE, length = mapped_length(request);
    struct backing backing = {.dmabuf = true, .data_direct = request->data_direct};
    struct gpu_dmabuf range;
    if (request->access & ~ALLOWED || (request->start ^ request->iova) % PAGE) return EINVAL;
    if (request->data_direct && request->iova % PAGE) return EOPNOTSUPP;
    if (request->data_direct && !ports[file_get(fd, UVERBS_FILE)->device].data_direct) return EINVAL;
    if (!gpu_dmabuf_read(dmabuf, &range)) {
        u8 *mapping = raw_mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, first_page);
        return create_mapped_mr(fd, request, mapping, backing, out);
    }
    if (!gpu_dmabuf_is_live(&range) || !range_holds(0, range.size, request->start, request->length)) return EINVAL;
    backing.gpu = range.gpu;
    return create_mapped_mr(fd, request, gpu_map(range.address + first_page, length), backing, out);
}
