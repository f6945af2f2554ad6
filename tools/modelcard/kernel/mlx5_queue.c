/* Creates CQs and SRQs. The provider has already sized and allocated their buffers. */
#include <errno.h>

#include "card/card.h"
#include "common/caps.h"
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

int mlx5_create_srq(int fd, const struct ib_uverbs_create_xsrq *in, const struct mlx5_ib_create_srq *driver,
                    struct ib_uverbs_create_srq_resp *out, struct mlx5_ib_create_srq_resp *driver_out)
{
    struct object *pd = object_get(fd, in->pd_handle, PD);
    const bool xrc = in->srq_type == IBV_SRQT_XRC;
    struct object *xrcd = xrc ? object_get(fd, in->xrcd_handle, XRCD) : NULL;
    struct object *cq = xrc ? object_get(fd, in->cq_handle, CQ) : NULL;
    if (!xrc && in->srq_type != IBV_SRQT_BASIC) return EOPNOTSUPP;
    if (xrc && (!xrcd || !cq)) return EINVAL;
    if (!pd || in->max_wr >= MAX_SRQ_SIZE || in->max_sge > MAX_RQ_WQE / SEGMENT) return EINVAL;

    struct object *srq = object_create(fd, SRQ, pd);
    if (!srq) return ENOMEM;
    srq->user_handle = in->user_handle;
    srq->buffer = driver->buf_addr;
    srq->dbrec = driver->db_addr;
    srq->xrcd = object_hold(xrcd);
    /* A WQE is a link and then the SGEs, rounded up to a power of two of at least 32 bytes. */
    srq->srq = (struct srq){.entries = in->max_wr + 1, .wqe_shift = 5, .cq = object_hold(cq)};
    while (1u << srq->srq.wqe_shift < SEGMENT * (1 + in->max_sge)) srq->srq.wqe_shift++;
    if (xrc) srq->srq.user_index = driver->uidx;

    *out = (struct ib_uverbs_create_srq_resp){
        .srq_handle = handle_of(srq), .max_wr = in->max_wr, .max_sge = in->max_sge, .srqn = handle_of(srq)};
    driver_out->srqn = handle_of(srq);
    return 0;
}
