/* C++ source as tokens, before preprocessing. */
#ifndef KILN_SOURCE_TOKENS_H
#define KILN_SOURCE_TOKENS_H

#include "arena.h"

enum { SYMBOL_BUCKETS = 4096 };

/* How a function or variable is marked, directly or through macros. Later is surer. */
typedef enum device_mark { UNMARKED, MAYBE_DEVICE, ON_DEVICE, IS_KERNEL } device_mark;

/* One spelling of a name. Scopes are not told apart. */
typedef struct symbol {
    struct symbol *next;
    word name;
    struct declared *declarations;
    struct macro *macros;
    bool has_primary;      /* a declaration that is no specialisation */
    bool is_device_member; /* of some class */
    bool is_unevaluated;   /* somewhere, by decltype or sizeof */
    bool is_studied;       /* then the next three hold for its macros */
    device_mark mark;
    bool declares; /* they expand to whole declarations, and not to part of one */
    bool pastes;   /* an argument before ## */
    bool is_reached, is_pasted;
} symbol;

typedef enum token_kind { END, NAME, LITERAL, PUNCTUATOR } token_kind;

typedef struct token {
    word text;
    token_kind kind;
    symbol *symbol;            /* of a name */
    struct token *match;       /* of an opening bracket */
    struct declaration *owner; /* NULL for what always stays */
    bool starts_directive, is_in_directive;
    bool is_parameter; /* of the macro whose body it is in */
} token;

/* The scratch memory of one slicing. After a failure, it gives nothing more. */
typedef struct workspace {
    arena memory;
    bool lacks_memory;
    symbol *buckets[SYMBOL_BUCKETS];
} workspace;

void *workspace_take(workspace *room, size_t size);
/* NULL if no token has that name. */
symbol *find_symbol(const workspace *room, word name);
/* Ends with an END token. NULL for want of memory. */
token *tokenize(workspace *room, const char *source);

static inline bool token_is(const token *subject, const char *spelling) {
    return subject->kind != LITERAL && word_is(subject->text, spelling);
}
/* `spellings` has blanks between them. */
bool token_is_among(const token *subject, const char *spellings);
/* The first token after the directive that `at` is in. */
token *after_directive(token *at);

#endif
