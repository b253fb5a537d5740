/* What can be told from directives without evaluating them. */
#include "outline.h"

enum { MAX_NESTING = 256, MAX_MACRO_DEPTH = 32 };

static bool is_directive(const token *at, const char *names) {
    return at->starts_directive && at[1].is_in_directive && token_is_among(at + 1, names);
}

word included_by(const token *directive) {
    const char *open = is_directive(directive, "include") ? directive[2].text.start : "";
    return *open == '"' || *open == '<' ? (word){open + 1, (int)strcspn(open + 1, "\">\n")} : whole("");
}

static int bracket_step(const token *at) {
    const bool is_single = at->kind == PUNCTUATOR && at->text.length == 1;
    return !is_single ? 0 : strchr("([{", *at->text.start) ? 1 : strchr(")]}", *at->text.start) ? -1 : 0;
}

/* ---- Macros ---- */

static void add_macro(workspace *room, token *directive) {
    token *name = directive + 2, *end = after_directive(directive);
    macro *added = name < end && name->symbol ? workspace_take(room, sizeof *added) : NULL;
    if (!added)
        return;
    *added = (macro){name->symbol->macros, name + 1, end, name->text.start[name->text.length] == '(', false};
    while (added->takes_arguments && added->body < end && !token_is(added->body++, ")"))
        continue;
    for (token *each = added->body; each < end; each++)
        for (const token *parameter = name + 1; each->symbol && parameter < added->body; parameter++)
            each->is_parameter |= parameter->symbol == each->symbol;
    name->symbol->macros = added;
}

bool is_unknown_macro(const token *name) {
    for (int i = 0; i < name->text.length; i++)
        if (name->text.start[i] >= 'a' && name->text.start[i] <= 'z')
            return false;
    return name->symbol && !name->symbol->macros && name->text.length > 1;
}

/* What a macro declares with one of these words is no host variable. */
static bool may_serve_device(const token *at, const macro *within) {
    return token_is_among(at, "enum struct typedef union using") ||
           (token_is(at, "const") && !within->takes_arguments) ||
           (token_is(at, "template") && token_is(at + 1, "<") && token_is(at + 2, ">"));
}

static device_mark mark_within(const token *name, int depth);

static bool declares(const macro *one) {
    const token *first = one->body, *last = one->end - 1;
    return first <= last && (token_is_among(last, "; { }") || token_is(first, "_Pragma") ||
                             (token_is(first, "template") && !token_is(first + 1, "<")) ||
                             (first->symbol && !first->is_parameter && first->symbol->declares));
}

/* Looks through the macros that it uses, once. Past the depth limit, it assumes the most. */
static void study(symbol *name, int depth) {
    if (name->is_studied)
        return;
    name->is_studied = true;
    if (depth == MAX_MACRO_DEPTH && name->macros) {
        name->mark = MAYBE_DEVICE;
        name->pastes = true;
        return;
    }
    for (const macro *each = name->macros; each; each = each->next) {
        int brackets = 0;
        for (const token *at = each->body; at < each->end; brackets += bracket_step(at++)) {
            const device_mark inner = may_serve_device(at, each) ? MAYBE_DEVICE : mark_within(at, depth + 1);
            /* An unknown macro in brackets is an argument, such as __FILE__, and no specifier. */
            if (inner > name->mark && (inner != MAYBE_DEVICE || !brackets))
                name->mark = inner;
            name->pastes |= at->is_parameter ? token_is(at + 1, "##") : at->symbol && at->symbol->pastes;
        }
        name->declares |= declares(each);
    }
}

static device_mark mark_within(const token *name, int depth) {
    if (!name->symbol || name->is_parameter)
        return UNMARKED;
    if (token_is(name, "__global__"))
        return IS_KERNEL;
    if (token_is_among(name, "__device__ __constant__ __shared__ __managed__"))
        return ON_DEVICE;
    study(name->symbol, depth);
    return token_is(name, "constexpr") || is_unknown_macro(name) ? MAYBE_DEVICE : name->symbol->mark;
}

device_mark mark_of(const token *name) {
    return name->is_parameter ? MAYBE_DEVICE : mark_within(name, 0);
}

const symbol *studied(symbol *name) {
    study(name, 0);
    return name;
}

/* ---- Conditionals ---- */

typedef struct conditional {
    int depth_before; /* of brackets */
    bool is_dead;     /* in #if 0 */
    bool is_repeat;   /* in a branch that opens or closes what an earlier branch has already */
} conditional;

/* The brackets of a repeat become literals, so that the two heads of one function count as one. */
void read_directives(workspace *room, token *tokens) {
    conditional stack[MAX_NESTING] = {{0}};
    int level = 0, depth = 0;
    for (token *at = tokens; at->kind != END; at++) {
        conditional *top = &stack[level < MAX_NESTING ? level : MAX_NESTING - 1];
        if (is_directive(at, "if ifdef ifndef")) {
            const bool is_zero =
                token_is(at + 1, "if") && word_is(at[2].text, "0") && after_directive(at) == at + 3;
            if (++level < MAX_NESTING)
                stack[level] = (conditional){depth, top->is_dead || is_zero, top->is_repeat};
        } else if (level && is_directive(at, "else elif")) {
            top->is_dead = top[-1].is_dead;
            top->is_repeat |= depth != top->depth_before;
        } else if (level && is_directive(at, "endif")) {
            level--;
        } else if (!top->is_dead && is_directive(at, "define")) {
            add_macro(room, at);
        } else if (top->is_dead && !at->is_in_directive) {
            *at = (token){at->text, LITERAL, .is_in_directive = true};
        } else if (top->is_repeat && !at->is_in_directive && bracket_step(at)) {
            at->kind = LITERAL;
        } else if (!at->is_in_directive) {
            depth += bracket_step(at);
        }
    }
}

/* While a bracket is open, its `match` holds the one around it. */
bool match_brackets(token *first, const token *end) {
    const bool is_in_macro = first->is_in_directive && !first->starts_directive;
    token *open = NULL;
    for (token *at = first; at < end; at++) {
        const int step = at->is_in_directive == is_in_macro ? bracket_step(at) : 0;
        if (step > 0) {
            at->match = open;
            open = at;
        } else if (step < 0) {
            if (!open || *at->text.start != (*open->text.start == '(' ? ')' : *open->text.start + 2))
                return false;
            token *outer = open->match;
            open->match = at;
            open = outer;
        }
    }
    return !open;
}
