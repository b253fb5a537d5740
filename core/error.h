/* The thread's error message, the host's log, and the rows of reports. */
#ifndef KILN_CORE_ERROR_H
#define KILN_CORE_ERROR_H

#include "os.h"

enum { MESSAGE_BYTES = 8192 };

/* The arguments may point into the last message. */
KILN_PRINTF(1) void error_set(const char *format, ...);
const char *error_text(void);
/* How often this thread has set its message, which tells a new one from a stale one. */
uint32_t error_count(void);
/* Passes on a plugin's status, and sees that a failure has a message from after `count_before`. */
kiln_status error_explained(kiln_status status, uint32_t count_before);

/* Sets the message and gives `status`. As a macro, it shows static analysis that the result is a failure. */
#define FAIL(status, ...) (error_set(__VA_ARGS__), (status))
#define OUT_OF_MEMORY() FAIL(KILN_FAILED, "out of memory")

KILN_PRINTF(3) void tell(kiln_runtime *runtime, int32_t level, const char *format, ...);
/* For a lock under which `tell` may be called. The messages wait until it is released, because the host's
 * callback may need a lock of its own (Python's, say) whose holder is waiting for ours. */
void lock_and_hush(os_mutex *mutex);
void unlock_and_tell(os_mutex *mutex);

/* SEND_ROW(row, user, {"name", kiln_string(name)}, {"count", kiln_int(3)}) */
#define SEND_ROW(row, user, ...)                                                                             \
    do {                                                                                                     \
        const kiln_field row_fields[] = {__VA_ARGS__};                                                       \
        (row)(user, row_fields, COUNT_OF(row_fields));                                                       \
    } while (0)

#endif
