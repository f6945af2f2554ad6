/* Decodes and executes one send WQE. */
#include <string.h>

#include "card/late.h"
#include "card/mlx5.h"
#include "card/multicast.h"
#include "card/pace.h"
#include "card/path.h"

static u8 opcode_of(const struct mlx5_wqe_ctrl_seg *control) { return be32toh(control->opmod_idx_opcode); }

static bool decode_opcode(u8 opcode, enum operation *operation)
{
    switch (opcode) {
    case MLX5_OPCODE_SEND:
    case MLX5_OPCODE_SEND_IMM: *operation = SEND; return true;
    case MLX5_OPCODE_RDMA_WRITE:
    case MLX5_OPCODE_RDMA_WRITE_IMM: *operation = WRITE; return true;
    case MLX5_OPCODE_RDMA_READ: *operation = READ; return true;
    case MLX5_OPCODE_ATOMIC_CS: *operation = COMPARE_SWAP; return true;
    case MLX5_OPCODE_ATOMIC_FA: *operation = FETCH_ADD; return true;
    default: return false;
    }
}

static bool has_response(enum operation operation) { return operation == READ || is_atomic(operation); }

static bool transport_allows(u8 type, enum operation operation)
{
    return operation == SEND || is_reliable(type) || (type == IBV_QPT_UC && operation == WRITE);
}

static bool has_av(const struct object *qp) { return qp->qp.type == IBV_QPT_UD || qp->qp.type == QPT_DCI; }

/* A remote address follows the control segment, and an AV or an XRC segment. */
static u32 raddr_offset(const struct object *qp)
{
    return SEGMENT + (has_av(qp) ? sizeof(struct mlx5_wqe_av) : qp->qp.type == IBV_QPT_XRC_SEND ? SEGMENT : 0);
}

/* The data segments follow any remote address and atomic operands. */
static u32 data_offset(const struct object *qp, enum operation operation)
{
    return raddr_offset(qp) + SEGMENT * (operation == SEND ? 0 : is_atomic(operation) ? 2 : 1);
}

bool wqe_is_inline(const struct object *qp, const u8 *wqe, u32 size)
{
    enum operation operation;
    if (!decode_opcode(opcode_of((const void *)wqe), &operation)) return false;
    const u32 offset = data_offset(qp, operation);
    return offset < size && be32toh(((const struct mlx5_wqe_data_seg *)(wqe + offset))->byte_count) & MLX5_INLINE_SEG;
}

static int decode_data(struct object *qp, const u8 *wqe, u32 size, struct request *request)
{
    const bool scatters = has_response(request->operation);
    struct sgl *local = &request->local;
    sgl_init(local, owner(qp)->pid);
    for (u32 offset = data_offset(qp, request->operation); offset < size; offset += SEGMENT) {
        const struct mlx5_wqe_data_seg *segment = (const void *)(wqe + offset);
        if (be32toh(segment->byte_count) & MLX5_INLINE_SEG) {
            const u32 start = offset + sizeof segment->byte_count;
            const u32 length = be32toh(segment->byte_count) & 0x3ff;
            if (scatters || local->count || (start + length + SEGMENT - 1) / SEGMENT * SEGMENT != size)
                return reject(qp, "bad inline segment", IBV_WC_LOC_QP_OP_ERR);
            local->pid = self; /* The bytes are in the card's copy of the WQE. */
            sgl_add(local, (u64)wqe + start, length);
            break;
        }
        if (!translate_data_seg(local, qp, segment, scatters ? IBV_ACCESS_LOCAL_WRITE : 0))
            return reject(qp, "bad lkey, local range or local access", IBV_WC_LOC_PROT_ERR);
    }
    return IBV_WC_SUCCESS;
}

