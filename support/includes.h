/* Reads CUDA source with all of its own files that it includes, so that the compiler opens none of them, and
 * a cache key covers every line. */
#ifndef KILN_SUPPORT_INCLUDES_H
#define KILN_SUPPORT_INCLUDES_H

#include "arena.h"
#include "files.h"

enum { MAX_INCLUDED = 1000, MAX_SEARCHED = 16, MAX_SOURCE_BYTES = 16 << 20 };

/* Set the members before `count`, and zero the rest. */
typedef struct source_set {
    arena *memory;
    const char *folder;               /* where relative names start; empty if none is on disk */
    const kiln_source *in_memory;     /* files that come before those on disk; may be NULL */
    const char *search[MAX_SEARCHED]; /* folders of headers, each with a slash at its end */
    int32_t search_count;
    int32_t count;
    /* Each has a name of its own making, which the include lines now use. Its first line restores the
     * user's name for it, so that errors point there. One more ends the array. */
    kiln_source sources[MAX_INCLUDED + 1];
    const char *names[MAX_INCLUDED], *real_paths[MAX_INCLUDED];
} source_set;

/* A file in quotes is looked for beside the one that includes it, then any in `search`. One that is not found
 * is left to the compiler. Gives NULL, with the reason in `why`, if a file cannot be read. */
kiln_source *sources_add(source_set *set, const char *name, text *why);
/* NULL if `in_memory` has no such file. */
const kiln_source *sources_in_memory(const source_set *set, const char *name);
/* The position in the set of the file that an include line now names, or -1. */
int32_t sources_index(word included);
/* Visits the name in each #include and __has_include of a text, until `visit` gives false. */
bool visit_includes(const char *content, bool (*visit)(void *user, word name), void *user);
/* Adds a C string literal. It takes at most 4 bytes for each, and 2 more. */
void text_add_literal(text *to, const char *string);

#endif
