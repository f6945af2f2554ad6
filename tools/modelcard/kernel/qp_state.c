/* Changes and reports a QP's state and attributes. */
#include <errno.h>
#include <string.h>

#include "card/transport.h"
#include "common/witness.h"
#include "kernel/device.h"
#include "kernel/efa.h"
#include "kernel/doze.h"
#include "kernel/object.h"
#include "kernel/verbs.h"

static int check_path(struct object *qp, const struct ib_uverbs_qp_dest *path)
{
    const struct port *port = port_of(qp);
    if (path->port_num != 1) return reject(qp, "no such port", EINVAL);
    if (!path->is_global) return needs_grh(port) ? reject(qp, "this port requires a GRH", EINVAL) : 0;
    if (path->sgid_index < port->gid_count) return 0;
    return reject(qp, "no such GID", path->sgid_index < gid_table_length(port) ? ENODATA : EINVAL);
}

/* The checks are in the kernel's order, which decides the errno when several fail. */
static int check_modify(struct object *qp, const struct ib_uverbs_modify_qp *in, u8 to)
{
    enum { STANDARD_ATTRIBUTES = (1 << 21) - 1 };
    enum {
        EFA_ATTRIBUTES = IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY | IBV_QP_PKEY_INDEX |
                         IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY
    };
    const u32 mask = in->attr_mask;
    if (mask & ~(STANDARD_ATTRIBUTES | IBV_QP_RATE_LIMIT)) return reject(qp, "unknown attribute", EOPNOTSUPP);
    if (mask & IBV_QP_PORT && in->port_num != 1) return reject(qp, "no such port", EINVAL);
    /* It takes CAP_NET_RAW, and the model treats everyone as an ordinary user. */
    if (mask & IBV_QP_QKEY && in->qkey >> 31) return reject(qp, "a controlled qkey", EPERM);
    const int error = mask & IBV_QP_AV ? check_path(qp, &in->dest) : 0;
    if (error) return error;
    if (is_efa(qp) && mask & ~EFA_ATTRIBUTES) return reject(qp, "an attribute that EFA lacks", EOPNOTSUPP);
    if (!transition_is_valid(qp->qp.type, qp->qp.state, to, mask))
        return reject(qp, "bad change of state, or wrong attributes for it", EINVAL);
    if (mask & IBV_QP_PKEY_INDEX && in->pkey_index > port_of(qp)->limited)
        return reject(qp, "no such pkey", is_efa(qp) ? EOPNOTSUPP : EINVAL);
    if (mask & IBV_QP_PATH_MTU && (in->path_mtu < IBV_MTU_256 || in->path_mtu > IBV_MTU_4096))
        return reject(qp, "bad MTU", EINVAL);
    if ((mask & IBV_QP_MAX_QP_RD_ATOMIC && in->max_rd_atomic > MAX_RD_ATOMIC) ||
        (mask & IBV_QP_MAX_DEST_RD_ATOMIC && in->max_dest_rd_atomic > MAX_RD_ATOMIC))
        return reject(qp, "too many outstanding reads", EINVAL);
    return 0;
}

static void store_attributes(struct ib_uverbs_modify_qp *attr, const struct ib_uverbs_modify_qp *in)
{
#define STORE(bit, field) if (in->attr_mask & IBV_QP_##bit) attr->field = in->field
    STORE(AV, dest);
    STORE(QKEY, qkey);
    STORE(RQ_PSN, rq_psn);
    STORE(SQ_PSN, sq_psn);
    STORE(DEST_QPN, dest_qp_num);
    STORE(ACCESS_FLAGS, qp_access_flags);
    STORE(PATH_MTU, path_mtu);
    STORE(MAX_QP_RD_ATOMIC, max_rd_atomic);
    STORE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
    STORE(MIN_RNR_TIMER, min_rnr_timer);
    STORE(PORT, port_num);
    STORE(PKEY_INDEX, pkey_index);
    STORE(TIMEOUT, timeout);
    STORE(RETRY_CNT, retry_cnt);
    STORE(RNR_RETRY, rnr_retry);
#undef STORE
}

