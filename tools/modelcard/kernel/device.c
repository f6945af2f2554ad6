#include "kernel/device.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernel/counter_files.h"
#include "kernel/device_file.h"
#include "kernel/pci.h"

#define DEFAULT_IP 0xc6120001u /* 198.18.0.1, in the range that is reserved for benchmarks. */

enum { LONGEST_DELAY_US = 60000000 };

struct port ports[DEVICES];
int port_count, host, numa_nodes = 1;

/* One item of MODELCARD_DEVICES. */
struct item {
    struct port port;
    int count, mtu;
    double percent_carried, percent_read;
    struct in_addr ip;
};

u16 device_lid(int device) { return 1 + host * DEVICES + device; }
u64 device_guid(int device) { return 0x0002c90300000000ull | (host + 1) << 16 | (ports[device].position + 1) << 4; }

int first_of_card(int device)
{
    const struct port *own = &ports[device];
    for (int other = 0; other < device; other++)
        if (own->card ? ports[other].card == own->card : own->pci.slot && ports[other].pci.slot == own->pci.slot)
            return other;
    return device;
}

u64 firmware_number(const struct port *port)
{
    u64 major, minor, subminor;
    if (sscanf(port->firmware, "%lu.%lu.%lu", &major, &minor, &subminor) != 3) die("fw is three numbers, as in 28.39.1002");
    return major << 32 | minor << 16 | subminor;
}

int device_named(const char *name)
{
    for (int device = 0; device < port_count; device++)
        if (!strcmp(ports[device].name, name)) return device;
    return -1;
}

char *format_cpulist(char *text, int node)
{
    const int cores = sysconf(_SC_NPROCESSORS_CONF);
    const int first = node < 0 ? 0 : node * cores / numa_nodes;
    const int last = (node < 0 ? cores : (node + 1) * cores / numa_nodes) - 1;
    *text = 0;
    if (first < last) sprintf(text, "%d-%d", first, last);
    if (first == last) sprintf(text, "%d", first);
    return text;
}

/* EFA has no lanes, and its driver picks codes that multiply out to the rate. */
static const struct link *efa_link_of(const struct port *port)
{
    static const struct link links[] = {{25, 1, 32, "1X EDR"},  {50, 1, 64, "1X HDR"},  {100, 2, 32, "4X EDR"},
                                        {200, 2, 64, "4X HDR"}, {400, 4, 64, "8X HDR"}};
    for (size_t index = 0; index < LEN(links); index++)
        if (links[index].gbits == port->gbits) return &links[index];
    die("an EFA rate is 25, 50, 100, 200 or 400");
}

const struct link *link_of(const struct port *port)
{
    if (port->efa) return efa_link_of(port);
    static const struct link links[] = {
        {10, 1, 4, "1X QDR"},   {25, 1, 32, "1X EDR"},   {40, 2, 4, "4X QDR"},
        {50, 1, 64, "1X HDR"},  {56, 2, 16, "4X FDR"},   {100, 2, 32, "4X EDR"},
        {200, 2, 64, "4X HDR"}, {400, 2, 128, "4X NDR"}, {800, 4, 128, "8X NDR"},
    };
    for (size_t index = 0; index < LEN(links); index++)
        if (links[index].gbits == port->stated_gbits) return &links[index];
    die("a rate is 10, 25, 40, 50, 56, 100, 200, 400 or 800");
}

double pace_divisor(void)
{
    char *end;
    const double divisor = strtod(setting("MODELCARD_PACE", "0"), &end);
    if (*end || !(divisor >= 0)) die("MODELCARD_PACE must be a positive number");
    return divisor;
}

/* K/N, and then a colon and an amount unless `most` is 0. */
static bool parse_path(struct bad_path *path, const char *text, double most)
{
    int end = 0;
    if (most) sscanf(text, "%d/%d:%lf%n", &path->number, &path->among, &path->amount, &end);
    else sscanf(text, "%d/%d%n", &path->number, &path->among, &end);
    return end && !text[end] && path->number >= 0 && path->number < path->among && path->amount >= 0 && path->amount <= most;
}

