/* The text of MODELCARD_DEVICES, which may be in a file that changes. */
#pragma once
#include "common/util.h"

/* As it was at the start. */
const char *device_list_text(void);

/* The file's path, or NULL if the devices are not from one that may change. */
const char *device_file(void);

bool device_file_has_changed(void);

/* The file's text without comments, for the caller to free, or NULL and errno. */
char *device_file_read(void);
