/* Where a card or a GPU sits in the host. */
#pragma once
#include "common/util.h"

/* In GT/s and lanes. */
struct pci_link {
    int speed, width;
};

struct pci_place {
    int numa, switch_number, slot; /* Switch 0 is none. Functions with the same slot, from 1, share a link. */
    struct pci_link link, most;    /* As it trained, and as it could. */
    struct pci_link uplink;        /* Of its switch, or zeros. */
    bool hides_link, absent;
    u8 bus, function; /* Its address is 0000:BUS:00.FUNCTION. */
};

#define FULL_SLOT {.most = {32, 16}}
