/* Coroutines, each with a stack of its own. */
#ifndef KILN_EMULATOR_FIBER_H
#define KILN_EMULATOR_FIBER_H

#include "library.h"

/* Zeroed, it stands for the caller's own stack, and can be switched from. */
typedef struct fiber {
    void *registers[5];
    char *stack;
    bool has_started;
} fiber;

/* Suspends `from`. If `to` has not started, it starts in `entry`, which must not return. */
void fiber_switch(fiber *from, fiber *to, void (*entry)(void));
/* Abandons a suspended fiber, which then counts as not started. */
void fiber_reset(fiber *abandoned);

#endif
