#include "kernel/sysfs.h"

#include <errno.h>
#include <limits.h>
#include <rdma/efa-abi.h>
#include <rdma/mlx5-abi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernel/counter_files.h"
#include "kernel/device.h"
#include "kernel/device_file.h"
#include "kernel/gpu.h"
#include "kernel/netdev.h"
#include "kernel/pci.h"
#include "kernel/port_change.h"
#include "kernel/process.h"
#include "kernel/tree.h"

static bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

/* A GUID or a GID, as groups of four hex digits. */
static char *format_id(char *text, const u8 *bytes, int length)
{
    for (int index = 0; index < length; index += 2)
        sprintf(text + index / 2 * 5, "%02x%02x:", bytes[index], bytes[index + 1]);
    text[length / 2 * 5 - 1] = 0;
    return text;
}

static void put_device(int device)
{
    const struct port *port = &ports[device];
    const u64 guid = port->efa ? 0 : htobe64(device_guid(device));
    const u64 system_guid = port->efa ? 0 : htobe64(device_guid(first_of_card(device)));
    char folder[128], text[64];
    sprintf(folder, "class/infiniband_verbs/uverbs%d", device);
    put(folder, "ibdev", "%s", port->name);
    put(folder, "abi_version", "%d", port->efa ? EFA_UVERBS_ABI_VERSION : MLX5_IB_UVERBS_ABI_VERSION);
    put(folder, "dev", "1:3"); /* The descriptor that stands for a device is one of /dev/null. */
    sprintf(folder, "class/infiniband/%.15s", port->name);
    put(folder, "node_type", port->efa ? "7: unspecified" : "1: CA");
    put(folder, "node_guid", "%s", format_id(text, (const u8 *)&guid, sizeof guid));
    put(folder, "sys_image_guid", "%s", format_id(text, (const u8 *)&system_guid, sizeof system_guid));
    if (port->efa) {
        put(folder, "fw_ver", "%s", "");
        return;
    }
    put(folder, "fw_ver", "%s", port->firmware);
    put(folder, "board_id", "%s", port->board);
    put(folder, "hca_type", "MT%d", port->part);
}

static void put_port(int device)
{
    static const char *const states[] = {
        [IBV_PORT_DOWN] = "DOWN", [IBV_PORT_INIT] = "INIT", [IBV_PORT_ACTIVE] = "ACTIVE"};
    const struct port *port = &ports[device];
    char folder[128], name[128], text[64];
    sprintf(folder, "class/infiniband/%.15s/ports/1", port->name);
    put(folder, "state", "%d: %s", port->state, states[port->state]);
    put(folder, "phys_state", port->state == IBV_PORT_DOWN ? "3: Disabled" : "5: LinkUp");
    put(folder, "rate", "%d Gb/sec (%s)", port->stated_gbits, link_of(port)->name);
    put(folder, "link_layer", port->efa ? "Unknown" : port->ethernet ? "Ethernet" : "InfiniBand");
    put(folder, "lid", "0x%x", port->lid);
    put(folder, "pkeys/0", "0x%04x", pkey_of(port, 0));
    if (port->limited) put(folder, "pkeys/1", "0x%04x", pkey_of(port, 1));
    for (int index = 0; index < port->gid_count; index++) {
        sprintf(name, "gids/%d", index);
        put(folder, name, "%s", format_id(text, port->gid[index], 16));
        sprintf(name, "gid_attrs/types/%d", index);
        put(folder, name, index % 2 ? "RoCE v2" : "IB/RoCE v1");
        sprintf(name, "gid_attrs/ndevs/%d", index);
        if (port->ethernet && *port->netdev) put(folder, name, "%s", port->netdev);
    }
}

void sysfs_rewrite_port(int device)
{
    tree_replaces = true;
    put_port(device);
    put_pci_link(ports[device].pci.bus);
    if (*ports[device].netdev) put_netdev(device);
    tree_replaces = false;
}

static void put_numa_nodes(void)
{
    char name[128], text[64];
    for (int node = 0; node < numa_nodes; node++) {
        sprintf(name, "node%d/cpulist", node);
        put("devices/system/node", name, "%s", format_cpulist(text, node));
    }
    put("devices/system/node", "online", numa_nodes > 1 ? "0-%d" : "%d", numa_nodes - 1);
}

/* These are the files by which NCCL and RCCL tell that peer memory works. */
static void put_peer_memory(void)
{
    for (const struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++) {
        if (gpu->vendor == CUDA) put("module/nvidia_peermem", "version", "575.57.08");
        else put("kernel/mm/memory_peers/amdkfd", "version", "1.0");
    }
}

