/* Writes the folder that stands for /sys. Nothing is ever truncated or replaced, since another process may be
 * reading or writing the same. */
#pragma once
#include <limits.h>

#include "common/util.h"

extern char tree_root[PATH_MAX / 2];

/* These make tree_root/folder/name, and the folders above it. */
PRINTF(3) void put(const char *folder, const char *name, const char *format, ...);
void put_bytes(const char *folder, const char *name, const void *bytes, size_t length);

/* `target` is below tree_root too. The link is relative, as the kernel's are. */
void put_link(const char *folder, const char *name, const char *target);
