/* The core clock, as the stepper shows it in a mapped page. */
#include "card/card.h"
#include "card/dma.h"

void update_clocks(struct process *process)
{
    for (int device = 0; device < DEVICES; device++) {
        const u64 page = process->clock_pages[device];
        if (!page) continue;
        const u64 value = htobe64(core_clock(&process->ports[device]));
        if (process->pid == self) __atomic_store_n((u64 *)PTR(page), value, __ATOMIC_RELAXED);
        else dma_write(process->pid, page, &value, sizeof value);
    }
}
