/* Follows an EFA SQ's doorbell. WQEs leave the ring in order, and then SRD carries them out in another. */
#include <stdlib.h>

#include "card/card.h"
#include "card/efa.h"
#include "card/pace.h"
#include "common/witness.h"

enum { WINDOW = 16, STEPPED_BATCH = 4 };
enum { HOLD_NS = 20000, STEPPED_HOLD_NS = 2000000, RNR_DELAY_NS = 100000, RESEND_NS = 50000000 };

/* The card's copy of a WQE. Any completion lets the provider reuse the oldest slot of the ring. */
struct flight {
    struct efa_wqe wqe;
    u64 retry_at;
    u16 counter;
    u8 retries, rnr_retries;
};

/* Only the requester's card looks at a window, so it is not in the fabric. */
static struct flight *window_of(const struct object *qp)
{
    static struct flight *windows[OBJECTS];
    struct flight **window = &windows[handle_of(qp)];
    if (!*window && !(*window = malloc(WINDOW * sizeof **window))) die("out of memory");
    return *window;
}

static u16 waiting(const struct qp *qp) { return qp->sq_doorbell - qp->sq_next; }
static bool is_busy(const struct qp *qp) { return qp->state >= IBV_QPS_RTS && (waiting(qp) || qp->efa.flights); }

bool efa_qp_has_work(const struct object *qp)
{
    if ((u16)efa_read_doorbell(qp, 0) != qp->qp.sq_doorbell || efa_rq_needs_flush(qp)) return true;
    return is_busy(&qp->qp) && (qp->qp.state != IBV_QPS_RTS || now() >= qp->qp.retry_at);
}

void efa_ring_sq(struct object *qp, u16 posted)
{
    if (!is_busy(&qp->qp)) pace_wake(qp);
    qp->qp.sq_doorbell = posted;
    owner(qp)->totals.doorbells++;
    if (qp->qp.state < IBV_QPS_RTS) witness_fault(qp, "send posted before RTS");
    if ((u16)(posted - qp->qp.sq_completed) > qp->qp.sq_wqebbs && qp->qp.state != IBV_QPS_ERR) {
        witness_fault(qp, "send queue overrun");
        qp->qp.state = IBV_QPS_ERR;
    }
}

void efa_qp_read_doorbell(struct object *qp)
{
    const u16 posted = efa_read_doorbell(qp, 0);
    if (posted != qp->qp.sq_doorbell) efa_ring_sq(qp, posted);
}

static void wake_by(struct qp *qp, u64 time) { qp->retry_at = qp->retry_at ? MIN(qp->retry_at, time) : time; }

/* A message waits a little for others to change places with. Under the stepper it waits only while the program has
 * completions to poll, and the CQ's doorbell ends the wait, so that no empty poll is counted. */
static bool waits_for_company(struct object *qp)
{
    const bool stepped = owner(qp)->stepper;
    if (qp->qp.type != QPT_SRD || qp->qp.state != IBV_QPS_RTS) return false;
    if (waiting(&qp->qp) >= (stepped ? STEPPED_BATCH : 2) || (stepped && !efa_cq_unpolled(at(qp->qp.send_cq))))
        return false;
    const u64 time = now();
    if (!qp->qp.efa.held_until) qp->qp.efa.held_until = time + (stepped ? STEPPED_HOLD_NS : HOLD_NS);
    if (time >= qp->qp.efa.held_until) return false;
    wake_by(&qp->qp, qp->qp.efa.held_until);
    return true;
}

/* Sattolo's shuffle, which leaves nothing in its place. */
static void shuffle(struct flight *flights, u32 count, u32 *random)
{
    while (count-- > 1) {
        *random = *random * 1664525 + 1013904223;
        struct flight *other = &flights[(*random >> 16) % count];
        const struct flight last = flights[count];
        flights[count] = *other;
        *other = last;
    }
}

