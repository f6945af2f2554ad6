/* This host's devices, from MODELCARD_DEVICES and MODELCARD_HOST. */
#pragma once
#include "common/caps.h"
#include "common/fabric.h"

/* Valid after pci_enumerate. */
extern struct port ports[DEVICES];
extern int port_count, host, numa_nodes;

void devices_parse(void);

/* Parses a later list into `wanted`. False, after a message, unless it is valid and has the same devices. */
bool devices_parse_again(char *list, struct port *wanted);

u16 device_lid(int device); /* The one that a subnet manager gives it. */
u64 device_guid(int device);
int first_of_card(int device);
u64 firmware_number(const struct port *port);
int device_named(const char *name); /* -1 if there is none. */
double pace_divisor(void); /* 0 if nothing is paced. */

/* The cores of a NUMA node, or all of them for a node below 0. */
char *format_cpulist(char *text, int node);

/* A rate as lanes and speed, in the codes of a port query. */
struct link {
    int gbits;
    u8 width, speed;
    const char *name;
};
const struct link *link_of(const struct port *port);

static inline u32 gid_table_length(const struct port *port)
{
    return port->efa ? 1 : port->ethernet ? ROCE_GID_TABLE : IB_GID_TABLE;
}

static inline bool needs_grh(const struct port *port) { return port->ethernet || port->grh_required; }
