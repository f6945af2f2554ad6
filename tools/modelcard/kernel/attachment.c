/* Attaches QPs to multicast groups, and detaches them. */
#include <errno.h>
#include <string.h>

#include "card/multicast.h"
#include "kernel/object.h"
#include "kernel/process.h"
#include "kernel/verbs.h"

static struct object *find_attachment(u32 qp_handle, const u8 *gid, u16 lid)
{
    EACH(o, me->first_attachment) {
        const struct attachment *attachment = &o->attachment;
        if (attachment->qp == qp_handle && attachment->lid == lid && !memcmp(attachment->gid, gid, 16)) return o;
    }
    return NULL;
}

int attach_multicast(int fd, const struct ib_uverbs_attach_mcast *in)
{
    enum { FIRST_MULTICAST_LID = 0xc000, PERMISSIVE_LID = 0xffff };
    struct object *qp = object_get(fd, in->qp_handle, QP);
    if (!qp || qp->qp.type != IBV_QPT_UD || !is_multicast_gid(in->gid)) return EINVAL;
    if (!port_of(qp)->ethernet && (in->mlid < FIRST_MULTICAST_LID || in->mlid == PERMISSIVE_LID)) return EINVAL;
    if (find_attachment(in->qp_handle, in->gid, in->mlid)) return 0;

    struct object *o = object_create(fd, ATTACHMENT, NULL);
    if (!o) return ENOMEM;
    o->attachment = (struct attachment){.qp = object_hold(qp), .lid = in->mlid};
    memcpy(o->attachment.gid, in->gid, 16);
    o->next = me->first_attachment;
    me->first_attachment = handle_of(o);
    return 0;
}

int detach_multicast(int fd, const struct ib_uverbs_detach_mcast *in)
{
    const struct object *o = find_attachment(in->qp_handle, in->gid, in->mlid);
    return o ? object_destroy(fd, handle_of(o), ATTACHMENT, NULL) : EINVAL;
}
