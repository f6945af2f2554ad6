/* The memory of EFA's queues: a slot for each in one sparse file. The card has a mapping of its own, since an old
 * provider unmaps a queue before it destroys it. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "card/card.h"
#include "common/store.h"
#include "kernel/efa.h"
#include "kernel/object.h"
#include "kernel/process.h"
#include "kernel/trap.h"

enum { SLOT = EFA_RINGS + (1 << 20) }; /* The largest CQ takes the most. */

static int file;
static pid_t file_owner; /* A child starts a file of its own. */
static u64 file_size;

u64 efa_mmap_key(const struct object *queue, u64 offset) { return (u64)handle_of(queue) * SLOT + offset; }

static void *map_file(size_t length, u64 key)
{
    return raw_mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, key);
}

bool efa_alloc_memory(struct object *queue)
{
    if (file_owner != self) {
        if ((file = memfd_create("modelcard", MFD_CLOEXEC)) < 0) return false;
        file_owner = self;
        file_size = 0;
    }
    const u64 end = efa_mmap_key(queue, SLOT);
    if (end > file_size && ftruncate(file, end)) return false;
    file_size = MAX(file_size, end);
    void *slot = map_file(SLOT, efa_mmap_key(queue, 0));
    if (slot == MAP_FAILED) return false;
    queue->dbrec = (u64)slot;
    queue->buffer = (u64)slot + EFA_RINGS;
    return true;
}

void efa_free_memory(struct object *queue)
{
    if (!queue->dbrec) return;
    munmap(PTR(queue->dbrec), SLOT);
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, efa_mmap_key(queue, 0), SLOT);
}

static bool finish_cq_store(greg_t *registers, u32 offset, u32 handle)
{
    struct object *cq = find(handle, CQ);
    const u8 *code = (const u8 *)registers[REG_RIP];
    u64 by_number[16];
    if (!cq || owner(cq) != me || offset || !store_length(code)) return false;
    for (int number = 0; number < 16; number++) by_number[number] = registers[register_places[number]];
    efa_ring_cq(cq, store_value(code, by_number));
    registers[REG_RIP] += store_length(code);
    return true;
}

/* The stepper traps every SQ and CQ doorbell. The card's thread reads them as memory, except that of a CQ with a
 * channel: a poll rings the same word as an arming, and could overwrite it unseen. */
static void *map_doorbell(struct object *queue)
{
    if (!me->stepper && (queue->kind == QP || queue->cq.channel < 0)) return map_file(PAGE, efa_mmap_key(queue, 0));
    void *page = me->stepper ? raw_mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                             : trap_map(finish_cq_store, handle_of(queue));
    if (page != MAP_FAILED) queue->trapped_page = (u64)page;
    return page;
}

void *efa_mmap(int fd, size_t length, u64 key)
{
    const u64 handle = MIN(key / SLOT, OBJECTS), offset = key % SLOT;
    struct object *qp = object_get(fd, handle, QP), *queue = qp ? qp : object_get(fd, handle, CQ);
    if (!queue || length > SLOT - offset || (!offset && length != PAGE)) {
        errno = EINVAL;
        return MAP_FAILED;
    }
    return offset ? map_file(length, key) : map_doorbell(queue);
}
