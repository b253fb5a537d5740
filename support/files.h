/* Paths and whole files, over os.h. */
#ifndef KILN_SUPPORT_FILES_H
#define KILN_SUPPORT_FILES_H

#include "os.h"

path path_of(const char *string);
/* `name` itself if it is absolute. Empty if `folder` is empty and `name` is not absolute. */
path path_join(const char *folder, const char *name);
/* Empty for a bare name. */
path path_parent(const char *file);
/* Points into `file`. */
const char *path_name(const char *file);

bool file_exists(const char *file);
bool make_folders(const char *folder, os_access access);

typedef struct bytes {
    char *start;
    size_t size;
} bytes;

/* Reads a file of at most `limit` bytes and adds a NUL. The caller frees content->start. A failure adds
 * its cause to `why`. */
bool read_file(const char *file, int64_t limit, bytes *content, text *why);
/* Writes the parts to a temporary file and renames it, so that readers see all of it or none. */
bool write_file(const char *file, const bytes *parts, int32_t count, text *why);

#define TEMPORARY_SUFFIX ".kiln-partial"

typedef struct folder_names {
    char **names;
    size_t count;
    bool lacks_memory; /* then some are left out */
} folder_names;

/* In the order of strcmp, which is the same everywhere. Whatever it gives, free the names afterwards. */
bool list_sorted(const char *folder, folder_names *found);
void free_names(const folder_names *found);

#endif
