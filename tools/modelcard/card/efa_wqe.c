/* Decodes and executes one EFA WQE, by the rules of SRD or of EFA's UD. */
#include "card/efa.h"
#include "card/pace.h"

enum { NO_AH = 0xffff, SILENCE_NS = 500000000, WHOLE_BYTES = 64 };

static bool is_supported(const struct object *qp, const struct efa_wqe *wqe)
{
    if (wqe->op == EFA_SEND) return true;
    if (qp->qp.type != QPT_SRD) return false;
    if (wqe->op == EFA_READ) return !port_of(qp)->no_read && !wqe->is_inline && !wqe->has_imm;
    return wqe->op == EFA_WRITE && !port_of(qp)->no_write && (!wqe->is_inline || qp->qp.efa.wqe_size == EFA_WIDE_WQE);
}

static int decode_data(struct object *qp, const struct efa_wqe *wqe, struct sgl *local)
{
    const bool send = wqe->op == EFA_SEND;
    const struct efa_buffer *buffers = wqe->buffers + !send;
    const u32 room = wqe->is_inline ? qp->qp.efa.cap.max_inline_data : send ? EFA_MAX_SQ_SGE : EFA_MAX_RDMA_SGE;
    if (wqe->length > room) return reject(qp, "too many SGEs or inline bytes", EFA_BAD_LENGTH);
    sgl_init(local, wqe->is_inline ? self : owner(qp)->pid);
    if (wqe->is_inline) sgl_add(local, (u64)buffers, wqe->length);
    for (const struct efa_buffer *buffer = buffers; !wqe->is_inline && buffer < buffers + wqe->length; buffer++) {
        const u32 access = wqe->op == EFA_READ ? IBV_ACCESS_LOCAL_WRITE : 0, lkey = buffer->key & EFA_LKEY_MASK;
        if (buffer->length && !mkey_translate(local, qp, lkey, buffer->address, buffer->length, access))
            return reject(qp, "bad lkey, local range or local access", EFA_INVALID_LKEY);
    }
    if (local->length > (send ? EFA_MTU : EFA_MAX_RDMA_SIZE) || (!send && local->length != wqe->buffers->length))
        return reject(qp, "bad message length", EFA_BAD_LENGTH);
    return EFA_OK;
}

static int decode(struct object *qp, const struct efa_wqe *wqe, struct request *request)
{
    if (!wqe->is_meta || wqe->extended || !wqe->first || !wqe->last || !wqe->wants_cqe)
        return reject(qp, "bad flags in a WQE", EFA_INTERNAL_ERROR);
    if (!is_supported(qp, wqe)) return reject(qp, "opcode unknown, or wrong for the transport", EFA_UNSUPPORTED_OP);
    request->operation = wqe->op == EFA_SEND ? SEND : wqe->op == EFA_READ ? READ : WRITE;
    return decode_data(qp, wqe, &request->local);
}

static struct efa_ah *ah_numbered(const struct object *qp, u16 number)
{
    EACH(ah, at(qp->pd)->next)
        if (ah->ah.number == number) return &ah->ah;
    return NULL;
}

/* How the responder knows the requester's device. */
static u16 ah_back(const struct object *peer, const struct object *qp)
{
    EACH(ah, at(peer->pd)->next)
        if (!memcmp(ah->ah.gid, port_of(qp)->gid[0], 16)) return ah->ah.number;
    return NO_AH;
}

/* Whether a device answers at `gid`. It does even if the process that had the QP has gone, and then `peer` is NULL. */
static bool find_peer(const struct object *qp, const u8 *gid, u16 qpn, struct object **peer)
{
    const u8 host = gid[EFA_GID_HOST], device = gid[EFA_GID_DEVICE];
    u8 expected[16];
    efa_make_gid(expected, host, device);
    if (host >= HOSTS || device >= DEVICES || memcmp(gid, expected, 16)) return false;
    *peer = efa_find_qp(host, device, qpn);
    return ports_are_linked(port_of(qp), port_of(*peer ? *peer : qp));
}

