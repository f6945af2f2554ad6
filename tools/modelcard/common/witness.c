#include "common/witness.h"

#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_FAULT_LINES = 100 };

void witness(pid_t pid, const char *event, const char *format, ...)
{
    const char *path = setting("MODELCARD_WITNESS", NULL);
    if (!path) return;
    char line[2048];
    va_list args;
    va_start(args, format);
    int used = sprintf(line, "{\"pid\":%d,\"event\":\"%s\",", pid, event);
    used += vsnprintf(line + used, sizeof line - used - 3, format, args);
    va_end(args);
    /* One write for each line, since several processes may share the file. */
    int fd = raw_open(path, O_WRONLY | O_CREAT | O_APPEND);
    if (fd < 0) die("cannot write to %s: %m", path);
    raw_write(fd, line, stpcpy(line + used, "}\n") - line);
    raw_close(fd);
}

void witness_fault(struct object *o, const char *what)
{
    if (owner(o)->totals.faults++ < MAX_FAULT_LINES)
        witness(owner(o)->pid, "fault", "\"handle\":%u,\"what\":\"%s\"", handle_of(o), what);
}

static const char *type_name(u8 type)
{
    switch (type) {
    case IBV_QPT_RC: return "rc";
    case IBV_QPT_UC: return "uc";
    case IBV_QPT_XRC_SEND: return "xrc_send";
    case IBV_QPT_XRC_RECV: return "xrc_recv";
    case QPT_DCI: return "dci";
    case QPT_DCT: return "dct";
    case QPT_SRD: return "srd";
    default: return "ud";
    }
}

void witness_qp(const struct object *qp, const struct ib_uverbs_ex_create_qp *asked, bool scatter_to_cqe)
{
    witness(owner(qp)->pid, "qp",
            "\"handle\":%u,\"device\":\"%s\",\"type\":\"%s\",\"sends\":%u,\"send_blocks\":%u,\"inline_bytes\":%u,"
            "\"receives\":%u,\"uar\":%u,\"send_sges\":%u,\"srq\":%u,\"scatter_to_cqe\":%s",
            handle_of(qp), port_of(qp)->name, type_name(qp->qp.type), asked->max_send_wr, qp->qp.sq_wqebbs,
            asked->max_inline_data, qp->qp.rq_wqes, qp->qp.uar, asked->max_send_sge, !!qp->qp.srq,
            json_bool(scatter_to_cqe));
}

static bool lists_requests;

__attribute__((constructor)) static void read_settings(void)
{
    lists_requests = strcmp(setting("MODELCARD_REQUESTS", "0"), "0");
}

static const char *opcode_name(u8 opcode)
{
    switch (opcode) {
    case MLX5_OPCODE_RDMA_WRITE: return "write";
    case MLX5_OPCODE_RDMA_WRITE_IMM: return "write_imm";
    case MLX5_OPCODE_SEND: return "send";
    case MLX5_OPCODE_SEND_IMM: return "send_imm";
    case MLX5_OPCODE_RDMA_READ: return "read";
    case MLX5_OPCODE_ATOMIC_CS: return "cmp_swap";
    case MLX5_OPCODE_ATOMIC_FA: return "fetch_add";
    default: return "other";
    }
}

void witness_request(const struct object *qp, u8 opcode, u32 bytes, bool signaled, u64 address, u64 remote_address)
{
    if (lists_requests)
        witness(owner(qp)->pid, "request",
                "\"handle\":%u,\"opcode\":\"%s\",\"bytes\":%u,\"signaled\":%s,\"address\":%lu,\"remote_address\":%lu",
                handle_of(qp), opcode_name(opcode), bytes, json_bool(signaled), address, remote_address);
}

void witness_totals(const struct process *process)
{
    const struct totals *t = &process->totals;
    const u64 *n = t->by_opcode;
    witness(process->pid, "totals",
            "\"wqes\":%lu,\"write\":%lu,\"write_imm\":%lu,\"send\":%lu,\"send_imm\":%lu,"
            "\"read\":%lu,\"cmp_swap\":%lu,\"fetch_add\":%lu,\"bytes\":%lu,\"inline_wqes\":%lu,"
            "\"doorbells\":%lu,\"blueflame_doorbells\":%lu,\"doorbells_exact\":%s,"
            "\"cqes\":%lu,\"error_cqes\":%lu,\"remote_addresses\":%lu,\"faults\":%lu,\"reordered\":%lu",
            t->wqes, n[MLX5_OPCODE_RDMA_WRITE], n[MLX5_OPCODE_RDMA_WRITE_IMM], n[MLX5_OPCODE_SEND],
            n[MLX5_OPCODE_SEND_IMM], n[MLX5_OPCODE_RDMA_READ], n[MLX5_OPCODE_ATOMIC_CS], n[MLX5_OPCODE_ATOMIC_FA],
            t->bytes, t->inline_wqes, t->doorbells, t->blueflames, json_bool(process->stepper), t->cqes,
            t->error_cqes, t->remote_addresses, t->faults, t->reordered);
}
