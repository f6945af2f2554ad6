/* The ports' network interfaces: their folders in sysfs, and what mlx5e tells through ethtool and netlink. */
#pragma once
#include <net/if.h>

#include "common/util.h"

/* netdev.c */
void put_netdev(int device);

/* The Ethernet device that has this interface, or -1. A bond stands for no device, and its members do. */
int netdev_device(const char *name);

u64 netdev_corrected_bits(int device);

/* For SIOCETHTOOL. Returns 0 or an error number. */
int netdev_ethtool(int device, void *request);

/* netlink.c */

/* Whether the model has taken the request, which is then not for the kernel. */
bool netlink_take(int fd, const void *request, size_t length);

/* The length of the answer that waits for this thread, or 0. */
size_t netlink_answer(int fd, void *room, size_t length, int flags);