/* SRD resends for a while. Once the time is up, every message to that address fails at once. */
static int unanswered(struct object *qp, struct efa_ah *ah, const struct request *request)
{
    u64 *counters = counters_of(qp);
    reject(qp, "the path does not reach the peer's port", NO_ACK);
    if (qp->qp.type != QPT_SRD) return EFA_OK;
    if (!ah->silent_since) ah->silent_since = now();
    if (now() - ah->silent_since >= SILENCE_NS) {
        counters[EFA_UNRESPONSIVE_EVENTS]++;
        return ah->has_answered ? EFA_UNRESPONSIVE : EFA_UNREACHABLE;
    }
    counters[EFA_RETRANS_TIMEOUTS]++;
    counters[EFA_RETRANS_PKTS]++;
    counters[EFA_RETRANS_BYTES] += request->operation == READ ? 0 : MIN(request->local.length, EFA_MTU);
    return NO_ACK;
}

/* The responder drops the message. Only SRD says so. */
static int drop(struct object *qp, const struct object *peer, const char *why, int outcome)
{
    if (peer) counters_of(peer)[EFA_RX_DROPS]++;
    if (why) reject(qp, why, outcome);
    return qp->qp.type == QPT_SRD ? outcome : EFA_OK;
}

static bool accepts(const struct object *peer, const struct object *qp, const struct efa_wqe *wqe)
{
    return peer && peer->qp.type == qp->qp.type && peer->qp.state >= IBV_QPS_RTR && peer->qp.state != IBV_QPS_ERR &&
           peer->qp.attr.qkey == wqe->qkey;
}

static int check_remote_access(struct object *qp, struct object *peer, const struct efa_wqe *wqe, struct sgl *remote)
{
    const struct efa_buffer *buffer = wqe->buffers;
    const u32 access = wqe->op == EFA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    if (ah_back(peer, qp) == NO_AH) return drop(qp, peer, "the peer has no AH for this device", EFA_UNKNOWN_PEER);
    if (wqe->has_imm && qp->qp.efa.unsolicited != peer->qp.efa.unsolicited)
        return drop(qp, peer, "only one end has unsolicited write receive", EFA_FEATURE_MISMATCH);
    sgl_init(remote, owner(peer)->pid);
    if (buffer->length && !mkey_translate(remote, peer, buffer->key, buffer->address, buffer->length, access))
        return drop(qp, peer, "bad rkey, remote range or remote access", EFA_REMOTE_BAD_ADDRESS);
    note_address(qp, buffer->address);
    return EFA_OK;
}

/* The second half lands first, so polling on the last byte does not tell that a message is whole. */
static int land(struct object *qp, struct object *peer, const struct sgl *to, u64 offset, const struct sgl *from)
{
    const u64 half = from->length > WHOLE_BYTES ? from->length / 2 : 0;
    if (payload_copy_part(to, offset, from, half, from->length) && payload_copy_part(to, offset, from, 0, half))
        return EFA_OK;
    dma_explain_failure(peer);
    return drop(qp, peer, "registered memory has gone", EFA_REMOTE_ABORT);
}

static void count_packets(const struct object *from, const struct object *to, u64 bytes)
{
    const u64 packets = bytes ? (bytes + EFA_MTU - 1) / EFA_MTU : 1;
    counters_of(from)[EFA_TX_BYTES] += bytes;
    counters_of(from)[EFA_TX_PKTS] += packets;
    if (!to) return;
    counters_of(to)[EFA_RX_BYTES] += bytes;
    counters_of(to)[EFA_RX_PKTS] += packets;
}

