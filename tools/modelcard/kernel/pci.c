#include "kernel/pci.h"

#include <stdio.h>
#include <string.h>

#include "kernel/device.h"
#include "kernel/gpu.h"

/* The first buses have letters in their numbers, which shows up a program that minds their case. */
enum { FIRST_BUS = 0x19, LAST_BUS = 0xff, ENDPOINTS = 2 * DEVICES + GPUS };
enum { INTEL = 0x8086, BROADCOM = 0x1000, MELLANOX = 0x15b3, NVIDIA = 0x10de, AMD = 0x1002, AMAZON = 0x1d0f };
enum { XEON_ROOT_PORT = 0x352a, PEX89000 = 0xc030, H100 = 0x2330, MI300X = 0x74a1, DATA_DIRECT = 0x2100 };
enum { DMA_CONTROLLER = 0x080100, FUNCTION = 32 };
enum { ETHERNET = 0x020000, INFINIBAND = 0x020700, DISPLAY_3D = 0x030200, BRIDGE = 0x060400, ACCELERATOR = 0x120000 };

struct pci_function pci_functions[4 * ENDPOINTS + DEVICES];
int pci_function_count;

/* One that has no bus yet is still to be placed. */
static struct endpoint {
    enum { CARD, GPU, DIRECT, EMPTY } kind;
    int index;
    struct pci_place *place, own;
} endpoints[ENDPOINTS];
static const struct pci_function *data_directs[DEVICES];
static int endpoint_count, next_bus = FIRST_BUS;

#define EACH_ENDPOINT(e) for (struct endpoint *e = endpoints; e < endpoints + endpoint_count; e++)

static bool parse_link(const char *field, const char *key, struct pci_link *link)
{
    const size_t length = strlen(key);
    if (strncmp(field, key, length) || sscanf(field + length, "=%dx%d", &link->speed, &link->width) != 2) return false;
    if (link->speed < 8 || link->width < 1) die("a PCIe link has at least 8 GT/s and one lane");
    return true;
}

bool pci_parse_field(struct pci_place *place, const char *field)
{
    if (!strcmp(field, "pcie=unknown")) return place->hides_link = true;
    if (!strcmp(field, "absent")) return place->absent = true;
    const bool known = sscanf(field, "numa=%d", &place->numa) == 1 || sscanf(field, "slot=%d", &place->slot) == 1 ||
                       sscanf(field, "switch=%d", &place->switch_number) == 1 ||
                       parse_link(field, "pcie", &place->link) || parse_link(field, "pcie_max", &place->most) ||
                       parse_link(field, "uplink", &place->uplink);
    if (place->numa > 63 || place->switch_number < 0) die("numa is at most 63, and switches are numbered from 1");
    return known;
}

/* It keeps its own copy of a place that has no other home. */
static void add_place(int kind, int index, struct pci_place *home, struct pci_place copy)
{
    if (endpoint_count == ENDPOINTS) die("a host has at most %d slots", ENDPOINTS);
    struct endpoint *e = &endpoints[endpoint_count++];
    *e = (struct endpoint){kind, index, home ? home : &e->own, copy};
    if (!e->place->link.speed) e->place->link = e->place->most;
}

void pci_add_card(int device)
{
    const struct port *port = &ports[device];
    struct pci_place direct = FULL_SLOT;
    direct.numa = port->pci.numa;
    direct.switch_number = port->direct_switch;
    add_place(CARD, device, &ports[device].pci, port->pci);
    if (port->direct_switch) add_place(DIRECT, device, NULL, direct);
}

void pci_add_gpu(int gpu) { add_place(GPU, gpu, &gpus[gpu].pci, gpus[gpu].pci); }
void pci_add_empty(const struct pci_place *place) { add_place(EMPTY, 0, NULL, *place); }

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

const struct pci_function *pci_data_direct_of(int card) { return data_directs[card]; }

static void make_data_direct(struct pci_function *function, int card)
{
    function->vendor = MELLANOX;
    function->device = DATA_DIRECT;
    function->class = DMA_CONTROLLER;
    data_directs[card] = function;
}

static void add_function(const char *parent, u8 bus, const struct endpoint *e)
{
    if (e->kind == EMPTY) return;
    struct pci_function *function = add(ENDPOINT, parent, bus, e->place->function * FUNCTION, *e->place);
    if (e->kind == DIRECT) {
        make_data_direct(function, e->index);
    } else if (e->kind == CARD) {
        const struct port *port = &ports[e->index];
        function->card = e->index;
        function->vendor = port->efa ? AMAZON : MELLANOX;
        function->device = port->part;
        function->class = port->ethernet || port->efa ? ETHERNET : INFINIBAND;
        if (port->data_direct && !port->direct_switch)
            make_data_direct(add(ENDPOINT, parent, bus, (4 + e->place->function) * FUNCTION, *e->place), e->index);
    } else {
        const bool cuda = gpus[e->index].vendor == CUDA;
        function->vendor = cuda ? NVIDIA : AMD;
        function->device = cuda ? H100 : MI300X;
        function->class = cuda ? DISPLAY_3D : ACCELERATOR;
    }
}

