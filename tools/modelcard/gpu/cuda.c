/* A stand-in for libcuda.so.1: devices, contexts and memory. The numbers are those of CUDA 12.9's cuda.h. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/runtime.h"

enum {
    SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED,
    NO_DEVICE = 100, INVALID_DEVICE, INVALID_CONTEXT = 201, OPERATING_SYSTEM = 304, NOT_FOUND = 500,
    CONTEXT_IS_DESTROYED = 709, NOT_SUPPORTED = 801,
};

#define TRY(call) do { const int error = (call); if (error) return error; } while (0)
#define REQUIRE(condition) TRY((condition) ? SUCCESS : INVALID_VALUE)

struct context {
    int device, users;
};

static const struct gpu *gpus[GPUS];
static int gpu_count;
static struct context primaries[GPUS];
static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread struct context *current;

static int check_init(void) { return gpu_count ? SUCCESS : NOT_INITIALIZED; }

static int check_device(int device)
{
    TRY(check_init());
    return device >= 0 && device < gpu_count ? SUCCESS : INVALID_DEVICE;
}

static int check_context(void)
{
    TRY(check_init());
    return !current ? INVALID_CONTEXT : current->users ? SUCCESS : CONTEXT_IS_DESTROYED;
}

static void find_gpus(void)
{
    gpu_count = keep_visible(gpus, modelcard_gpus(CUDA, gpus), getenv("CUDA_VISIBLE_DEVICES"));
    for (int device = 0; device < gpu_count; device++) primaries[device].device = device;
}

EXPORT int cuInit(unsigned flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    REQUIRE(!flags);
    pthread_once(&once, find_gpus);
    return gpu_count ? SUCCESS : NO_DEVICE;
}

EXPORT int cuDriverGetVersion(int *version)
{
    REQUIRE(version);
    *version = 12090;
    return SUCCESS;
}

EXPORT int cuDeviceGetCount(int *count)
{
    TRY(check_init());
    REQUIRE(count);
    *count = gpu_count;
    return SUCCESS;
}

EXPORT int cuDeviceGet(int *device, int ordinal)
{
    TRY(check_device(ordinal));
    REQUIRE(device);
    *device = ordinal;
    return SUCCESS;
}

EXPORT int cuDeviceGetName(char *name, int length, int device)
{
    TRY(check_device(device));
    REQUIRE(name && length > 0);
    snprintf(name, length, "Model CUDA GPU");
    return SUCCESS;
}

EXPORT int cuDeviceGetPCIBusId(char *text, int length, int device)
{
    TRY(check_device(device));
    REQUIRE(text && length > 0);
    return snprintf(text, length, "0000:%02X:00.0", gpus[device]->pci.bus) < length ? SUCCESS : INVALID_VALUE;
}

EXPORT int cuDeviceGetByPCIBusId(int *device, const char *text)
{
    unsigned domain, bus, slot;
    TRY(check_init());
    REQUIRE(device && text);
    if (sscanf(text, "%x:%x:%x", &domain, &bus, &slot) != 3) {
        domain = 0;
        REQUIRE(sscanf(text, "%x:%x", &bus, &slot) == 2);
    }
    for (int index = 0; index < gpu_count; index++)
        if (!domain && !slot && bus == gpus[index]->pci.bus) return cuDeviceGet(device, index);
    return INVALID_DEVICE;
}

EXPORT int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    enum {
        INTEGRATED = 18, PCI_BUS_ID = 33, PCI_DEVICE_ID, UNIFIED_ADDRESSING = 41, PCI_DOMAIN_ID = 50,
        GPU_DIRECT_RDMA_SUPPORTED = 116, GPU_DIRECT_RDMA_WRITES_ORDERING = 118, DMA_BUF_SUPPORTED = 124,
    };
    enum { ORDERING_OWNER = 100 };
    TRY(check_device(device));
    REQUIRE(value);
    switch (attribute) {
    case INTEGRATED:
    case PCI_DEVICE_ID:
    case PCI_DOMAIN_ID: *value = 0; return SUCCESS;
    case PCI_BUS_ID: *value = gpus[device]->pci.bus; return SUCCESS;
    case UNIFIED_ADDRESSING:
    case GPU_DIRECT_RDMA_SUPPORTED: *value = 1; return SUCCESS;
    case GPU_DIRECT_RDMA_WRITES_ORDERING: *value = ORDERING_OWNER; return SUCCESS;
    case DMA_BUF_SUPPORTED: *value = gpus[device]->exports_dmabuf; return SUCCESS;
    default: return INVALID_VALUE;
    }
}

EXPORT int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    TRY(check_device(device));
    REQUIRE(bytes);
    *bytes = gpus[device]->memory;
    return SUCCESS;
}

/* A context's memory goes with its last user. */
static int release(struct context *context)
{
    pthread_mutex_lock(&contexts_lock);
    const bool held = context->users;
    if (held && !--context->users) modelcard_gpu_free_all(context);
    pthread_mutex_unlock(&contexts_lock);
    return held ? SUCCESS : INVALID_CONTEXT;
}

