/* Hands each queue to its own kind of card. */
#include "card/card.h"

#include "card/efa.h"
#include "card/event.h"
#include "card/mlx5.h"

bool qp_has_work(const struct object *qp) { return (is_efa(qp) ? efa_qp_has_work : mlx5_qp_has_work)(qp); }
void qp_read_doorbell(struct object *qp) { (is_efa(qp) ? efa_qp_read_doorbell : mlx5_qp_read_doorbell)(qp); }
void qp_process(struct object *qp) { (is_efa(qp) ? efa_qp_process : mlx5_qp_process)(qp); }

bool cq_event_is_due(const struct object *cq)
{
    return cq->cq.channel >= 0 && (is_efa(cq) ? efa_cq_event_is_due : mlx5_cq_event_is_due)(cq);
}

void cq_notify(struct object *cq)
{
    if (!cq_event_is_due(cq)) return;
    cq->cq.notified = cq->cq.produced;
    raise_completion_event(cq);
}
