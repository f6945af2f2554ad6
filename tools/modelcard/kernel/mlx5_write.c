/* The commands by write() that only mlx5 has, or that have a part of its own. */
#include <errno.h>

#include "kernel/mlx5.h"
#include "kernel/object.h"
#include "kernel/uverbs.h"
#include "kernel/verbs.h"

static int alloc_pd(int fd, struct ib_uverbs_alloc_pd_resp *out)
{
    const struct object *pd = object_create(fd, PD, NULL);
    if (!pd) return ENOMEM;
    struct mlx5_ib_alloc_pd_resp *driver_out = AFTER(out, ib_uverbs_alloc_pd_resp);
    out->pd_handle = driver_out->pdn = handle_of(pd);
    return 0;
}

static int create_ah(int fd, const struct ib_uverbs_create_ah *in, struct ib_uverbs_create_ah_resp *out)
{
    struct object *pd = object_get(fd, in->pd_handle, PD);
    if (!pd) return EINVAL;
    const struct object *ah = object_create(fd, AH, pd);
    if (!ah) return ENOMEM;
    out->ah_handle = handle_of(ah);
    return 0;
}

static int create_basic_srq(int fd, const struct ib_uverbs_create_srq *in, struct ib_uverbs_create_srq_resp *out)
{
    const struct ib_uverbs_create_xsrq basic = {.user_handle = in->user_handle, .srq_type = IBV_SRQT_BASIC,
                                                .pd_handle = in->pd_handle, .max_wr = in->max_wr,
                                                .max_sge = in->max_sge};
    return mlx5_create_srq(fd, &basic, AFTER(in, ib_uverbs_create_srq), out, AFTER(out, ib_uverbs_create_srq_resp));
}

int mlx5_write(const struct command *c)
{
    const int fd = c->fd;
    const void *in = c->in;
    void *out = c->out;
    switch (c->number) {
    case PLAIN(QUERY_DEVICE): mlx5_query_device(c->device, out, sizeof(struct ib_uverbs_query_device_resp)); return 0;
    case PLAIN(ALLOC_PD): return alloc_pd(fd, out);
    case PLAIN(CREATE_CQ):
        return mlx5_create_cq(fd, AS_EXTENDED(in), 0, AFTER(in, ib_uverbs_create_cq), out,
                              AFTER(out, ib_uverbs_create_cq_resp));
    case PLAIN(CREATE_QP): return mlx5_create_qp(fd, AS_EXTENDED(in), 0, AFTER(in, ib_uverbs_create_qp), out);
    case PLAIN(QUERY_QP): return query_qp(fd, in, out);
    case PLAIN(CREATE_SRQ): return create_basic_srq(fd, in, out);
    case PLAIN(CREATE_XSRQ):
        return mlx5_create_srq(fd, in, AFTER(in, ib_uverbs_create_xsrq), out, AFTER(out, ib_uverbs_create_srq_resp));
    case PLAIN(DESTROY_SRQ): return object_destroy(fd, FIELD(destroy_srq, srq_handle), SRQ, out);
    case PLAIN(OPEN_XRCD): return open_xrcd(fd, in, out);
    case PLAIN(CLOSE_XRCD): return object_destroy(fd, FIELD(close_xrcd, xrcd_handle), XRCD, NULL);
    case PLAIN(CREATE_AH): return create_ah(fd, in, out);
    case PLAIN(ATTACH_MCAST): return attach_multicast(fd, in);
    case PLAIN(DETACH_MCAST): return detach_multicast(fd, in);
    case EXTENDED(QUERY_DEVICE):
        mlx5_query_device(c->device, out, c->out_size);
        mlx5_query_features(extended_driver_out(c), c->driver_out_size);
        return 0;
    case EXTENDED(CREATE_CQ):
        return mlx5_create_cq(fd, in, FIELD(ex_create_cq, flags), extended_driver_in(c), out, extended_driver_out(c));
    case EXTENDED(CREATE_QP):
        return mlx5_create_qp(fd, in, FIELD(ex_create_qp, create_flags), extended_driver_in(c), out);
    case EXTENDED(MODIFY_QP): return mlx5_modify_qp(fd, in, extended_driver_out(c));
    default: return common_write(c);
    }
}
