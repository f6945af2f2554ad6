/* The stepper: the card in a parent process, in lockstep with the program's doorbells.
 *
 * The program's doorbell pages are read-only. The stepper catches each store to one with ptrace, runs the card and
 * steps over the store. So the card takes no time, and none of its instructions are the program's.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "card/card.h"
#include "common/store.h"
#include "count.h"

/* The lower half of a UAR page has the CQ doorbell, and the upper half the BlueFlame buffers. */
enum { BLUEFLAME_START = 0x800, BLUEFLAME_BUFFER = 256, TIMER_US = 2000 };

static pid_t child;
static volatile sig_atomic_t timer_fired;

/* The command and its descendants, as far as they have opened a device. */
static struct process *tracees[PROCESSES];
static int tracee_count;

static void list_tracees(void)
{
    tracee_count = 0;
    for (struct process *process = fabric->processes; process < fabric->processes + PROCESSES; process++)
        if (process->stepper == self && is_alive(process)) tracees[tracee_count++] = process;
}

/* The lock's holder may be a thread that waits for the stepper, so the stepper never insists on the lock.
 * Without it this returns false, and the store faults again. */
static bool ring_uar(struct process *process, u32 uar, u32 offset)
{
    if (offset >= BLUEFLAME_START && offset % BLUEFLAME_BUFFER) {
        /* A doorbell alone is 8 bytes, so a store to byte 32 means that a whole WQE is being copied. */
        process->totals.blueflames += offset % BLUEFLAME_BUFFER == 32;
        return true;
    }
    if (!fabric_try_lock()) return false;
    if (offset >= BLUEFLAME_START) {
        count_doorbell(process);
        process->totals.doorbells++;
        EACH(qp, process->first_qp) {
            if (is_efa(qp) || qp->qp.uar != uar) continue;
            qp_read_doorbell(qp);
            qp_process(qp);
        }
    } else {
        EACH(cq, process->first_armable_cq) cq_notify(cq);
    }
    fabric_unlock();
    if (offset >= BLUEFLAME_START) count_await_peer(process, uar);
    return true;
}

/* A poll rings the CQ's doorbell, which releases what SRD has held back. */
static void ring_efa(struct object *queue, u32 value)
{
    if (queue->kind == QP) {
        count_doorbell(owner(queue));
        efa_ring_sq(queue, value);
        qp_process(queue);
        return;
    }
    efa_ring_cq(queue, value);
    EACH(qp, owner(queue)->first_qp)
        if (qp->qp.send_cq == handle_of(queue)) qp_process(qp);
    cq_notify(queue);
}

/* A store that has faulted. */
struct store {
    pid_t thread;
    struct user_regs_struct registers;
    u8 code[16];
};

/* False if the thread has gone. */
static bool read_store(struct store *store, pid_t thread)
{
    *store = (struct store){.thread = thread};
    if (ptrace(PTRACE_GETREGS, thread, 0, &store->registers)) return false;
    struct iovec here = {store->code, sizeof store->code}, there = {PTR(store->registers.rip), sizeof store->code};
    if (process_vm_readv(thread, &here, 1, &there, 1, 0) < 1) return false;
    if (!store_length(store->code))
        die("cannot step over the instruction at %llx, which wrote to a doorbell page", store->registers.rip);
    return true;
}

static u32 value_of(const struct store *store)
{
    const struct user_regs_struct *r = &store->registers;
    return store_value(store->code, (u64[]){r->rax, r->rcx, r->rdx, r->rbx, r->rsp, r->rbp, r->rsi, r->rdi,
                                            r->r8, r->r9, r->r10, r->r11, r->r12, r->r13, r->r14, r->r15});
}

static void step_over(const struct store *store)
{
    const u64 next = store->registers.rip + store_length(store->code);
    ptrace(PTRACE_POKEUSER, store->thread, offsetof(struct user, regs.rip), next);
    count_hasten_dump(store->thread);
}

/* Signal 0 asks whether the thread is of this process: two may have a doorbell at one address. */
static bool is_thread_of(const struct process *process, pid_t thread)
{
    return !syscall(SYS_tgkill, process->pid, thread, 0);
}

static bool step_if_uar(struct process *process, pid_t thread, u64 address)
{
    for (int uar = 1; uar < UARS; uar++) {
        if (process->uars[uar] != (address & -PAGE) || !is_thread_of(process, thread)) continue;
        struct store store;
        if (read_store(&store, thread) && ring_uar(process, uar, address % PAGE)) step_over(&store);
        return true;
    }
    return false;
}

