/* A message books its time on the sending and the receiving port, and lands when both have passed. Bookings may lie
 * in the past, so the rate holds on average although the card is often kept off its core. */
#include "card/pace.h"

enum {
    CREDIT_NS = 500000,     /* The card may take this long to notice that an SQ which had run dry has work. */
    MAX_LAG_NS = 500000000, /* What the card may make up for when it was late itself. */
};

void pace_wake(struct object *qp)
{
    struct pace *pace = &qp->qp.pace;
    if (!pace->ready_at) return;
    pace->ready_at = MAX(pace->ready_at, now() - CREDIT_NS);
}

static u64 book(u64 *free_at, u64 start, const struct port *port, u64 bytes)
{
    return port->ns_per_byte ? *free_at = start + (u64)(bytes * port->ns_per_byte) : start;
}

/* A bond gives its QPs to its members in turn. */
static struct wire *wire_of(const struct object *end, int member)
{
    const struct port *port = port_of(end);
    return &fabric->wires[owner(end)->host][port->wire][port->bonded && !port->one_member ? member - 1 : 0];
}

/* Returns when the message has passed. Each stage keeps its own time, so that a busy wire leaves no gaps in it. */
static u64 book_stages(const struct object *end, bool is_sender, bool is_reader, u64 ready_at, u64 bytes)
{
    const struct port *port = port_of(end);
    u64 passed_at = 0;
    for (enum stage stage = 0; stage < STAGES; stage++) {
        const struct bottleneck *link = &port->stages[stage];
        if (!link->ns_per_byte || (stage == UPLINK && port->reaches_gpu) || (stage == READS && !is_reader)) continue;
        struct wire *wire = &fabric->stages[owner(end)->host][link->first_device][stage];
        u64 *free_at = is_sender ? &wire->out_free_at : &wire->in_free_at;
        *free_at = MAX(*free_at, ready_at) + (u64)(bytes * link->ns_per_byte);
        passed_at = MAX(passed_at, *free_at);
    }
    return passed_at;
}

/* A port takes its QPs in turn, a packet at a time. So one packet waits for one of a long message, and not for all. */
static u64 slip_in(u64 *free_at, u64 ready_at, const struct port *port, u64 bytes)
{
    book(free_at, MAX(*free_at, ready_at), port, bytes);
    return ready_at + (u64)((bytes + (128 << port->mtu)) * port->ns_per_byte);
}

/* Returns when the message has passed. */
static u64 book_message(const struct object *from, const struct object *to, int member, bool is_read, u64 ready_at, u64 bytes)
{
    struct wire *out = wire_of(from, member), *in = wire_of(to, member);
    const u64 fetched_at = book_stages(from, true, false, ready_at, bytes);
    const u64 stored_at = book_stages(to, false, is_read, ready_at, bytes);
    const bool is_long = bytes > 128u << port_of(from)->mtu;
    if (!is_long && MAX(out->out_long_until, in->in_long_until) > ready_at) {
        const u64 sent_at = slip_in(&out->out_free_at, ready_at, port_of(from), bytes);
        const u64 received_at = slip_in(&in->in_free_at, ready_at, port_of(to), bytes);
        return MAX(sent_at, received_at);
    }
    /* Each wire keeps its own time, since a port goes on with its other QPs while one's receiver is busy. */
    const u64 sent_at = book(&out->out_free_at, MAX(ready_at, out->out_free_at), port_of(from), bytes);
    const u64 received_at = book(&in->in_free_at, MAX(ready_at, in->in_free_at), port_of(to), bytes);
    if (is_long) out->out_long_until = sent_at, in->in_long_until = received_at;
    return MAX(MAX(sent_at, received_at), MAX(fetched_at, stored_at));
}

bool pace_holds(struct object *qp, const struct object *peer, const struct request *request)
{
    struct pace *pace = &qp->qp.pace;
    if (!port_of(qp)->ns_per_byte && !port_of(peer)->ns_per_byte) return false;
    const u64 time = now();
    if (!pace->booked) {
        const bool is_read = request->operation == READ;
        if (!pace->member) pace->member = 1 + port_of(qp)->next_member++ % MEMBERS;
        const u64 ready_at = pace->ready_at ? MAX(pace->ready_at, time - MAX_LAG_NS) : time;
        pace->ready_at = book_message(is_read ? peer : qp, is_read ? qp : peer, pace->member, is_read, ready_at,
                                      request->local.length);
        pace->booked = true;
    }
    if (time < pace->ready_at) qp->qp.retry_at = pace->ready_at;
    return time < pace->ready_at;
}

void pace_next(struct object *qp)
{
    qp->qp.pace.booked = false;
    if (qp->qp.retries) qp->qp.pace.ready_at = 0; /* Time spent on retries is lost. */
}
