/* Creates EFA's CQs and QPs. Unlike mlx5's, their memory is the driver's, and the provider maps it. */
#include <errno.h>

#include "common/caps.h"
#include "common/witness.h"
#include "kernel/device.h"
#include "kernel/efa.h"
#include "kernel/file.h"
#include "kernel/object.h"
#include "kernel/process.h"

enum { SHORT_CQE = 16, LONG_CQE = 32, UNSOLICITED_WRITE_RECV = 1 };

static bool is_power_of_two(u32 n) { return n && !(n & (n - 1)); }

static struct object *create_queue(int fd, enum kind kind, struct object *pd)
{
    struct object *queue = object_create(fd, kind, pd);
    if (!queue || efa_alloc_memory(queue)) return queue;
    object_destroy(fd, handle_of(queue), kind, (u32[2]){0});
    return NULL;
}

int efa_create_cq(int fd, const struct ib_uverbs_ex_create_cq *in, const struct efa_ibv_create_cq *driver,
                  struct ib_uverbs_create_cq_resp *out, struct efa_ibv_create_cq_resp *driver_out)
{
    const struct file *channel = file_get(in->comp_channel, EVENT_FILE);
    const bool with_sgid = driver->flags & EFA_CREATE_CQ_WITH_SGID;
    if (in->comp_vector >= COMP_VECTORS) return EINVAL;
    if (in->comp_channel >= 0 && !channel) return EBADF;
    if (!is_power_of_two(in->cqe) || in->cqe > EFA_MAX_CQ_DEPTH || driver->num_sub_cqs != 1) return EINVAL;
    if (driver->cq_entry_size != LONG_CQE && (with_sgid || driver->cq_entry_size != SHORT_CQE)) return EINVAL;

    struct object *cq = create_queue(fd, CQ, NULL);
    if (!cq) return ENOMEM;
    cq->user_handle = in->user_handle;
    cq->cq = (struct cq){.entries = in->cqe, .cqe_size = driver->cq_entry_size, .with_sgid = with_sgid,
                         .channel = channel ? channel->writer : -1};
    /* The stepper finds a doorbell through this list, so a CQ without a channel is on it too. */
    cq->next = me->first_armable_cq;
    out->cq_handle = me->first_armable_cq = handle_of(cq);
    out->cqe = in->cqe;
    *driver_out = (struct efa_ibv_create_cq_resp){
        .comp_mask = EFA_CREATE_CQ_RESP_DB_OFF,
        .q_mmap_key = efa_mmap_key(cq, EFA_RINGS),
        .q_mmap_size = page_up(in->cqe * driver->cq_entry_size),
        .cq_idx = handle_of(cq),
        .db_mmap_key = efa_mmap_key(cq, 0),
    };
    return 0;
}

static int check_qp(const struct port *port, const struct ib_uverbs_ex_create_qp *in,
                    const struct efa_qp_request *driver)
{
    if (in->max_send_wr > EFA_MAX_SQ_DEPTH || in->max_recv_wr > EFA_MAX_RQ_DEPTH || in->max_send_sge > EFA_MAX_SQ_SGE ||
        in->max_recv_sge > EFA_MAX_RQ_SGE || in->max_inline_data > (port->wide ? EFA_WIDE_INLINE : EFA_INLINE))
        return EINVAL;
    const bool srd = in->qp_type == IBV_QPT_DRIVER && driver->driver_qp_type == EFA_QP_DRIVER_TYPE_SRD;
    if ((!srd && in->qp_type != IBV_QPT_UD) || in->is_srq) return EOPNOTSUPP;
    if (driver->flags & ~(port->no_write ? 0 : UNSOLICITED_WRITE_RECV)) return EOPNOTSUPP;
    /* The rest is the device's to refuse. */
    if (!is_power_of_two(in->max_send_wr) || in->max_send_wr < EFA_MIN_SQ_DEPTH) return EINVAL;
    const u32 wqe_size = driver->sq_ring_size / in->max_send_wr;
    if (wqe_size != EFA_WQE && (wqe_size != EFA_WIDE_WQE || !port->wide)) return EINVAL;
    if (!is_power_of_two(driver->rq_ring_size) || driver->rq_ring_size > EFA_MAX_RQ_DEPTH * EFA_RX_DESC) return EINVAL;
    return driver->sq_ring_size > EFA_MAX_LLQ_SIZE ? EINVAL : 0;
}

