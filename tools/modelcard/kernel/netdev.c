#include "kernel/netdev.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <stdio.h>
#include <string.h>

#include "kernel/counter_files.h"
#include "kernel/device.h"
#include "kernel/device_file.h"
#include "kernel/pci.h"
#include "kernel/tree.h"

enum { PRIORITIES = 8, PHY_STATISTICS = 4 };

static char *member_name(char *name, const struct port *port, int member)
{
    sprintf(name, port->bonded ? "%.13sp%d" : "%.13s", port->netdev, member);
    return name;
}

/* Only the first member's function has the RDMA device. */
static void put_member(const struct port *port, int member)
{
    char folder[64], name[64];
    sprintf(folder, "class/net/%.15s", member_name(name, port, member));
    put(folder, "dev_port", "0");
    put(folder, "speed", "%d", port->state == IBV_PORT_ACTIVE ? 1000 * port->gbits : -1);
    put(folder, "carrier_down_count", "%lu", device_file() ? counter_value(port - ports, LINK_DOWNED) : (u64)port->flaps);
    sprintf(name, "device/infiniband/%.15s/node_type", port->name);
    if (!member) put(folder, name, "1: CA");
}

void put_netdev(int device)
{
    const struct port *port = &ports[device];
    put_member(port, 0);
    if (!port->bonded) return;
    put_member(port, 1);
    char folder[64], name[32], link[64], target[64];
    sprintf(folder, "class/net/%.15s", port->netdev);
    put(folder, "bonding/mode", "802.3ad 4");
    put(folder, "speed", "%d", 1000 * MEMBERS * port->gbits);
    for (int member = 0; member < MEMBERS; member++) {
        sprintf(link, "lower_%.15s", member_name(name, port, member));
        sprintf(target, "class/net/%.15s", name);
        put_link(folder, link, target);
    }
}

int netdev_device(const char *name)
{
    char own[32];
    pci_enumerate();
    for (int device = 0; device < port_count; device++)
        for (int member = 0; member < MEMBERS && ports[device].ethernet && *ports[device].netdev; member++)
            if (!strncmp(member_name(own, &ports[device], member), name, IF_NAMESIZE)) return device;
    return -1;
}

/* A link carries bits whether or not it is used. */
static u64 received_bits(int device) { return now() * ports[device].gbits; }

u64 netdev_corrected_bits(int device) { return received_bits(device) * ports[device].bit_error_rate; }

static u64 statistic(int device, int index, char *name)
{
    static const char *const of_phy[] = {"rx_bits_phy", "rx_corrected_bits_phy", "rx_crc_errors_phy", "link_down_events_phy"};
    if (index < PRIORITIES) {
        sprintf(name, "tx_prio%d_bytes", index);
        return index == ports[device].priority ? 4 * counter_value(device, XMIT_DATA) : 0;
    }
    const u64 values[] = {received_bits(device), netdev_corrected_bits(device), counter_value(device, CRC_ERRORS),
                          counter_value(device, LINK_DOWNED)};
    strcpy(name, of_phy[index - PRIORITIES]);
    return values[index - PRIORITIES];
}

int netdev_ethtool(int device, void *request)
{
    const u32 count = PRIORITIES + (ports[device].no_phy_statistics ? 0 : PHY_STATISTICS);
    struct ethtool_sset_info *sets = request;
    struct ethtool_gstrings *names = request;
    struct ethtool_stats *values = request;
    char name[ETH_GSTRING_LEN];
    switch (sets->cmd) {
    case ETHTOOL_GSSET_INFO:
        sets->sset_mask &= 1 << ETH_SS_STATS;
        if (sets->sset_mask) sets->data[0] = count;
        return 0;
    case ETHTOOL_GSTRINGS:
        if (names->string_set != ETH_SS_STATS) return EOPNOTSUPP;
        names->len = count;
        memset(names->data, 0, count * ETH_GSTRING_LEN);
        for (u32 index = 0; index < count; index++) statistic(device, index, (char *)names->data + index * ETH_GSTRING_LEN);
        return 0;
    case ETHTOOL_GSTATS:
        values->n_stats = count;
        for (u32 index = 0; index < count; index++) values->data[index] = statistic(device, index, name);
        return 0;
    default: return EOPNOTSUPP;
    }
}
