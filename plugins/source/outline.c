#include "outline.h"

enum { MAX_SCOPE_DEPTH = 64, MAX_NAMES = 64 };

/* Words that can stand before a bracket or a semicolon without being what is declared. */
#define ATTRIBUTES                                                                                           \
    "__align__ __attribute __attribute__ __builtin_align__ __cluster_dims__ __declspec __launch_bounds__ "   \
    "__maxnreg__ __pragma _Pragma alignas asm __asm__ decltype noexcept requires sizeof throw typeof "       \
    "__typeof__"
#define KEYWORDS                                                                                             \
    "auto bool char class const double enum final float int long override short signed struct union "        \
    "unsigned void volatile"
#define DECLARATION_STARTS                                                                                   \
    "__device__ __forceinline__ __global__ __host__ constexpr inline static struct template union using "    \
    "void"
#define LIBRARY_NAMESPACES "at c10 cub std"
#define HOST_TYPES "function map mutex set shared_ptr string Tensor unique_ptr unordered_map vector"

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
    bool is_const, is_host, is_constant_memory, has_host_type, has_unknown_name;
    bool is_in_initializer, is_in_constructor_list, is_defaulted, has_attribute, names_library;
} head;

static token *skip_directives(const scope *in, token *at) {
    while (at < in->end && at->is_in_directive && !in->is_in_macro)
        at++;
    return at;
}

/* Past a token, or past all that a bracket holds. */
static token *after(const scope *in, token *at) {
    return at < in->end ? skip_directives(in, (at->match ? at->match : at) + 1) : at;
}

static bool is_at(const scope *in, const token *at, const char *spellings) {
    return at < in->end && token_is_among(at, spellings);
}

/* A `>` before one of these ends a template's head, whatever is still open. */
static bool starts_declaration(const scope *in, token *at) {
    return is_at(in, at, DECLARATION_STARTS) || (is_at(in, at, "class") && is_at(in, at + 2, "{ : ;"));
}

/* Past the <...> at `at`, if there is one. A `<` inside may be an operator. */
static token *after_angles(const scope *in, token *at) {
    int depth = 0;
    for (token *each = at; is_at(in, at, "<") && each < in->end && !token_is_among(each, "; {");
         each = after(in, each)) {
        const bool opens = token_is(each, "<") && each[-1].kind == NAME && !token_is_among(each + 1, "< =");
        depth += opens - token_is(each, ">");
        if (!depth)
            return each == at ? at : after(in, each);
        if (token_is(each, ">") && starts_declaration(in, after(in, each)))
            return after(in, each);
    }
    return at;
}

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

/* ---- Heads ---- */

static void add_name(head *found, const token *name) {
    if (name->is_parameter || name->symbol->macros || token_is(name - 1, "##") ||
        found->name_count == MAX_NAMES)
        found->has_unknown_name = true;
    else
        found->names[found->name_count++] = name->symbol;
}

static void read_specifier(head *found, const token *name) {
    const device_mark mark = token_is(name + 1, "::") ? UNMARKED : mark_of(name);
    found->mark = mark > found->mark ? mark : found->mark;
    found->is_type |= token_is_among(name, "struct class union enum");
    found->is_enum |= token_is(name, "enum");
    found->is_alias |= token_is_among(name, "typedef using namespace concept");
    found->names_library |= token_is_among(name, LIBRARY_NAMESPACES) && token_is(name + 1, "::") &&
                            token_is_among(name - 1, "struct class");
    found->is_const |= token_is_among(name, "const constexpr");
    found->is_constant_memory |= token_is_among(name, "__constant__ __shared__");
    found->is_host |= token_is(name, "__host__");
    found->has_host_type |= token_is(name - 1, "::") && token_is_among(name, HOST_TYPES);
}

static token *read_operator(const scope *in, token *at, head *found) {
    found->is_operator = found->is_function = true;
    found->is_qualified = token_is(at - 1, "::");
    for (at = after(in, after(in, at)); at < in->end && !token_is_among(at, "( ;");)
        at = after(in, at);
    return at;
}

/* Such as C10_LAUNCH_BOUNDS_1(THREADS), before the rest of a declaration. */
static bool is_unknown_specifier(const scope *in, const token *name, token *open) {
    const token *next = after(in, open);
    return is_unknown_macro(name) && next < in->end && next->kind == NAME &&
           !token_is_among(next, "const final noexcept override throw try");
}