static struct object *find_efa_queue(const struct process *process, u64 address)
{
    EACH(qp, process->first_qp)
        if (qp->trapped_page == address) return qp;
    EACH(cq, process->first_armable_cq)
        if (cq->trapped_page == address) return cq;
    return NULL;
}

/* Without the lock the lists cannot be searched, so the store is left to fault again. */
static bool step_if_efa(struct process *process, pid_t thread, u64 address)
{
    if (!is_thread_of(process, thread)) return false;
    if (!fabric_try_lock()) return true;
    struct object *queue = find_efa_queue(process, address);
    struct store store;
    if (queue && read_store(&store, thread)) {
        ring_efa(queue, value_of(&store));
        step_over(&store);
    }
    fabric_unlock();
    return queue;
}

static bool step_if_doorbell(pid_t thread, u64 address)
{
    for (int index = 0; index < tracee_count; index++)
        if (step_if_uar(tracees[index], thread, address) || step_if_efa(tracees[index], thread, address)) return true;
    return false;
}

/* Returns false for a SIGSEGV that is the program's own. */
static bool handle_fault(pid_t thread)
{
    siginfo_t info;
    if (ptrace(PTRACE_GETSIGINFO, thread, 0, &info)) return false;
    if (info.si_code != SEGV_ACCERR) return info.si_code == SI_KERNEL && count_read_clock(thread);
    const u64 address = (u64)info.si_addr;
    if (address < PAGE) return false;
    if (step_if_doorbell(thread, address)) return true;
    list_tracees();
    return step_if_doorbell(thread, address);
}

/* Retries, flushes and the clock have no doorbell. */
static void on_timer(void)
{
    if (!fabric_try_lock()) return;
    list_tracees();
    late_deliver();
    for (int index = 0; index < tracee_count; index++) {
        EACH(qp, tracees[index]->first_qp) qp_process(qp);
        update_clocks(tracees[index]);
        count_watch_receives(tracees[index]);
    }
    fabric_unlock();
}

static void on_signal(int number)
{
    if (number == SIGALRM) timer_fired = 1;
    else kill(child, number);
}

/* The child waits on a pipe until it is traced. */
static void start_command(char **command)
{
    int gate[2];
    if (pipe2(gate, O_CLOEXEC) || (child = fork()) < 0) die("cannot start %s: %m", *command);
    if (!child) {
        char text[16];
        sprintf(text, "%d", self);
        setenv("MODELCARD_STEPPER", text, 1);
        close(gate[1]);
        if (read(gate[0], text, 1) != 1) die("lost the stepper");
        count_trap_clock();
        execvp(*command, command);
        die("cannot run %s: %m", *command);
    }
    const long options = PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_EXITKILL;
    if (ptrace(PTRACE_SEIZE, child, 0, options)) die("cannot trace the command: %m");
    raw_write(gate[1], "", 1);
}

static void resume(pid_t thread, int status)
{
    const int number = WSTOPSIG(status), event = status >> 16;
    if (event) count_watch_thread(thread);
    if (event == PTRACE_EVENT_STOP && number != SIGTRAP) ptrace(PTRACE_LISTEN, thread, 0, 0); /* Job control. */
    else if (!event && number == SIGTRAP && count_take_poll(thread)) ptrace(PTRACE_CONT, thread, 0, 0);
    else if (event || (number == SIGSEGV && handle_fault(thread))) ptrace(PTRACE_CONT, thread, 0, 0);
    else ptrace(PTRACE_CONT, thread, 0, number);
}

int main(int argc, char **argv)
{
    if (argc < 2) die("the stepper needs a command");
    self = getpid();
    fabric_map();
    start_command(argv + 1);

    const struct sigaction action = {.sa_handler = on_signal};
    sigaction(SIGALRM, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, &action, NULL);
    signal(SIGINT, SIG_IGN); /* A terminal sends it to the command too. */
    setitimer(ITIMER_REAL, &(struct itimerval){{0, TIMER_US}, {0, TIMER_US}}, NULL);

    for (;;) {
        if (__atomic_exchange_n(&timer_fired, 0, __ATOMIC_RELAXED)) on_timer();
        int status;
        const pid_t thread = waitpid(-1, &status, __WALL);
        if (thread < 0 && errno == EINTR) continue;
        if (thread < 0) die("lost the command: %m");
        if (WIFSTOPPED(status)) resume(thread, status);
        else if (thread == child) return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
}
