#include "head.h"

enum { MAX_SCOPE_DEPTH = 64 };

/* ---- Declarations ---- */

static void declare(outline *all, declaration *by, symbol *name) {
    declared *added = name && by ? workspace_take(&all->room, sizeof *added) : NULL;
    if (!added)
        return;
    *added = (declared){name->declarations, by};
    name->declarations = added;
    name->has_primary |= by->retention == IF_REACHED;
    by->name = by->name ? by->name : name;
}

static void own_directive(outline *all, token *directive, declaration *owner) {
    const int32_t file = sources_index(included_by(directive));
    const bool is_local =
        token_is(directive + 1, "include") ||
        (token_is(directive + 1, "pragma") && token_is_among(directive + 2, "unroll nounroll omp"));
    if (file >= 0)
        all->files[file].is_fragment = true;
    for (token *at = directive, *end = after_directive(directive); is_local && at < end; at++)
        at->owner = owner;
}

static declaration *add_declaration(const scope *in, token *first, token *end, retention kept) {
    declaration *added = workspace_take(&in->all->room, sizeof *added);
    if (!added)
        return NULL;
    *added = (declaration){.next = in->all->declarations, .first = first, .end = end, .retention = kept};
    for (token *at = first; at < end; at++) {
        if (at->starts_directive && at > first)
            own_directive(in->all, at, added);
        else if (at->is_in_directive == first->is_in_directive)
            at->owner = added;
    }
    return in->all->declarations = added;
}

static bool launches(const token *first, const token *end) {
    for (; first < end; first++)
        if (token_is(first, "<") && token_is(first + 1, "<") && token_is(first + 2, "<") &&
            !token_is(first - 1, "operator"))
            return true;
    return false;
}

static retention retention_of(const scope *in, const token *first, const token *end, const head *found) {
    const bool is_device = found->mark >= ON_DEVICE || found->is_defaulted || in->all->has_device_default;
    const bool is_named = found->name_count && !found->has_unknown_name && !found->is_operator;
    /* What cannot be a declaration stays, so that the compiler points to it. */
    if (found->mark == UNMARKED && !in->is_in_macro &&
        (end - first <= 2 || !token_is_among(end - 1, "; }")) && !(first->symbol && first->symbol->macros) &&
        !found->is_function)
        return ALWAYS;
    if (token_is(first, "static_assert"))
        return IF_ALL_REACHED;
    if (token_is(first + token_is(first, "extern"), "template") && !token_is(first + 1, "<"))
        return is_device ? IF_LINKED : NEVER;
    if (token_is(first, "using") && token_is(first + 1, "namespace"))
        return ALWAYS;
    if (in->all->has_unread_headers && is_unknown_macro(first) && token_is(first + 1, "(") && !found->body &&
        found->mark == UNMARKED)
        return ALWAYS;
    if (found->is_function && found->mark < ON_DEVICE && (found->is_host || launches(first, end)))
        return NEVER;
    if (found->is_function && !is_device && found->mark == UNMARKED)
        return !found->name_count         ? NEVER
               : found->is_qualified      ? IF_DEVICE_MEMBER
               : found->is_specialization ? IF_DEVICE_NAME
                                          : NEVER;
    const bool is_variable = !found->is_function && !found->is_type && !found->is_alias;
    if (is_variable && !is_device && (found->has_host_type || (!found->is_const && found->mark == UNMARKED)))
        return NEVER;
    if (!is_named || !found->has_template_arguments || found->mark == IS_KERNEL)
        return is_named ? IF_REACHED : ALWAYS;
    return in->is_library || found->names_library ? ALWAYS : IF_NO_PRIMARY;
}

static void read_scope(scope in, token *at);

static void read_body(const scope *in, const head *found, declaration *whole_type) {
    scope inner = {in->all, found->body->match, true, in->is_in_macro, in->depth + 1, false};
    token *first = skip_directives(&inner, found->body + 1);
    if (!found->is_enum) {
        read_scope(inner, first);
        return;
    }
    for (token *at = first, *previous = found->body; at < inner.end; previous = at, at = after(&inner, at)) {
        if (!at->symbol || !token_is_among(previous, "{ ,"))
            continue;
        declare(in->all, whole_type, at->symbol);
        if (whole_type && (at->symbol->macros || at->is_parameter))
            whole_type->retention = ALWAYS;
    }
}

/* A class keeps all of its members but its host functions. */
static token *read_declaration(const scope *in, token *first) {
    head found = {0};
    token *end = read_head(in, first, &found);
    const retention kept = retention_of(in, first, end, &found);
    declaration *added = NULL;
    if (!in->is_class || (found.is_function && (kept == NEVER || kept == IF_DEVICE_MEMBER))) {
        if ((added = add_declaration(in, first, end, in->is_class ? NEVER : kept)) == NULL)
            return in->end;
        added->mark = found.mark;
        added->is_function = found.is_function;
        added->is_device_variable = found.mark == ON_DEVICE && !found.is_function;
        added->is_writable = !found.is_const && !found.is_constant_memory;
    }
    in->all->has_aligned_member |= in->is_class && found.has_attribute && !found.is_function && !found.body;
    for (int i = 0; i < found.name_count; i++) {
        found.names[i]->is_device_member |= in->is_class && !added && found.is_function;
        declare(in->all, in->is_class ? NULL : added, found.names[i]);
    }
    if (found.body && !found.is_function)
        read_body(in, &found, added);
    return end;
}