/* This does not make the context current. */
EXPORT int cuDevicePrimaryCtxRetain(struct context **context, int device)
{
    TRY(check_device(device));
    REQUIRE(context);
    pthread_mutex_lock(&contexts_lock);
    primaries[device].users++;
    pthread_mutex_unlock(&contexts_lock);
    *context = &primaries[device];
    return SUCCESS;
}

EXPORT int cuDevicePrimaryCtxRelease_v2(int device)
{
    TRY(check_device(device));
    return release(&primaries[device]);
}

/* It is never freed, since another thread may still have it as its current one. */
EXPORT int cuCtxCreate_v2(struct context **context, unsigned flags, int device)
{
    (void)flags;
    TRY(check_device(device));
    REQUIRE(context);
    if (!(*context = malloc(sizeof **context))) return OUT_OF_MEMORY;
    **context = (struct context){.device = device, .users = 1};
    current = *context;
    return SUCCESS;
}

EXPORT int cuCtxDestroy_v2(struct context *context)
{
    TRY(check_init());
    REQUIRE(context);
    if (current == context) current = NULL;
    return release(context);
}

EXPORT int cuCtxSetCurrent(struct context *context)
{
    TRY(check_init());
    current = context;
    return SUCCESS;
}

EXPORT int cuCtxGetCurrent(struct context **context)
{
    TRY(check_init());
    REQUIRE(context);
    *context = current;
    return SUCCESS;
}

EXPORT int cuCtxSynchronize(void) { return check_context(); }

EXPORT int cuMemGetInfo_v2(size_t *free_bytes, size_t *total)
{
    TRY(check_context());
    if (free_bytes) *free_bytes = modelcard_gpu_free_bytes(gpus[current->device]);
    if (total) *total = gpus[current->device]->memory;
    return SUCCESS;
}

