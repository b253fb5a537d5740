/* Tells the formats of device code apart. */
#ifndef KILN_SUPPORT_FORMATS_H
#define KILN_SUPPORT_FORMATS_H

#include "files.h"

#define MAX_PART_BYTES ((int64_t)2 << 30)

/* KILN_CUBIN to KILN_CUDA_SOURCE, or 0 for what is none of them. Any text that is not PTX counts as source.
 */
int32_t format_of(const void *data, size_t size);
/* "a cubin", "PTX". NULL for a number that is no format. */
const char *format_name(int32_t format);
/* Past the blanks and comments of C or PTX. */
const char *skip_comments(const char *at, const char *end);

#endif
