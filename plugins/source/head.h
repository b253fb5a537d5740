/* Reads one declaration as far as its end: what it declares, and how it is marked. */
#ifndef KILN_SOURCE_HEAD_H
#define KILN_SOURCE_HEAD_H

#include "outline.h"

enum { MAX_NAMES = 64 };

/* Their templates can use a specialisation that the source itself never names. */
#define LIBRARY_NAMESPACES "at c10 cub std"

/* A file, a namespace, a class, or the body of a macro that is used where declarations stand. */
typedef struct scope {
    outline *all;
    token *end;
    bool is_class, is_in_macro;
    int depth;
    bool is_library; /* one of LIBRARY_NAMESPACES */
} scope;

/* What the tokens of one declaration show, outside its brackets. */
typedef struct head {
    symbol *names[MAX_NAMES];
    int name_count;
    device_mark mark;
    token *body; /* of a class, an enum or a function */
    bool is_type, is_enum, is_alias, is_function, is_operator, is_qualified, is_specialization;
    bool has_template_arguments; /* after the name that it declares */
    bool is_const, is_host, is_constant_memory, has_host_type, has_unknown_name;
    bool is_in_initializer, is_in_constructor_list, is_defaulted, has_attribute, names_library;
} head;

static inline token *skip_directives(const scope *in, token *at) {
    while (at < in->end && at->is_in_directive && !in->is_in_macro)
        at++;
    return at;
}

/* Past a token, or past all that a bracket holds. */
static inline token *after(const scope *in, token *at) {
    return at < in->end ? skip_directives(in, (at->match ? at->match : at) + 1) : at;
}

static inline bool is_at(const scope *in, const token *at, const char *spellings) {
    return at < in->end && token_is_among(at, spellings);
}

/* Gives the end of the declaration that starts at `first`. */
token *read_head(const scope *in, token *first, head *found);

#endif
