#include "kernel/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <rdma/mlx5-abi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernel/device.h"
#include "kernel/process.h"

static char root[PATH_MAX / 2];

static bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

static void make_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        mkdir(path, 0700);
        *slash = '/';
    }
}

/* Writes root/folder/name. It never truncates, since another process may be reading or writing the same. */
PRINTF(3) static void put(const char *folder, const char *name, const char *format, ...)
{
    char path[PATH_MAX], text[256];
    snprintf(path, sizeof path, "%s/%s/%s", root, folder, name);
    int fd = raw_open(path, O_WRONLY | O_CREAT);
    if (fd < 0) {
        make_parents(path);
        fd = raw_open(path, O_WRONLY | O_CREAT);
    }
    if (fd < 0) die("cannot make %s: %m", path);
    va_list args;
    va_start(args, format);
    int length = vsnprintf(text, sizeof text - 1, format, args);
    va_end(args);
    text[length] = '\n';
    raw_write(fd, text, length + 1);
    raw_close(fd);
}

/* A GUID or a GID, as groups of four hex digits. */
static char *format_id(char *text, const u8 *bytes, int length)
{
    for (int index = 0; index < length; index += 2)
        sprintf(text + index / 2 * 5, "%02x%02x:", bytes[index], bytes[index + 1]);
    text[length / 2 * 5 - 1] = 0;
    return text;
}

static char *format_cpulist(char *text, int node)
{
    const int cores = sysconf(_SC_NPROCESSORS_CONF);
    const int first = node < 0 ? 0 : node * cores / numa_nodes;
    const int last = (node < 0 ? cores : (node + 1) * cores / numa_nodes) - 1;
    *text = 0;
    if (first < last) sprintf(text, "%d-%d", first, last);
    if (first == last) sprintf(text, "%d", first);
    return text;
}

static void put_device(int device)
{
    const struct port *port = &ports[device];
    const u64 guid = htobe64(device_guid(device));
    char folder[128], text[64];
    sprintf(folder, "class/infiniband_verbs/uverbs%d", device);
    put(folder, "ibdev", "mlx5_%d", device);
    put(folder, "abi_version", "%d", MLX5_IB_UVERBS_ABI_VERSION);
    put(folder, "dev", "1:3"); /* The descriptor that stands for a device is one of /dev/null. */
    sprintf(folder, "class/infiniband/mlx5_%d", device);
    put(folder, "node_type", "1: CA");
    put(folder, "node_guid", "%s", format_id(text, (const u8 *)&guid, sizeof guid));
    put(folder, "sys_image_guid", "%s", text);
    put(folder, "fw_ver", "%d.%d.%d", FW_MAJOR, FW_MINOR, FW_SUBMINOR);
    put(folder, "board_id", "MODELCARD");
    put(folder, "hca_type", "MT%d", port->part);
    put(folder, "device/modalias", "pci:v000015B3d%08Xsv000015B3sd00000001bc02sc07i00", port->part);
    put(folder, "device/numa_node", "%d", port->numa);
    put(folder, "device/local_cpulist", "%s", format_cpulist(text, port->numa));
    put(folder, "device/current_link_speed", "%d.0 GT/s PCIe", port->pcie_speed);
    put(folder, "device/max_link_speed", "32.0 GT/s PCIe");
    put(folder, "device/current_link_width", "%d", port->pcie_width);
    put(folder, "device/max_link_width", "16");
}

static void put_port(int device)
{
    static const char *const states[] = {
        [IBV_PORT_DOWN] = "DOWN", [IBV_PORT_INIT] = "INIT", [IBV_PORT_ACTIVE] = "ACTIVE"};
    const struct port *port = &ports[device];
    char folder[128], name[128], text[64];
    sprintf(folder, "class/infiniband/mlx5_%d/ports/1", device);
    put(folder, "state", "%d: %s", port->state, states[port->state]);
    put(folder, "phys_state", port->state == IBV_PORT_DOWN ? "3: Disabled" : "5: LinkUp");
    put(folder, "rate", "%d Gb/sec (%s)", port->gbits, link_of(port)->name);
    put(folder, "link_layer", port->ethernet ? "Ethernet" : "InfiniBand");
    put(folder, "lid", "0x%x", port->lid);
    put(folder, "pkeys/0", "0xffff");
    put(folder, "hw_counters/lifespan", "10");
    for (int index = 0; index < port->gid_count; index++) {
        sprintf(name, "gids/%d", index);
        put(folder, name, "%s", format_id(text, port->gid[index], 16));
        sprintf(name, "gid_attrs/types/%d", index);
        put(folder, name, index % 2 ? "RoCE v2" : "IB/RoCE v1");
        sprintf(name, "gid_attrs/ndevs/%d", index);
        if (port->ethernet && *port->netdev) put(folder, name, "%s", port->netdev);
    }
    for (size_t index = 0; index < LEN(counter_names); index++) {
        sprintf(name, "%s/%s", index < FIRST_HW_COUNTER ? "counters" : "hw_counters", counter_names[index]);
        put(folder, name, "0");
    }
}

