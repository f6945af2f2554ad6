#include "card/late.h"

#include "card/card.h"

enum { ENTRIES = 16384, PAYLOAD = 256 };

struct datagram {
    struct mlx5_wqe_ctrl_seg control;
    struct ib_uverbs_qp_dest path;
    u32 dest_qpn, qkey;
    u16 udp_port, length;
    u8 payload[PAYLOAD];
};

/* A ring, in the order of arrival. */
static struct entry {
    u64 arrives_at, life;
    u32 qp;
    bool is_datagram;
    union {
        struct datagram datagram;
        struct mlx5_cqe64 cqe;
    };
} entries[ENTRIES];
static u32 first, count;

static struct entry *nth(u32 place) { return &entries[(first + place) % ENTRIES]; }

bool late_has_room(void) { return count < ENTRIES; }
bool late_takes(const struct request *datagram) { return datagram->local.length <= PAYLOAD && late_has_room(); }
u64 late_next_arrival(void) { return count ? nth(0)->arrives_at : UINT64_MAX; }
void late_forget(void) { count = 0; }

static struct entry *add(struct object *qp, u64 arrives_at)
{
    if (!qp->qp.transit.life) qp->qp.transit.life = now();
    if (!count) first = 0; /* So that a light load touches few pages. */
    u32 place = count++;
    for (; place && nth(place - 1)->arrives_at > arrives_at; place--) *nth(place) = *nth(place - 1);
    *nth(place) = (struct entry){.arrives_at = arrives_at, .life = qp->qp.transit.life, .qp = handle_of(qp)};
    return nth(place);
}

/* NULL if it has been destroyed or reset since. */
static struct object *sender_of(const struct entry *entry)
{
    struct object *qp = find(entry->qp, QP);
    return qp && qp->qp.transit.life == entry->life ? qp : NULL;
}

bool late_add_datagram(struct object *qp, const struct mlx5_wqe_ctrl_seg *control, const struct request *request, u64 delay)
{
    struct datagram datagram = {*control,          request->path,         request->dest_qpn, request->qkey,
                                request->udp_port, request->local.length, {0}};
    if (!payload_read(&request->local, datagram.payload)) return false;
    struct entry *entry = add(qp, now() + delay);
    entry->is_datagram = true;
    entry->datagram = datagram;
    return true;
}

void late_add_completion(struct object *qp, const struct mlx5_cqe64 *cqe, u64 delay)
{
    struct transit *transit = &qp->qp.transit;
    transit->answered_at = MAX(transit->answered_at, now() + delay);
    add(qp, transit->answered_at)->cqe = *cqe;
}

void late_hasten_completions(struct object *qp)
{
    if (!qp->qp.transit.answered_at) return;
    qp->qp.transit.answered_at = 0;
    for (u32 place = 0; place < count; place++) {
        if (sender_of(nth(place)) != qp) continue;
        write_send_cqe(qp, &nth(place)->cqe);
        nth(place)->qp = 0;
    }
}

static void land(struct object *qp, const struct datagram *datagram)
{
    struct request request = {.operation = SEND, .path = datagram->path, .dest_qpn = datagram->dest_qpn,
                              .qkey = datagram->qkey, .udp_port = datagram->udp_port};
    sgl_init(&request.local, self);
    sgl_add(&request.local, (u64)datagram->payload, datagram->length);
    wqe_land_datagram(qp, &datagram->control, &request);
}

void late_deliver(void)
{
    for (; late_next_arrival() <= now(); first++, count--) {
        struct entry *entry = nth(0);
        struct object *qp = sender_of(entry);
        if (!qp) continue;
        if (entry->is_datagram) land(qp, &entry->datagram);
        else write_send_cqe(qp, &entry->cqe);
    }
}