static struct ibv_qp_cap cap_of(const struct ib_uverbs_ex_create_qp *in)
{
    return (struct ibv_qp_cap){in->max_send_wr, in->max_recv_wr, in->max_send_sge, in->max_recv_sge,
                               in->max_inline_data};
}

int efa_create_qp(int fd, const struct ib_uverbs_ex_create_qp *in, const struct efa_qp_request *driver,
                  struct ib_uverbs_create_qp_resp *out, struct efa_ibv_create_qp_resp *driver_out)
{
    struct object *pd = object_get(fd, in->pd_handle, PD);
    struct object *send_cq = object_get(fd, in->send_cq_handle, CQ);
    struct object *recv_cq = object_get(fd, in->recv_cq_handle, CQ);
    if (!pd || !send_cq || !recv_cq) return EINVAL;
    const int error = check_qp(port_of(pd), in, driver);
    if (error) return error;

    u16 number = 0;
    while (efa_find_qp(host, pd->device, number)) number++;
    struct object *qp = number < EFA_MAX_QP ? create_queue(fd, QP, pd) : NULL;
    if (!qp) return ENOMEM;
    qp->user_handle = in->user_handle;
    qp->qp = (struct qp){
        .type = in->qp_type == IBV_QPT_UD ? IBV_QPT_UD : QPT_SRD,
        .send_cq = object_hold(send_cq),
        .recv_cq = object_hold(recv_cq),
        .sq_wqebbs = in->max_send_wr,
        .rq_wqes = driver->rq_ring_size / EFA_RX_DESC,
        .efa = {.number = number, .wqe_size = driver->sq_ring_size / in->max_send_wr, .cap = cap_of(in),
                .unsolicited = driver->flags & UNSOLICITED_WRITE_RECV},
    };
    efa_reset_qp(qp);
    qp->next = me->first_qp;
    fabric->efa_qps[host][qp->device][number] = me->first_qp = handle_of(qp);

    *out = (struct ib_uverbs_create_qp_resp){
        .qp_handle = handle_of(qp),
        .qpn = number,
        .max_send_wr = in->max_send_wr,
        .max_recv_wr = in->max_recv_wr,
        .max_send_sge = in->max_send_sge,
        .max_recv_sge = in->max_recv_sge,
        .max_inline_data = in->max_inline_data,
    };
    *driver_out = (struct efa_ibv_create_qp_resp){
        .sq_db_mmap_key = efa_mmap_key(qp, 0),
        .rq_db_mmap_key = efa_mmap_key(qp, PAGE),
        .llq_desc_mmap_key = efa_mmap_key(qp, EFA_RINGS),
        .rq_mmap_key = efa_mmap_key(qp, EFA_RINGS + EFA_MAX_LLQ_SIZE),
        .rq_mmap_size = page_up(driver->rq_ring_size),
    };
    witness_qp(qp, in, false);
    return 0;
}

void efa_reset_qp(struct object *qp)
{
    qp->qp.attr.rnr_retry = qp->qp.type == QPT_SRD ? EFA_ENDLESS_RNR : 0;
    qp->qp.efa.flights = 0;
    qp->qp.efa.held_until = 0;
    qp->qp.efa.random = qp->qp.efa.number;
    *(u32 *)PTR(qp->dbrec + PAGE) = 0;
}

int efa_query_qp(int fd, const struct ib_uverbs_query_qp *in, struct ib_uverbs_query_qp_resp *out)
{
    enum {
        SUPPORTED = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_SQ_PSN | IBV_QP_CAP |
                    IBV_QP_RNR_RETRY
    };
    const struct object *qp = object_get(fd, in->qp_handle, QP);
    if (!qp) return EINVAL;
    if (in->attr_mask & ~SUPPORTED) return EOPNOTSUPP;
    const struct ibv_qp_cap *cap = &qp->qp.efa.cap;
    *out = (struct ib_uverbs_query_qp_resp){
        .max_send_wr = cap->max_send_wr,
        .max_recv_wr = cap->max_recv_wr,
        .max_send_sge = cap->max_send_sge,
        .max_recv_sge = cap->max_recv_sge,
        .max_inline_data = cap->max_inline_data,
        .qkey = qp->qp.attr.qkey,
        .sq_psn = qp->qp.attr.sq_psn,
        .qp_state = qp->qp.state,
        .port_num = 1,
        .rnr_retry = qp->qp.attr.rnr_retry,
        .sq_sig_all = 1, /* The driver leaves the field at 0, which in the kernel means "all". */
    };
    return 0;
}