static void put_netdev(int device)
{
    char folder[128], name[128];
    snprintf(folder, sizeof folder, "class/net/%.15s", ports[device].netdev);
    put(folder, "dev_port", "0");
    sprintf(name, "device/infiniband/mlx5_%d/node_type", device);
    put(folder, name, "1: CA");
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

/* Processes with the same host and devices share a tree. Its last file says that it is whole. */
static void make_tree(void)
{
    devices_parse();
    u64 hash = 14695981039346656037ull; /* FNV-1a */
    for (const char *c = setting("MODELCARD_DEVICES", ""); *c; c++) hash = (hash ^ *c) * 1099511628211ull;
    snprintf(root, sizeof root, "%s/sys-%s-%d-%lx", fabric_directory(), BUILD_ID, host, hash);
    char last[PATH_MAX];
    snprintf(last, sizeof last, "%s/class/infiniband_verbs/abi_version", root);
    if (raw_exists(last)) return;

    for (int device = 0; device < port_count; device++) {
        put_device(device);
        put_port(device);
        if (*ports[device].netdev) put_netdev(device);
    }
    put_numa_nodes();
    put("class/infiniband_verbs", "abi_version", "%d", IB_USER_VERBS_ABI_VERSION);
}

static void make_tree_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const int error = errno;
    pthread_once(&once, make_tree);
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

const char *sysfs_redirect(const char *path, char *buffer)
{
    if (!path) return path;
    if (uverbs_device(path) >= 0) return "/dev/null";
    const bool rdma = starts_with(path, "/sys/class/infiniband");
    const bool net = starts_with(path, "/sys/class/net/");
    if (!rdma && !net && !starts_with(path, "/sys/devices/system/node/")) return path;
    make_tree_once();
    snprintf(buffer, PATH_MAX, "%s%s", root, path + strlen("/sys"));
    /* The host's own interfaces and nodes show through wherever the model has none. */
    const int error = errno;
    const bool modelled = rdma || ((net || numa_nodes > 1) && raw_exists(buffer));
    errno = error;
    return modelled ? buffer : path;
}

/* Reading a port's state or rate is a command to the firmware, and so is opening the device. */
int wedged_device_error(const char *path)
{
    enum { COMMAND_TIMEOUT_SECONDS = 60 };
    char name[16];
    int device = uverbs_device(path);
    if (device < 0) {
        if (!path || sscanf(path, "/sys/class/infiniband/mlx5_%d/ports/1/%15s", &device, name) != 2) return 0;
        if (strcmp(name, "state") && strcmp(name, "rate")) return 0;
        make_tree_once();
    }
    if (device < 0 || device >= port_count || !ports[device].wedged) return 0;
    for (unsigned left = COMMAND_TIMEOUT_SECONDS; left;) left = sleep(left);
    return ETIMEDOUT;
}

static bool is_ticking(const char *counter)
{
    char word[68], list[1024];
    snprintf(word, sizeof word, ",%s,", counter);
    snprintf(list, sizeof list, ",%s,", setting("MODELCARD_TICK", ""));
    return strstr(list, word);
}

void sysfs_refresh(const char *path)
{
    char name[64], folder[128];
    int device, name_at = 0;
    if (!path || !starts_with(path, "/sys/class/infiniband/")) return;
    if (sscanf(path, "/sys/class/infiniband/mlx5_%d/ports/1/%*[hw_counters]/%n%63s", &device, &name_at, name) != 2)
        return;
    make_tree_once();
    fabric_map_once();
    if (device < 0 || device >= port_count) return;
    const u64 *counters = fabric->counters[host][device];
    const int skipped = strlen("/sys/");
    snprintf(folder, sizeof folder, "%.*s", name_at - skipped - 1, path + skipped);
    for (size_t index = 0; index < LEN(counter_names); index++) {
        if (strcmp(name, counter_names[index])) continue;
        /* Every packet is unicast, so those two counters repeat the two before them. */
        const u64 value = counters[starts_with(name, "unicast_") ? index - 2 : index];
        put(folder, name, "%lu", value + (is_ticking(name) ? counters[XMIT_PACKETS] / 100 : 0));
    }
}
