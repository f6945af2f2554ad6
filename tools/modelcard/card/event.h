/* Completion and asynchronous events, which reach a program through pipes. */
#pragma once
#include "common/fabric.h"

void raise_completion_event(struct object *cq);
void raise_async_event(struct object *o, enum ibv_event_type type);
