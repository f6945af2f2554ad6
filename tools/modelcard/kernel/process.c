#include "kernel/process.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "card/card.h"
#include "common/witness.h"
#include "kernel/device.h"
#include "kernel/device_file.h"
#include "kernel/doze.h"
#include "kernel/port_change.h"

enum { SHORT_SLEEP_NS = 20000, LONG_SLEEP_NS = 500000, LONG_IDLE_NS = 20000000 };
enum { PACED_SLEEP_NS = 250000, PACED_NICE = -10 };

struct process *me;

/* Guards this process's lists, which the card's thread walks without the fabric's lock. */
static pthread_mutex_t lists = PTHREAD_MUTEX_INITIALIZER;
static int commands_waiting;

/* Taken before the program can pin itself, so that the card does not share its core. */
static cpu_set_t card_affinity;

/* One pass over this process's queues. Returns whether a QP had work, and sets `in_flight` if a paced link is busy. */
static bool poll_queues(bool *in_flight)
{
    bool worked = false;
    pthread_mutex_lock(&lists);
    EACH(qp, me->first_qp) {
        if (qp_has_work(qp)) {
            fabric_lock();
            qp_read_doorbell(qp);
            qp_process(qp);
            fabric_unlock();
            worked = true;
        }
        *in_flight |= qp->qp.pace.booked && !qp->qp.retries;
    }
    if (late_next_arrival() <= now()) {
        fabric_lock();
        late_deliver();
        fabric_unlock();
    }
    EACH(cq, me->first_armable_cq) {
        if (!cq_event_is_due(cq)) continue;
        fabric_lock();
        cq_notify(cq);
        fabric_unlock();
    }
    pthread_mutex_unlock(&lists);
    return worked;
}

/* Cuts a sleep short for what arrives over a slow path. */
static struct timespec sleep_of(u64 ns)
{
    const u64 time = now(), arrival = late_next_arrival();
    return (struct timespec){0, arrival > time ? MIN(ns, arrival - time) : 0};
}

static void rest(u64 ns)
{
    const struct timespec length = sleep_of(ns);
    nanosleep(&length, NULL);
}

/* A retry and a flush have no doorbell, and EFA's are not in a UAR. */
static bool only_doorbells_bring_work(void)
{
    bool only = true;
    pthread_mutex_lock(&lists);
    EACH(qp, me->first_qp) only &= !is_efa(qp) && qp->qp.sq_next == qp->qp.sq_doorbell && qp->qp.state != IBV_QPS_ERR;
    pthread_mutex_unlock(&lists);
    return only;
}

static void doze_until_doorbell(void)
{
    bool in_flight = false;
    doze_prepare();
    if (!poll_queues(&in_flight)) doze(sleep_of(PORT_CHECK_NS));
}

static void *run_card(void *started)
{
    pthread_mutex_lock(&me->alive);
    __atomic_store_n((bool *)started, true, __ATOMIC_RELEASE);
    /* The stepper is the card; this thread only holds `alive`, and follows the ports. */
    while (me->stepper && !device_file()) pause();
    for (; me->stepper; ports_follow()) nanosleep(&(struct timespec){0, PORT_CHECK_NS}, NULL);

    prctl(PR_SET_NAME, "modelcard");
    prctl(PR_SET_TIMERSLACK, 1);
    const char *cpu = setting("MODELCARD_CPU", NULL);
    if (cpu) {
        CPU_ZERO(&card_affinity);
        CPU_SET(atoi(cpu), &card_affinity);
    }
    sched_setaffinity(0, sizeof card_affinity, &card_affinity);
    /* A real card does not compete with polling threads for a core. Without the privilege this does nothing. */
    if (pace_divisor()) setpriority(PRIO_PROCESS, gettid(), PACED_NICE);
    const u64 spin_ns = 1000 * atol(setting("MODELCARD_SPIN_US", "5")), doze_ns = doze_after_ns();
    for (u64 worked_at = 0, checked_at = 0;;) {
        bool in_flight = false;
        const bool worked = poll_queues(&in_flight);
        const u64 time = now();
        if (worked) worked_at = time;
        if (time - checked_at >= PORT_CHECK_NS) {
            checked_at = time;
            ports_follow();
        }
        const u64 idle = time - worked_at;
        const bool others_wait = __atomic_load_n(&commands_waiting, __ATOMIC_RELAXED) ||
                                 (worked && __atomic_exchange_n(&fabric->waiters, 0, __ATOMIC_RELAXED));
        if (in_flight) rest(PACED_SLEEP_NS);
        else if (idle > MAX(spin_ns, doze_ns) && only_doorbells_bring_work()) doze_until_doorbell();
        else if (idle > spin_ns || others_wait) rest(idle < LONG_IDLE_NS ? SHORT_SLEEP_NS : LONG_SLEEP_NS);
    }
    return NULL;
}

/* The thread blocks every signal, so that the program's handlers never run on it. */
static void start_card(void)
{
    sigset_t all, before;
    pthread_t thread;
    bool started = false;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run_card, &started)) die("cannot start the card's thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    while (!__atomic_load_n(&started, __ATOMIC_ACQUIRE)) usleep(100);
}

/* Frees what dead processes left. An entry with our own pid is from before an exec, or from an earlier holder of it. */
static void reap_processes(void)
{
    for (struct process *process = fabric->processes; process < fabric->processes + PROCESSES; process++) {
        if (!process->pid || (process->pid != self && is_alive(process))) continue;
        for (u32 handle = 1; handle <= fabric->highest; handle++)
            if (at(handle)->kind && owner(at(handle)) == process) at(handle)->kind = FREE;
        process->pid = 0;
        fabric->free_hint = 0;
    }
}

static void join_fabric(void)
{
    fabric_lock();
    reap_processes();
    for (int index = 0; index < PROCESSES && !me; index++)
        if (!fabric->processes[index].pid) me = &fabric->processes[index];
    if (!me) die("more than %d processes share %s", PROCESSES, fabric_directory());
    *me = (struct process){.pid = self, .host = host, .stepper = atoi(setting("MODELCARD_STEPPER", "0"))};
    me->holds_senders = me->stepper && !strcmp(setting("MODELCARD_ROLE", ""), "receiver");
    init_shared_mutex(&me->alive);
    memcpy(me->ports, ports, sizeof ports);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* Yama would refuse a peer's process_vm_writev. */
    start_card();
    fabric_unlock();
}

void fabric_map_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fabric_map);
}

void command_begin(void)
{
    __atomic_add_fetch(&commands_waiting, 1, __ATOMIC_RELAXED);
    pthread_mutex_lock(&lists);
    __atomic_sub_fetch(&commands_waiting, 1, __ATOMIC_RELAXED);
    fabric_map_once();
    if (!me) join_fabric();
    fabric_lock();
}

void command_end(void)
{
    fabric_unlock();
    pthread_mutex_unlock(&lists);
}

static void after_fork(void)
{
    me = NULL;
    late_forget();
    self = getpid();
    lists = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void on_load(void)
{
    self = getpid();
    sched_getaffinity(0, sizeof card_affinity, &card_affinity);
    pthread_atfork(NULL, NULL, after_fork);
}

__attribute__((destructor)) static void on_unload(void)
{
    if (me) witness_totals(me);
}