/* Unmarked, and with a function's brackets, but no host code: a deduction guide, a constant such as
 * `const int n(N)`, or a prototype for decltype to read. */
static bool only_looks_like_host_function(const scope *in, const token *name, token *open,
                                          const head *found) {
    token *next = after(in, open);
    if (is_at(in, next, "->") && !token_is_among(name - 1, "auto ::"))
        return true;
    while (next < in->end && !token_is_among(next, "; { ="))
        next = after(in, next);
    return is_at(in, next, ";") && !found->has_host_type &&
           (name->symbol->is_unevaluated || (found->is_const && !in->is_class && open->match == open + 2 &&
                                             !token_is_among(name - 1, "* &")));
}

/* A name is declared if a bracket, an initializer or the declarator's end follows it. Gives the next token to
 * read. */
static token *read_name(const scope *in, token *name, head *found) {
    token *plain_next = after(in, name), *next = after_angles(in, plain_next);
    const bool opens = is_at(in, next, "("),
               is_macro = opens && (name->symbol->macros || is_unknown_specifier(in, name, next));
    found->has_attribute |= is_macro || token_is_among(name, ATTRIBUTES);
    if (token_is(name, "operator"))
        return read_operator(in, name, found);
    if (token_is(name, "template")) {
        found->is_specialization |= is_at(in, plain_next, "<") && token_is(plain_next + 1, ">");
        return next;
    }
    if (token_is_among(name, ATTRIBUTES))
        return opens ? after(in, next) : next;
    const bool is_tag_attribute = opens && token_is_among(name - 1, "struct class union");
    const bool is_pointer_group = opens && token_is_among(next + 1, "* &") && next[2].symbol;
    if (found->is_function || is_macro || is_tag_attribute || is_pointer_group ||
        token_is_among(name, KEYWORDS) || (next < in->end && !token_is_among(next, "( [ { = : , ; final"))) {
        read_specifier(found, name);
        if (is_pointer_group && !found->is_function)
            add_name(found, next + 2);
        /* NAME(x)(...) and NAME(x) {...} are functions whose names a macro makes. */
        if (is_macro && !found->is_function && !found->is_type && is_at(in, after(in, next), "( {"))
            found->is_function = found->has_unknown_name = true;
        return opens ? after(in, next) : next;
    }
    add_name(found, name);
    found->is_specialization |= next != plain_next;
    if (opens && !found->is_alias && next[1].kind != LITERAL) {
        if (found->mark == UNMARKED && only_looks_like_host_function(in, name, next, found))
            found->mark = MAYBE_DEVICE;
        found->is_function = true;
        found->is_qualified =
            token_is(name - 1, "::") || (token_is(name - 1, "~") && token_is(name - 2, "::"));
    }
    return next;
}

/* Gives the end of the declaration that starts at `first`. */
static token *read_head(const scope *in, token *first, head *found) {
    bool is_in_bases = false;
    for (token *at = first, *previous = first; at < in->end;) {
        token *next = after(in, at);
        if (token_is(at, ";"))
            return at + 1;
        if (token_is(at, "namespace") && at > first && !token_is(previous, "using"))
            return at; /* what came before was a macro */
        if (token_is(at, "{") && !found->is_in_initializer) {
            const bool initializes =
                found->is_in_constructor_list && (previous->kind == NAME || token_is(previous, ">"));
            if (found->is_function && !initializes)
                return (found->body = at)->match + 1;
            found->body = found->is_type && !found->body ? at : found->body;
            is_in_bases = false;
        } else if (token_is(at, "=")) {
            found->is_defaulted = found->is_function && is_at(in, next, "default delete");
            found->is_in_initializer = true;
        } else if (token_is(at, ",")) {
            found->is_in_initializer = false;
        } else if (token_is(at, ":") && !found->is_in_initializer) {
            found->is_in_constructor_list = found->is_function;
            is_in_bases = found->is_type;
        } else if (at->kind == NAME &&
                   (found->is_in_initializer || found->is_in_constructor_list || is_in_bases)) {
            next = after_angles(in, next);
        } else if (at->kind == NAME) {
            next = read_name(in, at, found);
        }
        previous = at;
        at = next;
    }
    return in->end;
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
    if (!is_named || !found->is_specialization || found->mark == IS_KERNEL)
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
            if (is_library)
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
