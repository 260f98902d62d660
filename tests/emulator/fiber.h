/* Cooperative threads. */
#ifndef NB_TESTS_EMULATOR_FIBER_H
#define NB_TESTS_EMULATOR_FIBER_H

#ifndef __x86_64__
#include <ucontext.h>
#endif

/* Zeroed, it can stand for the calling thread in fiber_switch. */
typedef struct fiber {
#ifdef __x86_64__
    void *top;
#else
    ucontext_t context;
#endif
    char *stack;
} fiber;

/* The next switch to `self` calls `entry`, which never returns. The stack is kept for reuse. */
void fiber_start(fiber *self, void (*entry)(void));
void fiber_switch(fiber *from, fiber *to);

#endif