/* Returns whether it took any WQE from the ring. */
static bool fetch(struct object *qp)
{
    struct efa_qp *efa = &qp->qp.efa;
    const u32 count = MIN(waiting(&qp->qp), WINDOW - efa->flights);
    if (!count || waits_for_company(qp)) return false;
    struct flight *batch = window_of(qp) + efa->flights;
    for (u32 index = 0; index < count; index++) {
        batch[index] = (struct flight){.counter = qp->qp.sq_next + index};
        const u64 slot = qp->buffer + (batch[index].counter & (qp->qp.sq_wqebbs - 1)) * efa->wqe_size;
        if (!dma_read(qp, slot, &batch[index].wqe, efa->wqe_size)) return false;
    }
    if (qp->qp.type == QPT_SRD) shuffle(batch, count, &efa->random);
    qp->qp.sq_next += count;
    efa->flights += count;
    efa->held_until = 0;
    return true;
}

/* Gives a status, or a negative outcome if the message is to be tried again. */
static int attempt(struct object *qp, struct flight *flight)
{
    if (qp->qp.state != IBV_QPS_RTS) return EFA_FLUSHED;
    if (flight->retry_at && now() < flight->retry_at) return NO_ACK;
    qp->qp.retries = flight->retries;
    const int outcome = efa_execute(qp, &flight->wqe);
    if (outcome >= 0 || outcome == IN_FLIGHT) return outcome;
    if (outcome == RNR_NAK && qp->qp.attr.rnr_retry < EFA_ENDLESS_RNR && flight->rnr_retries++ == qp->qp.attr.rnr_retry)
        return EFA_REMOTE_RNR;
    flight->retries = 1;
    flight->retry_at = now() + (outcome == RNR_NAK ? RNR_DELAY_NS : RESEND_NS);
    return outcome;
}

static bool overtakes(const struct object *qp, const struct flight *flight)
{
    const struct flight *window = window_of(qp);
    for (u32 index = 0; index < qp->qp.efa.flights; index++)
        if ((int16_t)(flight->counter - window[index].counter) > 0) return true;
    return false;
}

static void complete(struct object *qp, const struct flight *flight, enum efa_status status)
{
    const struct efa_wqe *wqe = &flight->wqe;
    struct totals *totals = &owner(qp)->totals;
    pace_next(qp);
    qp->qp.sq_completed++;
    if (status != EFA_FLUSHED) {
        const enum counted_op send = wqe->has_imm ? COUNT_SEND_IMM : COUNT_SEND;
        const enum counted_op write = wqe->has_imm ? COUNT_WRITE_IMM : COUNT_WRITE;
        totals->wqes++;
        totals->by_opcode[wqe->op == EFA_SEND ? send : wqe->op == EFA_READ ? COUNT_READ : write]++;
    }
    if (status == EFA_OK) {
        totals->inline_wqes += wqe->is_inline;
        totals->reordered += overtakes(qp, flight);
    } else if (wqe->op != EFA_SEND) {
        counters_of(qp)[wqe->op == EFA_READ ? EFA_READ_WR_ERR : EFA_WRITE_WR_ERR]++;
    }
    /* A local error stops the SQ, as on UD. A remote one leaves the QP as it is. */
    if (status >= EFA_INTERNAL_ERROR && status <= EFA_BAD_LENGTH) qp->qp.state = IBV_QPS_SQE;
    efa_write_cqe(qp, (struct efa_cqe){.req_id = wqe->req_id, .status = status, .is_send = 1, .op = wqe->op});
}

/* Tries each message in the window once. Returns false if a paced link is busy. */
static bool launch(struct object *qp)
{
    struct flight *window = window_of(qp);
    for (u32 index = 0; index < qp->qp.efa.flights;) {
        const int outcome = attempt(qp, &window[index]);
        if (outcome == IN_FLIGHT) return false;
        if (outcome < 0) {
            wake_by(&qp->qp, window[index++].retry_at);
            continue;
        }
        complete(qp, &window[index], outcome);
        memmove(&window[index], &window[index + 1], (--qp->qp.efa.flights - index) * sizeof *window);
    }
    return true;
}

void efa_qp_process(struct object *qp)
{
    do qp->qp.retry_at = 0;
    while (is_busy(&qp->qp) && launch(qp) && fetch(qp));
    qp->qp.retries = 0;
    efa_rq_flush(qp);
}
