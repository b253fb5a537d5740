#include "head.h"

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
#define HOST_TYPES "function map mutex set shared_ptr string Tensor unique_ptr unordered_map vector"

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
    found->has_template_arguments |= next != plain_next;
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

token *read_head(const scope *in, token *first, head *found) {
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