static int decode(struct object *qp, const u8 *wqe, u32 size, struct request *request)
{
    if (!decode_opcode(opcode_of((const void *)wqe), &request->operation) ||
        !transport_allows(qp->qp.type, request->operation))
        return reject(qp, "opcode unknown, or wrong for the transport", IBV_WC_LOC_QP_OP_ERR);
    if (data_offset(qp, request->operation) > size)
        return reject(qp, "WQE too short for its opcode", IBV_WC_LOC_QP_OP_ERR);

    request->path = qp->qp.attr.dest;
    request->dest_qpn = qp->qp.attr.dest_qp_num;
    request->udp_port = path_udp_port(qp);
    if (qp->qp.type == IBV_QPT_XRC_SEND) request->srqn = be32toh(*(const u32 *)(wqe + SEGMENT)) & 0xffffff;
    if (has_av(qp)) {
        const struct mlx5_wqe_av *av = (const void *)(wqe + SEGMENT);
        request->dest_qpn = be32toh(av->dqp_dct) & 0xffffff;
        request->qkey = be32toh(av->key.qkey.qkey);
        request->dc_key = be64toh(av->key.dc_key);
        request->path.dlid = be16toh(av->rlid);
        request->udp_port = be16toh(av->rlid); /* RoCE has no LIDs, so the provider puts the port there. */
        request->path.is_global = be32toh(av->grh_gid_fl) >> 30 & 1;
        memcpy(request->path.dgid, av->rgid, sizeof av->rgid);
    }
    if (request->operation != SEND) {
        const struct mlx5_wqe_raddr_seg *raddr = (const void *)(wqe + raddr_offset(qp));
        request->remote_address = be64toh(raddr->raddr);
        request->rkey = be32toh(raddr->rkey);
    }
    if (is_atomic(request->operation)) {
        const struct mlx5_wqe_atomic_seg *operands = (const void *)(wqe + raddr_offset(qp) + SEGMENT);
        request->swap_add = be64toh(operands->swap_add);
        request->compare = be64toh(operands->compare);
    }
    return decode_data(qp, wqe, size, request);
}

static int dma_outcome(struct object *qp, const struct object *peer, bool moved)
{
    if (moved) return IBV_WC_SUCCESS;
    dma_explain_failure(peer);
    return reject(qp, "registered memory has gone", NO_ACK);
}

static bool fits_cqe(const struct request *request)
{
    return request->local.length && request->local.length <= CQE_PAYLOAD;
}

/* A send, or a write with immediate data: each takes a receive WQE, and completes it. */
static int deliver(struct object *qp, struct object *peer, const struct mlx5_wqe_ctrl_seg *control,
                   const struct request *request, const struct sgl *remote)
{
    const bool send = request->operation == SEND;
    const u32 grh = qp->qp.type == IBV_QPT_UD ? GRH_BYTES : 0;
    const u64 length = grh + request->local.length;
    enum { HELD_NS = 50000 };
    struct object *srq = transport_srq(peer, request);
    struct recv_wqe recv;
    if (!rq_take(peer, srq, &recv)) {
        if (owner(peer)->holds_senders && owner(qp) != owner(peer)) {
            qp->qp.retry_at = now() + HELD_NS;
            return IN_FLIGHT;
        }
        counters_of(peer)[OUT_OF_BUFFER]++;
        return RNR_NAK;
    }
    if (send && (!recv.keys_valid || recv.sgl.length < length)) {
        write_recv_error(peer, srq, recv.counter, recv.keys_valid ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR);
        if (!is_reliable(qp->qp.type)) return reject(qp, "bad receive", NO_ACK);
        return reject(qp, "bad receive", recv.keys_valid ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR);
    }

    const u8 kind = !send                                    ? MLX5_CQE_RESP_WR_IMM
                    : opcode_of(control) == MLX5_OPCODE_SEND ? MLX5_CQE_RESP_SEND
                                                             : MLX5_CQE_RESP_SEND_IMM;
    const bool has_grh = grh && (port_of(qp)->ethernet || request->path.is_global);
    struct mlx5_cqe64 cqe = {
        .slid = htobe16(port_of(qp)->lid),
        .flags_rqpn = htobe32(has_grh << 28 | qpn_of(qp)),
        .imm_inval_pkey = control->imm,
        .byte_cnt = htobe32(length),
        .wqe_counter = htobe16(recv.counter),
        .op_own = kind << 4,
    };
    bool moved;
    if (send && peer->qp.responder_scatter && fits_cqe(request)) {
        cqe.op_own |= MLX5_INLINE_SCATTER_32;
        moved = payload_read(&request->local, &cqe);
    } else {
        moved = payload_copy(send ? &recv.sgl : remote, grh, &request->local);
    }
    if (owner(qp) != owner(peer)) owner(peer)->receiving_cq = srq && srq->xrcd ? srq->srq.cq : peer->qp.recv_cq;
    write_recv_cqe(peer, srq, &cqe, control->fm_ce_se & MLX5_WQE_CTRL_SOLICITED);
    return dma_outcome(qp, peer, moved);
}

