/* Decodes the commands that exist only as an ioctl. For the others, EPROTONOSUPPORT sends libibverbs to write().
 * The ABI's numbers are spelled out, since the kernel headers of older distributions lack some. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "card/mkey.h"
#include "kernel/device.h"
#include "kernel/efa.h"
#include "kernel/file.h"
#include "kernel/mlx5.h"
#include "kernel/pci.h"
#include "kernel/uverbs.h"
#include "kernel/verbs.h"

/* `data` holds a small input or a handle, and otherwise a pointer. */
struct attribute {
    u16 id, length, flags, reserved;
    u64 data;
};

struct call {
    u16 length, object, method, count;
    u64 reserved;
    u32 driver, padding;
    struct attribute attributes[];
};

#define METHOD(object, method) ((object) << 16 | (method))
enum { DRIVER_IDS = 0x1000, VALID_OUTPUT = 2 };
enum {
    GET_CONTEXT = METHOD(0, 3),
    QUERY_GID_ENTRY = METHOD(0, 6),
    GET_DATA_DIRECT_PATH = METHOD(0, DRIVER_IDS + 1),
    REG_DMABUF_MR = METHOD(7, 4),
    ASYNC_EVENT_ALLOC = METHOD(16, 0),
    DEVX_OTHER = METHOD(DRIVER_IDS, DRIVER_IDS),
    UAR_ALLOC = METHOD(DRIVER_IDS + 8, DRIVER_IDS),
    UAR_DESTROY = METHOD(DRIVER_IDS + 8, DRIVER_IDS + 1),
};

static struct attribute *find_attribute(struct call *call, u16 id)
{
    for (int index = 0; index < call->count; index++)
        if (call->attributes[index].id == id) return &call->attributes[index];
    return NULL;
}

static u64 input(struct call *call, u16 id)
{
    const struct attribute *attribute = find_attribute(call, id);
    return attribute ? attribute->data : 0;
}

static void output(struct call *call, u16 id, const void *bytes, size_t length)
{
    struct attribute *attribute = find_attribute(call, id);
    if (!attribute) return;
    if (attribute->length) memcpy(PTR(attribute->data), bytes, MIN(length, attribute->length));
    attribute->flags |= VALID_OUTPUT;
}

static void output_number(struct call *call, u16 id, u64 value) { output(call, id, &value, sizeof value); }

static void output_handle(struct call *call, u16 id, u64 handle)
{
    struct attribute *attribute = find_attribute(call, id);
    if (attribute) attribute->data = handle;
}

static int get_context(const struct file *file, struct call *call)
{
    enum { NUM_COMP_VECTORS, CORE_SUPPORT, DRIVER_IN = DRIVER_IDS, DRIVER_OUT };
    enum { OPTIONAL_MR_ACCESS = 1 }; /* Without it, libibverbs drops relaxed ordering. */
    if (ports[file->device].efa) {
        struct efa_context context;
        const int error = efa_query_context(&ports[file->device], input(call, DRIVER_IN), &context);
        if (error) return error;
        output(call, DRIVER_OUT, &context, sizeof context);
    } else {
        struct mlx5_ib_alloc_ucontext_resp context;
        mlx5_query_context((const void *)input(call, DRIVER_IN), &context);
        output(call, DRIVER_OUT, &context, sizeof context);
    }
    output_number(call, NUM_COMP_VECTORS, COMP_VECTORS);
    output_number(call, CORE_SUPPORT, OPTIONAL_MR_ACCESS);
    return 0;
}

static int async_event_alloc(struct file *file, struct call *call)
{
    enum { HANDLE };
    file->async_file = file_open_events();
    if (file->async_file < 0) return errno;
    output_handle(call, HANDLE, file->async_file);
    return 0;
}

static int query_gid_entry(const struct file *file, struct call *call)
{
    enum { PORT, INDEX, FLAGS, ENTRY };
    struct ibv_gid_entry entry;
    const int error = query_gid(&ports[file->device], input(call, PORT), input(call, INDEX), &entry);
    if (!error) output(call, ENTRY, &entry, sizeof entry);
    return error;
}

