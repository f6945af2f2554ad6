/* Checks DC, XRC and multicast on each mlx5 device, and SRD and UD on each EFA, partly by making mistakes.
 * The numbers are those of tools/modelcard/README.md, and are not taken from the model's headers.
 *
 *   cc -O2 -o transports tools/modelcard/tests/transports.c -libverbs -lmlx5 -lefa
 *   MODELCARD_DEVICES="ib roce efa efa,noread,nowrite" scripts/modelcard ./transports
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define NEED(condition) need((condition), #condition)
#define EXPECT(actual, expected) expect(#actual, actual, expected)
#define REFUSAL(made) ((made) ? 0 : errno)

enum { QKEY = 7, DC_KEY = 0x1234, DEPTH = 32, GRH = 40, EFA_MTU = 8928, NOTHING = -1 };
enum { REMOTE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };
enum { SENDS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM };
enum { WRITES = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM };
enum { ALL = SENDS | WRITES | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD };

static struct ibv_context *context;
static struct ibv_port_attr port;
static struct ibv_ah_attr own_address;
static struct ibv_pd *pd;
static struct ibv_ah *ah;
static struct ibv_comp_channel *channel;
static struct ibv_cq *send_cq, *recv_cq;
static struct ibv_mr *mr;
static struct { _Alignas(4096) char source[1 << 17], target[1 << 17]; } memory;
static struct ibv_wc last;
static int failures;

static void need(bool held, const char *what)
{
    if (held) return;
    fprintf(stderr, "transports: failed: %s (%m)\n", what);
    exit(1);
}

static void expect(const char *what, long actual, long expected)
{
    if (actual == expected) printf("ok     %s is %ld\n", what, actual);
    else printf("FAILED %s is %ld, not %ld\n", what, actual, expected);
    failures += actual != expected;
}

static int status_within(struct ibv_cq *cq, int milliseconds)
{
    for (int tries = 0; tries < 10 * milliseconds; tries++, usleep(100))
        if (ibv_poll_cq(cq, 1, &last) == 1) return last.status;
    return NOTHING;
}

static int next_status(struct ibv_cq *cq) { return status_within(cq, 5000); }

static int state_of(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr;
    NEED(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
    return attr.qp_state;
}

static long counter(const char *name)
{
    char path[256];
    long value;
    sprintf(path, "/sys/class/infiniband/%s/ports/1/%s", context->device->name, name);
    FILE *file = fopen(path, "r");
    NEED(file && fscanf(file, "%ld", &value) == 1 && !fclose(file));
    return value;
}

/* With no RNR retries, and short timeouts. */
static int modify(struct ibv_qp *qp, enum ibv_qp_state state, int mask, uint32_t dest_qpn)
{
    struct ibv_qp_attr attr = {
        .qp_state = state, .port_num = 1, .qkey = QKEY, .qp_access_flags = REMOTE, .path_mtu = port.active_mtu,
        .ah_attr = own_address, .dest_qp_num = dest_qpn, .max_rd_atomic = 1, .max_dest_rd_atomic = 1, .timeout = 8};
    return ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask);
}

enum {
    PLACE = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
    SENDING = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
};

static struct ibv_qp *start_datagram(struct ibv_qp *qp, int more)
{
    NEED(qp && !modify(qp, IBV_QPS_INIT, PLACE | IBV_QP_QKEY, 0) && !modify(qp, IBV_QPS_RTR, 0, 0));
    NEED(!modify(qp, IBV_QPS_RTS, IBV_QP_SQ_PSN | more, 0));
    return qp;
}

static struct ibv_qp_init_attr_ex qp_attributes(enum ibv_qp_type type, uint64_t operations, unsigned receives)
{
    return (struct ibv_qp_init_attr_ex){
        .qp_type = type, .pd = pd, .send_cq = send_cq, .recv_cq = recv_cq, .send_ops_flags = operations,
        .cap = {.max_send_wr = DEPTH, .max_send_sge = 1, .max_recv_wr = receives, .max_recv_sge = !!receives},
        .comp_mask = IBV_QP_INIT_ATTR_PD | (operations ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0)};
}

static struct ibv_qp *create_qp(enum ibv_qp_type type, uint64_t operations, unsigned receives)
{
    struct ibv_qp_init_attr_ex attr = qp_attributes(type, operations, receives);
    return ibv_create_qp_ex(context, &attr);
}

