/* The fabric: a file in MODELCARD_DIR that every process maps. It describes their ports and verbs objects,
 * so that the requester's card can do both halves of an operation while the responder stays idle. */
#pragma once
#include <infiniband/verbs.h>
#include <net/if.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>

#include "common/counters.h"
#include "common/efa_caps.h"
#include "common/pci_place.h"

enum { HOSTS = 16, DEVICES = 32, PROCESSES = 256, OBJECTS = 1 << 17, UARS = 256, FIRST_QPN = 0x100 };

/* A counter that rises with a port's packets. */
struct tick {
    int counter;
    double probability; /* 0 for one in every 100. */
};

/* What the traffic of a paced port passes besides its wire, each of which other ports may share. */
enum stage { OWN_LINK, UPLINK, READS, STAGES };
enum { TICKS = 4, MEMBERS = 2 };

struct bottleneck {
    int first_device;   /* Of those that share it. */
    double ns_per_byte; /* 0 if there is none. */
};

/* The switches spread a port's packets `among` so many paths, or 0 if none is bad. */
struct bad_path {
    int number, among;
    double amount; /* The probability of a loss, or the microseconds of a delay. */
};

/* A device and its only port. */
struct port {
    char name[16], firmware[16], board[24];
    bool ethernet, grh_required, wedged, data_direct;
    bool efa, no_read, no_write, wide;
    bool limited, bonded, one_member, no_phy_statistics;
    bool reaches_gpu; /* This process has registered a GPU's memory with it. */
    u8 state, mtu, gid_count, next_member;
    u16 lid;
    int gbits, part, clock_khz, net, max_qp_wr;
    int position, card; /* Its place in the settings, and the number of its card or 0. */
    int stated_gbits, flaps, pfc, priority, direct_switch;
    struct bad_path dead, lossy, slow;
    double bit_error_rate;
    struct tick ticks[TICKS];
    struct bottleneck stages[STAGES];
    int wire; /* The first device on the same port. */
    struct pci_place pci;
    double ns_per_byte; /* 0 if the port is not paced. */
    u64 messages_left;  /* Those that this process may send before the link dies. */
    char netdev[IF_NAMESIZE];
    u8 gid[4][16];
};

/* The indices of `by_opcode`, which are mlx5's opcodes. */
enum counted_op { COUNT_WRITE = 0x08, COUNT_WRITE_IMM, COUNT_SEND, COUNT_SEND_IMM, COUNT_READ = 0x10 };

/* What one process has done, for the witness and for --count. */
struct totals {
    u64 wqes, by_opcode[64], bytes, inline_wqes, doorbells, blueflames, cqes, error_cqes, remote_addresses, faults;
    u64 reordered;
    u64 departures, arrivals; /* Of messages between this process and another. */
};

struct process {
    pthread_mutex_t alive; /* Held by one of its threads, so that the kernel tells others of its death. */
    pid_t pid, stepper;
    u32 host, first_qp, first_armable_cq, first_attachment;
    u32 receiving_cq;   /* The one that last completed a receive of another process's message. */
    bool holds_senders; /* It is counted as a receiver: a message that finds no receive waits, on any transport. */
    struct port ports[DEVICES];
    u64 uars[UARS], clock_pages[DEVICES]; /* Addresses in that process, or 0. */
    struct totals totals;
};

struct mr {
    u64 iova, length;
    u64 mapped; /* The length of the model's own mapping of a dma-buf or of GPU memory, or 0. */
    u32 access;
    bool unpageable; /* On demand, over GPU memory, so every page fault fails. */
};

struct cq {
    u32 entries, cqe_size, produced, consumed, events;
    u32 solicited; /* `produced` at the newest solicited or failed CQE. */
    u32 notified;  /* `produced` at the last event. */
    int channel;   /* The writing end of the completion channel, or -1. */
    u32 arming;    /* EFA: the last doorbell that armed it, or 0. */
    bool ignore_overrun, overrun, with_sgid;
};

struct srq {
    u32 entries, wqe_shift;
    u32 cq, user_index; /* An XRC SRQ completes its own receives. */
    u16 head, taken;
};

/* Opens of one file on one device are the same domain. */
struct xrcd {
    u64 filesystem, inode;
    int file; /* It keeps the inode's number from being reused. Without a file it is -1, and the domain is private. */
};

/* Of a QP to a multicast group. */
struct attachment {
    u32 qp;
    u16 lid;
    u8 gid[16];
};

struct pace {
    u64 ready_at; /* When the newest booking ends, or 0 if the next starts afresh. */
    u8 member;    /* Of a bond, from 1. */
    bool booked;  /* The request at the head of the SQ has its booking. */
};

/* Of a QP's requests on a lossy or a slow path. */
struct transit {
    u32 packets;     /* Those of the request at the head of the SQ that have got through. */
    u16 wqebbs;      /* So many at the head of the SQ are on their way, */
    u64 arrives_at;  /* until then. */
    u64 answered_at; /* When the newest late completion is due, or 0. */
    u64 life;        /* Tells the QP from an earlier one with its handle, and from itself before a reset. */
};

