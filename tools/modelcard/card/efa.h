/* Shared by the files that know the layout of EFA's queues. The provider's header of them is not installed. */
#pragma once
#include "card/mkey.h"
#include "card/transport.h"

enum efa_op { EFA_SEND, EFA_READ, EFA_WRITE };

/* The provider passes these on as `vendor_err`. */
enum efa_status {
    EFA_OK, EFA_FLUSHED, EFA_INTERNAL_ERROR, EFA_UNSUPPORTED_OP, EFA_INVALID_AH, EFA_INVALID_LKEY, EFA_BAD_LENGTH,
    EFA_REMOTE_BAD_ADDRESS, EFA_REMOTE_ABORT, EFA_REMOTE_BAD_QPN, EFA_REMOTE_RNR, EFA_REMOTE_BAD_LENGTH,
    EFA_REMOTE_BAD_STATUS, EFA_UNRESPONSIVE, EFA_UNKNOWN_PEER, EFA_UNREACHABLE, EFA_FEATURE_MISMATCH = 18,
};

enum { EFA_LKEY_MASK = 0xffffff };

struct efa_buffer {
    u32 length, key;
    u64 address;
};

struct efa_wqe {
    u16 req_id;
    u8 op : 4, has_imm : 1, is_inline : 1, extended : 1, is_meta : 1;
    u8 phase : 1, : 1, first : 1, last : 1, wants_cqe : 1;
    u16 dest_qpn;
    u16 length; /* Inline bytes, or else buffers. */
    u32 imm;
    u16 ah, hints;
    u32 qkey, reserved[3];
    struct efa_buffer buffers[6]; /* A read or a write has the remote one first. Inline bytes replace local ones. */
};

struct efa_cqe {
    u16 req_id;
    u8 status;
    u8 phase : 1, is_send : 1, is_recv : 1, has_imm : 1, op : 3, unsolicited : 1;
    u16 qpn, length, ah, src_qpn;
    u32 imm;
    union { /* Only a CQE of 32 bytes has these. */
        u16 length_high;
        u8 sgid[16];
    };
};

_Static_assert(sizeof(struct efa_wqe) == EFA_WIDE_WQE && sizeof(struct efa_cqe) == 32, "the device's layouts");

/* The word of a doorbell page that the provider stores to untrapped. */
static inline u32 efa_read_doorbell(const struct object *queue, u32 page)
{
    u32 value = 0;
    const u64 address = queue->dbrec + page;
    if (owner(queue)->pid == self) value = __atomic_load_n((u32 *)PTR(address), __ATOMIC_ACQUIRE);
    else dma_read(queue, address, &value, sizeof value);
    return value;
}

/* efa_sq.c */
bool efa_qp_has_work(const struct object *qp);
void efa_qp_read_doorbell(struct object *qp);
void efa_qp_process(struct object *qp);

/* efa_wqe.c. Executing does both halves of the operation. It gives an efa_status, NO_ACK, RNR_NAK or IN_FLIGHT. */
int efa_execute(struct object *qp, const struct efa_wqe *wqe);

/* efa_rq.c */
struct efa_recv {
    struct sgl sgl;
    u16 req_id;
    bool keys_valid;
};
bool efa_rq_take(struct object *qp, struct efa_recv *recv); /* False if the RQ is empty. */
bool efa_rq_needs_flush(const struct object *qp);
void efa_rq_flush(struct object *qp);

/* efa_cqe.c */
void efa_write_cqe(const struct object *qp, struct efa_cqe cqe);
bool efa_cq_event_is_due(const struct object *cq);
static inline u16 efa_cq_unpolled(const struct object *cq) { return cq->cq.produced - cq->cq.consumed; }
