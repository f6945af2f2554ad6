/* Lets an idle card sleep until a doorbell, under MODELCARD_DOZE_US. Its UARs are then read-only, and the
 * fault of a store to one wakes it. */
#pragma once
#include "common/util.h"

/* How long the card must have been idle, or UINT64_MAX if it never dozes. */
u64 doze_after_ns(void);

/* The first is part of a command. The second is false for a page that is no such UAR. */
void *doze_map_uar(void);
bool doze_unmap_uar(void *page);

/* A doorbell after the first call ends the second, so the card must look at its queues between them. */
void doze_prepare(void);
void doze(struct timespec longest);

void doze_wake(void);
