#include "card/dma.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static u64 largest_moved;

__attribute__((constructor)) static void read_settings(void)
{
    largest_moved = strtoull(setting("MODELCARD_MOVE", "1"), NULL, 10);
    if (largest_moved == 1) largest_moved = UINT64_MAX;
}

static bool read_process(pid_t pid, u64 address, void *into, size_t length)
{
    struct iovec here = {into, length}, there = {PTR(address), length};
    return process_vm_readv(pid, &here, 1, &there, 1, 0) == (long)length;
}

bool dma_read(const struct object *o, u64 address, void *into, size_t length)
{
    if (owner(o)->pid != self) return read_process(owner(o)->pid, address, into, length);
    memcpy(into, PTR(address), length);
    return true;
}

bool dma_write(pid_t pid, u64 address, const void *from, size_t length)
{
    struct iovec to[] = {{PTR(address), length - 1}, {PTR(address + length - 1), 1}};
    return process_vm_writev(pid, &(struct iovec){(void *)from, length}, 1, to, 2, 0) == (long)length;
}

void dma_explain_failure(const struct object *peer)
{
    if (errno == EPERM)
        die("may not reach the memory of process %d; see \"Requirements\" in tools/modelcard/README.md", owner(peer)->pid);
}

void sgl_init(struct sgl *sgl, pid_t pid)
{
    sgl->pid = pid;
    sgl->count = 0;
    sgl->length = 0;
}

void sgl_add(struct sgl *sgl, u64 address, u64 length)
{
    sgl->sges[sgl->count++] = (struct iovec){PTR(address), length};
    sgl->length += length;
}

static bool transfer(const struct sgl *sgl, u64 offset, u8 *buffer, u64 length, bool into_sgl)
{
    for (const struct iovec *sge = sgl->sges; length; sge++) {
        const u64 skipped = MIN(offset, sge->iov_len);
        const u64 some = MIN(length, sge->iov_len - skipped);
        const u64 address = (u64)sge->iov_base + skipped;
        if (!sge->iov_base && !into_sgl) memset(buffer, 0, some);
        if (some && sge->iov_base && into_sgl && !dma_write(sgl->pid, address, buffer, some)) return false;
        if (some && sge->iov_base && !into_sgl && !read_process(sgl->pid, address, buffer, some)) return false;
        offset -= skipped;
        buffer += some;
        length -= some;
    }
    return true;
}

bool sgl_read(const struct sgl *from, u64 offset, void *into, u64 length)
{
    return transfer(from, offset, into, length, false);
}

bool sgl_write(const struct sgl *to, u64 offset, const void *from, u64 length)
{
    return transfer(to, offset, (void *)from, length, true);
}

bool payload_copy_part(const struct sgl *to, u64 offset, const struct sgl *from, u64 start, u64 end)
{
    static u8 bounce[1 << 18]; /* The fabric's lock guards it. */
    if (from->length > largest_moved) return true;
    if (from->pid == self && from->count == 1 && from->sges->iov_base)
        return sgl_write(to, offset + start, (u8 *)from->sges->iov_base + start, end - start);
    for (u64 done = start; done < end; done += sizeof bounce) {
        const u64 some = MIN(sizeof bounce, end - done);
        if (!sgl_read(from, done, bounce, some) || !sgl_write(to, offset + done, bounce, some)) return false;
    }
    return true;
}

bool payload_copy(const struct sgl *to, u64 offset, const struct sgl *from)
{
    return payload_copy_part(to, offset, from, 0, from->length);
}

bool payload_read(const struct sgl *from, void *into)
{
    return from->length > largest_moved || sgl_read(from, 0, into, from->length);
}
