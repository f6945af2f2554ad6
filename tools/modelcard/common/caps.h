/* The firmware's capabilities, from which the driver and the provider derive every queue limit.
 * tools/modelcard/README.md says where each value comes from. */
#pragma once

enum {
    MAX_QP_SIZE = 1 << 15,  /* log_max_qp_sz: WQEBBs in an SQ, and WQEs in an RQ. */
    MAX_SRQ_SIZE = 1 << 15, /* log_max_srq_sz */
    MAX_CQ_SIZE = 1 << 22,  /* log_max_cq_sz */
    MAX_SQ_WQE = 1024,      /* max_wqe_sz_sq, in bytes. */
    MAX_RQ_WQE = 512,       /* max_wqe_sz_rq, in bytes. */
    MAX_RD_ATOMIC = 16,     /* log_max_ra_req_qp and log_max_ra_res_qp */
    MAX_MESSAGE = 1 << 30,  /* log_max_msg */
    MAX_GROUPS = 1 << 21,   /* log_max_mcg */
    MAX_GROUP_QPS = 240,    /* max_qp_mcg */
    COMP_VECTORS = 8,
    IB_GID_TABLE = 8,
    ROCE_GID_TABLE = 255,
};

/* Every WQE is a whole number of segments, and a send WQE starts on a basic block. */
enum { SEGMENT = 16, WQEBB = 64 };

/* Of ibv_alloc_null_mr: it reads as zeroes and drops writes. No region has this key. */
enum { DUMP_FILL_MKEY = 0x7fffff00 };
