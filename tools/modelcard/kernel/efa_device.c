/* What the EFA driver tells the provider and the program about a device. */
#include <errno.h>

#include "kernel/efa.h"

int efa_query_context(const struct port *port, u32 understood, struct efa_context *out)
{
    enum { TX_BATCH = 1, MIN_SQ_WR = 2 };
    if (~understood & (TX_BATCH | MIN_SQ_WR)) return EOPNOTSUPP;
    *out = (struct efa_context){
        .commands_with_udata = EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE | EFA_USER_CMDS_SUPP_UDATA_CREATE_AH,
        .sub_cqs_per_cq = 1,
        .inline_buf_size = EFA_INLINE,
        .inline_buf_size_ex = port->wide ? EFA_WIDE_INLINE : EFA_INLINE,
        .max_llq_size = EFA_MAX_LLQ_SIZE,
        .max_tx_batch = EFA_MAX_TX_BATCH,
        .min_sq_wr = EFA_MIN_SQ_DEPTH,
    };
    return 0;
}

void efa_query_device(const struct port *port, void *out, size_t room)
{
    const struct ib_uverbs_ex_query_device_resp answer = {
        .base = {
            .max_mr_size = (u64)EFA_MAX_MR_PAGES * PAGE,
            .page_size_cap = (u32)-PAGE,
            .vendor_id = 0x1d0f,
            .vendor_part_id = port->part,
            .hw_ver = port->part,
            .max_qp = EFA_MAX_QP,
            .max_qp_wr = EFA_MAX_SQ_DEPTH,
            .max_sge = EFA_MAX_SQ_SGE,
            .max_sge_rd = EFA_MAX_RDMA_SGE,
            .max_cq = EFA_MAX_CQ,
            .max_cqe = EFA_MAX_CQ_DEPTH,
            .max_mr = EFA_MAX_MR,
            .max_pd = EFA_MAX_PD,
            .max_ah = EFA_MAX_AH,
            .max_pkeys = 1,
            .phys_port_cnt = 1,
        },
        .response_length = MIN(room, sizeof answer),
    };
    memcpy(out, &answer, answer.response_length);
}

void efa_query_features(const struct port *port, void *driver_out, size_t room)
{
    enum { RDMA_READ = 1, RNR_RETRY = 2, CQ_NOTIFICATIONS = 4, CQ_WITH_SGID = 8, RDMA_WRITE = 32, UNSOLICITED = 64 };
    const struct efa_ibv_ex_query_device_resp answer = {
        .max_sq_wr = EFA_MAX_SQ_DEPTH,
        .max_rq_wr = EFA_MAX_RQ_DEPTH,
        .max_sq_sge = EFA_MAX_SQ_SGE,
        .max_rq_sge = EFA_MAX_RQ_SGE,
        .max_rdma_size = port->no_read && port->no_write ? 0 : EFA_MAX_RDMA_SIZE,
        .device_caps = RNR_RETRY | CQ_NOTIFICATIONS | CQ_WITH_SGID | (port->no_read ? 0 : RDMA_READ) |
                       (port->no_write ? 0 : RDMA_WRITE | UNSOLICITED),
    };
    memcpy(driver_out, &answer, MIN(room, sizeof answer));
}

/* The driver ignores the optional flags, such as relaxed ordering. */
int efa_check_mr(const struct port *port, u32 access, u64 length)
{
    const u32 supported = IBV_ACCESS_LOCAL_WRITE | (port->no_read ? 0 : IBV_ACCESS_REMOTE_READ) |
                          (port->no_write ? 0 : IBV_ACCESS_REMOTE_WRITE);
    if (access & (IBV_ACCESS_OPTIONAL_FIRST - 1) & ~supported) return EOPNOTSUPP;
    return length > (u64)EFA_MAX_MR_PAGES * PAGE ? EINVAL : 0;
}