/* To the SRQ if there is one. */
static void post_recv(struct ibv_qp *qp, struct ibv_srq *srq, const struct ibv_mr *region, unsigned length)
{
    struct ibv_sge sge = {(uintptr_t)memory.target, length, region->lkey};
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
    NEED(!(srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad)));
}

/* A field that is left out takes the usual value. */
struct message {
    enum ibv_wr_opcode opcode;
    unsigned length, id;
    uint32_t to; /* A QP, a DCT or an XRC SRQ. */
    uint32_t key, lkey, rkey;
    struct ibv_ah *ah;
    bool unsignaled;
};

static void add(struct ibv_qp *qp, struct message m)
{
    struct ibv_qp_ex *x = ibv_qp_to_qp_ex(qp);
    const uint32_t rkey = m.rkey ?: mr->rkey;
    const uintptr_t target = (uintptr_t)memory.target;
    x->wr_id = m.id;
    x->wr_flags = m.unsignaled ? 0 : IBV_SEND_SIGNALED;
    if (m.opcode == IBV_WR_RDMA_WRITE) ibv_wr_rdma_write(x, rkey, target);
    else if (m.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) ibv_wr_rdma_write_imm(x, rkey, target, m.id);
    else if (m.opcode == IBV_WR_RDMA_READ) ibv_wr_rdma_read(x, rkey, target);
    else if (m.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) ibv_wr_atomic_fetch_add(x, rkey, target, 5);
    else ibv_wr_send_imm(x, m.id);
    if (qp->qp_type == IBV_QPT_XRC_SEND) ibv_wr_set_xrc_srqn(x, m.to);
    else if (qp->qp_type == IBV_QPT_DRIVER && mlx5dv_is_supported(context->device))
        mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(x), ah, m.to, m.key ?: DC_KEY);
    else ibv_wr_set_ud_addr(x, m.ah ?: ah, m.to, m.key ?: QKEY);
    ibv_wr_set_sge(x, m.lkey ?: mr->lkey, (uintptr_t)memory.source, m.length ?: 8);
}

static int post(struct ibv_qp *qp, struct message m)
{
    ibv_wr_start(ibv_qp_to_qp_ex(qp));
    add(qp, m);
    return ibv_wr_complete(ibv_qp_to_qp_ex(qp));
}

static int run(struct ibv_qp *qp, struct message m)
{
    NEED(!post(qp, m));
    return next_status(send_cq);
}

#define MESSAGE(verb, ...) ((struct message){.opcode = IBV_WR_##verb, __VA_ARGS__})
#define RUN(qp, verb, ...) run(qp, MESSAGE(verb, __VA_ARGS__))
/* rdma-core 44 has no status for some of EFA's, so this gives the device's own number. */
#define RUN_EFA(qp, verb, ...) (RUN(qp, verb, __VA_ARGS__) == NOTHING ? NOTHING : (int)last.vendor_err)

static void fill(void)
{
    for (size_t index = 0; index < sizeof memory.source; index++) memory.source[index] = rand();
}

static bool landed(unsigned offset, unsigned length) { return !memcmp(memory.source, memory.target + offset, length); }

/* `region` is of the responder's PD. */
static void check_verbs(struct ibv_qp *qp, uint32_t to, struct ibv_srq *srq, const struct ibv_mr *region)
{
    uint64_t *word = (uint64_t *)memory.target;
    fill();
    EXPECT(RUN(qp, RDMA_WRITE, .to = to, .rkey = region->rkey, .length = 5000) || !landed(0, 5000), 0);
    fill();
    EXPECT(RUN(qp, RDMA_READ, .to = to, .rkey = region->rkey, .length = 5000) || !landed(0, 5000), 0);
    *word = 2;
    EXPECT(RUN(qp, ATOMIC_FETCH_AND_ADD, .to = to, .rkey = region->rkey) || *word != 7, 0);
    fill();
    post_recv(NULL, srq, region, 20);
    EXPECT(RUN(qp, SEND, .to = to, .length = 20) || next_status(recv_cq) || !landed(0, 20), 0);
}

