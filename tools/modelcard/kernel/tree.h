/* Writes the folder that stands for /sys. Nothing is ever truncated, since another process may be
 * reading or writing the same. */
#pragma once
#include <limits.h>

#include "common/util.h"

extern char tree_root[PATH_MAX / 2];

/* While a thread has this set, its files replace the old ones by a rename, and so may be shorter. */
extern __thread bool tree_replaces;

/* These make tree_root/folder/name, and the folders above it. */
PRINTF(3) void put(const char *folder, const char *name, const char *format, ...);
void put_bytes(const char *folder, const char *name, const void *bytes, size_t length);

/* `target` is below tree_root too. The link is relative, as the kernel's are. */
void put_link(const char *folder, const char *name, const char *target);
