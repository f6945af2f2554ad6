/* The PCI tree's files in sysfs. */
#include <linux/pci_regs.h>
#include <stdio.h>
#include <string.h>

#include "kernel/counter_files.h"
#include "kernel/device.h"
#include "kernel/gpu.h"
#include "kernel/pci.h"
#include "kernel/tree.h"

static void set16(u8 *at, u16 value) { memcpy(at, &value, sizeof value); }
static void set32(u8 *at, u32 value) { memcpy(at, &value, sizeof value); }

static u32 extended_header(u16 id, u16 next) { return id | 1 << 16 | next << 20; }

/* ACS is not the first extended capability, so a program has to follow the list. */
static void put_config(const struct pci_function *function)
{
    enum { EXPRESS = 0x40, AER = PCI_CFG_SPACE_SIZE, ACS = AER + 0x48 };
    enum { ACS_ON = PCI_ACS_SV | PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_UF };
    static const u8 types[] = {[ROOT_PORT] = PCI_EXP_TYPE_ROOT_PORT, [UPSTREAM_PORT] = PCI_EXP_TYPE_UPSTREAM,
                               [DOWNSTREAM_PORT] = PCI_EXP_TYPE_DOWNSTREAM, [ENDPOINT] = PCI_EXP_TYPE_ENDPOINT};
    const char *acs = setting("MODELCARD_ACS", "0");
    const bool hidden = !strcmp(acs, "hidden"), redirects = !strcmp(acs, "1");
    const bool has_acs = function->role == ROOT_PORT || function->role == DOWNSTREAM_PORT;
    if (!hidden && !redirects && strcmp(acs, "0")) die("MODELCARD_ACS is 0, 1 or hidden");

    u8 config[PCI_CFG_SPACE_EXP_SIZE] = {[PCI_CAPABILITY_LIST] = EXPRESS, [EXPRESS] = PCI_CAP_ID_EXP};
    set16(config + PCI_VENDOR_ID, function->vendor);
    set16(config + PCI_DEVICE_ID, function->device);
    set16(config + PCI_COMMAND, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
    set16(config + PCI_STATUS, PCI_STATUS_CAP_LIST);
    set32(config + PCI_CLASS_REVISION, function->class << 8);
    if (function->role != ENDPOINT) {
        config[PCI_HEADER_TYPE] = PCI_HEADER_TYPE_BRIDGE;
        config[PCI_PRIMARY_BUS] = function->place.bus;
        config[PCI_SECONDARY_BUS] = function->first_bus;
        config[PCI_SUBORDINATE_BUS] = function->last_bus;
    }
    set16(config + EXPRESS + PCI_EXP_FLAGS, 2 | types[function->role] << 4);
    set32(config + AER, extended_header(PCI_EXT_CAP_ID_ERR, has_acs ? ACS : 0));
    if (has_acs) {
        set32(config + ACS, extended_header(PCI_EXT_CAP_ID_ACS, 0));
        set16(config + ACS + PCI_ACS_CAP, ACS_ON | PCI_ACS_TB);
        set16(config + ACS + PCI_ACS_CTRL, redirects && function->role == DOWNSTREAM_PORT ? ACS_ON : 0);
    }
    put_bytes(function->path, "config", config, hidden ? PCI_STD_HEADER_SIZEOF : sizeof config);
}

static void put_iommu_group(const struct pci_function *function, const char *address)
{
    const char *type = setting("MODELCARD_IOMMU", NULL);
    if (!type) return;
    char group[64], name[64];
    sprintf(group, "kernel/iommu_groups/%d", (int)(function - pci_functions));
    sprintf(name, "devices/%.12s", address);
    put(group, "type", "%.32s", type);
    put_link(group, name, function->path);
    put_link(function->path, "iommu_group", group);
}

/* A name, and then the read-only fields, whose checksum makes all the bytes up to it sum to 0. */
static void put_vpd(const struct pci_function *function)
{
    enum { SERIAL = 26, CHECKSUM = SERIAL + 15 };
    u8 vpd[] = "\x82\x0a\0Model card\x90\x1a\0PN\x04MCX7SN\x0cMT0000X00000RV\x01\0\x78";
    char serial[16];
    sprintf(serial, "MT27%02uX%05u", host % 100u, ports[first_of_card(function->card)].position % 100u);
    memcpy(vpd + SERIAL, serial, 12);
    u8 sum = 0;
    for (int index = 0; index < CHECKSUM; index++) sum += vpd[index];
    vpd[CHECKSUM] = -sum;
    put_bytes(function->path, "vpd", vpd, sizeof vpd - 1);
}

/* The kernel lists each kind of error, and then their total. */
static void put_pcie_errors(const struct pci_function *function, u64 corrected, u64 nonfatal)
{
    put(function->path, "aer_dev_correctable", "RxErr 0\nBadTLP %lu\nBadDLLP 0\nTOTAL_ERR_COR %lu", corrected, corrected);
    put(function->path, "aer_dev_nonfatal", "DLP 0\nCmpltTO %lu\nTOTAL_ERR_NONFATAL %lu", nonfatal, nonfatal);
    put(function->path, "aer_dev_fatal", "DLP 0\nCmpltTO 0\nTOTAL_ERR_FATAL 0");
}

void refresh_pcie_errors(const char *path)
{
    for (const struct pci_function *function = pci_functions; function < pci_functions + pci_function_count; function++) {
        if (function->card < 0 || !strstr(path, function->path)) continue;
        put_pcie_errors(function, counter_value(function->card, PCIE_CORRECTED), counter_value(function->card, PCIE_NONFATAL));
    }
}

static void put_link_state(const struct pci_function *function, const char *which, struct pci_link link)
{
    char name[32];
    sprintf(name, "%s_link_speed", which);
    put(function->path, name, function->place.hides_link ? "Unknown" : "%d.0 GT/s PCIe", link.speed);
    sprintf(name, "%s_link_width", which);
    put(function->path, name, "%d", function->place.hides_link ? 0 : link.width);
}

static void put_card(const struct pci_function *function)
{
    const char *name = ports[function->card].name;
    char folder[sizeof function->path + 32];
    /* A device's folder is under its PCI function, which is how UCX finds that. The class has only a link. */
    sprintf(folder, "%s/infiniband/%.15s", function->path, name);
    put_link(folder, "device", function->path);
    put_link("class/infiniband", name, folder);
    const char *driver = ports[function->card].efa ? "bus/pci/drivers/efa" : "bus/pci/drivers/mlx5_core";
    put_link(driver, strrchr(function->path, '/') + 1, function->path);
    put_link(function->path, "driver", driver);
    if (!ports[function->card].efa) put_vpd(function);
    /* Amazon's driver names the source of GPU pages that it has found. */
    const bool nvidia = peer_memory_is_loaded() && gpu_count && gpus->vendor == CUDA;
    if (ports[function->card].efa) put(function->path, "p2p", "%s", nvidia ? "NVIDIA" : "");
}

static void put_function(const struct pci_function *function)
{
    const char *folder = function->path, *address = strrchr(folder, '/') + 1;
    const u32 class = function->class;
    char text[64];
    put(folder, "class", "0x%06x", class);
    put(folder, "vendor", "0x%04x", function->vendor);
    put(folder, "device", "0x%04x", function->device);
    put(folder, "modalias", "pci:v%08Xd%08Xsv%08Xsd00000001bc%02Xsc%02Xi00", function->vendor, function->device,
        function->vendor, class >> 16, class >> 8 & 0xff);
    put(folder, "numa_node", "%d", function->place.numa);
    put(folder, "local_cpulist", "%s", format_cpulist(text, function->place.numa));
    put_link_state(function, "current", function->place.link);
    put_link_state(function, "max", function->place.most);
    put_pcie_errors(function, 0, 0);
    /* libpci, which perftest uses, exits without these. */
    put(folder, "irq", "0");
    put(folder, "resource", "0x%016x 0x%016x 0x%016x", 0, 0, 0);
    put_config(function);
    put_iommu_group(function, address);
    put_link("bus/pci/devices", address, folder);
    if (function->card >= 0) put_card(function);
}

void put_pci_tree(void)
{
    for (int index = 0; index < pci_function_count; index++) put_function(&pci_functions[index]);
}

void put_pci_link(u8 bus)
{
    for (const struct pci_function *function = pci_functions; function < pci_functions + pci_function_count; function++) {
        if (!pci_is_on_link(function, bus)) continue;
        put_link_state(function, "current", function->place.link);
        put_link_state(function, "max", function->place.most);
    }
}
