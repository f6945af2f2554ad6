/* What the GPUs' kernel driver, which is in the preloaded library, offers to the vendors' libraries. */
#pragma once
#include "common/pci_place.h"

enum { GPUS = 32 };
enum vendor { CUDA, ROCM };

struct gpu {
    enum vendor vendor;
    bool is_coherent, maps_peers;
    bool exports_dmabuf;
    u64 memory;
    struct pci_place pci;
};

/* Fills `list`, which has room for GPUS, with one vendor's GPUs, and says how many there are. */
EXPORT int modelcard_gpus(enum vendor vendor, const struct gpu **list);

struct allocation {
    const struct gpu *gpu;
    const void *owner;
    u64 block; /* The start of the whole pages that hold it. */
    u64 address, size;
    u8 *contents; /* Where the driver reaches the byte at `address`. */
};

/* The allocation starts `lead` bytes into its block. False if the GPU is full. */
EXPORT bool modelcard_gpu_allocate(const struct gpu *gpu, const void *owner, u64 lead, u64 size, u64 *address);
EXPORT bool modelcard_gpu_free(u64 address);
EXPORT void modelcard_gpu_free_all(const void *owner);
EXPORT u64 modelcard_gpu_free_bytes(const struct gpu *gpu);

/* Finds the allocation whose block holds `address`. */
EXPORT bool modelcard_gpu_find(u64 address, struct allocation *out);

/* A dma-buf for whole pages of one block, or -1. */
EXPORT int modelcard_gpu_export(u64 address, u64 size);

static inline bool range_holds(u64 start, u64 end, u64 address, u64 size)
{
    return address >= start && address <= end && size <= end - address;
}

/* The hardware knows only of pages, so it reaches a little past each end of an allocation. */
static inline bool pages_hold(const struct allocation *a, u64 address, u64 size)
{
    return range_holds(a->address & -PAGE, page_up(a->address + a->size), address, size);
}
