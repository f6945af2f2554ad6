/* Decodes the commands that arrive by write(). */
#include <errno.h>
#include <string.h>

#include "card/mkey.h"
#include "kernel/device.h"
#include "kernel/file.h"
#include "kernel/mlx5.h"
#include "kernel/object.h"
#include "kernel/uverbs.h"
#include "kernel/verbs.h"

#define PLAIN(command) IB_USER_VERBS_CMD_##command
#define EXTENDED(command) (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_CMD_##command)

/* In a request or an answer, the driver's part follows the common part. */
#define AFTER(common, type) ((void *)((struct type *)(common) + 1))

/* A plain request starts with the address of its answer. The rest is laid out as the extended request is. */
#define AS_EXTENDED(in) ((const void *)((const u64 *)(in) + 1))

/* A field of the request `in`. */
#define FIELD(type, field) (((const struct ib_uverbs_##type *)in)->field)

static int alloc_pd(int fd, struct ib_uverbs_alloc_pd_resp *out)
{
    const struct object *pd = object_create(fd, PD, NULL);
    if (!pd) return ENOMEM;
    struct mlx5_ib_alloc_pd_resp *driver_out = AFTER(out, ib_uverbs_alloc_pd_resp);
    out->pd_handle = driver_out->pdn = handle_of(pd);
    return 0;
}

static int reg_mr(int fd, const struct ib_uverbs_reg_mr *in, struct ib_uverbs_reg_mr_resp *out)
{
    const struct mr_request request = {
        .pd = in->pd_handle, .access = in->access_flags, .start = in->start, .length = in->length, .iova = in->hca_va};
    struct object *mr;
    const int error = register_mr(fd, &request, &mr);
    if (error) return error;
    *out = (struct ib_uverbs_reg_mr_resp){.mr_handle = handle_of(mr), .lkey = mkey_of(mr), .rkey = mkey_of(mr)};
    return 0;
}

static int create_comp_channel(struct ib_uverbs_create_comp_channel_resp *out)
{
    const int channel = file_open_events();
    if (channel < 0) return errno;
    out->fd = channel;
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

static int run_plain(int fd, int device, u32 command, const void *in, void *out)
{
    switch (command) {
    case PLAIN(QUERY_DEVICE): mlx5_query_device(device, out, sizeof(struct ib_uverbs_query_device_resp)); return 0;
    case PLAIN(QUERY_PORT): return query_port(&ports[device], FIELD(query_port, port_num), out);
    case PLAIN(ALLOC_PD): return alloc_pd(fd, out);
    case PLAIN(REG_MR): return reg_mr(fd, in, out);
    case PLAIN(CREATE_COMP_CHANNEL): return create_comp_channel(out);
    case PLAIN(CREATE_CQ):
        return mlx5_create_cq(fd, AS_EXTENDED(in), 0, AFTER(in, ib_uverbs_create_cq), out,
                              AFTER(out, ib_uverbs_create_cq_resp));
    case PLAIN(CREATE_QP): return mlx5_create_qp(fd, AS_EXTENDED(in), 0, AFTER(in, ib_uverbs_create_qp), out);
    case PLAIN(MODIFY_QP): return modify_qp(fd, in);
    case PLAIN(QUERY_QP): return query_qp(fd, in, out);
    case PLAIN(CREATE_SRQ): return create_basic_srq(fd, in, out);
    case PLAIN(CREATE_XSRQ):
        return mlx5_create_srq(fd, in, AFTER(in, ib_uverbs_create_xsrq), out, AFTER(out, ib_uverbs_create_srq_resp));
    case PLAIN(OPEN_XRCD): return open_xrcd(fd, in, out);
    case PLAIN(CLOSE_XRCD): return object_destroy(fd, FIELD(close_xrcd, xrcd_handle), XRCD, NULL);
    case PLAIN(CREATE_AH): return create_ah(fd, in, out);
    case PLAIN(ATTACH_MCAST): return attach_multicast(fd, in);
    case PLAIN(DETACH_MCAST): return detach_multicast(fd, in);
    case PLAIN(DEALLOC_PD): return object_destroy(fd, FIELD(dealloc_pd, pd_handle), PD, NULL);
    case PLAIN(DEREG_MR): return object_destroy(fd, FIELD(dereg_mr, mr_handle), MR, NULL);
    case PLAIN(DESTROY_AH): return object_destroy(fd, FIELD(destroy_ah, ah_handle), AH, NULL);
    case PLAIN(DESTROY_CQ): return object_destroy(fd, FIELD(destroy_cq, cq_handle), CQ, out);
    case PLAIN(DESTROY_QP): return object_destroy(fd, FIELD(destroy_qp, qp_handle), QP, out);
    case PLAIN(DESTROY_SRQ): return object_destroy(fd, FIELD(destroy_srq, srq_handle), SRQ, out);
    default: return EOPNOTSUPP;
    }
}

/* An extended header gives the sizes of the common parts, in words of 8 bytes. */
static int run_extended(int fd, int device, const struct ib_uverbs_cmd_hdr *header, const void *in, void *out)
{
    const void *driver = (const u64 *)in + header->in_words;
    void *driver_out = (u64 *)out + header->out_words;
    const struct ib_uverbs_ex_cmd_hdr *sizes = AFTER(header, ib_uverbs_cmd_hdr);
    switch (header->command) {
    case EXTENDED(QUERY_DEVICE):
        mlx5_query_device(device, out, 8 * header->out_words);
        mlx5_query_features(driver_out, 8 * sizes->provider_out_words);
        return 0;
    case EXTENDED(CREATE_CQ): return mlx5_create_cq(fd, in, FIELD(ex_create_cq, flags), driver, out, driver_out);
    case EXTENDED(CREATE_QP): return mlx5_create_qp(fd, in, FIELD(ex_create_qp, create_flags), driver, out);
    case EXTENDED(MODIFY_QP): return mlx5_modify_qp(fd, in, driver_out);
    default: return EOPNOTSUPP;
    }
}

int uverbs_write(int fd, const void *command)
{
    const struct ib_uverbs_cmd_hdr *header = command;
    const int device = file_get(fd, UVERBS_FILE)->device;
    /* Both forms put the address of the answer just after the header. */
    const struct ib_uverbs_ex_cmd_hdr *next = AFTER(header, ib_uverbs_cmd_hdr);
    void *out = header->out_words ? PTR(next->response) : NULL;
    if (header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED) return run_extended(fd, device, header, next + 1, out);
    if (out) memset(out, 0, 4 * header->out_words);
    return run_plain(fd, device, header->command, next, out);
}
