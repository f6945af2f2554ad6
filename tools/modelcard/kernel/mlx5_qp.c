/* Creates QPs. The provider has already sized and allocated their buffers. */
#include <errno.h>

#include "common/caps.h"
#include "common/witness.h"
#include "kernel/mlx5.h"
#include "kernel/object.h"
#include "kernel/process.h"
#include "kernel/verbs.h"

/* What a QP uses. Its type decides which are NULL. */
struct parts {
    struct object *pd, *xrcd, *send_cq, *recv_cq, *srq;
};

/* 0 for a type that the model lacks. */
static u8 type_of(const struct ib_uverbs_ex_create_qp *in, const struct mlx5_ib_create_qp *driver)
{
    switch (in->qp_type) {
    case IBV_QPT_RC:
    case IBV_QPT_UC:
    case IBV_QPT_UD:
    case IBV_QPT_XRC_SEND:
    case IBV_QPT_XRC_RECV: return in->qp_type;
    case IBV_QPT_DRIVER: return driver->flags & MLX5_QP_FLAG_TYPE_DCT ? QPT_DCT : QPT_DCI;
    default: return 0;
    }
}

static int check_qp(u8 type, const struct ib_uverbs_ex_create_qp *in, const struct mlx5_ib_create_qp *driver)
{
    if (!type || driver->flags & MLX5_QP_FLAG_SIGNATURE) return EOPNOTSUPP;
    if (type == QPT_DCT) return in->is_srq ? 0 : EINVAL;
    if (type == QPT_DCI && (in->max_recv_wr || in->max_recv_sge)) return EINVAL;
    if (in->max_recv_wr > MAX_QP_SIZE) return EINVAL;
    if (driver->sq_wqe_count > MAX_QP_SIZE || driver->sq_wqe_count & (driver->sq_wqe_count - 1)) return EINVAL;
    return 0;
}

static bool find_parts(int fd, const struct ib_uverbs_ex_create_qp *in, struct parts *parts)
{
    *parts = (struct parts){0};
    if (in->qp_type == IBV_QPT_XRC_RECV) return (parts->xrcd = object_get(fd, in->pd_handle, XRCD));
    parts->pd = object_get(fd, in->pd_handle, PD);
    parts->send_cq = object_get(fd, in->send_cq_handle, CQ);
    if (!parts->pd || !parts->send_cq) return false;
    if (in->qp_type == IBV_QPT_XRC_SEND) return true;
    parts->recv_cq = object_get(fd, in->recv_cq_handle, CQ);
    parts->srq = in->is_srq ? object_get(fd, in->srq_handle, SRQ) : NULL;
    return parts->recv_cq && (!in->is_srq || (parts->srq && !parts->srq->xrcd));
}

/* A DCT and an XRC target have no queues, and so the card never polls them. */
static void add_queues(struct object *qp, const struct mlx5_ib_create_qp *driver)
{
    qp->buffer = driver->buf_addr;
    qp->dbrec = driver->db_addr;
    qp->qp.uar = driver->bfreg_index;
    qp->qp.sq_wqebbs = driver->sq_wqe_count;
    qp->qp.rq_wqes = qp->qp.type == IBV_QPT_XRC_SEND ? 0 : driver->rq_wqe_count;
    qp->qp.rq_wqe_shift = driver->rq_wqe_shift;
    qp->next = me->first_qp;
    me->first_qp = handle_of(qp);
}

int mlx5_create_qp(int fd, const struct ib_uverbs_ex_create_qp *in, u32 flags, const struct mlx5_ib_create_qp *driver,
                   struct ib_uverbs_create_qp_resp *out)
{
    const u8 type = type_of(in, driver);
    const int error = check_qp(type, in, driver);
    if (error) return error;
    struct parts parts;
    if (!find_parts(fd, in, &parts)) return EINVAL;

    struct object *qp = object_create(fd, QP, parts.pd);
    if (!qp) return ENOMEM;
    const bool xrc = type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
    const bool scatter = driver->flags & MLX5_QP_FLAG_SCATTER_CQE && !xrc;
    qp->user_handle = in->user_handle;
    qp->xrcd = object_hold(parts.xrcd);
    qp->qp = (struct qp){
        .type = type,
        .sq_sig_all = in->sq_sig_all,
        .blocks_own_multicast = flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB,
        .responder_scatter = scatter && type != IBV_QPT_UD,
        .requester_scatter = scatter && (in->sq_sig_all || driver->flags & MLX5_QP_FLAG_ALLOW_SCATTER_CQE),
        .send_cq = object_hold(parts.send_cq),
        .recv_cq = object_hold(parts.recv_cq),
        .srq = object_hold(parts.srq),
        .user_index = driver->uidx,
        .dc_key = type == QPT_DCT ? driver->access_key : 0,
    };
    if (type != QPT_DCT && type != IBV_QPT_XRC_RECV) add_queues(qp, driver);

    *out = (struct ib_uverbs_create_qp_resp){
        .qp_handle = handle_of(qp),
        .qpn = type == QPT_DCT ? 0 : qpn_of(qp),
        .max_send_wr = in->max_send_wr,
        .max_recv_wr = in->max_recv_wr,
        .max_send_sge = in->max_send_sge,
        .max_recv_sge = in->max_recv_sge,
        .max_inline_data = in->max_inline_data,
    };
    witness_qp(qp, in, scatter);
    return 0;
}

/* A DCT learns its number on the way to RTR. */
int mlx5_modify_qp(int fd, const struct ib_uverbs_modify_qp *in, struct mlx5_ib_modify_qp_resp *driver_out)
{
    const int error = modify_qp(fd, in);
    if (error) return error;
    const struct object *qp = at(in->qp_handle);
    if (qp->qp.type == QPT_DCT && qp->qp.state == IBV_QPS_RTR) {
        driver_out->response_length = offsetof(struct mlx5_ib_modify_qp_resp, ece_options);
        driver_out->dctn = qpn_of(qp);
    }
    return 0;
}
