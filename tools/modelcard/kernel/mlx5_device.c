/* What the driver tells the provider and the program about a device. */
#include <infiniband/mlx5dv.h>
#include <string.h>

#include "kernel/device.h"
#include "kernel/mlx5.h"

/* The driver reports the SGEs that fit an RDMA WQE of 512 bytes, though a WQE may be larger. */
enum { MAX_SGE = (512 - 2 * SEGMENT) / SEGMENT };

/* The driver reports the depth at which any QP with one SGE fits, and such a WQE takes up to 256 bytes. */
enum { MAX_QP_WR = MAX_QP_SIZE * WQEBB / 256 };

enum { DYNAMIC_BFREGS = 1024, BFREGS_PER_UAR = 2 };

void mlx5_query_context(const struct mlx5_ib_alloc_ucontext_req_v2 *in, struct mlx5_ib_alloc_ucontext_resp *out)
{
    /* An old provider asks for its doorbell registers here, and a new one allocates UARs one by one. */
    const bool is_old = !(in->lib_caps & MLX5_LIB_CAP_DYN_UAR);
    *out = (struct mlx5_ib_alloc_ucontext_resp){
        .qp_tab_size = OBJECTS,
        .bf_reg_size = 512,
        .tot_bfregs = is_old ? (in->total_num_bfregs + BFREGS_PER_UAR - 1) / BFREGS_PER_UAR * BFREGS_PER_UAR : 0,
        .num_dyn_bfregs = is_old ? DYNAMIC_BFREGS : 0,
        .cache_line_size = 64,
        .max_sq_desc_sz = MAX_SQ_WQE,
        .max_rq_desc_sz = MAX_RQ_WQE,
        .max_send_wqebb = MAX_QP_SIZE,
        .max_recv_wr = MAX_QP_SIZE,
        .max_srq_recv_wr = MAX_SRQ_SIZE,
        .num_ports = 1,
        .comp_mask = MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET | MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_DUMP_FILL_MKEY,
        .response_length = sizeof *out,
        .cqe_version = 1,
        .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
        .clock_info_versions = 1 << MLX5_IB_CLOCK_INFO_V1,
        .log_uar_size = 12,
        .num_uars_per_page = 1,
        .dump_fill_mkey = DUMP_FILL_MKEY,
    };
}

void mlx5_query_device(int device, void *out, size_t room)
{
    const u32 flags = IBV_DEVICE_CHANGE_PHY_PORT | IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
                      IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_XRC;
    const u32 rc_odp = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
                       IBV_ODP_SUPPORT_ATOMIC | IBV_ODP_SUPPORT_SRQ_RECV;
    const struct ib_uverbs_ex_query_device_resp answer = {
        .base = {
            .fw_ver = firmware_number(&ports[device]),
            .node_guid = htobe64(device_guid(device)),
            .sys_image_guid = htobe64(device_guid(first_of_card(device))),
            .max_mr_size = UINT64_MAX,
            .page_size_cap = -(u64)PAGE,
            .vendor_id = 0x2c9,
            .vendor_part_id = ports[device].part,
            .device_cap_flags = flags,
            .max_qp = OBJECTS,
            .max_qp_wr = ports[device].max_qp_wr ? ports[device].max_qp_wr : MAX_QP_WR,
            .max_sge = MAX_SGE,
            .max_sge_rd = MAX_SGE,
            .max_cq = OBJECTS,
            .max_cqe = MAX_CQ_SIZE - 1,
            .max_mr = OBJECTS,
            .max_pd = OBJECTS,
            .max_qp_rd_atom = MAX_RD_ATOMIC,
            .max_res_rd_atom = MAX_RD_ATOMIC * OBJECTS,
            .max_qp_init_rd_atom = MAX_RD_ATOMIC,
            .atomic_cap = IBV_ATOMIC_HCA,
            .max_mcast_grp = MAX_GROUPS,
            .max_mcast_qp_attach = MAX_GROUP_QPS,
            .max_total_mcast_qp_attach = MAX_GROUPS * MAX_GROUP_QPS,
            .max_ah = INT32_MAX,
            .max_srq = OBJECTS,
            .max_srq_wr = MAX_SRQ_SIZE - 1,
            .max_srq_sge = MAX_RQ_WQE / SEGMENT - 1,
            .max_pkeys = 1 + ports[device].limited,
            .local_ca_ack_delay = 16,
            .phys_port_cnt = 1,
        },
        .response_length = MIN(room, sizeof answer),
        .odp_caps = {
            .general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
            .per_transport_caps = {.rc_odp_caps = rc_odp, .ud_odp_caps = IBV_ODP_SUPPORT_SEND},
        },
        .timestamp_mask = INT64_MAX,
        .hca_core_clock = ports[device].clock_khz,
        .device_cap_flags_ex = flags,
        .xrc_odp_caps = rc_odp,
    };
    memcpy(out, &answer, answer.response_length);
}

void mlx5_query_features(void *driver_out, size_t room)
{
    const struct mlx5_ib_query_device_resp answer = {
        .response_length = MIN(room, sizeof answer), .flags = MLX5_IB_QUERY_DEV_RESP_FLAGS_SCAT2CQE_DCT};
    memcpy(driver_out, &answer, answer.response_length);
}
