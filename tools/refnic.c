/*
 * A reference InfiniBand device whose true latency and bandwidth are known, for checking what a
 * benchmark reports and what the benchmark itself costs. Loaded with LD_PRELOAD over libibverbs;
 * `scripts/refnic` builds and loads it, and lists the settings.
 *
 * It completes one-sided work requests (write, read, atomics) and moves no data. Like hardware,
 * and unlike rxe, it frees send-queue slots only when a signaled completion is polled.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>
#include <x86intrin.h>

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

enum { MAX_WR = 32768, MAX_CQE = 1 << 22, MAX_INLINE = 256, MAX_QP = 4096 };

struct qp {
	struct ibv_qp_ex ex;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	uint64_t posted, retired, signaled, inlined, doorbells, bytes, max_outstanding, refused;
	enum ibv_wc_opcode building;
	int error;
};

struct cqe { uint64_t wr_id, due, upto; struct qp *qp; enum ibv_wc_opcode opcode; enum ibv_wc_status status; };
struct cq { struct ibv_cq_ex ex; struct cqe *ring, *current; uint64_t head, tail, mask; };

/* What the card keeps of pages, keys or queue pairs. Each has one place, by its number. */
struct cache { uint64_t size, *tags; };

static struct cache page_cache, key_cache, qp_cache;
static struct { double ticks_per_byte, message, miss; uint64_t latency, post, stall_every, stall, fail_after, silent_after; int timed; } model;
static double link_free_at;
static uint64_t epoch;
static struct qp *qps[MAX_QP];
static int qp_count;
static struct ibv_device device = { .node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = "refnic0", .dev_name = "uverbs0" };

static double setting(const char *name) { const char *text = getenv(name); return text ? atof(text) : 0; }

static double now_ns(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC_RAW, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}

static struct cache cache_of(const char *name)
{
	uint64_t size = setting(name);
	return (struct cache){ size, calloc(size, sizeof(uint64_t)) };
}

static int misses(struct cache *cache, uint64_t number)
{
	if (!cache->size || cache->tags[number % cache->size] == number)
		return 0;
	cache->tags[number % cache->size] = number;
	return 1;
}

static void load_model(void)
{
	double gbps = setting("REFNIC_GBPS"), latency = setting("REFNIC_LATENCY_NS"), stall = setting("REFNIC_STALL_MS");
	model.fail_after = setting("REFNIC_FAIL_AFTER") ?: UINT64_MAX / 2;
	model.silent_after = setting("REFNIC_SILENT_AFTER") ?: UINT64_MAX / 2;
	if (epoch || !(model.timed = gbps || latency || stall || setting("REFNIC_POST_NS") || setting("REFNIC_MESSAGE_NS")))
		return;
	double start = now_ns(), end;
	epoch = __rdtsc();
	while ((end = now_ns()) - start < 30e6) {}
	double ticks_per_ns = (__rdtsc() - epoch) / (end - start);
	model.ticks_per_byte = gbps ? 8 / gbps * ticks_per_ns : 0;
	model.latency = latency * ticks_per_ns;
	model.post = setting("REFNIC_POST_NS") * ticks_per_ns;
	model.message = setting("REFNIC_MESSAGE_NS") * ticks_per_ns;
	model.miss = (setting("REFNIC_MISS_NS") ?: 1000) * ticks_per_ns;
	page_cache = cache_of("REFNIC_CACHED_PAGES");
	key_cache = cache_of("REFNIC_CACHED_KEYS");
	qp_cache = cache_of("REFNIC_CACHED_QPS");
	model.stall = stall * 1e6 * ticks_per_ns;
	model.stall_every = (setting("REFNIC_STALL_EVERY_MS") ?: 1000) * 1e6 * ticks_per_ns;
}

