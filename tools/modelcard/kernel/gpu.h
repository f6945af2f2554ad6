/* This host's GPUs, from MODELCARD_GPUS, and their memory as the RDMA driver sees it. */
#pragma once
#include "gpu/driver.h"

/* gpu.c. Valid after pci_enumerate. */
extern struct gpu gpus[GPUS];
extern int gpu_count;

void gpus_parse(void);
bool peer_memory_is_loaded(void);

/* gpu_memory.c */

/* The pages of a block, in a mapping that outlives the allocation, or MAP_FAILED. */
void *gpu_map(u64 address, u64 length);

struct gpu_dmabuf {
    u64 magic, serial; /* The serial tells the allocation from a later one at its address. */
    u64 address, size;
    const struct gpu *gpu;
};

/* False unless `fd` is a GPU's dma-buf. */
bool gpu_dmabuf_read(int fd, struct gpu_dmabuf *out);
bool gpu_dmabuf_is_live(const struct gpu_dmabuf *dmabuf);
