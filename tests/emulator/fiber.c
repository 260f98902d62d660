#include "fiber.h"
#include "runtime.h"
#include <string.h>
#include <sys/mman.h>

enum { STACK_SIZE = 256 * 1024, GUARD_SIZE = 64 * 1024 };

static void ensure_stack(fiber *self) {
    if (self->stack)
        return;
    char *mapped = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED || mprotect(mapped, GUARD_SIZE, PROT_NONE))
        runtime_fault("no memory for a thread's stack");
    self->stack = mapped + GUARD_SIZE;
}

#ifdef __x86_64__

/* swapcontext makes a system call, which would be most of a kernel's time. */
__asm__(".pushsection .text\n"
        ".globl fiber_switch\n"
        ".type fiber_switch, @function\n"
        "fiber_switch:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi)\n"
        "mov (%rsi), %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret\n"
        ".popsection\n");

void fiber_start(fiber *self, void (*entry)(void)) {
    ensure_stack(self);
    struct {
        void *registers[6];
        void (*resume)(void);
        void *caller;
    } frame = {.resume = entry};
    /* Stacks that began at the same offset in a page would all compete for the same cache lines. */
    size_t stagger = (uintptr_t)self / sizeof *self % 61 * 64;
    self->top = memcpy(self->stack + STACK_SIZE - stagger - sizeof frame, &frame, sizeof frame);
}

#else

void fiber_start(fiber *self, void (*entry)(void)) {
    ensure_stack(self);
    getcontext(&self->context);
    self->context.uc_stack = (stack_t){.ss_sp = self->stack, .ss_size = STACK_SIZE};
    makecontext(&self->context, entry, 0);
    /* Otherwise AddressSanitizer clears the stack's shadow at every switch. */
    self->context.uc_stack = (stack_t){0};
}

void fiber_switch(fiber *from, fiber *to) {
    swapcontext(&from->context, &to->context);
}

#endif
