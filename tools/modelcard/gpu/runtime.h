/* What the vendors' libraries have in common. */
#pragma once
#include "gpu/driver.h"

/* Keeps the GPUs that `choice`, the text of a variable such as CUDA_VISIBLE_DEVICES, names. NULL keeps all. */
int keep_visible(const struct gpu **list, int count, const char *choice);

/* Where the driver reaches a range of GPU memory, or NULL if it is not inside one allocation. */
void *device_bytes(u64 address, u64 size);

/* The same for a pointer that may also be to the host's memory. */
void *any_bytes(u64 address, u64 size);

struct error_text {
    int code;
    const char *name, *text;
};

/* `table` ends with an entry that has no name, which stands for every other code. */
const struct error_text *describe_error(const struct error_text *table, int code);
