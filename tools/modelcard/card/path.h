/* The switches choose a RoCE packet's path by its UDP source port. A path may be dead, lossy or slow. */
#pragma once
#include "card/transport.h"

/* The source port of a connected QP. One with an address vector in each WQE has the port there. */
u16 path_udp_port(const struct object *qp);

bool path_is_dead(const struct port *from, u16 udp_port);

/* Draws for one try of a request and of its answer, and says whether a packet was lost. */
bool path_loses(struct object *qp, const struct object *peer, const struct request *request);

/* In nanoseconds, of the request and of its answer. */
u64 path_delay(const struct object *qp, const struct request *request);
u64 path_delay_back(const struct object *qp, const struct object *peer, const struct request *request);

/* Whether the request has to wait at the head of its SQ for a slow path. If so, it sets the time of the next try. */
bool path_holds(struct object *qp, const struct request *request);
