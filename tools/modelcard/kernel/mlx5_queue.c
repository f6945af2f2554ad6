/* Creates CQs, QPs and SRQs. The provider has already sized and allocated their buffers. */
#include <errno.h>

#include "card/card.h"
#include "common/caps.h"
#include "common/witness.h"
#include "kernel/file.h"
#include "kernel/mlx5.h"
#include "kernel/object.h"
#include "kernel/process.h"

int mlx5_create_cq(int fd, const struct ib_uverbs_ex_create_cq *in, u32 flags, const struct mlx5_ib_create_cq *driver,
                   struct ib_uverbs_create_cq_resp *out, struct mlx5_ib_create_cq_resp *driver_out)
{
    const struct file *channel = file_get(in->comp_channel, EVENT_FILE);
    if (in->comp_vector >= COMP_VECTORS) return EINVAL;
    if (in->comp_channel >= 0 && !channel) return EBADF;
    if (in->cqe >= MAX_CQ_SIZE) return EINVAL;

    struct object *cq = object_create(fd, CQ, NULL);
    if (!cq) return ENOMEM;
    cq->user_handle = in->user_handle;
    cq->buffer = driver->buf_addr;
    cq->dbrec = driver->db_addr;
    cq->cq = (struct cq){
        .entries = in->cqe + 1,
        .cqe_size = driver->cqe_size,
        .channel = channel ? channel->writer : -1,
        .ignore_overrun = flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN,
    };
    cq_disarm(cq);
    if (channel) {
        cq->next = me->first_armable_cq;
        me->first_armable_cq = handle_of(cq);
    }
    out->cq_handle = driver_out->cqn = handle_of(cq);
    out->cqe = in->cqe;
    return 0;
}

static int check_qp(const struct ib_uverbs_ex_create_qp *in, const struct mlx5_ib_create_qp *driver)
{
    if (in->qp_type != IBV_QPT_RC && in->qp_type != IBV_QPT_UC && in->qp_type != IBV_QPT_UD) return EOPNOTSUPP;
    if (driver->flags & MLX5_QP_FLAG_SIGNATURE) return EOPNOTSUPP;
    if (in->max_recv_wr > MAX_QP_SIZE) return EINVAL;
    if (driver->sq_wqe_count > MAX_QP_SIZE || driver->sq_wqe_count & (driver->sq_wqe_count - 1)) return EINVAL;
    return 0;
}

int mlx5_create_qp(int fd, const struct ib_uverbs_ex_create_qp *in, const struct mlx5_ib_create_qp *driver,
                   struct ib_uverbs_create_qp_resp *out)
{
    const int error = check_qp(in, driver);
    if (error) return error;
    struct object *pd = object_get(fd, in->pd_handle, PD);
    struct object *send_cq = object_get(fd, in->send_cq_handle, CQ);
    struct object *recv_cq = object_get(fd, in->recv_cq_handle, CQ);
    struct object *srq = in->is_srq ? object_get(fd, in->srq_handle, SRQ) : NULL;
    if (!pd || !send_cq || !recv_cq || (in->is_srq && !srq)) return EINVAL;

    struct object *qp = object_create(fd, QP, pd);
    if (!qp) return ENOMEM;
    const bool scatter = driver->flags & MLX5_QP_FLAG_SCATTER_CQE;
    qp->user_handle = in->user_handle;
    qp->buffer = driver->buf_addr;
    qp->dbrec = driver->db_addr;
    qp->qp = (struct qp){
        .type = in->qp_type,
        .sq_sig_all = in->sq_sig_all,
        .responder_scatter = scatter && in->qp_type != IBV_QPT_UD,
        .requester_scatter = scatter && (in->sq_sig_all || driver->flags & MLX5_QP_FLAG_ALLOW_SCATTER_CQE),
        .send_cq = handle_of(send_cq),
        .recv_cq = handle_of(recv_cq),
        .srq = srq ? handle_of(srq) : 0,
        .user_index = driver->uidx,
        .uar = driver->bfreg_index,
        .sq_wqebbs = driver->sq_wqe_count,
        .rq_wqes = driver->rq_wqe_count,
        .rq_wqe_shift = driver->rq_wqe_shift,
    };
    send_cq->users++;
    recv_cq->users++;
    if (srq) srq->users++;
    qp->next = me->first_qp;
    me->first_qp = handle_of(qp);

    *out = (struct ib_uverbs_create_qp_resp){
        .qp_handle = handle_of(qp),
        .qpn = qpn_of(qp),
        .max_send_wr = in->max_send_wr,
        .max_recv_wr = in->max_recv_wr,
        .max_send_sge = in->max_send_sge,
        .max_recv_sge = in->max_recv_sge,
        .max_inline_data = in->max_inline_data,
    };
    witness(self, "qp",
            "\"handle\":%u,\"device\":\"mlx5_%d\",\"sends\":%u,\"send_blocks\":%u,\"inline_bytes\":%u,"
            "\"receives\":%u,\"uar\":%u,\"send_sges\":%u,\"srq\":%u,\"scatter_to_cqe\":%s",
            handle_of(qp), qp->device, in->max_send_wr, qp->qp.sq_wqebbs, in->max_inline_data, qp->qp.rq_wqes,
            qp->qp.uar, in->max_send_sge, in->is_srq, json_bool(scatter));
    return 0;
}

int mlx5_create_srq(int fd, const struct ib_uverbs_create_srq *in, const struct mlx5_ib_create_srq *driver,
                    struct ib_uverbs_create_srq_resp *out, struct mlx5_ib_create_srq_resp *driver_out)
{
    struct object *pd = object_get(fd, in->pd_handle, PD);
    if (!pd || in->max_wr >= MAX_SRQ_SIZE || in->max_sge > MAX_RQ_WQE / SEGMENT) return EINVAL;

    struct object *srq = object_create(fd, SRQ, pd);
    if (!srq) return ENOMEM;
    srq->user_handle = in->user_handle;
    srq->buffer = driver->buf_addr;
    srq->dbrec = driver->db_addr;
    /* A WQE is a link and then the SGEs, rounded up to a power of two of at least 32 bytes. */
    srq->srq = (struct srq){.entries = in->max_wr + 1, .wqe_shift = 5};
    while (1u << srq->srq.wqe_shift < SEGMENT * (1 + in->max_sge)) srq->srq.wqe_shift++;

    *out = (struct ib_uverbs_create_srq_resp){
        .srq_handle = handle_of(srq), .max_wr = in->max_wr, .max_sge = in->max_sge, .srqn = handle_of(srq)};
    driver_out->srqn = handle_of(srq);
    return 0;
}