static bool parse_field(struct item *item, const char *field)
{
    struct port *port = &item->port;
    if (!strcmp(field, "ib")) port->ethernet = false;
    else if (!strcmp(field, "roce")) port->ethernet = true;
    else if (!strcmp(field, "efa")) port->efa = true;
    else if (!strcmp(field, "noread")) port->no_read = true;
    else if (!strcmp(field, "nowrite")) port->no_write = true;
    else if (!strcmp(field, "wide")) port->wide = true;
    else if (!strcmp(field, "down")) port->state = IBV_PORT_DOWN;
    else if (!strcmp(field, "init")) port->state = IBV_PORT_INIT;
    else if (!strcmp(field, "grh")) port->grh_required = true;
    else if (!strcmp(field, "wedged")) port->wedged = true;
    else if (!strcmp(field, "data-direct")) port->data_direct = true;
    else if (!strcmp(field, "limited")) port->limited = true;
    else if (!strcmp(field, "bond")) port->bonded = true;
    else if (!strcmp(field, "one-member")) port->one_member = true;
    else if (!strcmp(field, "nophy")) port->no_phy_statistics = true;
    else if (!strncmp(field, "deadpath=", 9)) return parse_path(&port->dead, field + 9, 0);
    else if (!strncmp(field, "lossypath=", 10)) return parse_path(&port->lossy, field + 10, 1);
    else if (!strncmp(field, "slowpath=", 9)) return parse_path(&port->slow, field + 9, LONGEST_DELAY_US);
    else if (!strncmp(field, "tick=", 5)) add_tick(port, field + 5);
    else if (sscanf(field, "data-direct=%d", &port->direct_switch) == 1) port->data_direct = true;
    else if (!strncmp(field, "ip=", 3)) return inet_pton(AF_INET, field + 3, &item->ip) == 1;
    else
        return sscanf(field, "rate=%d", &port->gbits) == 1 || pci_parse_field(&port->pci, field) ||
               sscanf(field, "count=%d", &item->count) == 1 || sscanf(field, "mtu=%d", &item->mtu) == 1 ||
               sscanf(field, "part=%d", &port->part) == 1 || sscanf(field, "khz=%d", &port->clock_khz) == 1 ||
               sscanf(field, "net=%d", &port->net) == 1 || sscanf(field, "netdev=%11s", port->netdev) == 1 ||
               sscanf(field, "max_qp_wr=%d", &port->max_qp_wr) == 1 ||
               sscanf(field, "carries=%lf", &item->percent_carried) == 1 ||
               sscanf(field, "reads=%lf", &item->percent_read) == 1 || sscanf(field, "card=%d", &port->card) == 1 ||
               sscanf(field, "fw=%15s", port->firmware) == 1 || sscanf(field, "board=%23s", port->board) == 1 ||
               sscanf(field, "states=%d", &port->stated_gbits) == 1 || sscanf(field, "flaps=%d", &port->flaps) == 1 ||
               sscanf(field, "ber=%lf", &port->bit_error_rate) == 1 || sscanf(field, "pfc=%i", &port->pfc) == 1 ||
               sscanf(field, "priority=%d", &port->priority) == 1 ||
               sscanf(field, "dies=%lu", &port->messages_left) == 1;
    return true;
}

static void check_kind(const struct item *item)
{
    const struct port *port = &item->port;
    if (!port->efa && (port->no_read || port->no_write || port->wide)) die("noread, nowrite and wide are for efa");
    if (port->efa && (port->ethernet || port->grh_required || port->data_direct || port->max_qp_wr || *port->netdev ||
                      item->mtu || item->ip.s_addr))
        die("roce, grh, data-direct, max_qp_wr, netdev, mtu and ip are not for efa");
    if (port->bonded && !(port->ethernet && *port->netdev)) die("a bond needs roce and netdev");
}

