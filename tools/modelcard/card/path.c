#include "card/path.h"

#include <stdlib.h>

/* As the kernel's rdma_get_udp_sport() gives it to mlx5: without a label, from the two queue pairs' numbers. */
u16 path_udp_port(const struct object *qp)
{
    u64 label = qp->qp.attr.dest.flow_label;
    if (!label) {
        label = (u64)qpn_of(qp) * qp->qp.attr.dest_qp_num;
        label ^= label >> 20;
        label = (label ^ label >> 40) & 0xfffff;
    }
    return 0xc000 | ((label & 0x3fff) ^ label >> 14);
}

/* A DCT has no path of its own, and is assumed to answer from the request's source port. */
static u16 udp_port_back(const struct object *peer, const struct request *request)
{
    return peer->qp.type == QPT_DCT ? request->udp_port : path_udp_port(peer);
}

static bool takes(const struct port *from, const struct bad_path *path, u16 udp_port)
{
    return from->ethernet && path->among && udp_port % path->among == path->number;
}

static double amount_on(const struct port *from, const struct bad_path *path, u16 udp_port)
{
    return takes(from, path, udp_port) ? path->amount : 0;
}

bool path_is_dead(const struct port *from, u16 udp_port) { return takes(from, &from->dead, udp_port); }

/* It has a generator of its own, so that the program's random numbers stay as they are. */
static bool draw(double probability)
{
    static unsigned short state[3]; /* The fabric's lock guards it. */
    if (!probability) return false;
    if (!state[0] && !state[1] && !state[2]) {
        const u64 seed = now() * 0x9e3779b97f4a7c15ull;
        for (int word = 0; word < 3; word++) state[word] = seed >> 16 * (word + 1);
    }
    return erand48(state) < probability;
}

bool path_loses(struct object *qp, const struct object *peer, const struct request *request)
{
    const struct port *here = port_of(qp), *there = port_of(peer);
    const bool reliable = is_reliable(qp->qp.type), is_read = request->operation == READ;
    const double out = amount_on(here, &here->lossy, request->udp_port);
    const double back = reliable ? amount_on(there, &there->lossy, udp_port_back(peer, request)) : 0;
    if (!out && !back) return false;
    if (reliable && qp->qp.attr.timeout && qp->qp.retries > qp->qp.attr.retry_cnt) return true; /* No try is left. */
    /* A read asks again on each try, and so does a message of which only the acknowledgement was lost. */
    const u64 packets = transport_packets(qp, request);
    if ((is_read || qp->qp.transit.packets == packets) && draw(out)) return true;
    /* A retry goes on from the packet that was lost, and one that makes headway has all its retries again. */
    for (u32 *through = &qp->qp.transit.packets; *through < packets; ++*through) {
        if (draw(is_read ? back : out)) return true;
        qp->qp.retries = 0;
    }
    if (!is_read && draw(back)) return true;
    qp->qp.transit.packets = 0;
    return false;
}

u64 path_delay(const struct object *qp, const struct request *request)
{
    return 1000 * amount_on(port_of(qp), &port_of(qp)->slow, request->udp_port);
}

u64 path_delay_back(const struct object *qp, const struct object *peer, const struct request *request)
{
    const struct port *there = port_of(peer);
    if (!there->slow.among || !is_reliable(qp->qp.type)) return 0;
    return 1000 * amount_on(there, &there->slow, udp_port_back(peer, request));
}

/* All that is posted when the wait starts travels together, or the delay would be paid once for each message. */
bool path_holds(struct object *qp, const struct request *request)
{
    struct transit *transit = &qp->qp.transit;
    const u64 delay = path_delay(qp, request);
    if (!delay) return false;
    if (!transit->wqebbs) {
        transit->wqebbs = qp->qp.sq_doorbell - qp->qp.sq_next;
        transit->arrives_at = now() + delay;
    }
    if (now() >= transit->arrives_at) return false;
    qp->qp.retry_at = transit->arrives_at;
    return true;
}
