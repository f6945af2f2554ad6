/* The rules of RC, UC, UD, DC and XRC, which do not depend on how a card lays out its WQEs and CQEs. */
#pragma once
#include "card/dma.h"

enum { GRH_BYTES = 40 };

enum operation { SEND, WRITE, READ, COMPARE_SWAP, FETCH_ADD };

/* A send work request, decoded. */
struct request {
    enum operation operation;
    struct sgl local;
    struct ib_uverbs_qp_dest path;
    u16 udp_port; /* RoCE's source port. */
    u32 dest_qpn, qkey, rkey, srqn;
    u64 dc_key, remote_address, swap_add, compare;
};

static inline bool is_reliable(u8 type) { return type == IBV_QPT_RC || type == QPT_DCI || type == IBV_QPT_XRC_SEND; }

static inline bool is_atomic(enum operation operation) { return operation == COMPARE_SWAP || operation == FETCH_ADD; }

/* An outcome is an ibv_wc_status, or one of these, after which a reliable QP retries and others drop it. */
enum { NO_ACK = -1, RNR_NAK = -2 };
enum { IN_FLIGHT = -3 }; /* Or this, for a request that a paced link or a slow path has yet to carry. */

/* Tells the witness why a request failed, on its first try only, and returns `outcome`. */
int reject(struct object *qp, const char *why, int outcome);

bool ports_are_linked(const struct port *from, const struct port *to);

/* Counts the distinct remote addresses of a process, for the witness. */
void note_address(struct object *qp, u64 address);

u32 transport_mtu(const struct object *qp);
u64 transport_packets(const struct object *qp, const struct request *request);

/* The data counters are in words of 4 bytes, and include each packet's headers. */
u64 transport_words(const struct port *port, u64 bytes, u64 packets);

/* Why the request would get no answer from `peer`, or NULL if it would get one. */
const char *transport_why_dropped(const struct object *qp, const struct object *peer, const struct request *request);

/* Checks a request as far as the responder's memory. On success it sets `peer`, and `remote` for all but a send. */
int transport_check(struct object *qp, const struct request *request, struct object **peer, struct sgl *remote);

/* The SRQ on which a checked request lands, or NULL if `peer` has an RQ of its own. */
struct object *transport_srq(const struct object *peer, const struct request *request);

/* Carries out an atomic on `remote`, and gives the value that was there. */
bool transport_atomic(const struct request *request, const struct sgl *remote, u64 *original);

/* Advances the PSNs and the counters, for a request that has been carried out. */
void transport_account(struct object *qp, struct object *peer, const struct request *request);

/* After NO_ACK or RNR_NAK on a reliable QP: sets the time of the next try and returns 0, or the final status. */
int transport_retry(struct object *qp, int outcome);