/* When a message posted now completes: it queues for the link, waits out a stall, then flies. */
static uint64_t due_time(struct qp *qp, uint64_t length, uint32_t lkey, uint64_t address)
{
	double was_free_at, end, now = __rdtsc() - epoch, busy = length * model.ticks_per_byte;
	if (busy < model.message)
		busy = model.message;
	if (address)
		busy += model.miss * (misses(&page_cache, address >> 12) + misses(&key_cache, lkey));
	busy += model.miss * misses(&qp_cache, qp->ex.qp_base.qp_num);
	for (double until = now + model.post; now < until;)
		now = __rdtsc() - epoch;
	__atomic_load(&link_free_at, &was_free_at, __ATOMIC_RELAXED);
	do {
		double start = now < was_free_at ? was_free_at : now;
		uint64_t phase = model.stall ? (uint64_t)start % model.stall_every : 0;
		if (phase < model.stall)
			start += model.stall - phase;
		end = start + busy;
		/* Threads share the link, if it has a rate. */
	} while (busy &&
		 !__atomic_compare_exchange(&link_free_at, &was_free_at, &end, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
	return epoch + (uint64_t)end + model.latency;
}

static inline int submit(struct qp *qp, uint64_t wr_id, unsigned flags, enum ibv_wc_opcode opcode, uint64_t length, uint32_t lkey, uint64_t address)
{
	uint64_t outstanding = qp->posted - qp->retired + 1;
	if (outstanding > qp->init.cap.max_send_wr)
		return qp->refused++, ENOMEM;
	if (qp->ex.qp_base.state != IBV_QPS_RTS || ((flags & IBV_SEND_INLINE) && length > qp->init.cap.max_inline_data))
		return qp->refused++, EINVAL;
	if (outstanding > qp->max_outstanding)
		qp->max_outstanding = outstanding;
	qp->posted++;
	qp->bytes += length;
	qp->inlined += !!(flags & IBV_SEND_INLINE);
	uint64_t due = model.timed ? due_time(qp, length, lkey, address) : 0;
	int failed = qp->posted > model.fail_after;
	if (!((flags & IBV_SEND_SIGNALED) || qp->init.sq_sig_all || failed) || qp->posted > model.silent_after)
		return 0;
	struct cq *cq = (struct cq *)qp->init.send_cq;
	if (cq->tail - cq->head >= (uint64_t)cq->ex.cqe) {
		fputs("refnic: completion queue overrun\n", stderr);
		abort();
	}
	qp->signaled++;
	enum ibv_wc_status status = !failed ? IBV_WC_SUCCESS : qp->posted == model.fail_after + 1 ? IBV_WC_RETRY_EXC_ERR : IBV_WC_WR_FLUSH_ERR;
	cq->ring[cq->tail++ & cq->mask] = (struct cqe){ wr_id, due, qp->posted, qp, opcode, status };
	return 0;
}

static inline struct cqe *reap(struct cq *cq)
{
	struct cqe *entry = &cq->ring[cq->head & cq->mask];
	if (cq->head == cq->tail || (model.timed && __rdtsc() < entry->due))
		return NULL;
	cq->head++;
	entry->qp->retired = entry->upto;
	return entry;
}

/* The classic data path. */

static int post_send(struct ibv_qp *base, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE, [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_SEND] = IBV_WC_SEND, [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND, [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP, [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD, [15] = 0,
	};
	struct qp *qp = (struct qp *)base;
	qp->doorbells++;
	for (; wr; wr = wr->next) {
		uint64_t length = 0;
		for (int i = 0; i < wr->num_sge; i++)
			length += wr->sg_list[i].length;
		int error = submit(qp, wr->wr_id, wr->send_flags, opcodes[wr->opcode & 15], length,
				   model.timed && length ? wr->sg_list->lkey : 0, model.timed && length ? wr->sg_list->addr : 0);
		if (error)
			return *bad = wr, error;
	}
	return 0;
}

static int poll_cq(struct ibv_cq *base, int most, struct ibv_wc *wc)
{
	int n = 0;
	for (struct cqe *e; n < most && (e = reap((struct cq *)base)); n++)
		wc[n] = (struct ibv_wc){ .wr_id = e->wr_id, .status = e->status, .opcode = e->opcode, .qp_num = e->qp->ex.qp_base.qp_num };
	return n;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) { return 0; }
static int req_notify_cq(struct ibv_cq *cq, int solicited_only) { return EOPNOTSUPP; }

/* The extended data path: ibv_wr_* and ibv_cq_ex. */

static void wr_start(struct ibv_qp_ex *ex) { ((struct qp *)ex)->error = 0; }
static int wr_complete(struct ibv_qp_ex *ex) { ((struct qp *)ex)->doorbells++; return ((struct qp *)ex)->error; }
static void wr_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address) { ((struct qp *)ex)->building = IBV_WC_RDMA_WRITE; }
static void wr_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address) { ((struct qp *)ex)->building = IBV_WC_RDMA_READ; }
static void wr_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add) { ((struct qp *)ex)->building = IBV_WC_FETCH_ADD; }
static void wr_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t old, uint64_t new) { ((struct qp *)ex)->building = IBV_WC_COMP_SWAP; }

static inline void wr_finish(struct ibv_qp_ex *ex, unsigned flags, uint64_t length, uint32_t lkey, uint64_t address)
{
	struct qp *qp = (struct qp *)ex;
	qp->error = qp->error ?: submit(qp, ex->wr_id, flags, qp->building, length, lkey, address);
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length) { wr_finish(ex, ex->wr_flags & ~IBV_SEND_INLINE, length, lkey, address); }
static void wr_set_inline(struct ibv_qp_ex *ex, void *address, size_t length) { wr_finish(ex, ex->wr_flags | IBV_SEND_INLINE, length, 0, 0); }

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	uint64_t length = 0;
	while (count--)
		length += list[count].length;
	wr_finish(ex, ex->wr_flags & ~IBV_SEND_INLINE, length, 0, 0);
}

