/* What is still on a slow path while its SQ goes on: small datagrams, and the answers to reliable requests.
 * The requester's card keeps them, under the fabric's lock. */
#pragma once
#include "card/mlx5.h"

bool late_has_room(void);
bool late_takes(const struct request *datagram); /* It is small enough, and there is room. */

/* False if its memory has gone. */
bool late_add_datagram(struct object *qp, const struct mlx5_wqe_ctrl_seg *control, const struct request *request, u64 delay);

/* It needs room. */
void late_add_completion(struct object *qp, const struct mlx5_cqe64 *cqe, u64 delay);

/* Writes a QP's late completions now, since a later one may not overtake them. */
void late_hasten_completions(struct object *qp);
