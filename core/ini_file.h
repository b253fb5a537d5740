/* Reads an INI file as people save them: UTF-8 or UTF-16, any line ending, indented, with quoted values. */
#ifndef KILN_CORE_INI_FILE_H
#define KILN_CORE_INI_FILE_H

#include <kiln/kiln.h>

enum { INI_FILE_BYTES = 1 << 20 };

typedef struct ini_line {
    const char *file, *origin; /* the origin is "FILE:LINE" */
    const char *section, *key, *value;
} ini_line;

/* Stops at the first line that is malformed, or that `visit` refuses. */
kiln_status ini_file_read(const char *file, kiln_status (*visit)(void *user, const ini_line *line),
                          void *user);

#endif
