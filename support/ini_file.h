/* Reads an INI file as people save them: UTF-8 or UTF-16, any line ending, indented, with quoted values. */
#ifndef KILN_SUPPORT_INI_FILE_H
#define KILN_SUPPORT_INI_FILE_H

#include "text.h"

enum { INI_FILE_BYTES = 1 << 20 };

typedef struct ini_line {
    const char *file, *origin;         /* the origin is "FILE:LINE" */
    const char *section, *key, *value; /* the last two are NULL for the line that starts a section */
} ini_line;

/* Stops at the first line that `visit` refuses, or that is malformed. Only the latter replaces `why`. */
kiln_status ini_file_read(const char *file, kiln_status (*visit)(void *user, const ini_line *line),
                          void *user, text *why);

/* The same for UTF-8 in memory. `name` stands for the file in messages. */
kiln_status ini_text_read(const char *name, const char *content,
                          kiln_status (*visit)(void *user, const ini_line *line), void *user, text *why);

#endif
