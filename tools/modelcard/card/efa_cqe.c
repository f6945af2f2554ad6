/* Writes EFA's CQEs, and follows a CQ's doorbell. */
#include "card/card.h"
#include "card/efa.h"
#include "common/witness.h"

/* A doorbell has the consumer index in its lower half. */
enum { SEQUENCE_SHIFT = 29, ARM_SHIFT = 31 };

void efa_ring_cq(struct object *cq, u32 value)
{
    __atomic_store_n(&cq->cq.consumed, value, __ATOMIC_RELAXED);
    if (value >> ARM_SHIFT) __atomic_store_n(&cq->cq.arming, value, __ATOMIC_RELEASE);
}

/* As on mlx5, an arming counts only if its sequence number is the number of events so far. */
bool efa_cq_event_is_due(const struct object *cq)
{
    const u32 arming = __atomic_load_n(&cq->cq.arming, __ATOMIC_ACQUIRE);
    if (!arming || (arming >> SEQUENCE_SHIFT & 3) != (cq->cq.events & 3)) return false;
    return (u16)(cq->cq.produced - arming) && cq->cq.produced != cq->cq.notified;
}

static bool is_full(struct object *cq)
{
    if (efa_cq_unpolled(cq) < cq->cq.entries) return false;
    if (!cq->trapped_page) cq->cq.consumed = efa_read_doorbell(cq, 0);
    return efa_cq_unpolled(cq) >= cq->cq.entries;
}

void efa_write_cqe(const struct object *qp, struct efa_cqe cqe)
{
    enum { HEAD = offsetof(struct efa_cqe, qpn) }; /* It ends with the phase bit, and so lands last. */
    struct object *cq = at(cqe.is_send ? qp->qp.send_cq : qp->qp.recv_cq);
    /* The device has no event for this, and just loses the completion. */
    if (is_full(cq)) {
        witness_fault(cq, "completion queue overrun");
        return;
    }
    cqe.qpn = qp->qp.efa.number;
    cqe.phase = !(cq->cq.produced & cq->cq.entries);
    const u64 slot = cq->buffer + (cq->cq.produced & (cq->cq.entries - 1)) * cq->cq.cqe_size;
    if (owner(cq)->pid == self) {
        memcpy(PTR(slot + HEAD), (u8 *)&cqe + HEAD, cq->cq.cqe_size - HEAD);
        __atomic_store_n((u32 *)PTR(slot), *(u32 *)&cqe, __ATOMIC_RELEASE);
    } else {
        dma_write(owner(cq)->pid, slot + HEAD, (u8 *)&cqe + HEAD, cq->cq.cqe_size - HEAD);
        dma_write(owner(cq)->pid, slot, &cqe, HEAD);
    }
    cq->cq.produced++;
    owner(cq)->totals.cqes++;
    owner(cq)->totals.error_cqes += cqe.status != EFA_OK;
    cq_notify(cq);
}
