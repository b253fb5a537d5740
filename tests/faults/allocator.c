/* Stands before AddressSanitizer's allocator, so that the C library's own allocations fail too. It runs
 * before the sanitizer has started, and so is built without it. With -O2 its calls become jumps, which lets
 * LeakSanitizer see which memory is the loader's. Only the thread that asks sees failures: the loader and the
 * sanitizer end a process whose new thread they cannot set up. */
#include "faults.h"

#include <errno.h>

static _Thread_local int64_t countdown;
static bool has_failed;

void fail_allocation(int64_t number) {
    countdown = number;
    has_failed = has_failed && !number;
}

bool has_allocation_failed(void) {
    return has_failed;
}

#ifdef REPLACE_ALLOCATOR
/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__interceptor_malloc(size_t size);
void *__interceptor_calloc(size_t count, size_t size);
void *__interceptor_realloc(void *memory, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

static bool fails(void) {
    if (!countdown || --countdown)
        return false;
    errno = ENOMEM;
    return has_failed = true;
}

void *malloc(size_t size) {
    return fails() ? NULL : __interceptor_malloc(size);
}

void *calloc(size_t count, size_t size) {
    return fails() ? NULL : __interceptor_calloc(count, size);
}

void *realloc(void *memory, size_t size) {
    return fails() ? NULL : __interceptor_realloc(memory, size);
}
#endif
