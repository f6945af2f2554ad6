/* Where a card or a GPU sits in the host. */
#pragma once
#include "common/util.h"

struct pci_place {
    int numa, switch_number; /* Switch 0 is none. */
    int speed, width;        /* As the link trained, in GT/s and lanes. */
    u8 bus;                  /* Its address is 0000:BUS:00.0. */
};

#define FULL_SLOT {.speed = 32, .width = 16}
