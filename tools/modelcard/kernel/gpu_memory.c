/* GPU memory. The addresses that a program gets are mapped with no access, so neither its loads nor its system
 * calls can use them. The bytes are in a memfd, which the driver and the card map elsewhere. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel/gpu.h"

enum { UNWRITTEN = 0xa5 };
#define DMABUF_MAGIC 0x6675622d616d6467ull

struct block {
    struct allocation allocation;
    struct block *next;
    u64 serial, length;
    u8 *mapping;
    int fd;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct block *blocks;
static u64 used[GPUS], serials;

static struct block *block_at(u64 address)
{
    struct block *block = blocks;
    while (block && address - block->allocation.block >= block->length) block = block->next;
    return block;
}

static void destroy(struct block *block)
{
    if (block->mapping != MAP_FAILED) munmap(block->mapping, block->length);
    if (PTR(block->allocation.block) != MAP_FAILED) munmap(PTR(block->allocation.block), block->length);
    if (block->fd >= 0) raw_close(block->fd);
    free(block);
}

/* Addresses that start a page of the GPU's. */
static void *reserve(u64 length)
{
    enum { GPU_PAGE = 2 << 20 };
    u8 *room = raw_mmap(NULL, length + GPU_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED) return room;
    const u64 before = -(u64)room % GPU_PAGE;
    if (before) munmap(room, before);
    munmap(room + before + length, GPU_PAGE - before);
    return room + before;
}

/* NULL if the host has no room for it. */
static struct block *create(const struct gpu *gpu, const void *owner, u64 lead, u64 size)
{
    struct block *block = malloc(sizeof *block);
    if (!block) return NULL;
    const u64 length = page_up(lead + size);
    const int fd = memfd_create("modelcard-gpu", MFD_CLOEXEC);
    u8 *mapping = raw_mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    const u64 start = (u64)reserve(length);
    *block = (struct block){
        .allocation = {gpu, owner, start, start + lead, size, mapping + lead},
        .serial = ++serials, .length = length, .mapping = mapping, .fd = fd};
    if (mapping == MAP_FAILED || PTR(start) == MAP_FAILED || ftruncate(fd, length)) {
        destroy(block);
        return NULL;
    }
    memset(mapping, UNWRITTEN, length);
    return block;
}

bool modelcard_gpu_allocate(const struct gpu *gpu, const void *owner, u64 lead, u64 size, u64 *address)
{
    pthread_mutex_lock(&lock);
    struct block *block = size <= gpu->memory - used[gpu - gpus] ? create(gpu, owner, lead, size) : NULL;
    if (block) {
        used[gpu - gpus] += page_up(size);
        block->next = blocks;
        blocks = block;
        *address = block->allocation.address;
    }
    pthread_mutex_unlock(&lock);
    return block;
}

/* Frees the allocation at `address`, or without one all of those of `owner`. */
static bool free_matching(u64 address, const void *owner)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    for (struct block **link = &blocks, *block; (block = *link);) {
        const struct allocation *a = &block->allocation;
        if (address ? a->address != address : a->owner != owner) {
            link = &block->next;
            continue;
        }
        used[a->gpu - gpus] -= page_up(a->size);
        *link = block->next;
        destroy(block);
        found = true;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

bool modelcard_gpu_free(u64 address) { return address && free_matching(address, NULL); }
void modelcard_gpu_free_all(const void *owner) { free_matching(0, owner); }

u64 modelcard_gpu_free_bytes(const struct gpu *gpu)
{
    return gpu->memory - __atomic_load_n(&used[gpu - gpus], __ATOMIC_RELAXED);
}

static bool copy_block_at(u64 address, struct block *out)
{
    pthread_mutex_lock(&lock);
    const struct block *block = block_at(address);
    if (block) *out = *block;
    pthread_mutex_unlock(&lock);
    return block;
}

bool modelcard_gpu_find(u64 address, struct allocation *out)
{
    struct block block;
    if (!copy_block_at(address, &block)) return false;
    *out = block.allocation;
    return true;
}

void *gpu_map(u64 address, u64 length)
{
    struct block block;
    if (!copy_block_at(address, &block)) return MAP_FAILED;
    return raw_mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, block.fd, address - block.allocation.block);
}

/* The descriptor holds only a description of the range, so a program cannot reach the bytes through it. */
int modelcard_gpu_export(u64 address, u64 size)
{
    struct block block;
    if (!copy_block_at(address, &block)) return -1;
    const struct gpu_dmabuf dmabuf = {DMABUF_MAGIC, block.serial, address, size, block.allocation.gpu};
    const int fd = memfd_create("modelcard-dmabuf", MFD_CLOEXEC);
    if (fd < 0 || (!ftruncate(fd, size) && pwrite(fd, &dmabuf, sizeof dmabuf, 0) == sizeof dmabuf)) return fd;
    raw_close(fd);
    return -1;
}

bool gpu_dmabuf_read(int fd, struct gpu_dmabuf *out)
{
    return gpu_count && pread(fd, out, sizeof *out, 0) == sizeof *out && out->magic == DMABUF_MAGIC;
}

bool gpu_dmabuf_is_live(const struct gpu_dmabuf *dmabuf)
{
    struct block block;
    return copy_block_at(dmabuf->address, &block) && block.serial == dmabuf->serial;
}