/* A read or an atomic: the response goes to the requester's SGEs, or into its CQE. */
static bool respond(const struct object *qp, const struct mlx5_wqe_ctrl_seg *control, const struct request *request,
                    const struct sgl *remote, struct mlx5_cqe64 *cqe)
{
    const bool in_cqe = qp->qp.requester_scatter && fits_cqe(request) && control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE;
    if (in_cqe) cqe->op_own |= MLX5_INLINE_SCATTER_32;
    if (request->operation == READ)
        return in_cqe ? payload_read(remote, cqe) : payload_copy(&request->local, 0, remote);
    u64 original;
    if (!transport_atomic(request, remote, &original)) return false;
    if (!in_cqe) return sgl_write(&request->local, 0, &original, sizeof original);
    memcpy(cqe, &original, sizeof original);
    return true;
}

/* On a paced fabric, the first member's link stands for them all. */
static int multicast(struct object *qp, const struct mlx5_wqe_ctrl_seg *control, const struct request *request)
{
    struct object **members;
    const int outcome = multicast_check(qp, request, &members);
    if (outcome) return outcome;
    if (path_holds(qp, request) || pace_holds(qp, *members ? *members : qp, request)) return IN_FLIGHT;
    if (path_loses(qp, qp, request)) return NO_ACK;
    for (struct object **member = members; *member; member++) deliver(qp, *member, control, request, NULL);
    multicast_account(qp, request, members);
    return IBV_WC_SUCCESS;
}

/* The peer may have changed or gone while the datagram was on its way. */
void wqe_land_datagram(struct object *qp, const struct mlx5_wqe_ctrl_seg *control, const struct request *request)
{
    struct object *peer = find(request->dest_qpn - FIRST_QPN, QP);
    if (transport_why_dropped(qp, peer, request) || deliver(qp, peer, control, request, NULL)) counters_of(qp)[XMIT_PACKETS]++;
    else transport_account(qp, peer, request);
}

int wqe_execute(struct object *qp, const u8 *wqe, u32 size, struct mlx5_cqe64 *cqe, u64 *answer_delay)
{
    const struct mlx5_wqe_ctrl_seg *control = (const void *)wqe;
    if (opcode_of(control) == MLX5_OPCODE_NOP) return IBV_WC_SUCCESS;

    struct request request;
    int outcome = decode(qp, wqe, size, &request);
    if (outcome) return outcome;
    cqe->byte_cnt = htobe32(request.local.length);
    if (qp->qp.type == IBV_QPT_UD && request.dest_qpn == MULTICAST_QPN) return multicast(qp, control, &request);

    struct object *peer;
    struct sgl remote;
    outcome = transport_check(qp, &request, &peer, &remote);
    if (outcome) return outcome;
    if (pace_holds(qp, peer, &request)) return IN_FLIGHT;
    const u64 delay = path_delay(qp, &request);
    const bool travels_alone = delay && qp->qp.type == IBV_QPT_UD && late_takes(&request);
    if (!travels_alone && path_holds(qp, &request)) return IN_FLIGHT;
    if (path_loses(qp, peer, &request)) return NO_ACK;
    if (travels_alone) return dma_outcome(qp, peer, late_add_datagram(qp, control, &request, delay));
    *answer_delay = path_delay_back(qp, peer, &request);

    if (has_response(request.operation)) outcome = dma_outcome(qp, peer, respond(qp, control, &request, &remote, cqe));
    else if (opcode_of(control) != MLX5_OPCODE_RDMA_WRITE) outcome = deliver(qp, peer, control, &request, &remote);
    else outcome = dma_outcome(qp, peer, payload_copy(&remote, 0, &request.local));
    if (!outcome) transport_account(qp, peer, &request);
    return outcome;
}
