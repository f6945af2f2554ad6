/* Queries of a port and its GID table. */
#include <errno.h>
#include <string.h>

#include "kernel/device.h"
#include "kernel/verbs.h"

enum { PHYS_DISABLED = 3, PHYS_LINK_UP = 5 };

/* An MTU above 4096 has no code, so only max_msg_sz tells it. */
static void adjust_for_efa(struct ib_uverbs_query_port_resp *out)
{
    out->port_cap_flags = out->sm_lid = 0;
    out->max_msg_sz = EFA_MTU;
    out->lmc = out->max_vl_num = 1;
    out->link_layer = IBV_LINK_LAYER_UNSPECIFIED;
}

int query_port(const struct port *port, u32 port_num, struct ib_uverbs_query_port_resp *out)
{
    if (port_num != 1) return EINVAL;
    *out = (struct ib_uverbs_query_port_resp){
        .port_cap_flags = IBV_PORT_CM_SUP | (port->ethernet ? IBV_PORT_IP_BASED_GIDS : 0),
        .max_msg_sz = MAX_MESSAGE,
        .gid_tbl_len = gid_table_length(port),
        .pkey_tbl_len = 1 + port->limited,
        .lid = port->lid,
        .sm_lid = !port->ethernet,
        .state = port->state,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = port->mtu,
        .max_vl_num = port->ethernet ? 0 : 4,
        .active_width = link_of(port)->width,
        .active_speed = link_of(port)->speed,
        .phys_state = port->state == IBV_PORT_DOWN ? PHYS_DISABLED : PHYS_LINK_UP,
        .link_layer = port->ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = needs_grh(port) ? IBV_QPF_GRH_REQUIRED : 0,
    };
    if (port->efa) adjust_for_efa(out);
    return 0;
}

int query_gid(const struct port *port, u32 port_num, u32 index, struct ibv_gid_entry *out)
{
    if (port_num != 1 || index >= gid_table_length(port)) return EINVAL;
    if (index >= port->gid_count) return ENODATA;
    *out = (struct ibv_gid_entry){.gid_index = index, .port_num = 1, .gid_type = IBV_GID_TYPE_IB};
    if (port->ethernet) out->gid_type = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    if (port->ethernet && *port->netdev) out->ndev_ifindex = if_nametoindex(port->netdev);
    memcpy(out->gid.raw, port->gid[index], sizeof out->gid.raw);
    return 0;
}