/* A QP's type is an ibv_qp_type, or one of these in place of IBV_QPT_DRIVER. */
enum { QPT_DCI = 0xf0, QPT_DCT, QPT_SRD };

struct efa_qp {
    u16 number;
    u8 wqe_size, flights; /* The messages that have left the ring, and have yet to complete. */
    bool unsolicited;     /* A write with immediate data takes no receive. */
    u32 random;
    u64 held_until;
    struct ibv_qp_cap cap;
};

/* A PD's `next` starts a list of these. */
struct efa_ah {
    u16 number;
    bool has_answered;
    u64 silent_since;
    u8 gid[16];
};

struct qp {
    u8 type, state, retries;
    bool sq_sig_all, blocks_own_multicast;
    bool responder_scatter, requester_scatter; /* Small payloads go into the CQE. */
    u16 sq_next;                               /* In WQEBBs: the next to execute, */
    u16 sq_doorbell;                           /* the end of what is posted, */
    u16 sq_completed;                          /* and the end of what a CQE has covered. */
    u16 rq_next;
    u32 send_cq, recv_cq, srq, user_index, uar, sq_wqebbs, rq_wqes, rq_wqe_shift;
    u64 retry_at, dc_key;
    struct pace pace;
    struct transit transit;
    struct efa_qp efa;
    struct ib_uverbs_modify_qp attr;
};

enum kind { FREE, PD, MR, CQ, QP, SRQ, AH, XRCD, ATTACHMENT };

/* A handle is an index into the fabric's objects, and 0 is none. Keys and QPNs are made from it. */
struct object {
    u8 kind, generation, device;
    u16 process;
    int context, async_fd; /* The owner's descriptors: the device, and the writing end of its event pipe. */
    u32 pd, xrcd, users, next, async_events;
    u64 user_handle, buffer, dbrec;
    u64 trapped_page; /* EFA: where the provider has mapped a doorbell whose stores fault, or 0. */
    union {
        struct mr mr;
        struct cq cq;
        struct srq srq;
        struct qp qp;
        struct xrcd xrcd_file;
        struct attachment attachment;
        struct efa_ah ah;
    };
};

/* When each direction of a paced link is free of its bookings. */
struct wire {
    u64 out_free_at, in_free_at;
    u64 out_long_until, in_long_until; /* The same, of the messages that have several packets. */
};

struct fabric {
    u32 ready, waiters, highest, free_hint;
    pthread_mutex_t lock;
    u64 counters[HOSTS][DEVICES][LEN(counter_names)];
    bool link_is_down[HOSTS][DEVICES]; /* And link_downed has counted it. */
    u64 ticked_packets[HOSTS][DEVICES][TICKS];
    struct wire wires[HOSTS][DEVICES][MEMBERS], stages[HOSTS][DEVICES][STAGES];
    u32 efa_qps[HOSTS][DEVICES][EFA_MAX_QP]; /* Handles by QP number. They may be stale. */
    struct process processes[PROCESSES];
    struct object objects[OBJECTS];
};

extern struct fabric *fabric;
extern pid_t self;

const char *fabric_directory(void);
void fabric_map(void);
void fabric_lock(void);
bool fabric_try_lock(void); /* Waits for at most 1 ms. */
void fabric_unlock(void);
void init_shared_mutex(pthread_mutex_t *mutex);
bool is_alive(struct process *process);
struct object *efa_find_qp(u32 host, u32 device, u32 number); /* NULL if there is none. */

static inline struct object *at(u32 handle) { return &fabric->objects[handle]; }
static inline u32 handle_of(const struct object *o) { return o - fabric->objects; }
static inline u32 qpn_of(const struct object *qp) { return handle_of(qp) + FIRST_QPN; }
static inline struct process *owner(const struct object *o) { return &fabric->processes[o->process]; }
static inline struct port *port_of(const struct object *o) { return &owner(o)->ports[o->device]; }
static inline bool is_efa(const struct object *o) { return port_of(o)->efa; }
static inline u64 *counters_of(const struct object *o) { return fabric->counters[owner(o)->host][o->device]; }
static inline u64 core_clock(const struct port *port) { return (unsigned __int128)now() * port->clock_khz / 1000000; }

/* A port that is a limited member of the default partition is a full one of a tenant's. */
static inline u16 pkey_of(const struct port *port, u16 index) { return !port->limited ? 0xffff : index ? 0x8001 : 0x7fff; }

static inline bool same_device(const struct object *a, const struct object *b)
{
    return owner(a)->host == owner(b)->host && a->device == b->device;
}

static inline bool same_domain(const struct object *a, const struct object *b)
{
    return same_device(a, b) && a->xrcd_file.filesystem == b->xrcd_file.filesystem &&
           a->xrcd_file.inode == b->xrcd_file.inode;
}

static inline struct object *find(u32 handle, enum kind kind)
{
    return handle < OBJECTS && at(handle)->kind == kind ? at(handle) : NULL;
}

/* Walks a process's list of QPs, armable CQs or attachments. */
#define EACH(o, first) for (struct object *o = at(first); o != at(0); o = at(o->next))
