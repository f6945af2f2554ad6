/* A stand-in for libamdhip64.so: devices and memory. The numbers are those of hip_runtime_api.h. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/runtime.h"

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, INVALID_MEMCPY_DIRECTION = 21, NO_DEVICE = 100, INVALID_DEVICE };

#define TRY(call) do { const int error = (call); if (error) return error; } while (0)
#define REQUIRE(condition) TRY((condition) ? SUCCESS : INVALID_VALUE)

int hsa_init(void);

static const struct gpu *gpus[GPUS];
static int gpu_count;
static __thread int current;

/* HIP chooses among the GPUs that HSA shows it, and takes CUDA's variable in place of its own. */
static void find_gpus(void)
{
    const char *choice = getenv("HIP_VISIBLE_DEVICES");
    hsa_init();
    const int shown = keep_visible(gpus, modelcard_gpus(ROCM, gpus), getenv("ROCR_VISIBLE_DEVICES"));
    gpu_count = keep_visible(gpus, shown, choice ? choice : getenv("CUDA_VISIBLE_DEVICES"));
}

/* Any call starts the runtime. */
static int start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_gpus);
    return gpu_count ? SUCCESS : NO_DEVICE;
}

static int check_device(int device)
{
    TRY(start());
    return device >= 0 && device < gpu_count ? SUCCESS : INVALID_DEVICE;
}

EXPORT int hipInit(unsigned flags)
{
    TRY(start());
    return flags ? INVALID_VALUE : SUCCESS;
}

EXPORT int hipGetDeviceCount(int *count)
{
    const int error = start();
    REQUIRE(count);
    *count = gpu_count;
    return error;
}

EXPORT int hipSetDevice(int device)
{
    TRY(check_device(device));
    current = device;
    return SUCCESS;
}

EXPORT int hipGetDevice(int *device)
{
    TRY(start());
    REQUIRE(device);
    *device = current;
    return SUCCESS;
}

EXPORT int hipDeviceGetName(char *name, int length, int device)
{
    TRY(check_device(device));
    REQUIRE(name && length > 0);
    snprintf(name, length, "Model ROCm GPU");
    return SUCCESS;
}

EXPORT int hipDeviceGetPCIBusId(char *text, int length, int device)
{
    TRY(check_device(device));
    REQUIRE(text && length > 0);
    return snprintf(text, length, "0000:%02x:00.0", gpus[device]->pci.bus) < length ? SUCCESS : INVALID_VALUE;
}

EXPORT int hipDeviceTotalMem(size_t *bytes, int device)
{
    TRY(check_device(device));
    REQUIRE(bytes);
    *bytes = gpus[device]->memory;
    return SUCCESS;
}

EXPORT int hipDeviceSynchronize(void) { return start(); }

EXPORT int hipMemGetInfo(size_t *free_bytes, size_t *total)
{
    TRY(start());
    if (free_bytes) *free_bytes = modelcard_gpu_free_bytes(gpus[current]);
    if (total) *total = gpus[current]->memory;
    return SUCCESS;
}

/* The real runtime cuts allocations from a larger block by pages, and a dma-buf is of the whole block. */
EXPORT int hipMalloc(void **pointer, size_t size)
{
    enum { LEAD = 3 * PAGE };
    u64 address = 0;
    TRY(start());
    REQUIRE(pointer);
    const bool done = !size || modelcard_gpu_allocate(gpus[current], NULL, LEAD, size, &address);
    *pointer = PTR(address);
    return done ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT int hipFree(void *pointer)
{
    TRY(start());
    REQUIRE(!pointer || modelcard_gpu_free((u64)pointer));
    return SUCCESS;
}

EXPORT int hipMemset(void *pointer, int value, size_t size)
{
    TRY(start());
    void *bytes = device_bytes((u64)pointer, size);
    REQUIRE(bytes || !size);
    if (size) memset(bytes, value, size);
    return SUCCESS;
}

/* The pointers decide the direction, whatever `kind` says. */
EXPORT int hipMemcpy(void *to, const void *from, size_t size, unsigned kind)
{
    enum { LAST_KIND = 4 };
    TRY(start());
    if (!size) return SUCCESS;
    if (kind > LAST_KIND) return INVALID_MEMCPY_DIRECTION;
    REQUIRE((to = any_bytes((u64)to, size)) && (from = any_bytes((u64)from, size)));
    memmove(to, from, size);
    return SUCCESS;
}

static const struct error_text errors[] = {
    {SUCCESS, "hipSuccess", "no error"},
    {INVALID_VALUE, "hipErrorInvalidValue", "invalid argument"},
    {OUT_OF_MEMORY, "hipErrorOutOfMemory", "out of memory"},
    {INVALID_MEMCPY_DIRECTION, "hipErrorInvalidMemcpyDirection", "invalid copy direction for memcpy"},
    {NO_DEVICE, "hipErrorNoDevice", "no ROCm-capable device is detected"},
    {INVALID_DEVICE, "hipErrorInvalidDevice", "invalid device ordinal"},
    {.text = "unknown error"},
};

EXPORT const char *hipGetErrorName(int code)
{
    const char *name = describe_error(errors, code)->name;
    return name ? name : "hipErrorUnknown";
}

EXPORT const char *hipGetErrorString(int code) { return describe_error(errors, code)->text; }
