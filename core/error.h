/* The thread's error message, the host's log, and the rows of reports. */
#ifndef KILN_CORE_ERROR_H
#define KILN_CORE_ERROR_H

#include "text.h"

enum { MESSAGE_BYTES = 8192 };

/* The arguments may point into the last message. */
KILN_PRINTF(1) void error_set(const char *format, ...);
const char *error_text(void);

/* Sets the message and gives `status`. As a macro, it shows static analysis that the result is a failure. */
#define FAIL(status, ...) (error_set(__VA_ARGS__), (status))
#define OUT_OF_MEMORY() FAIL(KILN_FAILED, "out of memory")

KILN_PRINTF(3) void tell(kiln_runtime *runtime, int32_t level, const char *format, ...);

/* SEND_ROW(row, user, {"name", kiln_string(name)}, {"count", kiln_int(3)}) */
#define SEND_ROW(row, user, ...)                                                                             \
    do {                                                                                                     \
        const kiln_field row_fields[] = {__VA_ARGS__};                                                       \
        (row)(user, row_fields, COUNT_OF(row_fields));                                                       \
    } while (0)

#endif