static struct item parse_item(char *text)
{
    struct item item = {
        .port = {.state = IBV_PORT_ACTIVE, .clock_khz = 1000000, .pci = FULL_SLOT, .messages_left = UINT64_MAX,
                 .firmware = "28.39.1002", .board = "MODELCARD"},
        .count = 1,
        .percent_carried = 100};
    for (const char *field; (field = strsep(&text, ","));)
        if (!parse_field(&item, field))
            die("MODELCARD_DEVICES has \"%s\", which is no field; see tools/modelcard/README.md", field);
    check_kind(&item);
    if (!item.port.gbits) item.port.gbits = item.port.efa ? 100 : 400;
    if (!item.port.stated_gbits) item.port.stated_gbits = item.port.gbits;
    if (!item.port.part) item.port.part = item.port.efa ? 0xefa1 : 4129;
    if (!item.mtu) item.mtu = item.port.ethernet ? 1024 : 4096;
    if (item.mtu < 256 || item.mtu > 4096 || item.mtu & (item.mtu - 1)) die("an MTU is 256, 512, 1024, 2048 or 4096");
    if (item.port.clock_khz < 1) die("khz must be positive");
    if (!(item.percent_carried > 0 && item.percent_carried <= 100)) die("carries must be above 0, and at most 100");
    item.port.ns_per_byte = pace_divisor() * 8 / (item.port.gbits * item.percent_carried / 100);
    if (item.percent_read > 0) item.port.stages[READS].ns_per_byte = item.port.ns_per_byte * 100 / item.percent_read;
    char *ticks = strdup(setting("MODELCARD_TICK", "")), *rest = ticks;
    for (const char *tick; (tick = strsep(&rest, ","));)
        if (*tick) add_tick(&item.port, tick);
    free(ticks);
    item.port.mtu = __builtin_ctz(item.mtu) - 7;
    return item;
}

/* RoCE has a v1 and a v2 GID for the link-local address, and then for the IPv4 address. */
static void add_device(struct port port, u32 ip)
{
    if (port_count == DEVICES) die("a host has at most %d devices", DEVICES);
    ports[port_count].position = port.position;
    const u64 link_local[2] = {htobe64(0xfe80ull << 48), htobe64(device_guid(port_count))};
    const u32 mapped[4] = {0, 0, htobe32(0xffff), htobe32(ip)};
    for (int index = 0; index < 4; index++)
        memcpy(port.gid[index], index < 2 ? (void *)link_local : (void *)mapped, 16);
    port.gid_count = port.ethernet ? 4 : 1;
    if (port.efa) efa_make_gid(port.gid[0], host, port_count);
    else if (!port.ethernet) port.lid = port.state == IBV_PORT_ACTIVE ? device_lid(port_count) : 0xffff;
    u8 alike = 0;
    for (int device = 0; device < port_count; device++) alike += ports[device].efa == port.efa;
    sprintf(port.name, "%s_%d", port.efa ? "efa" : "mlx5", alike);
    ports[port_count] = port;
    pci_add_card(port_count++);
}

void devices_parse(void)
{
    host = atoi(setting("MODELCARD_HOST", "0"));
    if (host < 0 || host >= HOSTS) die("MODELCARD_HOST must be 0 to %d", HOSTS - 1);
    char *list = strdup(device_list_text()), *rest = list;
    int position = 0;
    for (char *text; (text = strsep(&rest, " \t\n;"));) {
        if (!*text) continue;
        const struct item item = parse_item(text);
        if (item.port.pci.numa >= numa_nodes) numa_nodes = item.port.pci.numa + 1;
        for (int copy = 0; copy < item.count; copy++) {
            const u32 ip = item.ip.s_addr ? be32toh(item.ip.s_addr) + copy : DEFAULT_IP + (position << 8) + host;
            struct port port = item.port;
            port.position = position++;
            if (*port.netdev && item.count > 1) sprintf(strchr(port.netdev, 0), "%u", copy % 100u);
            if (port.pci.absent) pci_add_empty(&port.pci);
            else add_device(port, ip);
        }
    }
    free(list);
}

static void parse_same_devices(char *list, struct port *wanted)
{
    int count = 0;
    for (char *text; (text = strsep(&list, " \t\n;"));) {
        if (!*text) continue;
        const struct item item = parse_item(text);
        link_of(&item.port); /* It checks the rate. */
        for (int copy = 0; copy < item.count && !item.port.pci.absent; copy++) {
            if (count == port_count || item.port.ethernet != ports[count].ethernet || item.port.efa != ports[count].efa)
                die("a device cannot appear, or change its kind, while a program runs");
            wanted[count++] = item.port;
        }
    }
    if (count < port_count) die("a device cannot go while a program runs");
}

bool devices_parse_again(char *list, struct port *wanted)
{
    jmp_buf invalid;
    if (setjmp(invalid)) {
        instead_of_exit = NULL;
        return false;
    }
    instead_of_exit = &invalid;
    parse_same_devices(list, wanted);
    instead_of_exit = NULL;
    return true;
}