static int next_poll(struct ibv_cq_ex *ex)
{
	struct cq *cq = (struct cq *)ex;
	if (!(cq->current = reap(cq)))
		return ENOENT;
	ex->wr_id = cq->current->wr_id;
	ex->status = cq->current->status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr) { return next_poll(ex); }
static void end_poll(struct ibv_cq_ex *ex) {}
static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *ex) { return ((struct cq *)ex)->current->opcode; }
static uint32_t read_qp_num(struct ibv_cq_ex *ex) { return ((struct cq *)ex)->current->qp->ex.qp_base.qp_num; }
static uint32_t read_zero(struct ibv_cq_ex *ex) { return 0; }

/* Set-up and teardown. */

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *user, struct ibv_comp_channel *channel, int vector)
{
	if (entries < 1 || entries > MAX_CQE)
		return errno = EINVAL, NULL;
	struct cq *cq = calloc(1, sizeof *cq);
	while (cq->mask + 1 < (uint64_t)entries)
		cq->mask = cq->mask * 2 + 1;
	cq->ring = calloc(cq->mask + 1, sizeof *cq->ring);
	cq->ex = (struct ibv_cq_ex){ .context = context, .channel = channel, .cq_context = user, .cqe = entries,
		.start_poll = start_poll, .next_poll = next_poll, .end_poll = end_poll, .read_opcode = read_opcode,
		.read_qp_num = read_qp_num, .read_vendor_err = read_zero, .read_byte_len = read_zero,
		.read_imm_data = read_zero, .read_wc_flags = read_zero };
	return (struct ibv_cq *)cq;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	if (attr->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS)
		return errno = EOPNOTSUPP, NULL;
	return (struct ibv_cq_ex *)ibv_create_cq(context, attr->cqe, attr->cq_context, attr->channel, 0);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	int index = __atomic_fetch_add(&qp_count, 1, __ATOMIC_RELAXED);
	if (index >= MAX_QP || init->cap.max_send_wr > MAX_WR || init->cap.max_inline_data > MAX_INLINE)
		return errno = EINVAL, NULL;
	struct qp *qp = qps[index] = calloc(1, sizeof *qp);
	qp->init = *init;
	qp->ex = (struct ibv_qp_ex){
		.qp_base = { .context = pd->context, .qp_context = init->qp_context, .pd = pd, .send_cq = init->send_cq,
			.recv_cq = init->recv_cq, .qp_num = 0x100 + index, .qp_type = init->qp_type },
		.wr_start = wr_start, .wr_complete = wr_complete, .wr_abort = wr_start, .wr_rdma_write = wr_write,
		.wr_rdma_read = wr_read, .wr_atomic_fetch_add = wr_fetch_add, .wr_atomic_cmp_swp = wr_cmp_swp,
		.wr_set_sge = wr_set_sge, .wr_set_sge_list = wr_set_sge_list, .wr_set_inline_data = wr_set_inline };
	return &qp->ex.qp_base;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init) { return ibv_create_qp(init->pd, (struct ibv_qp_init_attr *)init); }
struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return (struct ibv_qp_ex *)qp; }

int ibv_modify_qp(struct ibv_qp *base, struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = (struct qp *)base;
	if (mask & IBV_QP_STATE) base->state = qp->attr.qp_state = attr->qp_state;
	if (mask & IBV_QP_PATH_MTU) qp->attr.path_mtu = attr->path_mtu;
	if (mask & IBV_QP_AV) qp->attr.ah_attr = attr->ah_attr;
	if (mask & IBV_QP_MAX_QP_RD_ATOMIC) qp->attr.max_rd_atomic = attr->max_rd_atomic;
	return 0;
}

int ibv_query_qp(struct ibv_qp *base, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	*attr = ((struct qp *)base)->attr;
	*init = ((struct qp *)base)->init;
	attr->cap = init->cap;
	return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){ .fw_ver = "1.0", .node_guid = 1, .max_mr_size = UINT64_MAX, .page_size_cap = 4096,
		.max_qp = MAX_QP, .max_qp_wr = MAX_WR, .max_sge = 30, .max_sge_rd = 30, .max_cq = MAX_QP * 2, .max_cqe = MAX_CQE,
		.max_mr = 1 << 20, .max_pd = 1024, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16, .atomic_cap = IBV_ATOMIC_HCA,
		.max_pkeys = 1, .phys_port_cnt = 1 };
	return 0;
}

