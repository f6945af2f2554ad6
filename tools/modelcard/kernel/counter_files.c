#include "kernel/counter_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel/device.h"
#include "kernel/process.h"
#include "kernel/tree.h"

/* A counter's path below the device's folder, or NULL if this kind of device lacks it. */
static const char *path_of(char *path, const struct port *port, size_t index)
{
    if (port->efa != (index >= FIRST_EFA_COUNTER) || index >= FIRST_OTHER_COUNTER) return NULL;
    sprintf(path, "%s%scounters/%s", index < FIRST_EFA_DEVICE_COUNTER ? "ports/1/" : "",
            index < FIRST_HW_COUNTER ? "" : "hw_", counter_names[index]);
    return path;
}

static void put_value(int device, const char *path, u64 value)
{
    char folder[64];
    sprintf(folder, "class/infiniband/%.15s", ports[device].name);
    put(folder, path, "%lu", value);
}

void put_counters(int device)
{
    enum { LIFESPAN_MS = 10 };
    char path[128];
    put_value(device, "ports/1/hw_counters/lifespan", LIFESPAN_MS);
    if (ports[device].efa) put_value(device, "hw_counters/lifespan", LIFESPAN_MS);
    for (size_t index = 0; index < LEN(counter_names); index++)
        if (path_of(path, &ports[device], index)) put_value(device, path, 0);
}

void add_tick(struct port *port, const char *text)
{
    const size_t length = strcspn(text, ":");
    struct tick *tick = port->ticks;
    while (tick->counter)
        if (++tick == port->ticks + TICKS) die("a port has at most %d counters that tick", TICKS);
    for (size_t index = 1; index < LEN(counter_names); index++)
        if (!strncmp(counter_names[index], text, length) && !counter_names[index][length]) tick->counter = index;
    tick->probability = text[length] ? atof(text + length + 1) : 0;
    if (!tick->counter || (text[length] && !(tick->probability > 0 && tick->probability <= 1)))
        die("\"%s\" cannot tick; give a counter, and perhaps a colon and a probability", text);
}

/* Draws for the packets that were sent since anyone last looked. */
static void draw(int device, int place, u64 packets)
{
    const struct tick *tick = &ports[device].ticks[place];
    const u64 before = __atomic_exchange_n(&fabric->ticked_packets[host][device][place], packets, __ATOMIC_RELAXED);
    u64 hits = 0;
    for (u64 packet = before; packet < packets; packet++) {
        u64 mixed = (packet + 1 + ((u64)host << 56 | (u64)device << 48 | (u64)place << 46)) * 0x9e3779b97f4a7c15ull;
        for (int round = 0; round < 2; round++) mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9ull;
        hits += tick->probability ? (mixed >> 11) * 0x1p-53 < tick->probability : packet % 100 == 99;
    }
    __atomic_add_fetch(&fabric->counters[host][device][tick->counter], hits, __ATOMIC_RELAXED);
}

u64 counter_value(int device, int index)
{
    fabric_map_once();
    const u64 *counters = fabric->counters[host][device];
    if (index == UNICAST_XMIT_PACKETS) return counters[XMIT_PACKETS] - counters[MULTICAST_XMIT_PACKETS];
    if (index == UNICAST_RCV_PACKETS) return counters[RCV_PACKETS] - counters[MULTICAST_RCV_PACKETS];
    for (int place = 0; place < TICKS; place++)
        if (index && ports[device].ticks[place].counter == index)
            draw(device, place, counters[ports[device].efa ? EFA_TX_PKTS : XMIT_PACKETS]);
    return counters[index] + (index == LINK_DOWNED ? ports[device].flaps : 0);
}

void refresh_counter(int device, const char *path)
{
    char known[128];
    for (size_t index = 0; index < LEN(counter_names); index++)
        if (path_of(known, &ports[device], index) && !strcmp(known, path))
            put_value(device, path, counter_value(device, index));
}
