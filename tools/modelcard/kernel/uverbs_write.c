/* Decodes the commands that arrive by write(), and runs those that are the same for every driver. */
#include <errno.h>
#include <string.h>

#include "card/mkey.h"
#include "kernel/device.h"
#include "kernel/file.h"
#include "kernel/object.h"
#include "kernel/uverbs.h"
#include "kernel/verbs.h"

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

int common_write(const struct command *command)
{
    const int fd = command->fd;
    const void *in = command->in;
    void *out = command->out;
    switch (command->number) {
    case PLAIN(QUERY_PORT): return query_port(&ports[command->device], FIELD(query_port, port_num), out);
    case PLAIN(REG_MR): return reg_mr(fd, in, out);
    case PLAIN(CREATE_COMP_CHANNEL): return create_comp_channel(out);
    case PLAIN(MODIFY_QP): return modify_qp(fd, in);
    case PLAIN(DEALLOC_PD): return object_destroy(fd, FIELD(dealloc_pd, pd_handle), PD, NULL);
    case PLAIN(DEREG_MR): return object_destroy(fd, FIELD(dereg_mr, mr_handle), MR, NULL);
    case PLAIN(DESTROY_AH): return object_destroy(fd, FIELD(destroy_ah, ah_handle), AH, NULL);
    case PLAIN(DESTROY_CQ): return object_destroy(fd, FIELD(destroy_cq, cq_handle), CQ, out);
    case PLAIN(DESTROY_QP): return object_destroy(fd, FIELD(destroy_qp, qp_handle), QP, out);
    default: return EOPNOTSUPP;
    }
}

int uverbs_write(int fd, const void *bytes)
{
    const struct ib_uverbs_cmd_hdr *header = bytes;
    /* Both forms put the address of the answer just after the header. */
    const struct ib_uverbs_ex_cmd_hdr *next = AFTER(header, ib_uverbs_cmd_hdr);
    struct command command = {.fd = fd, .device = file_get(fd, UVERBS_FILE)->device, .number = header->command,
                              .out = header->out_words ? PTR(next->response) : NULL};
    if (header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED) {
        command.in = next + 1;
        command.in_size = 8 * header->in_words;
        command.out_size = 8 * header->out_words;
        command.driver_out_size = 8 * next->provider_out_words;
    } else {
        command.in = next;
        command.in_size = 4 * header->in_words - sizeof *header;
        command.out_size = 4 * header->out_words;
        if (command.out) memset(command.out, 0, command.out_size);
    }
    return ports[command.device].efa ? efa_write(&command) : mlx5_write(&command);
}
