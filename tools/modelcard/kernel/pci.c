#include "kernel/pci.h"

#include <stdio.h>
#include <string.h>

#include "kernel/device.h"
#include "kernel/gpu.h"

/* The first buses have letters in their numbers, which shows up a program that minds their case. */
enum { FIRST_BUS = 0x19, LAST_BUS = 0xff, ENDPOINTS = DEVICES + GPUS };
enum { INTEL = 0x8086, BROADCOM = 0x1000, MELLANOX = 0x15b3, NVIDIA = 0x10de, AMD = 0x1002, AMAZON = 0x1d0f };
enum { XEON_ROOT_PORT = 0x352a, PEX89000 = 0xc030, H100 = 0x2330, MI300X = 0x74a1, DATA_DIRECT = 0x2100 };
enum { DMA_CONTROLLER = 0x080100, SECOND_FUNCTION = 32 };
enum { ETHERNET = 0x020000, INFINIBAND = 0x020700, DISPLAY_3D = 0x030200, BRIDGE = 0x060400, ACCELERATOR = 0x120000 };

struct pci_function pci_functions[4 * ENDPOINTS + DEVICES];
int pci_function_count;

/* The cards, and then the GPUs. One that has no bus yet is still to be placed. */
static struct pci_place *places[ENDPOINTS];
static const struct pci_function *data_directs[DEVICES];
static int place_count, next_bus = FIRST_BUS;

bool pci_parse_field(struct pci_place *place, const char *field)
{
    const bool known = sscanf(field, "numa=%d", &place->numa) == 1 ||
                       sscanf(field, "switch=%d", &place->switch_number) == 1 ||
                       sscanf(field, "pcie=%dx%d", &place->speed, &place->width) == 2;
    if (place->numa > 63 || place->switch_number < 0) die("numa is at most 63, and switches are numbered from 1");
    return known;
}

static u8 take_bus(void)
{
    if (next_bus > LAST_BUS) die("the host's cards, GPUs and switches need more PCI buses than there are");
    return next_bus++;
}

/* `slot` counts the functions on `bus`, which has 32 devices. */
static struct pci_function *add(enum pci_role role, const char *parent, u8 bus, int slot, struct pci_place place)
{
    char path[sizeof pci_functions->path];
    snprintf(path, sizeof path, "%.70s/0000:%02x:%02x.%x", parent, bus, slot & 31, slot >> 5 & 7);
    struct pci_function *function = &pci_functions[pci_function_count++];
    place.bus = bus;
    *function = (struct pci_function){.role = role, .place = place, .card = -1};
    strcpy(function->path, path);
    return function;
}

static struct pci_function *add_bridge(enum pci_role role, const char *parent, u8 bus, int slot, struct pci_place place)
{
    struct pci_function *bridge = add(role, parent, bus, slot, place);
    bridge->vendor = role == ROOT_PORT ? INTEL : BROADCOM;
    bridge->device = role == ROOT_PORT ? XEON_ROOT_PORT : PEX89000;
    bridge->class = BRIDGE;
    bridge->first_bus = bridge->last_bus = take_bus();
    return bridge;
}

static void add_data_direct(const struct pci_function *bridge, int card)
{
    struct pci_function *function = add(ENDPOINT, bridge->path, bridge->first_bus, SECOND_FUNCTION, ports[card].pci);
    function->vendor = MELLANOX;
    function->device = DATA_DIRECT;
    function->class = DMA_CONTROLLER;
    data_directs[card] = function;
}

const struct pci_function *pci_data_direct_of(int card) { return data_directs[card]; }

static void add_endpoint(const struct pci_function *bridge, int index)
{
    places[index]->bus = bridge->first_bus;
    struct pci_function *function = add(ENDPOINT, bridge->path, bridge->first_bus, 0, *places[index]);
    if (index < port_count) {
        function->card = index;
        function->vendor = ports[index].efa ? AMAZON : MELLANOX;
        function->device = ports[index].part;
        function->class = ports[index].ethernet || ports[index].efa ? ETHERNET : INFINIBAND;
        if (ports[index].data_direct) add_data_direct(bridge, index);
    } else {
        const bool cuda = gpus[index - port_count].vendor == CUDA;
        function->vendor = cuda ? NVIDIA : AMD;
        function->device = cuda ? H100 : MI300X;
        function->class = cuda ? DISPLAY_3D : ACCELERATOR;
    }
}

static void add_switch(const char *root, u8 root_bus, int root_slot, const struct pci_place *first)
{
    struct pci_place uplink = FULL_SLOT;
    uplink.numa = first->numa;
    struct pci_function *root_port = add_bridge(ROOT_PORT, root, root_bus, root_slot, uplink);
    struct pci_function *upstream = add_bridge(UPSTREAM_PORT, root_port->path, root_port->first_bus, 0, uplink);
    for (int index = 0, slot = 0; index < place_count; index++) {
        if (places[index]->switch_number != first->switch_number) continue;
        if (places[index]->numa != first->numa) die("all that is on switch %d needs the same numa", first->switch_number);
        add_endpoint(add_bridge(DOWNSTREAM_PORT, upstream->path, upstream->first_bus, slot++, *places[index]), index);
    }
    root_port->last_bus = upstream->last_bus = next_bus - 1;
}

static void add_root_complex(int numa)
{
    const u8 bus = take_bus();
    char root[32];
    sprintf(root, "devices/pci0000:%02x", bus);
    for (int index = 0, slot = 1; index < place_count; index++) {
        const struct pci_place *place = places[index];
        if (place->bus || place->numa != numa) continue;
        if (place->switch_number) add_switch(root, bus, slot++, place);
        else add_endpoint(add_bridge(ROOT_PORT, root, bus, slot++, *place), index);
    }
}

static void enumerate(void)
{
    devices_parse();
    gpus_parse();
    for (int index = 0; index < port_count; index++) places[place_count++] = &ports[index].pci;
    for (int index = 0; index < gpu_count; index++) places[place_count++] = &gpus[index].pci;
    for (int index = 0; index < place_count; index++)
        if (!places[index]->bus) add_root_complex(places[index]->numa);
}

void pci_enumerate(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, enumerate);
}