static struct ibv_qp *create_dc(enum mlx5dv_dc_type type, struct ibv_srq *srq, unsigned receives)
{
    struct ibv_qp_init_attr_ex attr = qp_attributes(IBV_QPT_DRIVER, type == MLX5DV_DCTYPE_DCI ? ALL : 0, receives);
    struct mlx5dv_qp_init_attr dc = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr.dc_type = type};
    if (type == MLX5DV_DCTYPE_DCT) dc.dc_init_attr.dct_access_key = DC_KEY;
    attr.srq = srq;
    return mlx5dv_create_qp(context, &attr, &dc);
}

static struct ibv_qp *restart_dci(struct ibv_qp *dci)
{
    NEED(dci && !modify(dci, IBV_QPS_RESET, 0, 0) && !modify(dci, IBV_QPS_INIT, PLACE, 0));
    NEED(!modify(dci, IBV_QPS_RTR, IBV_QP_PATH_MTU | IBV_QP_AV, 0) && !modify(dci, IBV_QPS_RTS, SENDING, 0));
    return dci;
}

static void check_dc(void)
{
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = DEPTH, .max_sge = 1}});
    struct ibv_qp *dct = create_dc(MLX5DV_DCTYPE_DCT, srq, 0), *dci = create_dc(MLX5DV_DCTYPE_DCI, NULL, 0);
    NEED(srq && dct && dci);
    EXPECT(!create_dc(MLX5DV_DCTYPE_DCT, NULL, 0), true);
    EXPECT(!create_dc(MLX5DV_DCTYPE_DCI, NULL, 1), true);
    EXPECT(modify(dci, IBV_QPS_INIT, PLACE | IBV_QP_ACCESS_FLAGS, 0), EINVAL);
    EXPECT(modify(dct, IBV_QPS_INIT, PLACE | IBV_QP_ACCESS_FLAGS, 0), 0);
    EXPECT(dct->qp_num, 0);
    EXPECT(modify(dct, IBV_QPS_RTR, IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU, 0), 0);
    EXPECT(modify(dct, IBV_QPS_ERR, 0, 0), EINVAL);

    const uint32_t to = dct->qp_num;
    EXPECT(RUN(restart_dci(dci), RDMA_WRITE, .to = to, .key = DC_KEY + 1), IBV_WC_RETRY_EXC_ERR);
    EXPECT(state_of(dci), IBV_QPS_ERR);
    EXPECT(RUN(dci, RDMA_WRITE, .to = to), IBV_WC_WR_FLUSH_ERR);
    EXPECT(RUN(restart_dci(dci), RDMA_WRITE, .to = to, .rkey = 1), IBV_WC_REM_ACCESS_ERR);
    EXPECT(RUN(restart_dci(dci), SEND, .to = to), IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT(state_of(dct), IBV_QPS_RTR);
    check_verbs(restart_dci(dci), to, srq, mr);
    EXPECT(ibv_destroy_srq(srq), EBUSY);
    NEED(!ibv_destroy_qp(dci) && !ibv_destroy_qp(dct) && !ibv_destroy_srq(srq));
}

static struct ibv_xrcd *open_xrcd(int fd, int flags)
{
    return ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){
        .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = fd, .oflags = flags});
}

static struct ibv_srq *create_xrc_srq(struct ibv_xrcd *xrcd, struct ibv_pd *own_pd, uint32_t *number)
{
    struct ibv_srq *srq = ibv_create_srq_ex(context, &(struct ibv_srq_init_attr_ex){
        .attr = {.max_wr = DEPTH, .max_sge = 1}, .srq_type = IBV_SRQT_XRC, .pd = own_pd, .xrcd = xrcd, .cq = recv_cq,
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ});
    NEED(srq && !ibv_get_srq_num(srq, number));
    return srq;
}

/* Gives the sender of a new pair. The target needs no RTS. */
static struct ibv_qp *connect_xrc(struct ibv_xrcd *xrcd)
{
    enum { PATH = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN };
    struct ibv_qp *sender = create_qp(IBV_QPT_XRC_SEND, ALL, 0);
    struct ibv_qp *target = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd});
    NEED(sender && !modify(sender, IBV_QPS_INIT, PLACE | IBV_QP_ACCESS_FLAGS, 0));
    NEED(target && !modify(target, IBV_QPS_INIT, PLACE | IBV_QP_ACCESS_FLAGS, 0));
    NEED(modify(target, IBV_QPS_RTR, PATH, sender->qp_num) == EINVAL);
    NEED(!modify(target, IBV_QPS_RTR, PATH | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER, sender->qp_num));
    NEED(!modify(sender, IBV_QPS_RTR, PATH, target->qp_num) && !modify(sender, IBV_QPS_RTS, SENDING, 0));
    return sender;
}

