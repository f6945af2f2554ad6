/* The card's access to the memory of any process on the fabric. */
#pragma once
#include <sys/uio.h>

#include "common/caps.h"
#include "common/fabric.h"

/* Reads memory of the process that owns `o`. */
bool dma_read(const struct object *o, u64 address, void *into, size_t length);

/* The last byte lands last, because programs poll on it. */
bool dma_write(pid_t pid, u64 address, const void *from, size_t length);

/* After a transfer has failed: exits if the system forbade it, since that is no mistake of the program's. */
void dma_explain_failure(const struct object *peer);

/* A scatter-gather list in one process, whose keys have been checked. An entry at address 0 is of the null region. */
struct sgl {
    pid_t pid;
    u32 count;
    u64 length;
    struct iovec sges[MAX_SQ_WQE / SEGMENT];
};

void sgl_init(struct sgl *sgl, pid_t pid);
void sgl_add(struct sgl *sgl, u64 address, u64 length);
bool sgl_read(const struct sgl *from, u64 offset, void *into, u64 length);
bool sgl_write(const struct sgl *to, u64 offset, const void *from, u64 length);

/* These move a payload, and so do nothing under MODELCARD_MOVE=0. */
bool payload_copy(const struct sgl *to, u64 offset, const struct sgl *from);
bool payload_copy_part(const struct sgl *to, u64 offset, const struct sgl *from, u64 start, u64 end);
bool payload_read(const struct sgl *from, void *into);
