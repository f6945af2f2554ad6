/* The commands by write() that have a part of EFA's own. */
#include <errno.h>

#include "kernel/device.h"
#include "kernel/efa.h"
#include "kernel/object.h"
#include "kernel/uverbs.h"

static int alloc_pd(int fd, struct ib_uverbs_alloc_pd_resp *out)
{
    const struct object *pd = object_create(fd, PD, NULL);
    if (!pd) return ENOMEM;
    struct efa_ibv_alloc_pd_resp *driver_out = AFTER(out, ib_uverbs_alloc_pd_resp);
    driver_out->pdn = out->pd_handle = handle_of(pd);
    return 0;
}

/* An older provider's request is shorter. */
static int create_qp(const struct command *c)
{
    struct efa_qp_request driver = {0};
    const size_t given = c->in_size - sizeof(struct ib_uverbs_create_qp);
    memcpy(&driver, AFTER(c->in, ib_uverbs_create_qp), MIN(given, sizeof driver));
    return efa_create_qp(c->fd, AS_EXTENDED(c->in), &driver, c->out, AFTER(c->out, ib_uverbs_create_qp_resp));
}

static int run(const struct command *c)
{
    const struct port *port = &ports[c->device];
    const void *in = c->in;
    void *out = c->out;
    switch (c->number) {
    case PLAIN(QUERY_DEVICE): efa_query_device(port, out, sizeof(struct ib_uverbs_query_device_resp)); return 0;
    case PLAIN(ALLOC_PD): return alloc_pd(c->fd, out);
    case PLAIN(CREATE_CQ):
        return efa_create_cq(c->fd, AS_EXTENDED(in), AFTER(in, ib_uverbs_create_cq), out,
                             AFTER(out, ib_uverbs_create_cq_resp));
    case PLAIN(CREATE_QP): return create_qp(c);
    case PLAIN(QUERY_QP): return efa_query_qp(c->fd, in, out);
    case PLAIN(CREATE_AH): return efa_create_ah(c->fd, in, out, AFTER(out, ib_uverbs_create_ah_resp));
    case EXTENDED(QUERY_DEVICE):
        efa_query_device(port, out, c->out_size);
        efa_query_features(port, extended_driver_out(c), c->driver_out_size);
        return 0;
    case EXTENDED(CREATE_CQ):
        if (FIELD(ex_create_cq, flags)) return EOPNOTSUPP;
        return efa_create_cq(c->fd, in, extended_driver_in(c), out, extended_driver_out(c));
    default: return common_write(c);
    }
}

/* The counter of a command's failures, or 0. */
static int failures_of(u32 number)
{
    switch (number) {
    case PLAIN(ALLOC_PD): return EFA_ALLOC_PD_ERR;
    case PLAIN(CREATE_QP): return EFA_CREATE_QP_ERR;
    case PLAIN(CREATE_CQ):
    case EXTENDED(CREATE_CQ): return EFA_CREATE_CQ_ERR;
    case PLAIN(REG_MR): return EFA_REG_MR_ERR;
    case PLAIN(CREATE_AH): return EFA_CREATE_AH_ERR;
    default: return 0;
    }
}

int efa_write(const struct command *command)
{
    const int error = run(command), counter = failures_of(command->number);
    if (error && counter) fabric->counters[host][command->device][counter]++;
    return error;
}
