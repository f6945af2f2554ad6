#include "card/multicast.h"

#include <netinet/in.h>
#include <string.h>

bool is_multicast_gid(const u8 *gid)
{
    struct in6_addr address;
    memcpy(&address, gid, sizeof address);
    return IN6_IS_ADDR_MULTICAST(&address) || (IN6_IS_ADDR_V4MAPPED(&address) && gid[12] >> 4 == 0xe);
}

/* A member hears the group if it would hear the same datagram at its own address. */
static bool hears(const struct object *qp, const struct request *request, const struct object *attachment)
{
    const struct object *member = at(attachment->attachment.qp);
    if (memcmp(attachment->attachment.gid, request->path.dgid, 16)) return false;
    if (!port_of(qp)->ethernet && attachment->attachment.lid != request->path.dlid) return false;
    if (member == qp && qp->qp.blocks_own_multicast) return false;
    struct request direct = *request;
    direct.path.dlid = port_of(member)->lid;
    memcpy(direct.path.dgid, port_of(member)->gid[0], 16);
    return !transport_why_dropped(qp, member, &direct);
}

int multicast_check(struct object *qp, const struct request *request, struct object ***members)
{
    static struct object *found[OBJECTS]; /* The fabric's lock guards it. */
    if (request->local.length > transport_mtu(qp)) return reject(qp, "bad message length", IBV_WC_LOC_LEN_ERR);
    if ((!port_of(qp)->ethernet && !request->path.is_global) || !is_multicast_gid(request->path.dgid))
        return reject(qp, "the multicast QPN without a multicast GID", NO_ACK);
    u32 count = 0;
    for (const struct process *process = fabric->processes; process < fabric->processes + PROCESSES; process++) {
        if (!process->pid) continue;
        EACH(attachment, process->first_attachment)
            if (hears(qp, request, attachment)) found[count++] = at(attachment->attachment.qp);
    }
    found[count] = NULL;
    *members = found;
    return IBV_WC_SUCCESS;
}

/* A port counts the packet once, however many of its QPs take a copy. */
void multicast_account(struct object *qp, const struct request *request, struct object **members)
{
    const u64 words = transport_words(port_of(qp), request->local.length, 1);
    bool counted[HOSTS][DEVICES] = {0};
    qp->qp.attr.sq_psn++;
    if (port_of(qp)->messages_left) port_of(qp)->messages_left--;
    counters_of(qp)[XMIT_DATA] += words;
    counters_of(qp)[XMIT_PACKETS]++;
    counters_of(qp)[MULTICAST_XMIT_PACKETS]++;
    for (; *members; members++) {
        bool *done = &counted[owner(*members)->host][(*members)->device];
        if (*done) continue;
        *done = true;
        counters_of(*members)[RCV_DATA] += words;
        counters_of(*members)[RCV_PACKETS]++;
        counters_of(*members)[MULTICAST_RCV_PACKETS]++;
    }
}
