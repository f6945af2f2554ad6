/* The lifetime of verbs objects. `fd` is the open device that they belong to. */
#pragma once
#include "common/fabric.h"

/* NULL when the fabric is full. `pd` may be NULL. */
struct object *object_create(int fd, enum kind kind, struct object *pd);

/* NULL unless the handle is of that kind, and was made through `fd`. */
struct object *object_get(int fd, u32 handle, enum kind kind);

/* Counts one more user of `o`, and gives its handle, or 0 for NULL. */
u32 object_hold(struct object *o);

/* Returns 0 or an errno. `events_read`, which may be NULL, gets the counts that libibverbs waits to see
 * acknowledged: completion events for a CQ, and then asynchronous events. */
int object_destroy(int fd, u32 handle, enum kind kind, u32 *events_read);

void objects_destroy_all(int fd);
