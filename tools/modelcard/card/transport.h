/* The rules of RC, UC and UD, which do not depend on how a card lays out its WQEs and CQEs. */
#pragma once
#include "card/dma.h"

enum operation { SEND, WRITE, READ, COMPARE_SWAP, FETCH_ADD };

/* A send work request, decoded. */
struct request {
    enum operation operation;
    struct sgl local;
    struct ib_uverbs_qp_dest path;
    u32 dest_qpn, qkey, rkey;
    u64 remote_address, swap_add, compare;
};

static inline bool is_atomic(enum operation operation) { return operation == COMPARE_SWAP || operation == FETCH_ADD; }

/* An outcome is an ibv_wc_status, or one of these, after which RC retries and the others drop the message. */
enum { NO_ACK = -1, RNR_NAK = -2 };
enum { IN_FLIGHT = -3 }; /* Or this, for a request that a paced link has yet to carry. */

/* Tells the witness why a request failed, on its first try only, and returns `outcome`. */
int reject(struct object *qp, const char *why, int outcome);

/* Checks a request as far as the responder's memory. On success it sets `peer`, and `remote` for all but a send. */
int transport_check(struct object *qp, const struct request *request, struct object **peer, struct sgl *remote);

/* Carries out an atomic on `remote`, and gives the value that was there. */
bool transport_atomic(const struct request *request, const struct sgl *remote, u64 *original);

/* Advances the PSNs and the counters, for a request that has been carried out. */
void transport_account(struct object *qp, struct object *peer, const struct request *request);

/* After NO_ACK or RNR_NAK on RC: sets the time of the next try and returns 0, or returns the final status. */
int transport_retry(struct object *qp, int outcome);
