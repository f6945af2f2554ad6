/* Counting a program's messages, and stopping it wherever it would otherwise poll in vain.
 *
 * A sender and an end of a ping-pong are stopped at their doorbells. A receiver rings none, so a hardware watchpoint
 * stops it wherever it gives CQEs back to the card.
 */
#include "count.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <unistd.h>
#include <x86intrin.h>

#include "card/card.h"
#include "card/mlx5.h"

/* A receiver goes on once this many messages wait, which is more than two polls take. */
enum { BACKLOG = 160 };
/* A peer that has been silent for this long has finished. */
enum { PATIENCE_NS = 300000000 };

static enum { NOBODY, SENDER, RECEIVER, PING_PONG } counted;
static u64 skipped_messages, messages_so_far, stopped_at;
static struct totals at_doorbell;
static int dumps_left;
static struct object *watched;

__attribute__((constructor)) static void read_settings(void)
{
    const char *role = setting("MODELCARD_ROLE", "");
    if (!strcmp(role, "sender")) counted = SENDER;
    if (!strcmp(role, "receiver")) counted = RECEIVER;
    if (!strcmp(role, "ping-pong")) counted = PING_PONG;
    skipped_messages = atol(setting("MODELCARD_SKIP", "0"));
    dumps_left = atoi(setting("MODELCARD_ENOUGH", "0"));
}

/* Callgrind writes its dumps between two stops, so the traffic before each one is known. See count.awk. */
static void mark_dumps(u64 messages, u64 doorbells, u64 blueflames, u64 cqes)
{
    messages_so_far = messages;
    stopped_at = now();
    static int next = 1;
    const char *prefix = getenv("MODELCARD_DUMPS");
    for (char path[PATH_MAX]; prefix; next++) {
        snprintf(path, sizeof path, "%s.%d", prefix, next);
        if (!raw_exists(path)) return;
        if (messages <= skipped_messages) continue;
        snprintf(path, sizeof path, "%s.marks", prefix);
        const int fd = raw_open(path, O_WRONLY | O_CREAT | O_APPEND);
        dprintf(fd, "%d %lu %lu %lu %lu\n", next, messages, doorbells, blueflames, cqes);
        raw_close(fd);
        /* The command ends with its tracer. */
        if (!--dumps_left) exit(0);
    }
}

void count_trap_clock(void)
{
    if (getenv("MODELCARD_DUMPS") && prctl(PR_SET_TSC, PR_TSC_SIGSEGV)) die("cannot trap the TSC: %m");
}

/* A counted program is a few hundred times slower than it would be on a card. While its messages flow, so is its clock.
 * Otherwise what it does once a millisecond would seem to be done for every few messages. */
bool count_read_clock(pid_t thread)
{
    /* A program may probe its device with a few messages, and only then time its clock. */
    enum { PROBES = 200, SLOWDOWN = 100, FLOWING_NS = 50000000, RDTSC = 0x310f, RDTSCP = 0xf9010f };
    static u64 read_last, lost;
    struct user_regs_struct registers;
    if (ptrace(PTRACE_GETREGS, thread, 0, &registers)) return false;
    const u32 code = ptrace(PTRACE_PEEKTEXT, thread, registers.rip, 0);
    const bool names_core = (code & 0xffffff) == RDTSCP;
    if ((u16)code != RDTSC && !names_core) return false;
    unsigned core;
    const u64 real = __rdtscp(&core), step = real - read_last;
    if (messages_so_far > MAX(skipped_messages, PROBES) && now() < stopped_at + FLOWING_NS && read_last) lost += step - step / SLOWDOWN;
    read_last = real;
    registers.rax = (u32)(real - lost);
    registers.rdx = (real - lost) >> 32;
    if (names_core) registers.rcx = core;
    registers.rip += names_core ? 3 : 2;
    return !ptrace(PTRACE_SETREGS, thread, 0, &registers);
}

/* Valgrind looks up only after 100,000 backward jumps, which in a lean loop are as many messages. It counts them down
 * in the guest's state, at this offset from rbp. */
