/* Takes receive WQEs from an RQ or an SRQ. */
#include "card/mlx5.h"

static bool rq_is_empty(const struct object *qp)
{
    return !qp->qp.rq_wqes || (u16)read_dbrec(qp, MLX5_RCV_DBR) == qp->qp.rq_next;
}

bool rq_take(struct object *qp, struct object *srq, struct recv_wqe *wqe)
{
    /* An SRQ's WQE has a link before its SGEs, which can double its size. */
    struct mlx5_wqe_data_seg segments[2 * MAX_RQ_WQE / SEGMENT], *segment = segments;
    const u64 size = 1 << (srq ? srq->srq.wqe_shift : qp->qp.rq_wqe_shift);
    if (srq) {
        if ((u16)read_dbrec(srq, 0) == srq->srq.taken) return false;
        wqe->counter = srq->srq.head & (srq->srq.entries - 1);
        if (!dma_read(srq, srq->buffer + wqe->counter * size, segments, size)) return false;
        srq->srq.head = be16toh(((struct mlx5_wqe_srq_next_seg *)segment++)->next_wqe_index);
        srq->srq.taken++;
    } else {
        if (rq_is_empty(qp)) return false;
        wqe->counter = qp->qp.rq_next++;
        if (!dma_read(qp, qp->buffer + (wqe->counter & (qp->qp.rq_wqes - 1)) * size, segments, size)) return false;
    }
    sgl_init(&wqe->sgl, owner(srq ? srq : qp)->pid);
    wqe->keys_valid = true;
    for (; segment < segments + size / SEGMENT && be32toh(segment->lkey) != MLX5_INVALID_LKEY; segment++)
        wqe->keys_valid &= translate_data_seg(&wqe->sgl, srq ? srq : qp, segment, IBV_ACCESS_LOCAL_WRITE);
    return true;
}

bool rq_needs_flush(const struct object *qp) { return qp->qp.state == IBV_QPS_ERR && !rq_is_empty(qp); }

void rq_flush(struct object *qp)
{
    while (rq_needs_flush(qp)) write_recv_error(qp, NULL, qp->qp.rq_next++, IBV_WC_WR_FLUSH_ERR);
}
