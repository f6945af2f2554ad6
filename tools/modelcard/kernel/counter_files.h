/* A device's counters in sysfs. */
#pragma once
#include "common/fabric.h"

void put_counters(int device);

/* Brings a file up to date, if it is a counter. `path` is below the device's folder. */
void refresh_counter(int device, const char *path);

u64 counter_value(int device, int index);

/* `text` is a counter's name, and perhaps a colon and the probability that a packet raises it. */
void add_tick(struct port *port, const char *text);
