#include "card/transport.h"

#include <string.h>

#include "card/event.h"
#include "card/mkey.h"
#include "card/path.h"
#include "common/witness.h"

enum { MAX_ADDRESSES = 1 << 16, RNR_DELAY_NS = 100000 };

int reject(struct object *qp, const char *why, int outcome)
{
    if (!qp->qp.retries) witness_fault(qp, why);
    return outcome;
}

/* The responder refuses. Only a reliable one says so, and then both QPs fail. A DCT goes on serving others. */
static int nak(struct object *qp, struct object *peer, const char *why, enum ibv_wc_status status)
{
    if (!is_reliable(qp->qp.type)) return reject(qp, why, NO_ACK);
    const bool access = status == IBV_WC_REM_ACCESS_ERR;
    counters_of(qp)[REQ_ACCESS_ERRORS] += access;
    counters_of(peer)[RESP_ACCESS_ERRORS] += access;
    if (peer->qp.type == QPT_DCT) return reject(qp, why, status);
    peer->qp.state = IBV_QPS_ERR;
    raise_async_event(peer, access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
    return reject(qp, why, status);
}

static u32 mtu_bytes(u8 mtu) { return 128u << mtu; }

u32 transport_mtu(const struct object *qp)
{
    return mtu_bytes(qp->qp.type == IBV_QPT_UD ? port_of(qp)->mtu : qp->qp.attr.path_mtu);
}

u64 transport_packets(const struct object *qp, const struct request *request)
{
    const u64 length = request->local.length, mtu = transport_mtu(qp);
    return length > mtu ? (length + mtu - 1) / mtu : 1;
}

bool ports_are_linked(const struct port *from, const struct port *to)
{
    if (from->state != IBV_PORT_ACTIVE || to->state != IBV_PORT_ACTIVE) return false;
    if (!from->messages_left || !to->messages_left) return false;
    return from->ethernet == to->ethernet && from->efa == to->efa && from->net == to->net;
}

static bool reaches(const struct port *from, const struct ib_uverbs_qp_dest *path, const struct port *to)
{
    if (!ports_are_linked(from, to)) return false;
    if (!from->ethernet && path->dlid != to->lid) return false;
    if (!from->ethernet && !path->is_global) return !to->grh_required;
    for (int index = 0; index < to->gid_count; index++)
        if (!memcmp(to->gid[index], path->dgid, 16)) return true;
    return false;
}

static u8 responder_type(u8 type)
{
    return type == QPT_DCI ? QPT_DCT : type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type;
}

const char *transport_why_dropped(const struct object *qp, const struct object *peer, const struct request *request)
{
    if (!peer || !is_alive(owner(peer)) || peer->qp.type != responder_type(qp->qp.type)) return "no such queue pair";
    const struct port *here = port_of(qp), *there = port_of(peer);
    const struct ib_uverbs_modify_qp *ours = &qp->qp.attr, *theirs = &peer->qp.attr;
    if (!reaches(here, &request->path, there)) return "the path does not reach the peer's port";
    if (path_is_dead(here, request->udp_port)) return "a dead path";
    const u16 our_key = pkey_of(here, ours->pkey_index), their_key = pkey_of(there, theirs->pkey_index);
    if ((our_key ^ their_key) & 0x7fff || !((our_key | their_key) & 0x8000)) return "the partition keys do not match";
    if (peer->qp.state < IBV_QPS_RTR || peer->qp.state == IBV_QPS_ERR) return "the peer is not ready to receive";
    if (MIN(request->local.length, transport_mtu(qp)) > mtu_bytes(MIN(here->mtu, there->mtu)))
        return "packet larger than a port's MTU";
    /* A Q_Key with its top bit set stands for the QP's own. */
    if (qp->qp.type == IBV_QPT_UD && (request->qkey >> 31 ? ours->qkey : request->qkey) != theirs->qkey)
        return "wrong qkey";
    if (qp->qp.type == QPT_DCI) return request->dc_key == peer->qp.dc_key ? NULL : "wrong DC access key";
    if (!is_reliable(qp->qp.type)) return NULL;
    if (theirs->dest_qp_num != qpn_of(qp) || !reaches(there, &theirs->dest, here))
        return "the peer's path does not lead back";
    if (path_is_dead(there, path_udp_port(peer))) return "a dead path back";
    return (ours->sq_psn ^ theirs->rq_psn) & 0xffffff ? "wrong PSN" : NULL;
}

/* The hash set is never more than half full. */
void note_address(struct object *qp, u64 address)
{
    static u64 seen[2 * MAX_ADDRESSES], total;
    const u64 key = (address ^ (u64)qp->process << 56) + 1;
    u64 slot = (key * 0x9e3779b97f4a7c15ull >> 40) % LEN(seen);
    while (seen[slot] && seen[slot] != key) slot = (slot + 1) % LEN(seen);
    if (seen[slot] || total == MAX_ADDRESSES) return;
    seen[slot] = key;
    total++;
    owner(qp)->totals.remote_addresses++;
}

struct object *transport_srq(const struct object *peer, const struct request *request)
{
    return find(peer->qp.type == IBV_QPT_XRC_RECV ? request->srqn : peer->qp.srq, SRQ);
}

static bool is_in_domain(const struct object *srq, const struct object *peer)
{
    return srq && srq->xrcd && is_alive(owner(srq)) && same_domain(at(srq->xrcd), at(peer->xrcd));
}

/* An XRC target has no PD, so the SRQ that a request names decides whose memory it reaches. */
static const struct object *memory_holder(const struct object *peer, const struct request *request)
{
    return peer->qp.type == IBV_QPT_XRC_RECV ? transport_srq(peer, request) : peer;
}

static int check_remote_access(struct object *qp, struct object *peer, const struct request *request,
                               struct sgl *remote)
{
    const enum operation operation = request->operation;
    const u32 access = operation == WRITE  ? IBV_ACCESS_REMOTE_WRITE
                       : operation == READ ? IBV_ACCESS_REMOTE_READ
                                           : IBV_ACCESS_REMOTE_ATOMIC;
    const u64 address = request->remote_address, length = request->local.length;
    const bool can_respond = peer->qp.attr.max_dest_rd_atomic || peer->qp.type == QPT_DCT;
    if (!(peer->qp.attr.qp_access_flags & access) || (operation != WRITE && !can_respond) ||
        (is_atomic(operation) && address % 8))
        return nak(qp, peer, "the peer's queue pair forbids this, or an atomic is unaligned", IBV_WC_REM_INV_REQ_ERR);
    if (length && !mkey_translate(remote, memory_holder(peer, request), request->rkey, address, length, access))
        return nak(qp, peer, "bad rkey, remote range or remote access", IBV_WC_REM_ACCESS_ERR);
    note_address(qp, address);
    return IBV_WC_SUCCESS;
}

int transport_check(struct object *qp, const struct request *request, struct object **found, struct sgl *remote)
{
    const bool ud = qp->qp.type == IBV_QPT_UD;
    const u64 length = request->local.length;
    if (length > (ud ? transport_mtu(qp) : MAX_MESSAGE) || (is_atomic(request->operation) && length != 8))
        return reject(qp, "bad message length", IBV_WC_LOC_LEN_ERR);

    struct object *peer = find(request->dest_qpn - FIRST_QPN, QP);
    const char *why = transport_why_dropped(qp, peer, request);
    if (why) return reject(qp, why, NO_ACK);
    if (!ud && transport_mtu(qp) != transport_mtu(peer) && length > MIN(transport_mtu(qp), transport_mtu(peer)))
        return nak(qp, peer, "the two ends' MTUs differ", IBV_WC_REM_INV_REQ_ERR);
    if (peer->qp.type == IBV_QPT_XRC_RECV && !is_in_domain(transport_srq(peer, request), peer))
        return nak(qp, peer, "no such SRQ in the peer's XRC domain", IBV_WC_REM_INV_REQ_ERR);

    *found = peer;
    sgl_init(remote, owner(memory_holder(peer, request))->pid);
    return request->operation == SEND ? IBV_WC_SUCCESS : check_remote_access(qp, peer, request, remote);
}

bool transport_atomic(const struct request *request, const struct sgl *remote, u64 *original)
{
    if (!sgl_read(remote, 0, original, 8)) return false;
    u64 value = *original;
    if (request->operation == FETCH_ADD) value += request->swap_add;
    else if (value == request->compare) value = request->swap_add;
    return value == *original || sgl_write(remote, 0, &value, 8);
}

u64 transport_words(const struct port *port, u64 bytes, u64 packets)
{
    return (bytes + 3) / 4 + packets * (port->ethernet ? 18 : 9);
}

static void count_packets(struct object *from, struct object *to, u64 bytes, u64 packets)
{
    const u64 words = transport_words(port_of(from), bytes, packets);
    counters_of(from)[XMIT_DATA] += words;
    counters_of(from)[XMIT_PACKETS] += packets;
    counters_of(to)[RCV_DATA] += words;
    counters_of(to)[RCV_PACKETS] += packets;
}

void transport_account(struct object *qp, struct object *peer, const struct request *request)
{
    const enum operation operation = request->operation;
    const u64 length = request->local.length, packets = transport_packets(qp, request);
    qp->qp.attr.sq_psn += packets;
    peer->qp.attr.rq_psn += packets;
    port_of(qp)->messages_left--;
    owner(qp)->totals.departures += owner(qp) != owner(peer);
    owner(peer)->totals.arrivals += owner(qp) != owner(peer);
    if (operation == READ) {
        count_packets(qp, peer, 0, 1);
        count_packets(peer, qp, length, packets);
    } else {
        count_packets(qp, peer, length, packets);
        if (is_reliable(qp->qp.type)) count_packets(peer, qp, 0, 1);
    }
    if (operation != SEND)
        counters_of(peer)[operation == WRITE ? RX_WRITES : operation == READ ? RX_READS : RX_ATOMICS]++;
}

int transport_retry(struct object *qp, int outcome)
{
    const struct ib_uverbs_modify_qp *attr = &qp->qp.attr;
    const bool rnr = outcome == RNR_NAK;
    const bool endless = rnr ? attr->rnr_retry == 7 : !attr->timeout;
    /* An RNR NAK fails at once; the last unanswered try still waits out its timeout. */
    if (!endless && rnr && qp->qp.retries >= attr->rnr_retry) return IBV_WC_RNR_RETRY_EXC_ERR;
    if (!endless && !rnr && qp->qp.retries > attr->retry_cnt) return IBV_WC_RETRY_EXC_ERR;
    counters_of(qp)[rnr ? RNR_RETRIES : ACK_TIMEOUTS]++;
    qp->qp.retries = endless ? 1 : qp->qp.retries + 1;
    qp->qp.retry_at = now() + (rnr ? RNR_DELAY_NS : 4096ull << (endless ? 14 : attr->timeout & 31));
    return 0;
}
