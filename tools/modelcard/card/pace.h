/* The time that a message spends on a link, under MODELCARD_PACE. */
#pragma once
#include "card/transport.h"

/* Call when work arrives on an SQ that was empty. */
void pace_wake(struct object *qp);

/* Whether the request at the head of the SQ is still on the link. If so, the QP's `retry_at` is when it arrives. */
bool pace_holds(struct object *qp, const struct object *peer, const struct request *request);

/* Call when the request at the head of the SQ is done with. */
void pace_next(struct object *qp);