static int reg_dmabuf_mr(int fd, struct call *call)
{
    enum { HANDLE, PD_HANDLE, OFFSET, LENGTH, IOVA, DMABUF, ACCESS, LKEY, RKEY, MLX5_ACCESS = DRIVER_IDS };
    enum { DATA_DIRECT = 1 };
    if ((u32)input(call, MLX5_ACCESS) & ~DATA_DIRECT) return EINVAL;
    const struct mr_request request = {
        .pd = input(call, PD_HANDLE),
        .access = input(call, ACCESS),
        .start = input(call, OFFSET),
        .length = input(call, LENGTH),
        .iova = input(call, IOVA),
        .data_direct = input(call, MLX5_ACCESS) & DATA_DIRECT,
    };
    struct object *mr;
    const int error = register_dmabuf_mr(fd, input(call, DMABUF), &request, &mr);
    if (error) return error;
    output_handle(call, HANDLE, handle_of(mr));
    output_number(call, LKEY, mkey_of(mr));
    output_number(call, RKEY, mkey_of(mr));
    return 0;
}

static int get_data_direct_path(const struct file *file, struct call *call)
{
    enum { PATH = DRIVER_IDS };
    const struct attribute *room = find_attribute(call, PATH);
    const struct pci_function *function = pci_data_direct_of(file->device);
    char path[sizeof function->path + 1];
    if (!room) return EINVAL;
    if (!function) return ENODEV;
    const int length = sprintf(path, "/%s", function->path) + 1;
    if (length > room->length) return ENOSPC;
    output(call, PATH, path, length);
    return 0;
}

/* The driver passes this query on from any context, with DEVX or without. Zeros claim no capability. */
static int devx_other(const struct file *file, struct call *call)
{
    enum { COMMAND = DRIVER_IDS, ANSWER, QUERY_HCA_CAP = 0x100 };
    const struct attribute *command = find_attribute(call, COMMAND);
    struct attribute *answer = find_attribute(call, ANSWER);
    if (ports[file->device].efa) return EPROTONOSUPPORT;
    if (!command || !answer || command->length <= sizeof command->data) return EINVAL;
    if (be16toh(*(const u16 *)PTR(command->data)) != QUERY_HCA_CAP) return EINVAL;
    memset(PTR(answer->data), 0, answer->length);
    answer->flags |= VALID_OUTPUT;
    return 0;
}

static int uar_alloc(int fd, struct call *call)
{
    enum { HANDLE = DRIVER_IDS, TYPE, MMAP_OFFSET, MMAP_LENGTH, PAGE_ID };
    u32 id;
    u64 offset;
    const int error = mlx5_alloc_uar(fd, &id, &offset);
    if (error) return error;
    output_handle(call, HANDLE, id);
    output_number(call, MMAP_OFFSET, offset);
    output_number(call, MMAP_LENGTH, PAGE);
    output_number(call, PAGE_ID, id);
    return 0;
}

static int uar_destroy(struct call *call)
{
    enum { HANDLE = DRIVER_IDS };
    mlx5_free_uar(input(call, HANDLE));
    return 0;
}

int uverbs_ioctl(int fd, void *command)
{
    struct call *call = command;
    struct file *file = file_get(fd, UVERBS_FILE);
    switch (METHOD(call->object, call->method)) {
    case GET_CONTEXT: return get_context(file, call);
    case ASYNC_EVENT_ALLOC: return async_event_alloc(file, call);
    case QUERY_GID_ENTRY: return query_gid_entry(file, call);
    case GET_DATA_DIRECT_PATH: return get_data_direct_path(file, call);
    case REG_DMABUF_MR: return reg_dmabuf_mr(fd, call);
    case DEVX_OTHER: return devx_other(file, call);
    case UAR_ALLOC: return uar_alloc(fd, call);
    case UAR_DESTROY: return uar_destroy(call);
    default: return EPROTONOSUPPORT;
    }
}
