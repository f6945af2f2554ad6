/* The stepper's part in --count. Without that option these do nothing. */
#pragma once
#include "common/fabric.h"

/* Under the fabric's lock, before the card reads a send doorbell. */
void count_doorbell(struct process *process);
/* After that, without the lock: keeps the program stopped while all that it could do is wait for its peer. */
void count_await_peer(struct process *process, u32 uar);

/* In the command's process, before it starts: makes each reading of the TSC fault. */
void count_trap_clock(void);
/* For a SIGSEGV. If it was such a reading, this answers it and returns true. */
bool count_read_clock(pid_t thread);

/* At each stop in the program's own code: has callgrind see soon whether a dump is due. */
void count_hasten_dump(pid_t thread);

/* Now and then, under the lock: starts to watch a counted receiver's CQ, once that is known. */
void count_watch_receives(struct process *process);
/* For a thread that has just begun, or was interrupted. */
void count_watch_thread(pid_t thread);
/* For a SIGTRAP. Returns false if that is the program's own. */
bool count_take_poll(pid_t thread);
