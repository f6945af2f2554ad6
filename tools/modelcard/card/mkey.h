/* Memory keys. An MR's lkey and rkey are the same number. */
#pragma once
#include "card/dma.h"

/* The low bits change when a handle is reused, so a stale key fails. An EFA key has only 24 bits. */
static inline u32 mkey_of(const struct object *mr)
{
    return is_efa(mr) ? handle_of(mr) << 7 | (mr->generation & 0x7f) : (handle_of(mr) + 1) << 8 | mr->generation;
}

/* Adds a range to `sgl`, if `key` covers it with `access` in the PD of `queue`. */
bool mkey_translate(struct sgl *sgl, const struct object *queue, u32 key, u64 address, u64 length, u32 access);