static void put_nvidia_parameters(void)
{
    for (const struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
        if (gpu->vendor == CUDA)
            return put("proc", "params", "EnableStreamMemOPs: 0\nRegistryDwords: \"%s\"", gpu->maps_peers ? "PeerMappingOverride=1;" : "");
}

/* FNV-1a, with the text's final NUL. */
static u64 hash_text(u64 hash, const char *text)
{
    do hash = (hash ^ *text) * 1099511628211ull;
    while (*text++);
    return hash;
}

static u64 hash_settings(void)
{
    static const char *const names[] = {
        "MODELCARD_DEVICES", "MODELCARD_GPUS", "MODELCARD_PEERMEM", "MODELCARD_ACS", "MODELCARD_IOMMU", "MODELCARD_VM"};
    u64 hash = 14695981039346656037ull;
    for (size_t index = 0; index < LEN(names); index++) hash = hash_text(hash, setting(names[index], ""));
    return hash_text(hash_text(hash, device_list_text()), device_file() ? device_file() : "");
}

/* Processes with the same host and settings share a tree. Its last file says that it is whole. */
static void make_tree(void)
{
    pci_enumerate();
    snprintf(tree_root, sizeof tree_root, "%s/sys-%s-%d-%lx", fabric_directory(), BUILD_ID, host, hash_settings());
    char last[PATH_MAX];
    snprintf(last, sizeof last, "%s/class/infiniband_verbs/abi_version", tree_root);
    if (raw_exists(last)) return;

    put_pci_tree();
    for (int device = 0; device < port_count; device++) {
        put_device(device);
        put_port(device);
        put_counters(device);
        if (*ports[device].netdev) put_netdev(device);
    }
    put_numa_nodes();
    put_nvidia_parameters();
    if (peer_memory_is_loaded()) put_peer_memory();
    put("class/infiniband_verbs", "abi_version", "%d", IB_USER_VERBS_ABI_VERSION);
}

static void make_current_tree(void)
{
    make_tree();
    if (device_file()) ports_start_following();
}

static void make_tree_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const int error = errno;
    pthread_once(&once, make_current_tree);
    errno = error;
}

int uverbs_device(const char *path)
{
    static const char prefix[] = "/dev/infiniband/uverbs";
    if (!path || !starts_with(path, prefix)) return -1;
    make_tree_once();
    const int device = atoi(path + strlen(prefix));
    return device >= 0 && device < port_count ? device : -1;
}

/* The parts of /sys that are the model's alone. */
static bool is_replaced(const char *path)
{
    static const char *const prefixes[] = {"/sys/class/infiniband", "/sys/bus/pci/devices", "/sys/kernel/iommu_groups",
                                           "/sys/module/nvidia_peermem", "/sys/kernel/mm/memory_peers"};
    for (size_t index = 0; index < LEN(prefixes); index++)
        if (starts_with(path, prefixes[index])) return true;
    return false;
}

const char *sysfs_redirect(const char *path, char *buffer)
{
    if (!path) return path;
    if (uverbs_device(path) >= 0) return "/dev/null";
    if (!strcmp(path, "/proc/driver/nvidia/params")) {
        make_tree_once();
        snprintf(buffer, PATH_MAX, "%s/proc/params", tree_root);
        return buffer;
    }
    if (!starts_with(path, "/sys/")) return path;
    const bool replaced = is_replaced(path), pci = starts_with(path, "/sys/devices/pci");
    const bool net = starts_with(path, "/sys/class/net/");
    if (!replaced && !pci && !net && !starts_with(path, "/sys/devices/system/node/")) return path;
    make_tree_once();
    if (!me) ports_follow(); /* There is no card's thread to do it. */
    snprintf(buffer, PATH_MAX, "%s%s", tree_root, path + strlen("/sys"));
    /* The host's own root complexes, interfaces and nodes show through wherever the model has none. */
    char complex[PATH_MAX];
    snprintf(complex, sizeof complex, "%s%.19s", tree_root, path + strlen("/sys")); /* /devices/pciDDDD:BB */
    const int error = errno;
    const bool modelled = replaced || (pci ? raw_exists(complex) : (net || numa_nodes > 1) && raw_exists(buffer));
    errno = error;
    return modelled ? buffer : path;
}

void sysfs_restore(char *resolved)
{
    const char *name = strrchr(tree_root, '/');
    const char *found = name ? strstr(resolved, name) : NULL;
    if (!found) return;
    const char *below = found + strlen(name);
    memmove(resolved + strlen("/sys"), below, strlen(below) + 1);
    memcpy(resolved, "/sys", strlen("/sys"));
}

/* Reading a port's state or rate is a command to the firmware, and so is opening the device. */
int wedged_device_error(const char *path)
{
    enum { COMMAND_TIMEOUT_SECONDS = 60 };
    char card[16], name[16];
    int device = uverbs_device(path);
    if (device < 0) {
        if (!path || sscanf(path, "/sys/class/infiniband/%15[^/]/ports/1/%15s", card, name) != 2) return 0;
        if (strcmp(name, "state") && strcmp(name, "rate")) return 0;
        make_tree_once();
        device = device_named(card);
    }
    if (device < 0 || !ports[device].wedged) return 0;
    for (unsigned left = COMMAND_TIMEOUT_SECONDS; left;) left = sleep(left);
    return ETIMEDOUT;
}

void sysfs_refresh(const char *path)
{
    char name[16];
    int below = 0;
    if (path && starts_with(path, "/sys/") && strstr(path, "/aer_dev_")) {
        make_tree_once();
        refresh_pcie_errors(path);
    }
    if (!path || !starts_with(path, "/sys/class/infiniband/") || !strstr(path, "counters/")) return;
    if (sscanf(path, "/sys/class/infiniband/%15[^/]/%n", name, &below) != 1 || !below) return;
    make_tree_once();
    if (!me) ports_follow();
    const int device = device_named(name);
    if (device >= 0) refresh_counter(device, path + below);
}
