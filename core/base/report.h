/* The rows of reports and traces. */
#ifndef KILN_CORE_REPORT_H
#define KILN_CORE_REPORT_H

#include "text.h"

/* SEND_ROW(row, user, {"name", kiln_string(name)}, {"count", kiln_int(3)}) */
#define SEND_ROW(row, user, ...)                                                                             \
    do {                                                                                                     \
        const kiln_field row_fields[] = {__VA_ARGS__};                                                       \
        (row)(user, row_fields, COUNT_OF(row_fields));                                                       \
    } while (0)

#endif