/* A send, or a write with immediate data: each completes at the responder too. */
static int deliver(struct object *qp, struct object *peer, const struct efa_wqe *wqe, const struct sgl *local,
                   const struct sgl *remote)
{
    const bool send = wqe->op == EFA_SEND, unsolicited = !send && peer->qp.efa.unsolicited;
    const u32 grh = qp->qp.type == IBV_QPT_UD ? GRH_BYTES : 0;
    const u64 length = grh + local->length;
    struct efa_recv recv;
    if (!unsolicited && !efa_rq_take(peer, &recv)) return drop(qp, peer, NULL, RNR_NAK);
    struct efa_cqe cqe = {.req_id = unsolicited ? 0 : recv.req_id, .is_recv = 1, .op = wqe->op};
    if (send && (!recv.keys_valid || recv.sgl.length < length)) {
        cqe.status = recv.keys_valid ? EFA_BAD_LENGTH : EFA_INVALID_LKEY;
        efa_write_cqe(peer, cqe);
        return drop(qp, peer, "bad receive", recv.keys_valid ? EFA_REMOTE_BAD_LENGTH : EFA_REMOTE_BAD_STATUS);
    }

    const int outcome = land(qp, peer, send ? &recv.sgl : remote, grh, local);
    cqe.has_imm = wqe->has_imm;
    cqe.imm = wqe->imm;
    cqe.unsolicited = unsolicited;
    cqe.length = length;
    cqe.ah = ah_back(peer, qp);
    cqe.src_qpn = qp->qp.efa.number;
    if (!send) cqe.length_high = length >> 16;
    else if (cqe.ah == NO_AH && at(peer->qp.recv_cq)->cq.with_sgid) memcpy(cqe.sgid, port_of(qp)->gid[0], 16);
    counters_of(peer)[EFA_RECV_WRS] += send;
    counters_of(peer)[EFA_RECV_BYTES] += send ? local->length : 0;
    efa_write_cqe(peer, cqe);
    return outcome;
}

/* `peer` is NULL for a datagram that went nowhere. */
static void account(struct object *qp, struct object *peer, const struct request *request)
{
    const u64 length = request->local.length;
    const enum operation operation = request->operation;
    u64 *counters = counters_of(qp);
    owner(qp)->totals.bytes += length;
    if (port_of(qp)->messages_left) port_of(qp)->messages_left--;
    counters[operation == SEND ? EFA_SEND_WRS : operation == READ ? EFA_READ_WRS : EFA_WRITE_WRS]++;
    counters[operation == SEND ? EFA_SEND_BYTES : operation == READ ? EFA_READ_BYTES : EFA_WRITE_BYTES] += length;
    count_packets(qp, peer, operation == READ ? 0 : length);
    if (operation == READ) count_packets(peer, qp, length);
    if (operation != SEND) counters_of(peer)[operation == READ ? EFA_READ_RESP_BYTES : EFA_WRITE_RECV_BYTES] += length;
}

static int carry_out(struct object *qp, struct object *peer, const struct efa_wqe *wqe, const struct request *request)
{
    struct sgl remote;
    if (!accepts(peer, qp, wqe))
        return drop(qp, peer, "no such queue pair is ready, or wrong qkey", EFA_REMOTE_BAD_QPN);
    const int outcome = wqe->op == EFA_SEND ? EFA_OK : check_remote_access(qp, peer, wqe, &remote);
    if (outcome) return outcome;
    if (pace_holds(qp, peer, request)) return IN_FLIGHT;
    if (wqe->op == EFA_READ) return land(qp, peer, &request->local, 0, &remote);
    if (wqe->op == EFA_WRITE && !wqe->has_imm) return land(qp, peer, &remote, 0, &request->local);
    return deliver(qp, peer, wqe, &request->local, &remote);
}

int efa_execute(struct object *qp, const struct efa_wqe *wqe)
{
    struct request request;
    int outcome = decode(qp, wqe, &request);
    if (outcome) return outcome;
    struct efa_ah *ah = ah_numbered(qp, wqe->ah);
    if (!ah) return reject(qp, "no such AH in the queue pair's PD", EFA_INVALID_AH);

    struct object *peer;
    if (find_peer(qp, ah->gid, wqe->dest_qpn, &peer)) {
        ah->has_answered = true;
        ah->silent_since = 0;
        outcome = carry_out(qp, peer, wqe, &request);
    } else {
        peer = NULL;
        outcome = unanswered(qp, ah, &request);
    }
    if (outcome == EFA_OK) account(qp, peer, &request);
    return outcome;
}
