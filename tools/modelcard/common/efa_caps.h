/* What an EFA device tells its driver. tools/modelcard/README.md says where each value comes from. */
#pragma once
#include <string.h>

#include "common/util.h"

enum {
    EFA_MTU = 8928,
    EFA_MAX_RDMA_SIZE = 1 << 30,
    EFA_MAX_QP = 256,
    EFA_MAX_CQ = 512,
    EFA_MAX_PD = 256,
    EFA_MAX_AH = 1024,
    EFA_MAX_MR = 1 << 18,
    EFA_MAX_MR_PAGES = 24 << 20,
    EFA_MAX_CQ_DEPTH = 1 << 15,
    EFA_MAX_SQ_DEPTH = 1 << 12,
    EFA_MIN_SQ_DEPTH = 32,
    EFA_MAX_RQ_DEPTH = 1 << 15,
    EFA_MAX_SQ_SGE = 2,
    EFA_MAX_RQ_SGE = 3,
    EFA_MAX_RDMA_SGE = 1,
    EFA_MAX_TX_BATCH = 16,
    EFA_INLINE = 32,
    EFA_WIDE_INLINE = 80,
    EFA_WQE = 64,
    EFA_WIDE_WQE = 128,
    EFA_MAX_LLQ_SIZE = EFA_MAX_SQ_DEPTH * EFA_WQE,
    EFA_RX_DESC = 16,
    EFA_ENDLESS_RNR = 7,
};

/* QP numbers belong to a device, so a GID has to say which device it is of. */
enum { EFA_GID_HOST = 13, EFA_GID_DEVICE = 15 };

static inline void efa_make_gid(u8 *gid, u8 host, u8 device)
{
    memcpy(gid, (u8[16]){0xfe, 0x80, [8] = 0x0e, 0xfa, [EFA_GID_HOST] = host, [EFA_GID_DEVICE] = device}, 16);
}
