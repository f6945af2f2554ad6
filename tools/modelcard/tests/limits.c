/* Checks each of the model's limits on both sides of its boundary, through libibverbs and libmlx5.
 * The numbers are those of tools/modelcard/README.md, and are not taken from the model's headers.
 *
 *   cc -O2 -o limits tools/modelcard/tests/limits.c -libverbs && scripts/modelcard ./limits
 */
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define NEED(condition) need((condition), #condition)
#define EXPECT(actual, expected) expect(#actual, actual, expected)

enum { REMOTE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ, QKEY = 7 };

static struct ibv_context *context;
static struct ibv_port_attr port;
static struct ibv_pd *pd;
static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;
static _Alignas(4096) char page[4096];
static int failures;

static void need(bool held, const char *what)
{
    if (held) return;
    fprintf(stderr, "limits: failed: %s (%m)\n", what);
    exit(1);
}

static void expect(const char *what, long actual, long expected)
{
    if (actual == expected) printf("ok     %s is %ld\n", what, actual);
    else printf("FAILED %s is %ld, not %ld\n", what, actual, expected);
    failures += actual != expected;
}

/* `attempt` gives 0, an errno or a completion's status. */
static void boundary(const char *what, int (*attempt)(unsigned), unsigned most, int at_most, int beyond)
{
    const int inside = attempt(most), outside = attempt(most + 1);
    const bool passed = inside == at_most && outside == beyond;
    printf("%s %s: %u gives %d, and one more gives %d\n", passed ? "ok    " : "FAILED", what, most, inside, outside);
    failures += !passed;
}

static void limit(const char *what, int (*attempt)(unsigned), unsigned most)
{
    boundary(what, attempt, most, 0, EINVAL);
}

/* With `operations`, the provider sizes WQEs for those alone. Without, it leaves room for every opcode. */
static struct ibv_qp *create_qp(enum ibv_qp_type type, uint64_t operations, struct ibv_qp_cap cap)
{
    struct ibv_qp_init_attr_ex attr = {
        .send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = type, .pd = pd, .send_ops_flags = operations,
        .sq_sig_all = 1, .comp_mask = IBV_QP_INIT_ATTR_PD | (operations ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0)};
    return ibv_create_qp_ex(context, &attr);
}

static int try_qp(enum ibv_qp_type type, uint64_t operations, struct ibv_qp_cap cap)
{
    struct ibv_qp *qp = create_qp(type, operations, cap);
    return qp ? ibv_destroy_qp(qp) : errno;
}

static int try_send(enum ibv_qp_type type, uint64_t operations, unsigned depth, unsigned sges, unsigned inline_bytes)
{
    return try_qp(type, operations,
                  (struct ibv_qp_cap){.max_send_wr = depth, .max_send_sge = sges, .max_inline_data = inline_bytes});
}

static int try_recv(unsigned depth, unsigned sges)
{
    return try_qp(IBV_QPT_RC, 0, (struct ibv_qp_cap){.max_send_wr = 1, .max_recv_wr = depth, .max_recv_sge = sges});
}

static int try_srq(unsigned depth, unsigned sges)
{
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = depth, .max_sge = sges}});
    return srq ? ibv_destroy_srq(srq) : errno;
}

static int try_cq(unsigned entries, unsigned vector)
{
    struct ibv_cq *made = ibv_create_cq(context, entries, NULL, NULL, vector);
    return made ? ibv_destroy_cq(made) : errno;
}

static int try_mr(size_t length, unsigned access)
{
    struct ibv_mr *mr = ibv_reg_mr_iova2(pd, page, length, (uintptr_t)page, access);
    return mr ? ibv_dereg_mr(mr) : errno;
}

static int rc_depth(unsigned n) { return try_send(IBV_QPT_RC, 0, n, 1, 0); }
static int rc_depth_inline(unsigned n) { return try_send(IBV_QPT_RC, 0, n, 1, 256); }
static int rc_sges(unsigned n) { return try_send(IBV_QPT_RC, 0, 1, n, 0); }
static int rc_inline(unsigned n) { return try_send(IBV_QPT_RC, 0, 1, 1, n); }
static int ud_depth(unsigned n) { return try_send(IBV_QPT_UD, 0, n, 1, 0); }
static int ud_inline(unsigned n) { return try_send(IBV_QPT_UD, 0, 1, 1, n); }
static int write_depth(unsigned n) { return try_send(IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_WRITE, n, 1, 0); }
static int write_inline(unsigned n) { return try_send(IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_WRITE, 1, 1, n); }
static int send_inline(unsigned n) { return try_send(IBV_QPT_RC, IBV_QP_EX_WITH_SEND, 1, 1, n); }
static int rq_depth(unsigned n) { return try_recv(n, 1); }
static int rq_sges(unsigned n) { return try_recv(1, n); }
static int srq_depth(unsigned n) { return try_srq(n, 1); }
static int srq_sges(unsigned n) { return try_srq(1, n); }
static int cq_entries(unsigned n) { return try_cq(n, 0); }
static int cq_vector(unsigned n) { return try_cq(1, n); }