static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input, struct ibv_device_attr_ex *attr, size_t size)
{
	memset(attr, 0, size);
	return ibv_query_device(context, &attr->orig_attr);
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *compat)
{
	struct ibv_port_attr attr = { .state = IBV_PORT_ACTIVE, .max_mtu = IBV_MTU_4096, .active_mtu = IBV_MTU_4096,
		.gid_tbl_len = 1, .max_msg_sz = 1 << 30, .pkey_tbl_len = 1, .lid = 7, .sm_lid = 1, .active_width = 2,
		.active_speed = 32, .phys_state = 5, .link_layer = IBV_LINK_LAYER_INFINIBAND };
	memcpy(compat, &attr, offsetof(struct ibv_port_attr, flags));
	return port == 1 ? 0 : EINVAL;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	*gid = (union ibv_gid){ .raw = { 0xfe, 0x80, [15] = 1 } };
	return index == 0 ? 0 : -1;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	*entry = (struct ibv_gid_entry){ .port_num = port, .gid_type = IBV_GID_TYPE_IB };
	return ibv_query_gid(context, port, index, &entry->gid) ? ENODATA : 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t most, uint32_t flags, size_t size)
{
	return most && !_ibv_query_gid_ex(context, 1, 0, entries, flags, size) ? 1 : -EINVAL;
}

struct ibv_context *ibv_open_device(struct ibv_device *which)
{
	struct verbs_context *verbs = calloc(1, sizeof *verbs);
	load_model();
	*verbs = (struct verbs_context){ .sz = sizeof *verbs, .create_cq_ex = create_cq_ex, .create_qp_ex = create_qp_ex,
		.query_device_ex = query_device_ex,
		.context = { .device = which, .cmd_fd = -1, .async_fd = eventfd(0, EFD_CLOEXEC), .num_comp_vectors = 1,
			.abi_compat = __VERBS_ABI_IS_EXTENDED,
			.ops = { .post_send = post_send, .post_recv = post_recv, .poll_cq = poll_cq, .req_notify_cq = req_notify_cq } } };
	return &verbs->context;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	eventfd_t never;
	eventfd_read(context->async_fd, &never);
	return -1;
}

struct ibv_device **ibv_get_device_list(int *count)
{
	static struct ibv_device *list[] = { &device, NULL };
	if (count)
		*count = 1;
	return list;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = calloc(1, sizeof *pd);
	pd->context = context;
	return pd;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	static uint32_t last_key;
	uint32_t key = __atomic_add_fetch(&last_key, 1, __ATOMIC_RELAXED);
	struct ibv_mr *mr = malloc(sizeof *mr);
	*mr = (struct ibv_mr){ .context = pd->context, .pd = pd, .addr = address, .length = length, .lkey = key, .rkey = key };
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access) { return ibv_reg_mr(pd, address, length, access); }
struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) { return errno = EOPNOTSUPP, NULL; }
int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey) { return *pkey = 0xffff, 0; }
const char *ibv_get_device_name(struct ibv_device *which) { return which->name; }
__be64 ibv_get_device_guid(struct ibv_device *which) { return 1; }
int ibv_get_device_index(struct ibv_device *which) { return -1; }
void ibv_free_device_list(struct ibv_device **list) {}
int ibv_close_device(struct ibv_context *context) { return 0; }
int ibv_dealloc_pd(struct ibv_pd *pd) { return free(pd), 0; }
int ibv_dereg_mr(struct ibv_mr *mr) { return free(mr), 0; }
int ibv_destroy_cq(struct ibv_cq *cq) { return free(((struct cq *)cq)->ring), free(cq), 0; }
int ibv_destroy_qp(struct ibv_qp *qp) { return 0; }

/* What the device saw: one JSON line for each queue pair that posted. */
__attribute__((destructor)) static void write_witness(void)
{
	const char *path = getenv("REFNIC_WITNESS");
	FILE *file = path && qp_count ? fopen(path, "a") : NULL;
	for (int i = 0; file && i < qp_count && i < MAX_QP; i++) {
		struct qp *qp = qps[i];
		if (qp && qp->posted)
			fprintf(file, "{\"posted\":%lu,\"signaled\":%lu,\"inline\":%lu,\"doorbells\":%lu,\"bytes\":%lu,"
				"\"max_outstanding\":%lu,\"refused\":%lu,\"mtu\":%d,\"dlid\":%d,\"sl\":%d,\"max_rd_atomic\":%d}\n",
				qp->posted, qp->signaled, qp->inlined, qp->doorbells, qp->bytes, qp->max_outstanding, qp->refused,
				128 << qp->attr.path_mtu, qp->attr.ah_attr.dlid, qp->attr.ah_attr.sl, qp->attr.max_rd_atomic);
	}
	if (file)
		fclose(file);
}
