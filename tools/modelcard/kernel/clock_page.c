/* A card's clock is a register, and so has the time at which it is read. Here a load from its page faults, and
 * the handler carries the load out. */
#include "kernel/clock_page.h"

#include <sys/mman.h>
#include <unistd.h>

#include "card/card.h"
#include "kernel/device.h"
#include "kernel/process.h"
#include "kernel/trap.h"

/* Gives `value` to the x86-64 instruction that loads 32 bits into a register. False for any other. */
static bool finish_load(greg_t *registers, u32 value)
{
    const u8 *next = (const u8 *)registers[REG_RIP];
    const u8 rex = (*next & 0xf8) == 0x40 ? *next++ : 0;
    if (*next++ != 0x8b) return false;
    const u8 modrm = *next++, mode = modrm >> 6;
    const u8 base = (modrm & 7) == 4 ? *next++ & 7 : modrm & 7; /* 4 means that a SIB byte follows. */
    registers[register_places[(rex & 4) << 1 | (modrm >> 3 & 7)]] = value;
    registers[REG_RIP] = (greg_t)next + (mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0);
    return true;
}

static bool read_clock(greg_t *registers, u32 offset, u32 device)
{
    const u64 cycles = core_clock(&ports[device]);
    return offset < sizeof cycles && finish_load(registers, htobe32(offset ? cycles : cycles >> 32));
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

void *map_core_clock(int device) { return me->stepper ? map_refreshed(device) : trap_map(read_clock, device); }
