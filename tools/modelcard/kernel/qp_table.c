/* The changes of state that each type of QP allows, and the attributes that go with them. */
#include "kernel/verbs.h"

static bool mask_is(u32 mask, u32 required, u32 optional)
{
    return (mask & required) == required && !(mask & ~(required | optional));
}

/* The verbs core's table. */
static bool core_allows(u8 type, u8 from, u8 to, u32 mask)
{
    const bool ud = type == IBV_QPT_UD;
    const bool requests = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
    const bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
    const u32 access = ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    const u32 rnr_timer = responds ? IBV_QP_MIN_RNR_TIMER : 0;
    u32 required = 0, optional = 0;
    if (to == IBV_QPS_INIT && from <= IBV_QPS_INIT) {
        optional = IBV_QP_PKEY_INDEX | IBV_QP_PORT | access;
        if (from == IBV_QPS_RESET) required = optional;
    } else if (to == IBV_QPS_RTR && from == IBV_QPS_INIT) {
        if (!ud) required = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        if (responds) required |= IBV_QP_MAX_DEST_RD_ATOMIC | rnr_timer;
        optional = IBV_QP_PKEY_INDEX | access | (ud ? 0 : IBV_QP_ALT_PATH);
    } else if (to == IBV_QPS_RTS && (from == IBV_QPS_RTR || from == IBV_QPS_RTS || from == IBV_QPS_SQE)) {
        if (from == IBV_QPS_RTR) required = IBV_QP_SQ_PSN | (requests || responds ? IBV_QP_TIMEOUT : 0);
        if (from == IBV_QPS_RTR && requests) required |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        optional = IBV_QP_CUR_STATE | access | rnr_timer | (ud ? 0 : IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
    } else if (to != IBV_QPS_RESET && (to != IBV_QPS_ERR || from == IBV_QPS_RESET)) {
        return false;
    }
    return mask_is(mask, required, optional | IBV_QP_STATE);
}

static bool dci_allows(u8 from, u8 to, u32 mask)
{
    enum {
        PLACE = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
        SENDING = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_SQ_PSN,
    };
    if (to == IBV_QPS_INIT && from <= IBV_QPS_INIT) return mask_is(mask, from == IBV_QPS_RESET ? PLACE : 0, PLACE);
    if (to == IBV_QPS_RTR && from == IBV_QPS_INIT) return mask_is(mask, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV);
    if (to == IBV_QPS_RTS && (from == IBV_QPS_RTR || from == IBV_QPS_RTS))
        return mask_is(mask, from == IBV_QPS_RTR ? SENDING : 0, IBV_QP_MIN_RNR_TIMER);
    return !mask && (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET));
}

/* The card makes a DCT at RTR, and after that can only destroy it. */
static bool dct_allows(u8 from, u8 to, u32 mask)
{
    if (from == IBV_QPS_RESET && to == IBV_QPS_INIT)
        return mask == (IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
    return from == IBV_QPS_INIT && to == IBV_QPS_RTR && mask == (IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU);
}

bool transition_is_valid(u8 type, u8 from, u8 to, u32 mask)
{
    /* SRD's table is UD's, with one more attribute on the way to RTS. */
    if (type == QPT_SRD && from == IBV_QPS_RTR && to == IBV_QPS_RTS) mask &= ~IBV_QP_RNR_RETRY;
    if (type == QPT_SRD) type = IBV_QPT_UD;
    if (type != QPT_DCI && type != QPT_DCT) return core_allows(type, from, to, mask);
    return mask & IBV_QP_STATE && (type == QPT_DCI ? dci_allows : dct_allows)(from, to, mask & ~IBV_QP_STATE);
}
