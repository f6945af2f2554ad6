/* The commands whose arguments or answers are EFA's own. Each that can fail returns 0 or an errno. */
#pragma once
#include "common/fabric.h"
/* After the types that it needs. */
#include <rdma/efa-abi.h>

/* These two have grown since the kernel headers of older distributions. */
struct efa_context {
    u32 comp_mask, commands_with_udata;
    u16 sub_cqs_per_cq, inline_buf_size;
    u32 max_llq_size;
    u16 max_tx_batch, min_sq_wr, inline_buf_size_ex, reserved;
};

struct efa_qp_request {
    u32 comp_mask, rq_ring_size, sq_ring_size, driver_qp_type;
    u16 flags;
    u8 sl, reserved[5];
};

/* efa_device.c. `understood` is what the provider says that it knows of the device's rules. */
int efa_query_context(const struct port *port, u32 understood, struct efa_context *out);
void efa_query_device(const struct port *port, void *out, size_t room);
void efa_query_features(const struct port *port, void *driver_out, size_t room);
int efa_check_mr(const struct port *port, u32 access, u64 length);

/* efa_queue.c */
int efa_create_cq(int fd, const struct ib_uverbs_ex_create_cq *in, const struct efa_ibv_create_cq *driver,
                  struct ib_uverbs_create_cq_resp *out, struct efa_ibv_create_cq_resp *driver_out);
int efa_create_qp(int fd, const struct ib_uverbs_ex_create_qp *in, const struct efa_qp_request *driver,
                  struct ib_uverbs_create_qp_resp *out, struct efa_ibv_create_qp_resp *driver_out);
int efa_query_qp(int fd, const struct ib_uverbs_query_qp *in, struct ib_uverbs_query_qp_resp *out);
void efa_reset_qp(struct object *qp);

/* efa_ah.c */
int efa_create_ah(int fd, const struct ib_uverbs_create_ah *in, struct ib_uverbs_create_ah_resp *out,
                  struct efa_ibv_create_ah_resp *driver_out);

/* efa_mmap.c. A queue's memory is its doorbell, an RQ's doorbell, and then its rings. */
enum { EFA_RINGS = 2 * PAGE };
bool efa_alloc_memory(struct object *queue); /* Sets `dbrec` and `buffer`. */
void efa_free_memory(struct object *queue);
u64 efa_mmap_key(const struct object *queue, u64 offset);
void *efa_mmap(int fd, size_t length, u64 key); /* Fails as mmap does. */
