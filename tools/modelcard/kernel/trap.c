#include "kernel/trap.h"

#include <signal.h>
#include <sys/mman.h>

const int register_places[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                 REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};

/* The provider unmaps each page, so a later entry for an address replaces an earlier one. */
enum { PAGES = 1 << 14 };
static struct trap {
    u64 address;
    trap_handler *handler;
    u32 cookie;
} traps[PAGES];
static u32 trap_count;
static struct sigaction next_handler;

static void on_fault(int signal, siginfo_t *info, void *context)
{
    const u64 address = (u64)info->si_addr;
    const u32 count = __atomic_load_n(&trap_count, __ATOMIC_ACQUIRE);
    for (u32 age = 1; age <= count && age <= PAGES && info->si_code == SEGV_ACCERR; age++) {
        const struct trap *trap = &traps[(count - age) % PAGES];
        if (address - trap->address >= PAGE) continue;
        if (trap->handler(((ucontext_t *)context)->uc_mcontext.gregs, address % PAGE, trap->cookie)) return;
        break;
    }
    /* The fault is the program's own. It comes again, to the handler that was there before. */
    sigaction(signal, &next_handler, NULL);
}

void trap_add(void *page, trap_handler *handler, u32 cookie)
{
    const struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    if (!trap_count) sigaction(SIGSEGV, &action, &next_handler);
    traps[trap_count % PAGES] = (struct trap){(u64)page, handler, cookie};
    __atomic_store_n(&trap_count, trap_count + 1, __ATOMIC_RELEASE);
}

void *trap_map(trap_handler *handler, u32 cookie)
{
    void *page = raw_mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED) trap_add(page, handler, cookie);
    return page;
}