void count_hasten_dump(pid_t thread)
{
    enum { JUMPS_LEFT = 8, MOST_JUMPS = 100000, MESSAGES = 500 };
    static u64 hastened_at;
    if (messages_so_far < hastened_at + MESSAGES || !getenv("MODELCARD_DUMPS")) return;
    hastened_at = messages_so_far;
    const u64 counter = ptrace(PTRACE_PEEKUSER, thread, offsetof(struct user, regs.rbp), 0) + JUMPS_LEFT;
    const u64 word = ptrace(PTRACE_PEEKDATA, thread, counter, 0);
    if ((u32)word <= MOST_JUMPS) ptrace(PTRACE_POKEDATA, thread, counter, word >> 32 << 32);
}

void count_doorbell(struct process *process)
{
    const struct totals *totals = &process->totals;
    at_doorbell = *totals;
    if (counted != RECEIVER) mark_dumps(totals->wqes, totals->doorbells, totals->blueflames, totals->cqes);
}

/* Returns false if the deadline has passed. */
static bool yield_until(u64 deadline)
{
    /* A run's start and end account for fewer. */
    enum { SUSPICIOUS = 10 };
    static u64 silences;
    sched_yield();
    if (now() < deadline) return true;
    if (++silences == SUSPICIOUS)
        fprintf(stderr, "modelcard: the peer keeps falling silent, so this will crawl; check the role, and give a receiver 256 receives or more\n");
    return false;
}

static u64 arrivals_of(const struct process *process)
{
    return __atomic_load_n(&process->totals.arrivals, __ATOMIC_ACQUIRE);
}

/* Tries again what found no receive. Returns whether some of that is still left. */
static bool retry_sends(struct process *process, u32 uar)
{
    bool is_left = false;
    EACH(qp, process->first_qp) {
        if (is_efa(qp) || qp->qp.uar != uar || !qp->qp.retry_at) continue;
        if (now() >= qp->qp.retry_at && fabric_try_lock()) {
            qp_process(qp);
            fabric_unlock();
        }
        is_left |= qp->qp.retry_at != 0;
    }
    return is_left;
}

void count_await_peer(struct process *process, u32 uar)
{
    if (counted != SENDER && counted != PING_PONG) return;
    const u64 deadline = now() + PATIENCE_NS;
    while (retry_sends(process, uar) && yield_until(deadline)) continue;
    if (counted != PING_PONG || process->totals.departures == at_doorbell.departures) return;
    while (arrivals_of(process) == at_doorbell.arrivals && yield_until(deadline)) continue;
}

void count_watch_receives(struct process *process)
{
    struct object *cq = find(process->receiving_cq, CQ);
    if (counted != RECEIVER || !cq || watched) return;
    watched = cq;
    char path[64];
    sprintf(path, "/proc/%d/task", process->pid);
    DIR *threads = opendir(path);
    if (!threads) return;
    for (const struct dirent *entry; (entry = readdir(threads));)
        if (atoi(entry->d_name)) ptrace(PTRACE_INTERRUPT, atoi(entry->d_name), 0, 0);
    closedir(threads);
}

void count_watch_thread(pid_t thread)
{
    /* Debug register 7 turns register 0 on, for stores to four bytes. */
    enum { WATCH_STORES = 1 | 1 << 16 | 3 << 18 };
    if (!watched) return;
    if (ptrace(PTRACE_POKEUSER, thread, offsetof(struct user, u_debugreg[0]), watched->dbrec) ||
        ptrace(PTRACE_POKEUSER, thread, offsetof(struct user, u_debugreg[7]), WATCH_STORES))
        fprintf(stderr, "modelcard: cannot set a hardware watchpoint, which counting a receiver needs: %m\n");
}

bool count_take_poll(pid_t thread)
{
    static u32 consumed, produced_at_silence;
    siginfo_t info;
    if (!watched || ptrace(PTRACE_GETSIGINFO, thread, 0, &info) || info.si_code != TRAP_HWBKPT) return false;
    if (watched->kind != CQ) return true;
    mark_dumps(consumed, 0, 0, consumed);
    count_hasten_dump(thread);
    /* The record has the low 24 bits. */
    consumed += (read_dbrec(watched, 0) - consumed) & 0xffffff;
    for (const u64 deadline = now() + PATIENCE_NS;;) {
        const u32 produced = __atomic_load_n(&watched->cq.produced, __ATOMIC_ACQUIRE);
        if (produced - consumed >= BACKLOG || produced == produced_at_silence) return true;
        if (!yield_until(deadline)) produced_at_silence = produced;
    }
}
