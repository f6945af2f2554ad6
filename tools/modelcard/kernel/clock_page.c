/* A card's clock is a register, and so has the time at which it is read. Here a load from its page faults, and
 * the handler carries the load out. */
#include "kernel/clock_page.h"

#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "card/card.h"
#include "kernel/device.h"
#include "kernel/process.h"

/* The provider unmaps each page, so a later entry for an address replaces an earlier one. */
enum { PAGES = 1024 };
static struct {
    u64 address;
    int device;
} pages[PAGES];
static u32 page_count;
static struct sigaction next_handler;

/* Gives `value` to the x86-64 instruction that loads 32 bits into a register. False for any other. */
static bool finish_load(greg_t *registers, u32 value)
{
    static const int by_number[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                    REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    const u8 *next = (const u8 *)registers[REG_RIP];
    const u8 rex = (*next & 0xf8) == 0x40 ? *next++ : 0;
    if (*next++ != 0x8b) return false;
    const u8 modrm = *next++, mode = modrm >> 6;
    const u8 base = (modrm & 7) == 4 ? *next++ & 7 : modrm & 7; /* 4 means that a SIB byte follows. */
    registers[by_number[(rex & 4) << 1 | (modrm >> 3 & 7)]] = value;
    registers[REG_RIP] = (greg_t)next + (mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0);
    return true;
}

static void on_fault(int signal, siginfo_t *info, void *context)
{
    const u64 address = (u64)info->si_addr;
    const u32 count = __atomic_load_n(&page_count, __ATOMIC_ACQUIRE);
    for (u32 age = 1; age <= count && age <= PAGES && info->si_code == SEGV_ACCERR; age++) {
        const u32 index = (count - age) % PAGES;
        if (address - pages[index].address >= sizeof(u64)) continue;
        const u64 cycles = core_clock(&ports[pages[index].device]);
        const u32 half = address == pages[index].address ? cycles >> 32 : cycles;
        if (finish_load(((ucontext_t *)context)->uc_mcontext.gregs, htobe32(half))) return;
        break;
    }
    /* The fault is the program's own. It comes again, to the handler that was there before. */
    sigaction(signal, &next_handler, NULL);
}

static void *map_faulting(int device)
{
    void *page = raw_mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) return page;
    if (!page_count)
        sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, &next_handler);
    pages[page_count % PAGES].address = (u64)page;
    pages[page_count % PAGES].device = device;
    __atomic_store_n(&page_count, page_count + 1, __ATOMIC_RELEASE);
    return page;
}

/* The stepper refreshes this one every so often. It writes to a mapping of its own, since the provider
 * unmaps its view before it closes the device. */
static void *map_refreshed(int device)
{
    static int files[DEVICES];
    if (!me->clock_pages[device]) {
        files[device] = memfd_create("modelcard", MFD_CLOEXEC);
        if (files[device] < 0 || ftruncate(files[device], PAGE)) return MAP_FAILED;
        void *page = raw_mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, files[device], 0);
        if (page == MAP_FAILED) return page;
        me->clock_pages[device] = (u64)page;
        update_clocks(me);
    }
    return raw_mmap(NULL, PAGE, PROT_READ, MAP_SHARED, files[device], 0);
}

void *map_core_clock(int device) { return me->stepper ? map_refreshed(device) : map_faulting(device); }
