/* The host's PCI tree: a root complex for each NUMA node, and its root ports, switches, cards and GPUs. */
#pragma once
#include "common/pci_place.h"

enum pci_role { ROOT_PORT, UPSTREAM_PORT, DOWNSTREAM_PORT, ENDPOINT };

struct pci_function {
    enum pci_role role;
    char path[96];          /* Below /sys. It ends with the address. */
    struct pci_place place; /* A bridge has the node and the link of what is behind it. */
    u16 vendor, device;
    u32 class;
    u8 first_bus, last_bus; /* Those behind a bridge. */
    int card;               /* The RDMA device, or -1. */
};

/* pci.c */
extern struct pci_function pci_functions[];
extern int pci_function_count;

/* Takes a field that cards and GPUs share. */
bool pci_parse_field(struct pci_place *place, const char *field);

/* Each takes the next place. An empty one keeps the addresses of the others as they would be with it filled. */
void pci_add_card(int device);
void pci_add_gpu(int gpu);
void pci_add_empty(const struct pci_place *place);

/* Reads the host's cards and GPUs from the settings and gives them their addresses, once. */
void pci_enumerate(void);

/* Gives a card's slot the link of `wanted`, if the card is its first function. Returns whether anything changed. */
bool pci_retrain(int device, const struct pci_place *wanted);

/* Whether the function is at either end of the link to that bus. */
static inline bool pci_is_on_link(const struct pci_function *function, u8 bus)
{
    return (function->role == ENDPOINT ? function->place.bus : function->first_bus) == bus;
}

/* The function through which a card reaches GPU memory directly, or NULL. */
const struct pci_function *pci_data_direct_of(int card);

/* pci_sysfs.c */
void put_pci_tree(void);
void put_pci_link(u8 bus);
void refresh_pcie_errors(const char *path);
