/* The pages that the provider maps from a device: UARs, which hold the doorbells, and the clock. */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "card/card.h"
#include "kernel/clock_page.h"
#include "kernel/device.h"
#include "kernel/doze.h"
#include "kernel/mlx5.h"
#include "kernel/process.h"

/* A page number is a command in its second byte, and an index in its first. */
enum { MMAP_UAR = 9 };

static struct {
    bool used;
    int fd;
} uars[UARS];

int mlx5_alloc_uar(int fd, u32 *id, u64 *mmap_offset)
{
    for (*id = 1; *id < UARS; ++*id) {
        if (uars[*id].used) continue;
        uars[*id].used = true;
        uars[*id].fd = fd;
        *mmap_offset = (MMAP_UAR << 8 | *id) * PAGE;
        return 0;
    }
    return ENOMEM;
}

void mlx5_free_uar(u32 id)
{
    uars[id % UARS].used = false;
    me->uars[id % UARS] = 0;
}

void mlx5_free_all_uars(int fd)
{
    for (u32 id = 1; id < UARS; id++)
        if (uars[id].used && uars[id].fd == fd) mlx5_free_uar(id);
}

static void *map_anonymous(int protection)
{
    return raw_mmap(NULL, PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void *map_writable_uar(void)
{
    return doze_after_ns() == UINT64_MAX ? map_anonymous(PROT_READ | PROT_WRITE) : doze_map_uar();
}

/* Under the stepper a store to the page faults, and that is how the card hears of a doorbell. */
static void *map_uar(u32 id)
{
    void *page = me->stepper ? map_anonymous(PROT_READ) : map_writable_uar();
    if (page != MAP_FAILED) me->uars[id] = (u64)page;
    return page;
}

static void *map_clock_info(const struct port *port)
{
    enum { SHIFT = 20 };
    struct mlx5_ib_clock_info *info = map_anonymous(PROT_READ | PROT_WRITE);
    if (info == MAP_FAILED) return info;
    *info = (struct mlx5_ib_clock_info){
        .nsec = clock_ns(CLOCK_REALTIME),
        .cycles = core_clock(port),
        .shift = SHIFT,
        .mult = (1000000ull << SHIFT) / port->clock_khz,
        .mask = (1ull << 41) - 1,
        .overflow_period = 1ull << 39,
    };
    return info;
}

void *mlx5_mmap(int device, size_t length, u64 offset)
{
    const u64 page = offset / PAGE;
    const u8 command = page >> 8;
    if (length == PAGE && command == MMAP_UAR) return map_uar(page % UARS);
    /* An old provider's UARs. The stepper could not tell which QPs ring through each. */
    const bool is_old_uar = command == MLX5_IB_MMAP_REGULAR_PAGE || command == MLX5_IB_MMAP_WC_PAGE ||
                            command == MLX5_IB_MMAP_NC_PAGE || command == MLX5_IB_MMAP_ALLOC_WC;
    if (length == PAGE && is_old_uar && !me->stepper) return map_writable_uar();
    if (length == PAGE && command == MLX5_IB_MMAP_CORE_CLOCK) return map_core_clock(device);
    if (length == PAGE && command == MLX5_IB_MMAP_CLOCK_INFO) return map_clock_info(&ports[device]);
    errno = EINVAL;
    return MAP_FAILED;
}
