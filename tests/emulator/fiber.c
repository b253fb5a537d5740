#include "fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

/* A kernel's parameters take up to 32 KB of it, and a sanitizer's report much more. */
enum { STACK_BYTES = 512 << 10, GUARD_BYTES = 64 << 10 };

__attribute__((noinline)) static void start(fiber *fresh, void (*entry)(void)) {
    ucontext_t context;
    if (!fresh->stack) {
        char *memory = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (memory == MAP_FAILED || mprotect(memory, GUARD_BYTES, PROT_NONE))
            abort();
        fresh->stack = memory + GUARD_BYTES;
    }
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = fresh->stack, .ss_size = STACK_BYTES};
    context.uc_link = NULL;
    makecontext(&context, entry, 0);
    fresh->has_started = true;
    setcontext(&context);
}

/* GCC forbids this jump in the function that calls __builtin_setjmp. */
__attribute__((noinline)) static void resume(fiber *suspended) {
    __builtin_longjmp(suspended->registers, 1);
}

/* swapcontext would make a system call at every shuffle, and AddressSanitizer intercepts longjmp. */
void fiber_switch(fiber *from, fiber *to, void (*entry)(void)) {
    from->has_started = true;
    if (__builtin_setjmp(from->registers))
        return;
    if (to->has_started)
        resume(to);
    else
        start(to, entry);
}

void fiber_reset(fiber *abandoned) {
    if (abandoned->has_started)
        __asan_unpoison_memory_region(abandoned->stack, STACK_BYTES);
    abandoned->has_started = false;
}
