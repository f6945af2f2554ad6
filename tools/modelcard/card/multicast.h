/* UD multicast. A group is nothing but its attachments, since there is no subnet manager. */
#pragma once
#include "card/transport.h"

enum { MULTICAST_QPN = 0xffffff };

bool is_multicast_gid(const u8 *gid);

/* Checks a request to a group. On success `members` is the QPs that it reaches, and ends with NULL. */
int multicast_check(struct object *qp, const struct request *request, struct object ***members);

/* Advances the counters, for a request that has been carried out. */
void multicast_account(struct object *qp, const struct request *request, struct object **members);
