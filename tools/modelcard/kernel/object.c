#include "kernel/object.h"

#include <errno.h>
#include <sys/mman.h>

#include "kernel/efa.h"
#include "kernel/file.h"
#include "kernel/process.h"

struct object *object_create(int fd, enum kind kind, struct object *pd)
{
    u32 handle = fabric->free_hint + 1;
    while (handle < OBJECTS && at(handle)->kind) handle++;
    if (handle == OBJECTS) return NULL;
    fabric->free_hint = handle;
    if (handle > fabric->highest) fabric->highest = handle;

    const struct file *file = file_get(fd, UVERBS_FILE);
    const struct file *events = file_get(file->async_file, EVENT_FILE);
    const u8 generation = at(handle)->generation + 1;
    *at(handle) = (struct object){
        .kind = kind,
        .generation = generation,
        .device = file->device,
        .process = me - fabric->processes,
        .context = fd,
        .async_fd = events ? events->writer : -1,
        .pd = object_hold(pd),
    };
    return at(handle);
}

struct object *object_get(int fd, u32 handle, enum kind kind)
{
    struct object *o = find(handle, kind);
    return o && owner(o) == me && o->context == fd ? o : NULL;
}

u32 object_hold(struct object *o)
{
    if (!o) return 0;
    o->users++;
    return handle_of(o);
}

static void drop(u32 handle)
{
    if (handle) at(handle)->users--;
}

static void unlink_object(u32 *link, const struct object *o)
{
    while (*link && at(*link) != o) link = &at(*link)->next;
    if (*link) *link = o->next;
}

static void release(struct object *o)
{
    if (o->kind == QP) unlink_object(&me->first_qp, o);
    if (o->kind == CQ) unlink_object(&me->first_armable_cq, o);
    if (o->kind == ATTACHMENT) unlink_object(&me->first_attachment, o);
    if (o->kind == AH && is_efa(o)) unlink_object(&at(o->pd)->next, o);
    if ((o->kind == QP || o->kind == CQ) && is_efa(o)) efa_free_memory(o);
    if (o->kind == MR && o->mr.mapped) munmap(PTR(o->buffer & -PAGE), o->mr.mapped);
    if (o->kind == XRCD && o->xrcd_file.file >= 0) raw_close(o->xrcd_file.file);
    o->kind = FREE;
    fabric->free_hint = MIN(fabric->free_hint, handle_of(o) - 1);
}

static u32 count_read(const struct object *o, u32 raised, int writer, int event_size)
{
    return raised ? raised - file_withdraw_events(writer, o->user_handle, event_size) : 0;
}

int object_destroy(int fd, u32 handle, enum kind kind, u32 *events_read)
{
    struct object *o = object_get(fd, handle, kind);
    if (!o) return EINVAL;
    if (o->users) return EBUSY;
    if (kind == CQ)
        *events_read++ = count_read(o, o->cq.events, o->cq.channel, sizeof(struct ib_uverbs_comp_event_desc));
    if (events_read)
        *events_read = count_read(o, o->async_events, o->async_fd, sizeof(struct ib_uverbs_async_event_desc));
    drop(o->pd);
    drop(o->xrcd);
    if (kind == ATTACHMENT) drop(o->attachment.qp);
    if (kind == SRQ) drop(o->srq.cq);
    if (kind == QP) {
        drop(o->qp.send_cq);
        drop(o->qp.recv_cq);
        drop(o->qp.srq);
    }
    release(o);
    return 0;
}

void objects_destroy_all(int fd)
{
    for (u32 handle = 1; handle <= fabric->highest; handle++)
        if (at(handle)->kind && owner(at(handle)) == me && at(handle)->context == fd) release(at(handle));
}
