#include "kernel/doze.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernel/trap.h"

/* All the UARs are side by side, so that one fault and one call change the protection of them all. */
enum { PAGES = 4096 };
static u8 *uars;
static bool used[PAGES], writable = true;
static u32 rung;

u64 doze_after_ns(void)
{
    const char *text = setting("MODELCARD_DOZE_US", NULL);
    if (!text) return UINT64_MAX;
    char *end;
    const long us = strtol(text, &end, 10);
    if (*end || us < 0 || us > INT32_MAX) die("MODELCARD_DOZE_US takes a whole number, such as 0");
    return 1000 * us;
}

void doze_wake(void)
{
    if (!__atomic_exchange_n(&rung, 1, __ATOMIC_SEQ_CST)) syscall(SYS_futex, &rung, FUTEX_WAKE_PRIVATE, 1);
}

/* The store is made again on return. The card need not wait for it, since the doorbell's record was written first. */
static bool on_store(greg_t *registers, u32 offset, u32 cookie)
{
    const int error = errno;
    (void)registers, (void)offset, (void)cookie;
    if (mprotect(uars, PAGES * PAGE, PROT_READ | PROT_WRITE)) return false;
    __atomic_store_n(&writable, true, __ATOMIC_SEQ_CST);
    doze_wake();
    errno = error;
    return true;
}

void *doze_map_uar(void)
{
    if (!uars) {
        void *all = raw_mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (all == MAP_FAILED) return all;
        madvise(all, PAGES * PAGE, MADV_NOHUGEPAGE);
        __atomic_store_n(&uars, all, __ATOMIC_SEQ_CST);
        doze_wake(); /* So that the card protects them. */
    }
    u32 place = 0;
    while (used[place])
        if (++place == PAGES) die("too many UARs for MODELCARD_DOZE_US");
    used[place] = true;
    trap_add(uars + place * PAGE, on_store, 0);
    return uars + place * PAGE;
}

bool doze_unmap_uar(void *page)
{
    const u64 place = ((u64)page - (u64)uars) / PAGE;
    if (!uars || place >= PAGES) return false;
    used[place] = false;
    return true;
}

void doze_prepare(void)
{
    __atomic_store_n(&rung, 0, __ATOMIC_SEQ_CST);
    u8 *all = __atomic_load_n(&uars, __ATOMIC_SEQ_CST);
    if (all && __atomic_exchange_n(&writable, false, __ATOMIC_SEQ_CST)) mprotect(all, PAGES * PAGE, PROT_READ);
}

void doze(struct timespec longest) { syscall(SYS_futex, &rung, FUTEX_WAIT_PRIVATE, 0, &longest); }
