#include "common/fabric.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct fabric *fabric;
pid_t self;

const char *fabric_directory(void)
{
    const char *path = getenv("MODELCARD_DIR");
    if (!path) die("MODELCARD_DIR is not set; start the program with scripts/modelcard");
    return path;
}

void init_shared_mutex(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t attr;
    pthread_mutexattr_init(&attr);
    pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &attr);
}

void fabric_map(void)
{
    char path[PATH_MAX];
    /* Another build may lay the file out differently. */
    snprintf(path, sizeof path, "%s/fabric-%s", fabric_directory(), BUILD_ID);
    int fd = raw_open(path, O_RDWR | O_CREAT);
    if (fd < 0 || lockf(fd, F_LOCK, 0) || ftruncate(fd, sizeof *fabric)) die("cannot make %s: %m", path);
    struct fabric *mapped = raw_mmap(NULL, sizeof *fabric, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED) die("cannot map %s: %m", path);
    if (!mapped->ready) init_shared_mutex(&mapped->lock);
    mapped->ready = 1;
    raw_close(fd);
    fabric = mapped;
}

bool fabric_try_lock(void)
{
    int error = pthread_mutex_trylock(&fabric->lock);
    if (error == EBUSY) {
        /* A busy card would starve everyone else, so it sleeps when it finds `waiters` set. */
        u64 until = clock_ns(CLOCK_REALTIME) + 1000000;
        __atomic_store_n(&fabric->waiters, 1, __ATOMIC_RELAXED);
        error = pthread_mutex_timedlock(&fabric->lock, &(struct timespec){until / 1000000000, until % 1000000000});
    }
    if (error == EOWNERDEAD) error = pthread_mutex_consistent(&fabric->lock);
    return !error;
}

void fabric_lock(void)
{
    while (!fabric_try_lock()) continue;
}

void fabric_unlock(void) { pthread_mutex_unlock(&fabric->lock); }

bool is_alive(struct process *process)
{
    if (!process->pid || process->pid == self) return process->pid;
    int error = pthread_mutex_trylock(&process->alive);
    if (error == EBUSY) return true;
    if (error == EOWNERDEAD) pthread_mutex_consistent(&process->alive);
    pthread_mutex_unlock(&process->alive);
    return false;
}

struct object *efa_find_qp(u32 host, u32 device, u32 number)
{
    struct object *qp = number < EFA_MAX_QP ? find(fabric->efa_qps[host][device][number], QP) : NULL;
    if (!qp || !is_efa(qp) || owner(qp)->host != host || qp->device != device) return NULL;
    return qp->qp.efa.number == number && is_alive(owner(qp)) ? qp : NULL;
}