static void check_xrc(void)
{
    const int file = memfd_create("xrcd", 0);
    EXPECT(REFUSAL(open_xrcd(file, 0)), EAGAIN);
    struct ibv_xrcd *xrcd = open_xrcd(file, O_CREAT), *same = open_xrcd(file, 0), *other = open_xrcd(-1, O_CREAT);
    EXPECT(REFUSAL(open_xrcd(file, O_CREAT | O_EXCL)), EINVAL);
    struct ibv_pd *own_pd = ibv_alloc_pd(context);
    struct ibv_mr *region = ibv_reg_mr(own_pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | REMOTE);
    NEED(xrcd && same && other && region);
    uint32_t to, foreign;
    struct ibv_srq *srq = create_xrc_srq(same, own_pd, &to);
    create_xrc_srq(other, own_pd, &foreign);

    struct ibv_qp *sender = connect_xrc(xrcd);
    check_verbs(sender, to, srq, region);
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED, .qp_type.xrc.remote_srqn = to};
    post_recv(NULL, srq, region, 8);
    EXPECT(ibv_post_send(sender, &wr, &(struct ibv_send_wr *){0}) || next_status(send_cq) || next_status(recv_cq), 0);
    EXPECT(RUN(sender, RDMA_WRITE, .to = to, .rkey = mr->rkey), IBV_WC_REM_ACCESS_ERR);
    EXPECT(RUN(connect_xrc(xrcd), RDMA_WRITE, .to = 0, .rkey = region->rkey), IBV_WC_REM_INV_REQ_ERR);
    EXPECT(RUN(connect_xrc(xrcd), SEND, .to = foreign), IBV_WC_REM_INV_REQ_ERR);
    EXPECT(RUN(connect_xrc(other), SEND, .to = foreign), IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT(ibv_close_xrcd(same), EBUSY);
    EXPECT(ibv_destroy_srq(srq) || ibv_close_xrcd(same), 0);
}

static int copies(struct ibv_qp *sender, struct ibv_ah *group)
{
    int count = 0;
    NEED(!RUN(sender, SEND, .to = 0xffffff, .ah = group));
    while (status_within(recv_cq, 5) == IBV_WC_SUCCESS) count++;
    return count;
}

static void check_multicast(void)
{
    enum { LID = 0xc001 };
    struct ibv_ah_attr address = own_address;
    const union ibv_gid gid = address.grh.dgid = (union ibv_gid){.raw = {0xff, 0x0e, [15] = 9}};
    address.dlid = LID;
    struct ibv_ah *group = ibv_create_ah(pd, &address);
    struct ibv_qp *a = start_datagram(create_qp(IBV_QPT_UD, SENDS, DEPTH), 0);
    struct ibv_qp *b = start_datagram(create_qp(IBV_QPT_UD, SENDS, DEPTH), 0);
    for (int count = 0; count < 8; count++) post_recv(count % 2 ? a : b, NULL, mr, GRH + 8);
    EXPECT(copies(a, group), 0);
    EXPECT(ibv_attach_mcast(a, &own_address.grh.dgid, LID), EINVAL);
    if (port.link_layer == IBV_LINK_LAYER_INFINIBAND) EXPECT(ibv_attach_mcast(a, &gid, 1), EINVAL);
    NEED(!ibv_attach_mcast(a, &gid, LID) && !ibv_attach_mcast(b, &gid, LID) && !ibv_attach_mcast(b, &gid, LID));
    const long before = counter("counters/multicast_rcv_packets");
    fill();
    EXPECT(copies(a, group), 2);
    EXPECT(landed(GRH, 8), true);
    EXPECT(counter("counters/multicast_rcv_packets") - before, 1);
    EXPECT(ibv_destroy_qp(b), EBUSY);
    EXPECT(ibv_detach_mcast(b, &gid, LID), 0);
    EXPECT(ibv_detach_mcast(b, &gid, LID), EINVAL);
    EXPECT(copies(a, group), 1);
}

