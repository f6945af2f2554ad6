/* Writes EFA's CQEs, and follows a CQ's doorbell. */
#include "card/card.h"
#include "card/efa.h"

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

/* The card cannot tell that a CQ is full: libefa rings no doorbell after an ibv_next_poll that found nothing. */
void efa_write_cqe(const struct object *qp, struct efa_cqe cqe)
{
    enum { HEAD = offsetof(struct efa_cqe, qpn) }; /* It ends with the phase bit, and so lands last. */
    struct object *cq = at(cqe.is_send ? qp->qp.send_cq : qp->qp.recv_cq);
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
