#include "kernel/counter_files.h"

#include <stdio.h>
#include <string.h>

#include "kernel/device.h"
#include "kernel/process.h"
#include "kernel/tree.h"

/* A counter's path below the device's folder, or NULL if this kind of device lacks it. */
static const char *path_of(char *path, const struct port *port, size_t index)
{
    if (port->efa != (index >= FIRST_EFA_COUNTER)) return NULL;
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

static bool is_ticking(const char *counter)
{
    char word[68], list[1024];
    snprintf(word, sizeof word, ",%s,", counter);
    snprintf(list, sizeof list, ",%s,", setting("MODELCARD_TICK", ""));
    return strstr(list, word);
}

static u64 value_of(int device, size_t index)
{
    const u64 *counters = fabric->counters[host][device];
    u64 value = counters[index];
    if (index == UNICAST_XMIT_PACKETS) value = counters[XMIT_PACKETS] - counters[MULTICAST_XMIT_PACKETS];
    if (index == UNICAST_RCV_PACKETS) value = counters[RCV_PACKETS] - counters[MULTICAST_RCV_PACKETS];
    if (is_ticking(counter_names[index])) value += counters[ports[device].efa ? EFA_TX_PKTS : XMIT_PACKETS] / 100;
    return value;
}

void refresh_counter(int device, const char *path)
{
    char known[128];
    fabric_map_once();
    for (size_t index = 0; index < LEN(counter_names); index++)
        if (path_of(known, &ports[device], index) && !strcmp(known, path))
            put_value(device, path, value_of(device, index));
}
