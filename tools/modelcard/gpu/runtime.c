#include "gpu/runtime.h"

#include <stdlib.h>
#include <string.h>

/* As in the real drivers, the list ends at its first entry that is no GPU. */
int keep_visible(const struct gpu **list, int count, const char *choice)
{
    if (!choice) return count;
    const struct gpu *all[GPUS];
    memcpy(all, list, count * sizeof *list);
    int kept = 0;
    for (char *end;; choice = end + 1) {
        const long index = strtol(choice, &end, 10);
        if (end == choice || index < 0 || index >= count) return kept;
        if (all[index]) list[kept++] = all[index];
        all[index] = NULL;
        if (*end != ',') return kept;
    }
}

void *device_bytes(u64 address, u64 size)
{
    struct allocation a;
    if (!modelcard_gpu_find(address, &a) || !range_holds(a.address, a.address + a.size, address, size)) return NULL;
    return a.contents + (address - a.address);
}

void *any_bytes(u64 address, u64 size)
{
    struct allocation a;
    return modelcard_gpu_find(address, &a) ? device_bytes(address, size) : PTR(address);
}

const struct error_text *describe_error(const struct error_text *table, int code)
{
    while (table->name && table->code != code) table++;
    return table;
}
