#include "card/event.h"

#include <fcntl.h>
#include <stdio.h>

/* `fd` is a descriptor of the process that owns `o`. */
static void write_event(const struct object *o, int fd, const void *event, size_t length)
{
    if (owner(o)->pid == self) {
        raw_write(fd, event, length);
        return;
    }
    char path[64];
    sprintf(path, "/proc/%d/fd/%d", owner(o)->pid, fd);
    int opened = raw_open(path, O_RDWR | O_NONBLOCK);
    if (opened < 0) return;
    raw_write(opened, event, length);
    raw_close(opened);
}

void raise_completion_event(struct object *cq)
{
    struct ib_uverbs_comp_event_desc event = {.cq_handle = cq->user_handle};
    cq->cq.events++;
    write_event(cq, cq->cq.channel, &event, sizeof event);
}

void raise_async_event(struct object *o, enum ibv_event_type type)
{
    struct ib_uverbs_async_event_desc event = {.element = o->user_handle, .event_type = type};
    o->async_events++;
    write_event(o, o->async_fd, &event, sizeof event);
}