/* With the other functions of its slot, which have its link. */
static void add_slot(const char *parent, u8 bus, const struct endpoint *first)
{
    int functions = 0;
    EACH_ENDPOINT(e) {
        if (e != first && (!first->place->slot || e->place->slot != first->place->slot)) continue;
        if (functions == 4) die("a slot has at most 4 devices");
        e->place->bus = bus;
        e->place->function = functions++;
        e->place->link = first->place->link;
        add_function(parent, bus, e);
    }
}

static void add_behind(const struct pci_function *bridge, const struct endpoint *first)
{
    add_slot(bridge->path, bridge->first_bus, first);
}

/* The link above a switch can do what its first device can, on 16 lanes. */
static struct pci_place uplink_of(const struct pci_place *member)
{
    struct pci_place uplink = {.numa = member->numa};
    EACH_ENDPOINT(e) {
        if (e->place->switch_number != member->switch_number) continue;
        if (e->place->numa != member->numa) die("all that is on switch %d needs the same numa", member->switch_number);
        if (!uplink.most.speed) uplink.link = uplink.most = (struct pci_link){e->place->most.speed, 16};
        if (e->place->uplink.speed) uplink.link = e->place->uplink;
    }
    return uplink;
}

static void add_switch(const char *root, u8 root_bus, int root_slot, const struct pci_place *first)
{
    struct pci_function *root_port = add_bridge(ROOT_PORT, root, root_bus, root_slot, uplink_of(first));
    struct pci_function *upstream = add_bridge(UPSTREAM_PORT, root_port->path, root_port->first_bus, 0, root_port->place);
    int slot = 0;
    EACH_ENDPOINT(e) {
        if (e->place->bus || e->place->switch_number != first->switch_number) continue;
        add_behind(add_bridge(DOWNSTREAM_PORT, upstream->path, upstream->first_bus, slot++, *e->place), e);
    }
    root_port->last_bus = upstream->last_bus = next_bus - 1;
}

/* A hypervisor gives each device a root of its own, and shows no bridge. */
static void add_root_complex(const struct endpoint *first)
{
    const u8 bus = take_bus();
    char root[32];
    sprintf(root, "devices/pci0000:%02x", bus);
    if (!strcmp(setting("MODELCARD_VM", "0"), "1")) return add_slot(root, bus, first);
    int slot = 1;
    EACH_ENDPOINT(e) {
        if (e->place->bus || e->place->numa != first->place->numa) continue;
        if (e->place->switch_number) add_switch(root, bus, slot++, e->place);
        else add_behind(add_bridge(ROOT_PORT, root, bus, slot++, *e->place), e);
    }
}

/* After the line code, the 24 bytes around each 256, and the link layer's own packets. */
static double ns_per_byte(struct pci_link link)
{
    return pace_divisor() * 8 / (link.speed * link.width * 128.0 / 130 * 256 / 280 * 0.97);
}

/* With Socket Direct, one function of a card is the same port in each of the card's slots. */
static void find_shared_links(int device)
{
    struct port *own = &ports[device];
    own->stages[READS].first_device = device;
    for (int index = device; index >= 0; index--) {
        const struct pci_place *other = &ports[index].pci;
        if (first_of_card(index) == first_of_card(device) && other->function == own->pci.function) own->wire = index;
        if (other->bus == own->pci.bus) own->stages[OWN_LINK] = (struct bottleneck){index, ns_per_byte(other->link)};
        if (other->switch_number && other->switch_number == own->pci.switch_number)
            own->stages[UPLINK] = (struct bottleneck){index, ns_per_byte(uplink_of(other).link)};
    }
}

bool pci_retrain(int device, const struct pci_place *wanted)
{
    const struct pci_place own = ports[device].pci;
    const struct pci_link link = wanted->link.speed ? wanted->link : own.most;
    if (own.function || (!memcmp(&link, &own.link, sizeof link) && wanted->hides_link == own.hides_link)) return false;
    for (struct pci_function *function = pci_functions; function < pci_functions + pci_function_count; function++) {
        if (!pci_is_on_link(function, own.bus)) continue;
        function->place.link = link;
        function->place.hides_link = wanted->hides_link;
        if (function->card < 0) continue;
        ports[function->card].pci = function->place;
        find_shared_links(function->card);
    }
    return true;
}

static void enumerate(void)
{
    devices_parse();
    gpus_parse();
    EACH_ENDPOINT(e)
        if (!e->place->bus) add_root_complex(e);
    for (int device = 0; device < port_count; device++) find_shared_links(device);
}

void pci_enumerate(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, enumerate);
}
