/* This process on the fabric, and the thread that runs its card. */
#pragma once
#include "common/fabric.h"

/* NULL until the process's first command. */
extern struct process *me;

void fabric_map_once(void);

/* A command runs between these, with the card stopped and the fabric locked. */
void command_begin(void);
void command_end(void);
