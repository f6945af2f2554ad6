/* A device's counters in sysfs. */
#pragma once

void put_counters(int device);

/* Brings a file up to date, if it is a counter. `path` is below the device's folder. */
void refresh_counter(int device, const char *path);
