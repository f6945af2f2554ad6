#include "card/mkey.h"

bool mkey_translate(struct sgl *sgl, const struct object *queue, u32 key, u64 address, u64 length, u32 access)
{
    if (key == DUMP_FILL_MKEY && !is_efa(queue)) {
        sgl_add(sgl, 0, length);
        return true;
    }
    const struct object *mr = find(is_efa(queue) ? key >> 7 : (key >> 8) - 1, MR);
    if (!mr || mkey_of(mr) != key || mr->pd != queue->pd || (mr->mr.access & access) != access) return false;
    if (address < mr->mr.iova || length > mr->mr.length || address - mr->mr.iova > mr->mr.length - length) return false;
    if (mr->mr.unpageable) return false;
    sgl_add(sgl, mr->buffer + (address - mr->mr.iova), length);
    return true;
}