static void witness_rts(struct object *qp)
{
    const struct ib_uverbs_modify_qp *attr = &qp->qp.attr;
    witness(owner(qp)->pid, "rts",
            "\"handle\":%u,\"mtu\":%u,\"sl\":%u,\"global\":%u,\"traffic_class\":%u,\"flow_label\":%u,"
            "\"timeout\":%u,\"retry_cnt\":%u,\"max_rd_atomic\":%u",
            handle_of(qp), attr->path_mtu ? 128u << attr->path_mtu : 0, attr->dest.sl, attr->dest.is_global,
            attr->dest.traffic_class, attr->dest.flow_label, attr->timeout, attr->retry_cnt, attr->max_rd_atomic);
}

/* The verbs core drops what belongs to the other half of XRC, so that RC's masks work on both. */
static u32 ignored_attributes(u8 type)
{
    if (type == IBV_QPT_XRC_SEND) return IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    return type == IBV_QPT_XRC_RECV ? IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY : 0;
}

int modify_qp(int fd, const struct ib_uverbs_modify_qp *asked)
{
    struct object *qp = object_get(fd, asked->qp_handle, QP);
    if (!qp) return EINVAL;
    struct ib_uverbs_modify_qp kept = *asked, *in = &kept;
    in->attr_mask &= ~ignored_attributes(qp->qp.type);
    const u8 to = in->attr_mask & IBV_QP_STATE ? in->qp_state : qp->qp.state;
    const int error = check_modify(qp, in, to);
    if (error) return error;
    store_attributes(&qp->qp.attr, in);
    if (qp->qp.state == IBV_QPS_RTR && to == IBV_QPS_RTS) witness_rts(qp);
    qp->qp.state = to;
    doze_wake(); /* It may have to flush. */
    if (to == IBV_QPS_RESET) {
        qp->qp.sq_next = qp->qp.sq_doorbell = qp->qp.sq_completed = qp->qp.rq_next = 0;
        qp->qp.retries = 0;
        qp->qp.retry_at = 0;
        qp->qp.pace = (struct pace){0};
        qp->qp.transit = (struct transit){0};
        /* The provider clears the record later, and until then the card would take it for a doorbell. */
        if (qp->dbrec) memset(PTR(qp->dbrec), 0, 8);
        if (is_efa(qp)) efa_reset_qp(qp);
    }
    return 0;
}

/* The card keeps a depth of reads as its logarithm, rounded up. */
static u8 granted_rd_atomic(u8 asked)
{
    u8 depth = 1;
    while (depth < asked) depth *= 2;
    return depth;
}

/* The card keeps only the remote rights, and grants no read or atomic without responder resources. */
static u32 granted_access(const struct qp *qp)
{
    const bool can_respond = qp->attr.max_dest_rd_atomic || qp->type == QPT_DCT;
    const u32 with_response = can_respond ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC : 0;
    return qp->attr.qp_access_flags & (IBV_ACCESS_REMOTE_WRITE | with_response);
}

int query_qp(int fd, const struct ib_uverbs_query_qp *in, struct ib_uverbs_query_qp_resp *out)
{
    enum {
        OF_DCT = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT | IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU |
                 IBV_QP_PKEY_INDEX
    };
    const struct object *qp = object_get(fd, in->qp_handle, QP);
    if (!qp) return EINVAL;
    if (qp->qp.type == QPT_DCT && (in->attr_mask & ~OF_DCT || qp->qp.state != IBV_QPS_RTR)) return EINVAL;
    const struct ib_uverbs_modify_qp *attr = &qp->qp.attr;
    *out = (struct ib_uverbs_query_qp_resp){
        .dest = attr->dest,
        .max_recv_wr = qp->qp.rq_wqes,
        .max_recv_sge = qp->qp.rq_wqes ? (1 << qp->qp.rq_wqe_shift) / SEGMENT : 0,
        .sq_sig_all = qp->qp.sq_sig_all,
        .qkey = attr->qkey,
        .rq_psn = attr->rq_psn & 0xffffff,
        .sq_psn = attr->sq_psn & 0xffffff,
        .dest_qp_num = attr->dest_qp_num,
        .qp_access_flags = granted_access(&qp->qp),
        .qp_state = qp->qp.state,
        .cur_qp_state = qp->qp.state,
        .path_mtu = attr->path_mtu,
        .max_rd_atomic = granted_rd_atomic(attr->max_rd_atomic),
        .max_dest_rd_atomic = granted_rd_atomic(attr->max_dest_rd_atomic),
        .port_num = attr->port_num,
        .min_rnr_timer = attr->min_rnr_timer,
        .timeout = attr->timeout,
        .retry_cnt = attr->retry_cnt,
        .rnr_retry = attr->rnr_retry,
    };
    return 0;
}