static struct ibv_qp *create_srd_from(struct ibv_qp_init_attr_ex attr, bool unsolicited)
{
    struct efadv_qp_init_attr efa = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    *(uint8_t *)(&efa.driver_qp_type + 1) = unsolicited; /* `flags`, which older headers lack. */
    return efadv_create_qp_ex(context, &attr, &efa, sizeof efa);
}

static struct ibv_qp *srd_qp(uint64_t operations, int more)
{
    return start_datagram(create_srd_from(qp_attributes(IBV_QPT_DRIVER, operations, DEPTH), false), more);
}

static int try_srd(struct ibv_qp_cap cap)
{
    struct ibv_qp_init_attr_ex attr = qp_attributes(IBV_QPT_DRIVER, SENDS, 0);
    attr.cap = cap;
    struct ibv_qp *qp = create_srd_from(attr, false);
    return qp ? ibv_destroy_qp(qp) : errno;
}

static int try_mr(unsigned access)
{
    struct ibv_mr *made = ibv_reg_mr_iova2(pd, &memory, 8, (uintptr_t)&memory, IBV_ACCESS_LOCAL_WRITE | access);
    return made ? ibv_dereg_mr(made) : errno;
}

static void check_efa_limits(void)
{
    EXPECT(port.max_msg_sz, EFA_MTU);
    EXPECT(port.active_mtu, IBV_MTU_4096);
    EXPECT(try_srd((struct ibv_qp_cap){4096, 32768, 2, 1, 32}), 0);
    EXPECT(try_srd((struct ibv_qp_cap){1, 8192, 1, 3, 0}), 0);
    EXPECT(try_srd((struct ibv_qp_cap){4097, 1, 1, 1, 0}), EINVAL);
    EXPECT(try_srd((struct ibv_qp_cap){1, 32769, 1, 1, 0}), EINVAL);
    EXPECT(try_srd((struct ibv_qp_cap){1, 1, 3, 1, 0}), EINVAL);
    EXPECT(try_srd((struct ibv_qp_cap){1, 1, 1, 4, 0}), EINVAL);
    EXPECT(try_srd((struct ibv_qp_cap){1, 1, 1, 1, 33}), EINVAL);
    EXPECT(REFUSAL(ibv_create_cq(context, 32769, NULL, NULL, 0)), EINVAL);
    EXPECT(REFUSAL(create_qp(IBV_QPT_RC, 0, 1)), EOPNOTSUPP);
    EXPECT(REFUSAL(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}})), EOPNOTSUPP);
    EXPECT(try_mr(IBV_ACCESS_REMOTE_ATOMIC), EOPNOTSUPP);
    EXPECT(try_mr(IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
    EXPECT(try_mr(IBV_ACCESS_RELAXED_ORDERING), 0);
    struct ibv_qp *qp = srd_qp(SENDS, 0);
    EXPECT(modify(qp, IBV_QPS_RTS, IBV_QP_ACCESS_FLAGS, 0), EOPNOTSUPP);
    EXPECT(modify(qp, IBV_QPS_RTS, IBV_QP_RNR_RETRY, 0), EINVAL);
}

static void check_srd_errors(void)
{
    enum { FLUSHED = 1, BAD_LKEY = 5, BAD_LENGTH = 6, BAD_QPN = 9, REMOTE_BAD_LENGTH = 11, UNREACHABLE = 15 };
    struct ibv_qp *qp = srd_qp(SENDS, IBV_QP_RNR_RETRY), *peer = srd_qp(SENDS, 0);
    const uint32_t to = peer->qp_num;
    const long drops = counter("hw_counters/rx_drops");
    EXPECT(post(qp, MESSAGE(SEND, .to = to, .unsignaled = true)), EINVAL);
    EXPECT(RUN(qp, SEND, .to = to), IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT(counter("hw_counters/rx_drops") - drops, 1);
    EXPECT(RUN_EFA(qp, SEND, .to = 255), BAD_QPN);
    EXPECT(RUN_EFA(qp, SEND, .to = to, .key = QKEY + 1), BAD_QPN);
    EXPECT(RUN_EFA(qp, SEND, .to = to, .ah = ibv_create_ah(pd, &(struct ibv_ah_attr){.port_num = 1})), UNREACHABLE);
    post_recv(peer, NULL, mr, 7);
    EXPECT(RUN_EFA(qp, SEND, .to = to), REMOTE_BAD_LENGTH);
    EXPECT(next_status(recv_cq), IBV_WC_LOC_LEN_ERR);

    /* None of those has harmed either QP. */
    fill();
    post_recv(peer, NULL, mr, 65535);
    EXPECT(RUN(qp, SEND, .to = to, .length = EFA_MTU) || next_status(recv_cq) || !landed(0, EFA_MTU), 0);
    EXPECT(last.byte_len, EFA_MTU);
    EXPECT(RUN_EFA(qp, SEND, .to = to, .length = EFA_MTU + 1), BAD_LENGTH);
    EXPECT(RUN_EFA(qp, SEND, .to = to), FLUSHED);
    EXPECT(modify(qp, IBV_QPS_RTS, 0, 0), 0);
    EXPECT(RUN_EFA(qp, SEND, .to = to, .lkey = 1), BAD_LKEY);

    /* Unless it is told otherwise, a QP waits for a receive for ever. */
    NEED(!post(peer, MESSAGE(SEND, .to = to)));
    EXPECT(status_within(send_cq, 10), NOTHING);
    post_recv(peer, NULL, mr, 8);
    EXPECT(next_status(send_cq) || next_status(recv_cq), 0);
    post_recv(peer, NULL, mr, 8);
    NEED(!modify(peer, IBV_QPS_ERR, 0, 0));
    EXPECT(next_status(recv_cq), IBV_WC_WR_FLUSH_ERR);
}

/* Gives how many of DEPTH messages came in their place, after checking that each came once. */
static int count_in_place(struct ibv_cq *cq)
{
    uint64_t seen = 0;
    int count = 0;
    for (unsigned place = 0; place < DEPTH; place++) {
        NEED(!next_status(cq));
        const unsigned id = cq == send_cq ? last.wr_id : last.imm_data;
        seen |= 1ull << id;
        count += id == place;
    }
    NEED(seen == (1ull << DEPTH) - 1);
    return count;
}

static void check_order(struct ibv_qp *qp, bool in_order)
{
    for (int count = 0; count < DEPTH; count++) post_recv(qp, NULL, mr, GRH + 8);
    ibv_wr_start(ibv_qp_to_qp_ex(qp));
    for (unsigned id = 0; id < DEPTH; id++) add(qp, MESSAGE(SEND, .to = qp->qp_num, .id = id));
    NEED(!ibv_wr_complete(ibv_qp_to_qp_ex(qp)));
    EXPECT(count_in_place(send_cq), in_order ? DEPTH : 0);
    EXPECT(count_in_place(recv_cq), in_order ? DEPTH : 0);
    EXPECT(last.byte_len, qp->qp_type == IBV_QPT_UD ? GRH + 8 : 8);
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

/* The poll after the second arming rings the same doorbell, and must not undo it. */
static void check_efa_events(void)
{
    struct ibv_qp *qp = srd_qp(SENDS, 0);
    for (int count = 0; count < 3; count++) post_recv(qp, NULL, mr, 8);
    EXPECT(ibv_req_notify_cq(recv_cq, 1), EOPNOTSUPP);
    EXPECT(ibv_req_notify_cq(recv_cq, 0) || RUN(qp, SEND, .to = qp->qp_num) || !event_within(5000), 0);
    EXPECT(ibv_req_notify_cq(recv_cq, 0) || next_status(recv_cq) || event_within(10), 0);
    EXPECT(RUN(qp, SEND, .to = qp->qp_num) || !event_within(5000) || next_status(recv_cq), 0);
    EXPECT(RUN(qp, SEND, .to = qp->qp_num) || event_within(10) || next_status(recv_cq), 0);
}

static void check_srd_read(void)
{
    enum { BAD_ADDRESS = 7, UNKNOWN_PEER = 14, LENGTH = 100000 };
    struct ibv_qp *qp = srd_qp(IBV_QP_EX_WITH_RDMA_READ, 0);
    const long before = counter("hw_counters/rdma_read_resp_bytes");
    fill();
    EXPECT(RUN_EFA(qp, RDMA_READ, .to = qp->qp_num, .rkey = 1), BAD_ADDRESS);
    EXPECT(RUN(qp, RDMA_READ, .to = qp->qp_num, .length = LENGTH) || !landed(0, LENGTH), 0);
    EXPECT(last.opcode, IBV_WC_SEND);
    EXPECT(counter("hw_counters/rdma_read_resp_bytes") - before, LENGTH);
    struct ibv_qp_init_attr_ex attr = qp_attributes(IBV_QPT_DRIVER, SENDS, 1);
    attr.pd = ibv_alloc_pd(context);
    EXPECT(RUN_EFA(qp, RDMA_READ, .to = start_datagram(create_srd_from(attr, false), 0)->qp_num), UNKNOWN_PEER);
}

static void check_srd_write(void)
{
    enum { MISMATCH = 18, LENGTH = 100000 };
    struct ibv_qp *qp = srd_qp(WRITES, IBV_QP_RNR_RETRY);
    struct ibv_qp *eager = start_datagram(create_srd_from(qp_attributes(IBV_QPT_DRIVER, WRITES, 1), true), 0);
    fill();
    EXPECT(RUN(qp, RDMA_WRITE, .to = qp->qp_num, .length = LENGTH) || !landed(0, LENGTH), 0);
    EXPECT(RUN(qp, RDMA_WRITE_WITH_IMM, .to = qp->qp_num), IBV_WC_RNR_RETRY_EXC_ERR);
    post_recv(qp, NULL, mr, 0);
    EXPECT(RUN(qp, RDMA_WRITE_WITH_IMM, .to = qp->qp_num, .length = LENGTH) || next_status(recv_cq), 0);
    EXPECT(last.byte_len, LENGTH);
    EXPECT(RUN(eager, RDMA_WRITE_WITH_IMM, .to = eager->qp_num, .id = 9) || next_status(recv_cq), 0);
    EXPECT(last.imm_data, 9);
    EXPECT(RUN_EFA(qp, RDMA_WRITE_WITH_IMM, .to = eager->qp_num), MISMATCH);
}

static void check_efa(void)
{
    enum { CAN_WRITE = 1 << 3 }; /* Only a provider that can write reports it. */
    struct efadv_device_attr efa;
    NEED(!efadv_query_device(context, &efa, sizeof efa));
    const bool reads = efa.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ, writes = efa.device_caps & CAN_WRITE;
    const unsigned access = (reads ? IBV_ACCESS_REMOTE_READ : 0) | (writes ? IBV_ACCESS_REMOTE_WRITE : 0);
    NEED(mr = ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | access));
    check_efa_limits();
    check_srd_errors();
    check_order(srd_qp(SENDS, 0), false);
    check_order(start_datagram(create_qp(IBV_QPT_UD, SENDS, DEPTH), 0), true);
    check_efa_events();
    if (reads) check_srd_read();
    else EXPECT(try_mr(IBV_ACCESS_REMOTE_READ), EOPNOTSUPP);
    if (writes) check_srd_write();
}

static void check_mlx5(void)
{
    NEED(mr = ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | REMOTE));
    check_dc();
    check_xrc();
    check_multicast();
}

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    NEED(devices && *devices);
    for (; *devices; devices++) {
        printf("%s\n", (*devices)->name);
        NEED((context = ibv_open_device(*devices)) && !ibv_query_port(context, 1, &port));
        own_address = (struct ibv_ah_attr){.dlid = port.lid, .port_num = 1, .is_global = 1, .grh.hop_limit = 1};
        NEED(!ibv_query_gid(context, 1, 0, &own_address.grh.dgid));
        NEED((pd = ibv_alloc_pd(context)) && (ah = ibv_create_ah(pd, &own_address)));
        NEED(channel = ibv_create_comp_channel(context));
        NEED(send_cq = ibv_create_cq(context, 2 * DEPTH, NULL, NULL, 0));
        NEED(recv_cq = ibv_create_cq(context, 2 * DEPTH, NULL, channel, 0));
        if (mlx5dv_is_supported(*devices)) check_mlx5();
        else check_efa();
        NEED(!ibv_close_device(context));
    }
    return failures > 0;
}
