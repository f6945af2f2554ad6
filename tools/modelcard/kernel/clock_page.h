#pragma once

/* The page in which a program reads a device's core clock. */
void *map_core_clock(int device);
