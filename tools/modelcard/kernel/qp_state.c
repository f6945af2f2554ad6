/* A QP's state machine and attributes. */
#include <errno.h>
#include <string.h>

#include "card/transport.h"
#include "kernel/device.h"
#include "kernel/object.h"
#include "kernel/verbs.h"

static bool transition_is_valid(u8 type, u8 from, u8 to, u32 mask)
{
    const bool rc = type == IBV_QPT_RC, ud = type == IBV_QPT_UD;
    const u32 access = ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    const u32 rnr_timer = rc ? IBV_QP_MIN_RNR_TIMER : 0;
    u32 required = 0, optional = 0;
    if (to == IBV_QPS_INIT && from <= IBV_QPS_INIT) {
        optional = IBV_QP_PKEY_INDEX | IBV_QP_PORT | access;
        if (from == IBV_QPS_RESET) required = optional;
    } else if (to == IBV_QPS_RTR && from == IBV_QPS_INIT) {
        if (!ud) required = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        if (rc) required |= IBV_QP_MAX_DEST_RD_ATOMIC | rnr_timer;
        optional = IBV_QP_PKEY_INDEX | access | (ud ? 0 : IBV_QP_ALT_PATH);
    } else if (to == IBV_QPS_RTS && (from == IBV_QPS_RTR || from == IBV_QPS_RTS)) {
        if (from == IBV_QPS_RTR) required = IBV_QP_SQ_PSN;
        if (from == IBV_QPS_RTR && rc)
            required |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        optional = IBV_QP_CUR_STATE | access | rnr_timer | (ud ? 0 : IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
        optional |= IBV_QP_RATE_LIMIT;
    } else if (to != IBV_QPS_RESET && (to != IBV_QPS_ERR || from == IBV_QPS_RESET)) {
        return false;
    }
    return (mask & required) == required && !(mask & ~(required | optional | IBV_QP_STATE));
}

static int check_modify(struct object *qp, const struct ib_uverbs_modify_qp *in, u8 to)
{
    const struct port *port = port_of(qp);
    const u32 mask = in->attr_mask;
    if (!transition_is_valid(qp->qp.type, qp->qp.state, to, mask))
        return reject(qp, "bad change of state, or wrong attributes for it", EINVAL);
    if ((mask & IBV_QP_PORT && in->port_num != 1) || (mask & IBV_QP_AV && in->dest.port_num != 1))
        return reject(qp, "no such port", EINVAL);
    if (mask & IBV_QP_PKEY_INDEX && in->pkey_index) return reject(qp, "no such pkey", EINVAL);
    if (mask & IBV_QP_PATH_MTU && (in->path_mtu < IBV_MTU_256 || in->path_mtu > IBV_MTU_4096))
        return reject(qp, "bad MTU", EINVAL);
    if (mask & IBV_QP_AV && !in->dest.is_global && needs_grh(port))
        return reject(qp, "this port requires a GRH", EINVAL);
    if (mask & IBV_QP_AV && in->dest.is_global && in->dest.sgid_index >= port->gid_count)
        return reject(qp, "no such GID", EINVAL);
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
    STORE(TIMEOUT, timeout);
    STORE(RETRY_CNT, retry_cnt);
    STORE(RNR_RETRY, rnr_retry);
#undef STORE
}

int modify_qp(int fd, const struct ib_uverbs_modify_qp *in)
{
    struct object *qp = object_get(fd, in->qp_handle, QP);
    if (!qp) return EINVAL;
    const u8 to = in->attr_mask & IBV_QP_STATE ? in->qp_state : qp->qp.state;
    const int error = check_modify(qp, in, to);
    if (error) return error;
    store_attributes(&qp->qp.attr, in);
    qp->qp.state = to;
    if (to == IBV_QPS_RESET) {
        qp->qp.sq_next = qp->qp.sq_doorbell = qp->qp.sq_completed = qp->qp.rq_next = 0;
        qp->qp.retries = 0;
        qp->qp.retry_at = 0;
        /* The provider clears the record later, and until then the card would take it for a doorbell. */
        memset(PTR(qp->dbrec), 0, 8);
    }
    return 0;
}

int query_qp(int fd, u32 handle, struct ib_uverbs_query_qp_resp *out)
{
    const struct object *qp = object_get(fd, handle, QP);
    if (!qp) return EINVAL;
    const struct ib_uverbs_modify_qp *attr = &qp->qp.attr;
    *out = (struct ib_uverbs_query_qp_resp){
        .dest = attr->dest,
        .max_recv_wr = qp->qp.rq_wqes,
        .qkey = attr->qkey,
        .rq_psn = attr->rq_psn & 0xffffff,
        .sq_psn = attr->sq_psn & 0xffffff,
        .dest_qp_num = attr->dest_qp_num,
        .qp_access_flags = attr->qp_access_flags,
        .qp_state = qp->qp.state,
        .cur_qp_state = qp->qp.state,
        .path_mtu = attr->path_mtu,
        .max_rd_atomic = attr->max_rd_atomic,
        .max_dest_rd_atomic = attr->max_dest_rd_atomic,
        .port_num = attr->port_num,
        .min_rnr_timer = attr->min_rnr_timer,
        .timeout = attr->timeout,
        .retry_cnt = attr->retry_cnt,
        .rnr_retry = attr->rnr_retry,
    };
    return 0;
}
