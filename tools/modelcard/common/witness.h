/* The witness: one JSON object on each line of MODELCARD_WITNESS. */
#pragma once
#include "common/fabric.h"

/* `format` gives the members that follow "pid" and "event". */
PRINTF(3) void witness(pid_t pid, const char *event, const char *format, ...);

/* Records a mistake that the owner of `o` made. */
void witness_fault(struct object *o, const char *what);

/* `asked` is what the provider asked the driver for. */
void witness_qp(const struct object *qp, const struct ib_uverbs_ex_create_qp *asked, bool scatter_to_cqe);

/* Records an mlx5 request that was carried out, if MODELCARD_REQUESTS asks for that. */
void witness_request(const struct object *qp, u8 opcode, u32 bytes, bool signaled, u64 address, u64 remote_address);

void witness_totals(const struct process *process);

static inline const char *json_bool(bool value) { return value ? "true" : "false"; }
