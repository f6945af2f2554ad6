/* What the card's thread and the stepper ask of the card. Whatever changes a queue needs the fabric's lock. */
#pragma once
#include "common/fabric.h"

/* Whether a doorbell, a retry or a flush is waiting. */
bool qp_has_work(const struct object *qp);

/* Learns from the doorbell or its record how far the SQ is posted. */
void qp_read_doorbell(struct object *qp);

/* Executes the send WQEs that are due, and flushes a QP that has failed. */
void qp_process(struct object *qp);

bool cq_event_is_due(const struct object *cq);
void cq_notify(struct object *cq);

/* What is on a slow path: when the next arrives, or UINT64_MAX, and the landing of all that is due. */
u64 late_next_arrival(void);
void late_deliver(void);
void late_forget(void); /* After a fork, since it is the parent's. */

/* EFA's doorbells carry a value, which whoever traps the store passes on. That of a CQ needs no lock. */
void efa_ring_sq(struct object *qp, u16 posted);
void efa_ring_cq(struct object *cq, u32 value);

/* Marks a new mlx5 CQ's doorbell record, since one of zeros looks like a first arming. */
void cq_disarm(struct object *cq);

/* Brings the process's mappings of the core clock up to date. */
void update_clocks(struct process *process);
