/* Source as a list of declarations, each with the names that it declares and the tokens that it owns.
 * Conditionals are not evaluated and macros not expanded, so wherever the text leaves doubt, a declaration
 * counts as needed. */
#ifndef KILN_SOURCE_OUTLINE_H
#define KILN_SOURCE_OUTLINE_H

#include "includes.h"
#include "tokens.h"

typedef enum retention {
    IF_REACHED,       /* by one of its names */
    ALWAYS,           /* its names cannot be told, or it has none */
    NEVER,            /* host code */
    IF_DEVICE_MEMBER, /* an unmarked Class::function, which its class may have marked */
    IF_DEVICE_NAME,   /* an unmarked specialisation, which takes the mark of its template */
    IF_NO_PRIMARY,    /* a specialisation: also kept if its template is a library's, which may use it */
    IF_ALL_REACHED,   /* a static_assert */
    IF_LINKED         /* an explicit instantiation of device code */
} retention;

typedef struct declaration {
    struct declaration *next, *next_to_follow;
    token *first, *end;
    symbol *name; /* the first, if any */
    retention retention;
    device_mark mark;
    bool is_function, is_device_variable, is_writable;
    bool is_kept;
} declaration;

typedef struct declared {
    struct declared *next;
    declaration *by;
} declared;

/* One #define. */
typedef struct macro {
    struct macro *next;
    token *body, *end;
    bool takes_arguments, is_outlined;
} macro;

typedef struct outlined_file {
    token *tokens;
    bool is_fragment; /* included inside a declaration */
} outlined_file;

typedef struct outline {
    workspace room;
    declaration *declarations;
    bool has_launch;         /* some file has <<< */
    bool has_prelude;        /* some file includes a header of Kiln's */
    bool has_library_header; /* some file includes one that is neither among the files nor Kiln's */
    bool has_torch_header;
    bool has_aligned_member; /* some class may have a member at an unusual offset */
    bool has_unread_headers; /* set by the caller */
    bool has_device_default; /* unmarked functions are device functions; set by the caller */
    outlined_file files[MAX_INCLUDED];
} outline;

/* `definitions` has a #define for each macro that the files get from elsewhere. False for want of memory. */
bool outline_files(outline *all, const kiln_source *files, int32_t count, const char *definitions);

/* ---- preprocessor.c ---- */

/* Notes the macros, and takes `#if 0` out of play. */
void read_directives(workspace *room, token *tokens);
/* Sets `match`, among directives or outside them as `first` is. False if they do not pair up. */
bool match_brackets(token *first, const token *end);
/* The mark that a name gives a declaration. */
device_mark mark_of(const token *name);
/* The same symbol, with what its macros do filled in. */
const symbol *studied(symbol *name);
/* Such as C10_HOST_DEVICE, from a header that only the compiler reads. */
bool is_unknown_macro(const token *name);
/* The name between the quotes or angle brackets; empty for another directive. */
word included_by(const token *directive);

#endif
