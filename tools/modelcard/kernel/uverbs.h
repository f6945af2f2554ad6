/* The two ways in which libibverbs sends a command to an open device. Each returns 0 or an errno. */
#pragma once
#include "common/fabric.h"

#define UVERBS_IOCTL 0xc0181b01u

int uverbs_write(int fd, const void *bytes);
int uverbs_ioctl(int fd, void *command);

/* A command that came by write(). `in` and `out` are its common parts. */
struct command {
    int fd, device;
    u32 number;
    const void *in;
    void *out;
    size_t in_size, out_size; /* In a plain command these include the driver's parts, */
    size_t driver_out_size;   /* and an extended one gives them apart. */
};

/* Each driver takes its own commands, and passes the rest to common_write. */
int mlx5_write(const struct command *command);
int efa_write(const struct command *command);
int common_write(const struct command *command);

#define PLAIN(command) IB_USER_VERBS_CMD_##command
#define EXTENDED(command) (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_CMD_##command)

/* In a request or an answer, the driver's part follows the common part. */
#define AFTER(common, type) ((void *)((struct type *)(common) + 1))
static inline const void *extended_driver_in(const struct command *c) { return (const u8 *)c->in + c->in_size; }
static inline void *extended_driver_out(const struct command *c) { return (u8 *)c->out + c->out_size; }

/* A plain request starts with the address of its answer. The rest is laid out as the extended request is. */
#define AS_EXTENDED(in) ((const void *)((const u64 *)(in) + 1))

/* A field of the request `in`. */
#define FIELD(type, field) (((const struct ib_uverbs_##type *)in)->field)