/* ---- Scopes ---- */

/* A macro that stands for declarations is kept, less the host code in its body. Gives the end of its use. */
static token *read_macro_use(const scope *in, token *name) {
    token *next = after(in, name), *end = is_at(in, next, "(") ? next->match + 1 : name + 1;
    if (!in->is_class)
        add_declaration(in, name, end, ALWAYS);
    for (macro *each = name->symbol->macros; each; each = each->next) {
        const bool is_new = !each->is_outlined;
        each->is_outlined = true;
        if (is_new && match_brackets(each->body, each->end))
            read_scope((scope){in->all, each->end, in->is_class, true, in->depth + 1, in->is_library},
                       each->body);
    }
    return end;
}

/* The brace that opens a namespace or an extern "C" block which starts here, or NULL. */
static token *opening_of_block(const scope *in, token *at) {
    const bool is_linkage = token_is(at, "extern") && at[1].kind == LITERAL;
    if (!is_linkage && !token_is(at + token_is(at, "inline"), "namespace"))
        return NULL;
    at = after(in, at);
    while (at < in->end && (is_linkage ? at->kind == LITERAL : !token_is_among(at, "{ = ;")))
        at = after(in, at);
    return is_at(in, at, "{") ? at : NULL;
}

/* These headers take NVRTC seconds, or are for the host alone, so they are read only if their names are used.
 */
static void read_include(const scope *in, token *directive) {
    static const struct {
        const char *prefix, *names;
    } libraries[] = {
        {"cub/",
         "cub CUB_MAX CUB_MIN CUB_PTX_WARP_THREADS CUB_VERSION cuda half half2 __half __half2 __nv_bfloat16"},
        {"cooperative_groups", "cooperative_groups cuda"},
        {"thrust/", "thrust"}};
    const word header = included_by(directive);
    in->all->has_torch_header |= starts_with(header.start, "torch/") || starts_with(header.start, "ATen/");
    in->all->has_prelude |= starts_with(header.start, "kiln/");
    in->all->has_library_header |=
        header.length && sources_index(header) < 0 && !starts_with(header.start, "kiln/");
    for (int32_t i = 0; i < COUNT_OF(libraries); i++) {
        if (!starts_with(header.start, libraries[i].prefix))
            continue;
        declaration *added = add_declaration(in, directive, after_directive(directive), IF_REACHED);
        const char *names = libraries[i].names;
        for (word name; next_word(&names, &name);)
            declare(in->all, added, find_symbol(&in->all->room, name));
        if (added)
            added->end = added->first; /* the words of its path are no uses */
    }
}

static void read_scope(scope in, token *at) {
    while (at < in.end) {
        token *open = in.is_class ? NULL : opening_of_block(&in, at);
        if (in.depth > MAX_SCOPE_DEPTH) {
            add_declaration(&in, at, in.end, ALWAYS);
            return;
        }
        if (at->is_in_directive && !in.is_in_macro) {
            if (at->starts_directive && !in.is_class)
                read_include(&in, at);
            at++;
        } else if (open) {
            const bool is_library = open == at + 2 && token_is_among(at + 1, LIBRARY_NAMESPACES);
            if (is_library) /* source that has its own `std` must not be given ours */
                at[1].symbol->has_primary = true;
            read_scope((scope){in.all, open->match, false, in.is_in_macro, in.depth + 1, is_library},
                       open + 1);
            at = open->match + 1;
        } else if (token_is(at, ";")) {
            at++;
        } else if (token_is_among(at, "public protected private") && token_is(at + 1, ":")) {
            at += 2;
        } else if (at->symbol && !at->is_parameter &&
                   (token_is(at, "_Pragma") || studied(at->symbol)->declares)) {
            at = read_macro_use(&in, at);
        } else {
            at = read_declaration(&in, at);
        }
    }
}

static void note_unevaluated(token *at) {
    for (; at->kind != END; at++) {
        if (!token_is_among(at, "decltype sizeof") || !token_is(at + 1, "("))
            continue;
        token *name = at + 2;
        while (name->symbol && token_is(name + 1, "::"))
            name += 2;
        if (name->symbol && token_is_among(name + 1, "( <"))
            name->symbol->is_unevaluated = true;
    }
}

/* Includers come before what they include, so a fragment is known as one by its turn. Every file starts with
 * its #line, so a token outside a directive has two before it. */
bool outline_files(outline *all, const kiln_source *files, int32_t count, const char *definitions) {
    token *given = tokenize(&all->room, definitions);
    if (!given)
        return false;
    read_directives(&all->room, given);
    for (int32_t i = 0; i < count; i++) {
        if ((all->files[i].tokens = tokenize(&all->room, files[i].text)) == NULL)
            return false;
        read_directives(&all->room, all->files[i].tokens);
        note_unevaluated(all->files[i].tokens);
    }
    for (int32_t i = 0; i < count && !all->room.lacks_memory; i++) {
        token *first = all->files[i].tokens;
        scope file = {.all = all, .end = first};
        while (file.end->kind != END)
            file.end++;
        all->has_launch |= launches(first, file.end);
        if (!all->files[i].is_fragment && match_brackets(first, file.end))
            read_scope(file, first);
        else if (skip_directives(&file, first) < file.end)
            add_declaration(&file, skip_directives(&file, first), file.end, ALWAYS);
    }
    return !all->room.lacks_memory;
}
