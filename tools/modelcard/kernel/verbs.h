/* The commands that are the same for every driver. Each that can fail returns 0 or an errno. */
#pragma once
#include "common/fabric.h"

/* port.c */
int query_port(const struct port *port, u32 port_num, struct ib_uverbs_query_port_resp *out);
int query_gid(const struct port *port, u32 port_num, u32 index, struct ibv_gid_entry *out);

/* mr.c */
struct mr_request {
    u32 pd, access;
    u64 start; /* An address, or an offset into a dma-buf. */
    u64 length, iova;
    bool data_direct;
};
int register_mr(int fd, const struct mr_request *request, struct object **out);
int register_dmabuf_mr(int fd, int dmabuf, const struct mr_request *request, struct object **out);

/* attachment.c */
int attach_multicast(int fd, const struct ib_uverbs_attach_mcast *in);
int detach_multicast(int fd, const struct ib_uverbs_detach_mcast *in);

/* xrcd.c */
int open_xrcd(int fd, const struct ib_uverbs_open_xrcd *in, struct ib_uverbs_open_xrcd_resp *out);

/* qp_table.c */
bool transition_is_valid(u8 type, u8 from, u8 to, u32 mask);

/* qp_state.c */
int modify_qp(int fd, const struct ib_uverbs_modify_qp *in);
int query_qp(int fd, const struct ib_uverbs_query_qp *in, struct ib_uverbs_query_qp_resp *out);
