#include "kernel/gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel/device.h"
#include "kernel/pci.h"

struct gpu gpus[GPUS];
int gpu_count;

/* One item of MODELCARD_GPUS. */
struct item {
    struct gpu gpu;
    bool has_vendor;
    int count, mebibytes;
};

static bool parse_field(struct item *item, const char *field)
{
    if (!strcmp(field, "cuda") || !strcmp(field, "rocm")) {
        item->gpu.vendor = strcmp(field, "cuda") ? ROCM : CUDA;
        item->has_vendor = true;
    } else if (!strcmp(field, "nodmabuf")) {
        item->gpu.exports_dmabuf = false;
    } else if (!strcmp(field, "coherent")) {
        item->gpu.is_coherent = true;
    } else if (!strcmp(field, "peermap")) {
        item->gpu.maps_peers = true;
    } else {
        return sscanf(field, "count=%d", &item->count) == 1 || sscanf(field, "memory=%d", &item->mebibytes) == 1 ||
               pci_parse_field(&item->gpu.pci, field);
    }
    return true;
}

static void add_item(char *text)
{
    struct item item = {.gpu = {.exports_dmabuf = true, .pci = FULL_SLOT}, .count = 1, .mebibytes = 1024};
    for (const char *field; (field = strsep(&text, ","));)
        if (!parse_field(&item, field))
            die("MODELCARD_GPUS has \"%s\", which is no field; see tools/modelcard/README.md", field);
    if (!item.has_vendor || item.mebibytes < 1) die("a GPU is cuda or rocm, and its memory must be positive");
    if (item.count > GPUS - gpu_count) die("a host has at most %d GPUs", GPUS);
    item.gpu.memory = (u64)item.mebibytes << 20;
    if (item.gpu.pci.numa >= numa_nodes) numa_nodes = item.gpu.pci.numa + 1;
    for (int copy = 0; copy < item.count; copy++) {
        gpus[gpu_count] = item.gpu;
        if (item.gpu.pci.absent) pci_add_empty(&item.gpu.pci);
        else pci_add_gpu(gpu_count++);
    }
}

void gpus_parse(void)
{
    char *list = strdup(setting("MODELCARD_GPUS", "")), *rest = list;
    for (char *text; (text = strsep(&rest, " \t\n;"));)
        if (*text) add_item(text);
    free(list);
}

bool peer_memory_is_loaded(void) { return strcmp(setting("MODELCARD_PEERMEM", "0"), "0"); }

int modelcard_gpus(enum vendor vendor, const struct gpu **list)
{
    pci_enumerate();
    int count = 0;
    for (const struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
        if (gpu->vendor == vendor) list[count++] = gpu;
    return count;
}
