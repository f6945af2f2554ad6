/* Shared by the files that know the layout of mlx5's queues. */
#pragma once
#include <infiniband/mlx5dv.h>

#include "card/mkey.h"
#include "card/transport.h"

/* The most payload that a 64-byte CQE carries. */
enum { CQE_PAYLOAD = 32 };

/* One word of a queue's doorbell record. */
static inline u32 read_dbrec(const struct object *queue, int word)
{
    u32 value = 0;
    if (owner(queue)->pid == self) value = __atomic_load_n((u32 *)PTR(queue->dbrec) + word, __ATOMIC_ACQUIRE);
    else dma_read(queue, queue->dbrec + 4 * word, &value, 4);
    return be32toh(value);
}

static inline bool translate_data_seg(struct sgl *sgl, const struct object *queue,
                                      const struct mlx5_wqe_data_seg *segment, u32 access)
{
    const u64 length = segment->byte_count ? be32toh(segment->byte_count) : 1u << 31;
    return mkey_translate(sgl, queue, be32toh(segment->lkey), be64toh(segment->addr), length, access);
}

/* mlx5_sq.c */
bool mlx5_qp_has_work(const struct object *qp);
void mlx5_qp_read_doorbell(struct object *qp);
void mlx5_qp_process(struct object *qp);

/* mlx5_cqe.c. An error CQE also moves its QP to ERR, unless that is a DCT. `srq` may be NULL. */
bool mlx5_cq_event_is_due(const struct object *cq);
void write_send_cqe(struct object *qp, struct mlx5_cqe64 *cqe);
void write_recv_cqe(struct object *qp, const struct object *srq, struct mlx5_cqe64 *cqe, bool solicited);
void write_send_error(struct object *qp, u8 opcode, u16 wqe_counter, enum ibv_wc_status status);
void write_recv_error(struct object *qp, const struct object *srq, u16 wqe_counter, enum ibv_wc_status status);

/* mlx5_rq.c */
struct recv_wqe {
    struct sgl sgl;
    u16 counter;
    bool keys_valid;
};
bool rq_take(struct object *qp, struct object *srq, struct recv_wqe *wqe); /* False if the queue is empty. */
bool rq_needs_flush(const struct object *qp);
void rq_flush(struct object *qp);

/* mlx5_wqe.c. Executing does both halves of the operation, fills in the requester's CQE, and gives the outcome.
 * It sets `answer_delay` if the answer takes a slow path. */
int wqe_execute(struct object *qp, const u8 *wqe, u32 size, struct mlx5_cqe64 *cqe, u64 *answer_delay);
void wqe_land_datagram(struct object *qp, const struct mlx5_wqe_ctrl_seg *control, const struct request *request);
bool wqe_is_inline(const struct object *qp, const u8 *wqe, u32 size);
