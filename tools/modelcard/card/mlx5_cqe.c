/* Writes CQEs, and follows a CQ's arming. */
#include <string.h>

#include "card/card.h"
#include "card/event.h"
#include "card/mlx5.h"
#include "common/witness.h"

enum { CONSUMER_INDEX, ARM }; /* The words of a CQ's doorbell record. */
#define NEVER_ARMED 0xffffffffu

void cq_disarm(struct object *cq) { ((u32 *)PTR(cq->dbrec))[ARM] = NEVER_ARMED; }

/* Indices are 24 bits wide, and wrap. */
static bool is_after(u32 index, u32 other) { return (int32_t)((index - other) << 8) > 0; }

/* An arming counts only if its sequence number is the number of events so far. It carries the consumer index.
 * A CQE that an earlier event covered raises no other, even if it is still unpolled. */
bool mlx5_cq_event_is_due(const struct object *cq)
{
    const u32 arm = read_dbrec(cq, ARM);
    const u32 newest = arm & MLX5_CQ_DB_REQ_NOT_SOL ? cq->cq.solicited : cq->cq.produced;
    if (arm == NEVER_ARMED || (arm >> 28 & 3) != (cq->cq.events & 3)) return false;
    return is_after(newest, arm) && (int32_t)(newest - cq->cq.notified) > 0;
}

static bool is_full(const struct cq *cq) { return ((cq->produced - cq->consumed) & 0xffffff) >= cq->entries; }

/* The consumer index is read only when the CQ seems full, since reading it may take a system call. */
static bool overruns(struct object *cq)
{
    if (cq->cq.overrun || cq->cq.ignore_overrun || !is_full(&cq->cq)) return cq->cq.overrun;
    cq->cq.consumed = read_dbrec(cq, CONSUMER_INDEX);
    if (!is_full(&cq->cq)) return false;
    cq->cq.overrun = true;
    witness_fault(cq, "completion queue overrun");
    raise_async_event(cq, IBV_EVENT_CQ_ERR);
    return true;
}

static void write_cqe(struct object *qp, u32 cq_handle, u32 user_index, struct mlx5_cqe64 *cqe, bool solicited)
{
    struct object *cq = at(cq_handle);
    if (overruns(cq)) {
        if (qp->qp.state != IBV_QPS_ERR) raise_async_event(qp, IBV_EVENT_QP_FATAL);
        qp->qp.state = IBV_QPS_ERR;
        return;
    }
    const bool failed = cqe->op_own >> 4 >= MLX5_CQE_REQ_ERR;
    if (!failed && !cqe->timestamp) cqe->timestamp = htobe64(core_clock(port_of(cq)));
    cqe->srqn_uidx = htobe32(user_index);
    cqe->sop_drop_qpn |= htobe32(qpn_of(qp));
    cqe->op_own |= !!(cq->cq.produced & cq->cq.entries);
    /* A 128-byte slot has the CQE in its second half. The byte with the owner bit lands last. */
    const u64 index = cq->cq.produced & (cq->cq.entries - 1);
    const u64 slot = cq->buffer + (index + 1) * cq->cq.cqe_size - sizeof *cqe;
    if (owner(cq)->pid == self) {
        memcpy(PTR(slot), cqe, sizeof *cqe - 1);
        __atomic_store_n((u8 *)PTR(slot + sizeof *cqe - 1), cqe->op_own, __ATOMIC_RELEASE);
    } else {
        dma_write(owner(cq)->pid, slot, cqe, sizeof *cqe);
    }
    cq->cq.produced++;
    if (solicited || failed) cq->cq.solicited = cq->cq.produced;
    owner(cq)->totals.cqes++;
    owner(cq)->totals.error_cqes += failed;
    cq_notify(cq);
}

void write_send_cqe(struct object *qp, struct mlx5_cqe64 *cqe)
{
    write_cqe(qp, qp->qp.send_cq, qp->qp.user_index, cqe, false);
}

void write_recv_cqe(struct object *qp, const struct object *srq, struct mlx5_cqe64 *cqe, bool solicited)
{
    if (srq && srq->xrcd) write_cqe(qp, srq->srq.cq, srq->srq.user_index, cqe, solicited);
    else write_cqe(qp, qp->qp.recv_cq, qp->qp.user_index, cqe, solicited);
}

static u8 syndrome_of(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_LOC_LEN_ERR: return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
    case IBV_WC_LOC_QP_OP_ERR: return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
    case IBV_WC_LOC_PROT_ERR: return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    case IBV_WC_WR_FLUSH_ERR: return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    case IBV_WC_REM_INV_REQ_ERR: return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
    case IBV_WC_REM_ACCESS_ERR: return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    case IBV_WC_REM_OP_ERR: return MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
    case IBV_WC_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    case IBV_WC_RNR_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
    default: die("status %d has no syndrome", status);
    }
}

static struct mlx5_cqe64 fail(struct object *qp, bool send, u8 opcode, u16 wqe_counter, enum ibv_wc_status status)
{
    union {
        struct mlx5_cqe64 plain;
        struct mlx5_err_cqe error;
    } cqe = {.error = {
        .syndrome = syndrome_of(status),
        .s_wqe_opcode_qpn = htobe32((u32)opcode << 24),
        .wqe_counter = htobe16(wqe_counter),
        .op_own = (send ? MLX5_CQE_REQ_ERR : MLX5_CQE_RESP_ERR) << 4,
    }};
    counters_of(qp)[send ? REQ_ERRORS : RESP_ERRORS]++;
    counters_of(qp)[send ? REQ_FLUSHES : RESP_FLUSHES] += status == IBV_WC_WR_FLUSH_ERR;
    if (qp->qp.type != QPT_DCT) qp->qp.state = IBV_QPS_ERR;
    return cqe.plain;
}

void write_send_error(struct object *qp, u8 opcode, u16 wqe_counter, enum ibv_wc_status status)
{
    struct mlx5_cqe64 cqe = fail(qp, true, opcode, wqe_counter, status);
    write_send_cqe(qp, &cqe);
}

void write_recv_error(struct object *qp, const struct object *srq, u16 wqe_counter, enum ibv_wc_status status)
{
    struct mlx5_cqe64 cqe = fail(qp, false, 0, wqe_counter, status);
    write_recv_cqe(qp, srq, &cqe, false);
}