/* The real driver cuts small allocations from a larger block, so they start no 2 MiB page, and may start none. */
EXPORT int cuMemAlloc_v2(u64 *address, size_t size)
{
    enum { SMALLEST_OF_ITS_OWN = 3 << 20, SMALL_ALIGNMENT = 512 };
    TRY(check_context());
    REQUIRE(address && size);
    const u64 lead = size >= SMALLEST_OF_ITS_OWN ? 0 : size % PAGE ? SMALL_ALIGNMENT : PAGE;
    return modelcard_gpu_allocate(gpus[current->device], current, lead, size, address) ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT int cuMemFree_v2(u64 address)
{
    TRY(check_context());
    REQUIRE(!address || modelcard_gpu_free(address));
    return SUCCESS;
}

EXPORT int cuMemsetD8_v2(u64 address, unsigned char value, size_t size)
{
    TRY(check_context());
    void *bytes = device_bytes(address, size);
    REQUIRE(bytes || !size);
    if (size) memset(bytes, value, size);
    return SUCCESS;
}

static int copy(void *to, const void *from, size_t size)
{
    TRY(check_context());
    REQUIRE((to && from) || !size);
    if (size) memmove(to, from, size);
    return SUCCESS;
}

EXPORT int cuMemcpyHtoD_v2(u64 to, const void *from, size_t size) { return copy(device_bytes(to, size), from, size); }
EXPORT int cuMemcpyDtoH_v2(void *to, u64 from, size_t size) { return copy(to, device_bytes(from, size), size); }
EXPORT int cuMemcpy(u64 to, u64 from, size_t size) { return copy(any_bytes(to, size), any_bytes(from, size), size); }

EXPORT int cuMemcpyDtoD_v2(u64 to, u64 from, size_t size)
{
    return copy(device_bytes(to, size), device_bytes(from, size), size);
}

/* perftest insists on finding these, but calls them only for other kinds of memory. */
EXPORT int cuMemAllocHost_v2(void) { return NOT_SUPPORTED; }
EXPORT int cuMemFreeHost(void) { return NOT_SUPPORTED; }
EXPORT int cuMemAllocManaged(void) { return NOT_SUPPORTED; }

/* Every copy here is synchronous already. */
EXPORT int cuPointerSetAttribute(const void *value, int attribute, u64 address)
{
    enum { SYNC_MEMOPS = 6 };
    TRY(check_context());
    REQUIRE(value && attribute == SYNC_MEMOPS && device_bytes(address, 1));
    return SUCCESS;
}

/* The dma-buf starts at `address`. */
EXPORT int cuMemGetHandleForAddressRange(int *fd, u64 address, size_t size, int type, unsigned long long flags)
{
    enum { DMA_BUF_FD = 1, MAPPING_TYPE_PCIE = 1 };
    struct allocation a;
    TRY(check_context());
    REQUIRE(fd && type == DMA_BUF_FD && flags <= MAPPING_TYPE_PCIE && size && !((address | size) % PAGE));
    REQUIRE(modelcard_gpu_find(address, &a) && pages_hold(&a, address, size));
    if (!a.gpu->exports_dmabuf || (flags == MAPPING_TYPE_PCIE && !a.gpu->is_coherent)) return NOT_SUPPORTED;
    const int dmabuf = modelcard_gpu_export(address, size);
    if (dmabuf < 0) return OPERATING_SYSTEM;
    *fd = dmabuf;
    return SUCCESS;
}

#define ERROR(code, text) {code, "CUDA_ERROR_" #code, text}
static const struct error_text errors[] = {
    {SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "initialization error"),
    ERROR(NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(INVALID_DEVICE, "invalid device ordinal"),
    ERROR(INVALID_CONTEXT, "invalid device context"),
    ERROR(OPERATING_SYSTEM, "OS call failed or operation not supported on this OS"),
    ERROR(NOT_FOUND, "named symbol not found"),
    ERROR(CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR(NOT_SUPPORTED, "operation not supported"),
    {0},
};

EXPORT int cuGetErrorName(int code, const char **name)
{
    return name && (*name = describe_error(errors, code)->name) ? SUCCESS : INVALID_VALUE;
}

EXPORT int cuGetErrorString(int code, const char **text)
{
    return text && (*text = describe_error(errors, code)->text) ? SUCCESS : INVALID_VALUE;
}

/* Gives the newest form of a call, whichever version is asked for. */
EXPORT int cuGetProcAddress(const char *name, void **function, int version, u64 flags)
{
    (void)version, (void)flags;
    char newer[128];
    REQUIRE(name && function);
    snprintf(newer, sizeof newer, "%s_v2", name);
    if (!(*function = dlsym(RTLD_DEFAULT, newer))) *function = dlsym(RTLD_DEFAULT, name);
    return *function ? SUCCESS : NOT_FOUND;
}
