#include "kernel/port_change.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernel/device.h"
#include "kernel/device_file.h"
#include "kernel/file.h"
#include "kernel/pci.h"
#include "kernel/process.h"
#include "kernel/sysfs.h"

/* Several processes may follow one file, and only the first to see the link go down counts it. */
static void count_link_down(int device, bool is_down)
{
    const bool was_down = __atomic_exchange_n(&fabric->link_is_down[host][device], is_down, __ATOMIC_RELAXED);
    if (is_down && !was_down) fabric->counters[host][device][LINK_DOWNED]++;
}

void ports_start_following(void)
{
    fabric_map_once();
    for (int device = 0; device < port_count; device++) {
        if (ports[device].state != IBV_PORT_DOWN) count_link_down(device, false);
        sysfs_rewrite_port(device); /* An earlier process may have changed the same tree. */
    }
}

static void raise_port_event(int device, enum ibv_event_type type)
{
    const struct ib_uverbs_async_event_desc event = {.element = 1, .event_type = type};
    if (me) file_tell_contexts(device, &event, sizeof event);
}

/* On InfiniBand mlx5 reports each change of state, and on RoCE only whether the interface is up. EFA has no events. */
static void announce(int device, const struct port *before)
{
    const struct port *port = &ports[device];
    const bool is_active = port->state == IBV_PORT_ACTIVE;
    if (port->efa || port->state == before->state) return;
    if (port->lid != before->lid) raise_port_event(device, IBV_EVENT_LID_CHANGE);
    if (!port->ethernet || is_active || before->state == IBV_PORT_ACTIVE)
        raise_port_event(device, is_active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

static void copy_link(struct port *to, const struct port *from)
{
    to->state = from->state;
    to->mtu = from->mtu;
    to->gbits = from->gbits;
    to->stated_gbits = from->stated_gbits;
    to->ns_per_byte = from->ns_per_byte;
    to->stages[READS].ns_per_byte = from->stages[READS].ns_per_byte;
    to->dead = from->dead;
    to->lossy = from->lossy;
    to->slow = from->slow;
}

static void change(int device, const struct port *wanted)
{
    struct port *port = &ports[device];
    const struct port before = *port;
    copy_link(port, wanted);
    port->messages_left = wanted->messages_left;
    if (port->state == IBV_PORT_ACTIVE && port->lid) port->lid = device_lid(device);
    const bool retrained = pci_retrain(device, &wanted->pci);
    if (port->state != before.state) count_link_down(device, port->state == IBV_PORT_DOWN);
    if (me) {
        struct port *shared = &me->ports[device];
        copy_link(shared, port);
        shared->lid = port->lid;
        shared->stages[OWN_LINK] = port->stages[OWN_LINK];
        /* This copy counts down, and goes on from where it is unless dies= itself has changed. */
        if (port->messages_left != before.messages_left) shared->messages_left = port->messages_left;
    }
    if (retrained || port->state != before.state || port->gbits != before.gbits || port->stated_gbits != before.stated_gbits)
        sysfs_rewrite_port(device);
    announce(device, &before);
}

static void take_file(void)
{
    static struct port wanted[DEVICES]; /* The fabric's lock guards it. */
    char *text = device_file_read();
    if (!text) return;
    const bool valid = devices_parse_again(text, wanted);
    free(text);
    if (!valid) dprintf(STDERR_FILENO, "modelcard: the ports stay as they were until %s changes again\n", device_file());
    for (int device = 0; valid && device < port_count; device++) change(device, &wanted[device]);
}

void ports_follow(void)
{
    const int error = errno;
    if (device_file() && device_file_has_changed()) {
        fabric_lock();
        take_file();
        fabric_unlock();
    }
    errno = error;
}
