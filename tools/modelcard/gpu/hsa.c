/* A stand-in for libhsa-runtime64.so.1: the export of dma-bufs. The numbers are those of hsa.h. */
#include <unistd.h>

#include "gpu/runtime.h"

enum {
    SUCCESS, GENERIC_ERROR = 0x1000, INVALID_ARGUMENT, INVALID_ALLOCATION = 0x1003, OUT_OF_RESOURCES = 0x1008,
    RESOURCE_FREE = 0x100a, NOT_INITIALIZED,
};

static bool started;

EXPORT int hsa_init(void)
{
    started = true;
    return SUCCESS;
}

EXPORT int hsa_amd_portable_export_dmabuf(const void *pointer, size_t size, int *fd, u64 *offset)
{
    const u64 address = (u64)pointer;
    struct allocation a;
    if (!started) return NOT_INITIALIZED;
    if (!pointer || !size || !fd || !offset) return INVALID_ARGUMENT;
    if (!modelcard_gpu_find(address, &a) || a.gpu->vendor != ROCM || !pages_hold(&a, address, size))
        return INVALID_ALLOCATION;
    /* The runtime has no status of its own for a kernel driver that is too old. */
    if (!a.gpu->exports_dmabuf) return GENERIC_ERROR;
    const int dmabuf = modelcard_gpu_export(a.block, page_up(a.address + a.size) - a.block);
    if (dmabuf < 0) return OUT_OF_RESOURCES;
    *fd = dmabuf;
    *offset = address - a.block;
    return SUCCESS;
}

EXPORT int hsa_amd_portable_close_dmabuf(int fd) { return close(fd) ? RESOURCE_FREE : SUCCESS; }

/* As in the real runtime, a description starts with the status's name. */
#define STATUS(code, name, text) {code, name, name ": " text}
#define ERROR(code, text) STATUS(code, "HSA_STATUS_ERROR_" #code, text)
static const struct error_text statuses[] = {
    STATUS(SUCCESS, "HSA_STATUS_SUCCESS", "The call succeeded."),
    STATUS(GENERIC_ERROR, "HSA_STATUS_ERROR", "A generic error has occurred."),
    ERROR(INVALID_ARGUMENT, "An argument is not valid."),
    ERROR(INVALID_ALLOCATION, "The range is not inside an allocation."),
    ERROR(OUT_OF_RESOURCES, "A resource has run out."),
    ERROR(RESOURCE_FREE, "A resource could not be released."),
    ERROR(NOT_INITIALIZED, "The runtime has not been started."),
    {0},
};

EXPORT int hsa_status_string(int code, const char **text)
{
    return text && (*text = describe_error(statuses, code)->text) ? SUCCESS : INVALID_ARGUMENT;
}
