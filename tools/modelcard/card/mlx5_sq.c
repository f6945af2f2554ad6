/* Follows an SQ's doorbell, fetches its WQEs in order, and completes them. */
#include "card/event.h"
#include "card/late.h"
#include "card/mlx5.h"
#include "card/pace.h"
#include "common/witness.h"

enum { PREFETCH_WQEBBS = 8 };

static bool send_is_due(const struct qp *qp)
{
    if (qp->sq_next == qp->sq_doorbell) return false;
    return qp->state == IBV_QPS_ERR || (qp->state == IBV_QPS_RTS && (!qp->retry_at || now() >= qp->retry_at));
}

bool mlx5_qp_has_work(const struct object *qp)
{
    return (u16)read_dbrec(qp, MLX5_SND_DBR) != qp->qp.sq_doorbell || send_is_due(&qp->qp) || rq_needs_flush(qp);
}

void mlx5_qp_read_doorbell(struct object *qp)
{
    const u16 posted = read_dbrec(qp, MLX5_SND_DBR);
    if (!qp->qp.sq_wqebbs || posted == qp->qp.sq_doorbell) return;
    if (qp->qp.sq_next == qp->qp.sq_doorbell) pace_wake(qp);
    qp->qp.sq_doorbell = posted;
    if (!owner(qp)->stepper) owner(qp)->totals.doorbells++;
    if (qp->qp.state < IBV_QPS_RTS) witness_fault(qp, "send posted before RTS");
    /* A program learns that a slot is free only from a completion, however early the card was done with it. */
    if ((u16)(posted - qp->qp.sq_completed) > qp->qp.sq_wqebbs && qp->qp.state != IBV_QPS_ERR) {
        witness_fault(qp, "send queue overrun");
        qp->qp.state = IBV_QPS_ERR;
        raise_async_event(qp, IBV_EVENT_QP_FATAL);
    }
}

/* The SQ follows the RQ in the QP's buffer. */
static u64 wqebb_address(const struct object *qp, u32 counter)
{
    const u64 sq = qp->buffer + ((u64)qp->qp.rq_wqes << qp->qp.rq_wqe_shift);
    return sq + WQEBB * (counter & (qp->qp.sq_wqebbs - 1));
}

static u32 wqe_size(const struct mlx5_wqe_ctrl_seg *control) { return SEGMENT * (be32toh(control->qpn_ds) & 63); }

/* Copies the next WQE, which may wrap around. Returns its WQEBBs, or 0 if its memory has gone. */
static u32 fetch_wqe(const struct object *qp, u8 *wqe)
{
    const u16 counter = qp->qp.sq_next, posted = qp->qp.sq_doorbell - counter;
    if (posted > PREFETCH_WQEBBS) __builtin_prefetch(PTR(wqebb_address(qp, counter + PREFETCH_WQEBBS)));
    u32 wqebbs = 0;
    do {
        if (!dma_read(qp, wqebb_address(qp, counter + wqebbs), wqe + WQEBB * wqebbs, WQEBB)) return 0;
        wqebbs++;
    } while (wqebbs * WQEBB < wqe_size((void *)wqe) && wqebbs < posted);
    return wqebbs;
}

static bool control_is_valid(const struct object *qp, const struct mlx5_wqe_ctrl_seg *control, u32 wqebbs)
{
    return wqe_size(control) && wqe_size(control) <= WQEBB * wqebbs &&
           (u16)(be32toh(control->opmod_idx_opcode) >> 8) == qp->qp.sq_next &&
           be32toh(control->qpn_ds) >> 8 == qpn_of(qp);
}

static void complete(struct object *qp, struct mlx5_cqe64 *cqe, u64 delay)
{
    if (delay && late_has_room()) return late_add_completion(qp, cqe, delay);
    late_hasten_completions(qp);
    write_send_cqe(qp, cqe);
}

/* Returns false if the WQE stays at the head of the SQ, to be tried again. */
static bool process_wqe(struct object *qp, const u8 *wqe, u32 wqebbs)
{
    const struct mlx5_wqe_ctrl_seg *control = (const void *)wqe;
    const u8 opcode = be32toh(control->opmod_idx_opcode);
    const u16 counter = qp->qp.sq_next;
    const bool signaled = control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE;
    struct mlx5_cqe64 cqe = {
        .sop_drop_qpn = htobe32((u32)opcode << 24), .wqe_counter = htobe16(counter), .op_own = MLX5_CQE_REQ << 4};

    /* A datagram has left the card before it lands. */
    if (signaled && qp->qp.type == IBV_QPT_UD) cqe.timestamp = htobe64(core_clock(port_of(qp)));

    int outcome;
    u64 answer_delay = 0;
    if (qp->qp.state == IBV_QPS_ERR) outcome = IBV_WC_WR_FLUSH_ERR;
    else if (control_is_valid(qp, control, wqebbs)) outcome = wqe_execute(qp, wqe, wqe_size(control), &cqe, &answer_delay);
    else outcome = reject(qp, "bad size, index or queue number in a control segment", IBV_WC_LOC_QP_OP_ERR);
    if (outcome == IN_FLIGHT) return false;
    if (outcome < 0 && is_reliable(qp->qp.type)) {
        outcome = transport_retry(qp, outcome);
        if (!outcome) return false;
    } else if (outcome < 0) {
        /* An unreliable sender does not learn of the loss. */
        outcome = IBV_WC_SUCCESS;
        counters_of(qp)[XMIT_PACKETS]++;
    }

    struct totals *totals = &owner(qp)->totals;
    qp->qp.sq_next += wqebbs;
    pace_next(qp);
    qp->qp.transit.packets = 0;
    qp->qp.transit.wqebbs -= MIN(qp->qp.transit.wqebbs, wqebbs);
    qp->qp.retries = 0;
    qp->qp.retry_at = 0;
    if (outcome || signaled) qp->qp.sq_completed = qp->qp.sq_next;
    if (outcome != IBV_WC_WR_FLUSH_ERR) {
        totals->wqes++;
        totals->by_opcode[opcode % LEN(totals->by_opcode)]++;
    }
    if (outcome) {
        late_hasten_completions(qp);
        write_send_error(qp, opcode, counter, outcome);
        return true;
    }
    totals->inline_wqes += wqe_is_inline(qp, wqe, wqe_size(control));
    totals->bytes += be32toh(cqe.byte_cnt);
    const struct mlx5_wqe_raddr_seg *remote = (const void *)(control + 1);
    const struct mlx5_wqe_data_seg *local = (const void *)(remote + 1);
    const bool has_both = qp->qp.type == IBV_QPT_RC && (opcode == MLX5_OPCODE_RDMA_READ || opcode == MLX5_OPCODE_RDMA_WRITE) &&
                          cqe.byte_cnt && !wqe_is_inline(qp, wqe, wqe_size(control));
    witness_request(qp, opcode, be32toh(cqe.byte_cnt), signaled, has_both ? be64toh(local->addr) : 0,
                    has_both ? be64toh(remote->raddr) : 0);
    if (signaled) complete(qp, &cqe, answer_delay);
    return true;
}

void mlx5_qp_process(struct object *qp)
{
    while (send_is_due(&qp->qp)) {
        _Alignas(WQEBB) u8 wqe[MAX_SQ_WQE];
        const u32 wqebbs = fetch_wqe(qp, wqe);
        if (!wqebbs) return;
        if (!process_wqe(qp, wqe, wqebbs)) break;
    }
    rq_flush(qp);
}
