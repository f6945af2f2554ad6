/* Takes receives from an EFA RQ. Each is a descriptor for every SGE, and the doorbell counts descriptors. */
#include "card/efa.h"

struct descriptor {
    u64 address;
    u16 req_id, length;
    u32 lkey : 24, : 6, first : 1, last : 1;
};

_Static_assert(sizeof(struct descriptor) == EFA_RX_DESC, "the device's layout");

static u16 descriptors_posted(const struct object *qp) { return efa_read_doorbell(qp, PAGE) - qp->qp.rq_next; }

bool efa_rq_take(struct object *qp, struct efa_recv *recv)
{
    const u64 ring = qp->buffer + EFA_MAX_LLQ_SIZE;
    const u16 posted = descriptors_posted(qp);
    struct descriptor descriptor = {0};
    sgl_init(&recv->sgl, owner(qp)->pid);
    recv->keys_valid = true;
    for (int taken = 0; taken < MIN(posted, EFA_MAX_RQ_SGE) && !descriptor.last; taken++) {
        const u32 index = qp->qp.rq_next++ & (qp->qp.rq_wqes - 1);
        if (!dma_read(qp, ring + index * sizeof descriptor, &descriptor, sizeof descriptor)) return false;
        if (!taken) recv->req_id = descriptor.req_id;
        if (!descriptor.length) continue;
        recv->keys_valid &= mkey_translate(&recv->sgl, qp, descriptor.lkey, descriptor.address, descriptor.length,
                                           IBV_ACCESS_LOCAL_WRITE);
    }
    return posted;
}

bool efa_rq_needs_flush(const struct object *qp) { return qp->qp.state == IBV_QPS_ERR && descriptors_posted(qp); }

void efa_rq_flush(struct object *qp)
{
    struct efa_recv recv;
    while (qp->qp.state == IBV_QPS_ERR && efa_rq_take(qp, &recv))
        efa_write_cqe(qp, (struct efa_cqe){.req_id = recv.req_id, .status = EFA_FLUSHED, .is_recv = 1});
}
