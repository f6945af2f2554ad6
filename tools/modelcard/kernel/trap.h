/* Pages that stand for a card's registers. Each access faults, and a handler carries it out. */
#pragma once
#include <ucontext.h>

#include "common/util.h"

/* Returns false if the access is not one that a provider makes. */
typedef bool trap_handler(greg_t *registers, u32 offset, u32 cookie);

void *trap_map(trap_handler *handler, u32 cookie); /* Fails as mmap does. */

/* Where a register is in `greg_t`, by the number that instructions give it. */
extern const int register_places[16];

/* The same for a page that is mapped already, whenever its protection refuses an access. */
void trap_add(void *page, trap_handler *handler, u32 cookie);