static struct ibv_qp_attr good_attributes(void)
{
    struct ibv_qp_attr attr = {
        .port_num = 1, .qp_access_flags = REMOTE | IBV_ACCESS_LOCAL_WRITE, .qkey = QKEY, .path_mtu = port.active_mtu,
        .max_dest_rd_atomic = 1, .max_rd_atomic = 1, .timeout = 10,
        .ah_attr = {.dlid = port.lid, .port_num = 1, .is_global = 1, .grh.hop_limit = 1}};
    NEED(!ibv_query_gid(context, 1, 0, &attr.ah_attr.grh.dgid));
    return attr;
}

static struct ibv_qp *small_qp(enum ibv_qp_type type)
{
    struct ibv_qp *qp = create_qp(
        type, 0, (struct ibv_qp_cap){.max_send_wr = 4, .max_send_sge = 1, .max_recv_wr = 4, .max_recv_sge = 3});
    NEED(qp);
    return qp;
}

/* Takes a QP to RTS, connected to itself. Returns the first error. */
static int connect_qp(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
    static const int rc[] = {
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
            IBV_QP_MIN_RNR_TIMER,
        IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
    static const int ud[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
    int error = 0;
    attr.dest_qp_num = qp->qp_num;
    for (int step = 0; step < 3 && !error; step++) {
        attr.qp_state = IBV_QPS_INIT + step;
        error = ibv_modify_qp(qp, &attr, IBV_QP_STATE | (qp->qp_type == IBV_QPT_UD ? ud : rc)[step]);
    }
    return error;
}

static struct ibv_qp *connected_qp(enum ibv_qp_type type, struct ibv_qp_attr attr)
{
    struct ibv_qp *qp = small_qp(type);
    NEED(!connect_qp(qp, attr));
    return qp;
}

/* Defines a function that connects a QP with one attribute changed. */
#define VARY(name, type, field) \
    static int name(unsigned n) \
    { \
        struct ibv_qp_attr attr = good_attributes(); \
        attr.field = n; \
        return connect_qp(small_qp(type), attr); \
    }
VARY(rd_atomic, IBV_QPT_RC, max_rd_atomic)
VARY(dest_rd_atomic, IBV_QPT_RC, max_dest_rd_atomic)
VARY(path_mtu, IBV_QPT_RC, path_mtu)
VARY(port_num, IBV_QPT_RC, port_num)
VARY(pkey_index, IBV_QPT_RC, pkey_index)
VARY(gid_index, IBV_QPT_RC, ah_attr.grh.sgid_index)
VARY(qkey, IBV_QPT_UD, qkey)

static int next_status(void)
{
    struct ibv_wc wc;
    for (int tries = 0; tries < 5000; tries++, usleep(1000))
        if (ibv_poll_cq(cq, 1, &wc) == 1) return wc.status;
    return -1;
}

/* The source is never touched, since it is registered on demand and the message has nowhere to land. */
static int send_message(enum ibv_qp_type type, unsigned length, struct ibv_send_wr wr)
{
    void *source = mmap(NULL, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    NEED(source != MAP_FAILED);
    struct ibv_mr *mr = ibv_reg_mr(pd, source, length, IBV_ACCESS_ON_DEMAND);
    NEED(mr);
    struct ibv_qp *qp = connected_qp(type, good_attributes());
    struct ibv_sge sge = {(uintptr_t)source, length, mr->lkey};
    struct ibv_send_wr *bad;
    wr.sg_list = &sge;
    wr.num_sge = 1;
    NEED(!ibv_post_send(qp, &wr, &bad));
    const int status = next_status();
    NEED(!ibv_destroy_qp(qp) && !ibv_dereg_mr(mr) && !munmap(source, length));
    return status;
}

/* The rkey is bad, so a length that the requester accepts fails at the responder. */
static int rc_message(unsigned n)
{
    return send_message(IBV_QPT_RC, n, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE});
}

static int ud_message(unsigned n)
{
    struct ibv_qp_attr attr = good_attributes();
    struct ibv_ah *ah = ibv_create_ah(pd, &attr.ah_attr);
    NEED(ah);
    return send_message(IBV_QPT_UD, n, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .wr.ud = {ah, 1, QKEY}});
}

static void check_reported(void)
{
    struct ibv_device_attr device;
    NEED(!ibv_query_device(context, &device));
    EXPECT(device.max_qp_wr, 8192);
    EXPECT(device.max_sge, 30);
    EXPECT(device.max_sge_rd, 30);
    EXPECT(device.max_cqe, 4194303);
    EXPECT(device.max_srq_wr, 32767);
    EXPECT(device.max_srq_sge, 31);
    EXPECT(device.max_qp_rd_atom, 16);
    EXPECT(device.max_qp_init_rd_atom, 16);
    EXPECT(port.max_msg_sz, 1 << 30);
}

static void check_queues(void)
{
    limit("RC send depth", rc_depth, 8192);
    limit("RC send depth with 256 bytes inline", rc_depth_inline, 4096);
    limit("RC send depth for writes alone", write_depth, 32768);
    limit("UD send depth", ud_depth, 16384);
    limit("RC send SGEs", rc_sges, 52);
    limit("RC inline bytes", rc_inline, 828);
    limit("RC inline bytes for writes alone", write_inline, 988);
    limit("RC inline bytes for sends alone", send_inline, 1004);
    limit("UD inline bytes", ud_inline, 956);
    limit("receive depth", rq_depth, 32768);
    limit("receive SGEs", rq_sges, 32);
    limit("SRQ depth", srq_depth, 32767);
    limit("SRQ SGEs", srq_sges, 31);
    limit("CQ entries", cq_entries, 4194303);
    limit("completion vector", cq_vector, context->num_comp_vectors - 1);
    boundary("RC message bytes", rc_message, 1 << 30, IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_LEN_ERR);
    boundary("UD message bytes", ud_message, 128 << port.active_mtu, IBV_WC_SUCCESS, IBV_WC_LOC_LEN_ERR);
}

static void check_modify(void)
{
    limit("max_rd_atomic", rd_atomic, 16);
    limit("max_dest_rd_atomic", dest_rd_atomic, 16);
    limit("path MTU", path_mtu, IBV_MTU_4096);
    limit("port number", port_num, 1);
    limit("P_Key index", pkey_index, 0);
    boundary("GID index in use", gid_index, port.link_layer == IBV_LINK_LAYER_ETHERNET ? 3 : 0, 0, ENODATA);
    boundary("GID index in the table", gid_index, port.gid_tbl_len - 1, ENODATA, EINVAL);
    boundary("Q_Key", qkey, 0x7fffffff, 0, EPERM);

    struct ibv_qp *qp = connected_qp(IBV_QPT_RC, good_attributes());
    struct ibv_qp_attr attr = {.rate_limit = 1000};
    EXPECT(ibv_modify_qp(qp, &attr, IBV_QP_RATE_LIMIT), EINVAL);
}

static struct ibv_qp_attr granted(unsigned depth, struct ibv_qp_init_attr *init)
{
    struct ibv_qp_attr attr = good_attributes();
    attr.max_rd_atomic = attr.max_dest_rd_atomic = depth;
    NEED(!ibv_query_qp(connected_qp(IBV_QPT_RC, attr), &attr, IBV_QP_CAP, init));
    return attr;
}

static void check_query(void)
{
    struct ibv_qp_init_attr init;
    EXPECT(granted(4, &init).max_rd_atomic, 4);
    EXPECT(granted(5, &init).max_rd_atomic, 8);
    EXPECT(granted(5, &init).max_dest_rd_atomic, 8);
    EXPECT(granted(1, &init).qp_access_flags, REMOTE);
    EXPECT(granted(0, &init).qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
    EXPECT(init.cap.max_recv_sge, 4);
    EXPECT(init.sq_sig_all, 1);
}

static void check_registration(void)
{
    EXPECT(try_mr(sizeof page, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING), 0);
    EXPECT(try_mr(sizeof page, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    EXPECT(try_mr(sizeof page, 1 << 8), EOPNOTSUPP);
    EXPECT(try_mr(sizeof page, 1 << 10), EINVAL);
    EXPECT(try_mr(SIZE_MAX, 0), EINVAL);
}

static bool event_within(int milliseconds)
{
    struct ibv_cq *which;
    void *user;
    if (poll(&(struct pollfd){.fd = channel->fd, .events = POLLIN}, 1, milliseconds) != 1) return false;
    NEED(!ibv_get_cq_event(channel, &which, &user));
    ibv_ack_cq_events(which, 1);
    return true;
}

/* Programs arm again before they poll, and expect no second event for the same CQE. */
static void check_events(void)
{
    struct ibv_qp *qp = connected_qp(IBV_QPT_RC, good_attributes());
    struct ibv_send_wr empty_write = {.opcode = IBV_WR_RDMA_WRITE}, *bad;
    NEED(!ibv_req_notify_cq(cq, 0) && !ibv_post_send(qp, &empty_write, &bad));
    EXPECT(event_within(5000), true);
    NEED(!ibv_req_notify_cq(cq, 0));
    EXPECT(event_within(100), false);
    NEED(!ibv_post_send(qp, &empty_write, &bad));
    EXPECT(event_within(5000), true);
}

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    NEED(devices && *devices);
    NEED(context = ibv_open_device(*devices));
    NEED(!ibv_query_port(context, 1, &port));
    NEED(pd = ibv_alloc_pd(context));
    NEED(channel = ibv_create_comp_channel(context));
    NEED(cq = ibv_create_cq(context, 16, NULL, channel, 0));
    check_reported();
    check_queues();
    check_modify();
    check_query();
    check_registration();
    check_events();
    return failures > 0;
}
