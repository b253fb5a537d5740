/* The thread's error message. */
#ifndef KILN_CORE_ERROR_H
#define KILN_CORE_ERROR_H

#include "os.h"

enum { MESSAGE_BYTES = 8192 };

/* The arguments may point into the last message. */
PRINTF_FORMAT(1) void error_set(const char *format, ...);
const char *error_text(void);
/* How often this thread has set its message, which tells a new one from a stale one. */
uint32_t error_count(void);
/* Passes on a plugin's status, and sees that a failure has a message from after `count_before`. */
kiln_status error_explained(kiln_status status, uint32_t count_before);

/* Sets the message and gives `status`. As a macro, it shows static analysis that the result is a failure. */
#define FAIL(status, ...) (error_set(__VA_ARGS__), (status))
#define OUT_OF_MEMORY() FAIL(KILN_FAILED, "out of memory")

#endif
