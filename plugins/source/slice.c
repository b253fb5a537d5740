#include "slice.h"

#include "outline.h"

#include <stdlib.h>

#define IMPLICIT_NAMES                                                                                       \
    "std intptr_t uintptr_t uint ushort INFINITY NAN HUGE_VAL HUGE_VALF M_PI M_PI_2 M_PI_4 M_1_PI M_2_PI "   \
    "M_E M_SQRT2 M_SQRT1_2 M_2_SQRTPI M_LOG2E M_LOG10E M_LN2 M_LN10 INT_MAX INT_MIN UINT_MAX LLONG_MAX "     \
    "FLT_MAX FLT_MIN FLT_EPSILON DBL_MAX NULL"
#define INTEGER_NAMES "int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t"

enum { MAX_MACRO_DEPTH = 64 };

typedef struct slicer {
    outline all;
    declaration *to_follow; /* kept, but its uses have not been read yet */
    bool has_changed;
    bool keeps_all; /* but the other kernels */
} slicer;

static void keep(slicer *state, declaration *wanted) {
    if (wanted->is_kept || (wanted->retention == NEVER && !state->keeps_all))
        return;
    wanted->is_kept = state->has_changed = true;
    wanted->next_to_follow = state->to_follow;
    state->to_follow = wanted;
}

static bool has_device_declaration(const symbol *name) {
    const declared *each = name ? name->declarations : NULL;
    while (each && each->by->mark < ON_DEVICE)
        each = each->next;
    return each != NULL;
}

static bool follows_name(const declaration *each, const symbol *name) {
    switch (each->retention) {
    case IF_LINKED:
    case IF_ALL_REACHED:
        return false;
    case IF_DEVICE_MEMBER:
        return name->is_device_member;
    case IF_DEVICE_NAME:
        return has_device_declaration(name);
    default:
        return true;
    }
}

/* The macros that a reached name stands for wait in the same list as declarations do. */
static void reach(slicer *state, symbol *name) {
    if (name->is_reached)
        return;
    name->is_reached = true;
    for (const declared *each = name->declarations; each; each = each->next)
        if (follows_name(each->by, name))
            keep(state, each->by);
    for (const macro *each = name->macros; each; each = each->next) {
        declaration *body = workspace_take(&state->all.room, sizeof *body);
        if (!body)
            return;
        *body = (declaration){.first = each->body, .end = each->end};
        keep(state, body);
    }
}

/* ---- Names that ## makes. Each starts with a name that was pasted, so all that start so count as reached.
 * ---- */

static void note_pasted(const token *name, int depth) {
    if (!name->symbol || name->is_parameter || name->symbol->is_pasted || depth == MAX_MACRO_DEPTH)
        return;
    name->symbol->is_pasted = true;
    for (const macro *each = name->symbol->macros; each; each = each->next)
        for (const token *at = each->body; at < each->end; at++)
            note_pasted(at, depth + 1);
}

/* A macro that is given another one, as in LIST(CASE), may hand it any name of its own body. */
static void note_pasted_arguments(const token *name, const token *end) {
    const token *close = name + 1;
    bool is_given_macro = false;
    for (int depth = 0; close < end && (depth += token_is(close, "(") - token_is(close, ")")) > 0; close++)
        is_given_macro |= close->symbol && !close->is_parameter && studied(close->symbol)->pastes &&
                          !token_is(close + 1, "(");
    for (const token *at = name + !is_given_macro;
         at < close && (is_given_macro || studied(name->symbol)->pastes); at++)
        note_pasted(at, 0);
}

static void reach_pasted(slicer *state) {
    for (int32_t bucket = 0; bucket < SYMBOL_BUCKETS; bucket++) {
        for (symbol *each = state->all.room.buckets[bucket]; each; each = each->next) {
            for (int length = 1;
                 !each->is_reached && (each->declarations || each->macros) && length < each->name.length;
                 length++) {
                const symbol *start = find_symbol(&state->all.room, (word){each->name.start, length});
                if (start && start->is_pasted)
                    reach(state, each);
            }
        }
    }
}

/* ---- Following uses ---- */

/* Inline PTX can name a function or a variable. */
static void reach_in_string(slicer *state, word literal) {
    const char *at = literal.start, *end = at + literal.length;
    for (size_t length; at < end; at += length + 1) {
        length = strspn(at, NAME_LETTERS);
        symbol *name = find_symbol(&state->all.room, (word){at, (int)length});
        if (name)
            reach(state, name);
    }
}

static void follow(slicer *state, const declaration *user) {
    bool is_in_asm = false;
    for (const token *at = user->first; at < user->end; at++) {
        if (at->owner ? at->owner != user : at->is_in_directive && user->first->owner == user)
            continue;
        is_in_asm = token_is_among(at, "asm __asm__") || (is_in_asm && !token_is(at, ";"));
        if (is_in_asm && at->kind == LITERAL)
            reach_in_string(state, at->text);
        if (!at->symbol || at->is_parameter)
            continue;
        reach(state, at->symbol);
        if (token_is(at + 1, "##"))
            note_pasted(at, 0);
        else if (token_is(at + 1, "(") && at->symbol->macros)
            note_pasted_arguments(at, user->end);
    }
}

/* An assertion about another kernel's types or constants is dropped with them. */
static bool has_all_it_needs(const declaration *assertion) {
    for (const token *at = assertion->first + 1; at < assertion->end; at++) {
        const symbol *name = at->symbol;
        bool is_known =
            !name || name->macros || (!name->declarations && !starts_with(name->name.start, "K_"));
        for (const declared *each = name ? name->declarations : NULL; each; each = each->next)
            is_known |= each->by->is_kept || each->by == assertion;
        if (!is_known)
            return false;
    }
    return true;
}

static bool is_named(const declaration *subject, const char *name) {
    return subject->name && word_is(subject->name->name, name);
}

static bool is_root(const slicer *state, const slice_request *request, const declaration *each) {
    if (state->keeps_all && each->mark != IS_KERNEL)
        return true;
    /* Another part, a header that we cannot see, or a range-based for can call what no file names. */
    if (each->mark == ON_DEVICE && (request->is_linked || request->has_unread_headers ||
                                    is_named(each, "begin") || is_named(each, "end")))
        return true;
    return each->retention == ALWAYS ||
           (each->retention == IF_NO_PRIMARY && each->name && !each->name->has_primary) ||
           (each->retention == IF_ALL_REACHED && has_all_it_needs(each));
}

static void keep_roots(slicer *state, const slice_request *request) {
    for (state->has_changed = true; state->has_changed;) {
        for (const declaration *next; (next = state->to_follow) != NULL;) {
            state->to_follow = next->next_to_follow;
            follow(state, next);
        }
        state->has_changed = false;
        reach_pasted(state);
        for (declaration *each = state->all.declarations; each; each = each->next)
            if (!each->is_kept && is_root(state, request, each))
                keep(state, each);
    }
}

static void find_needed(slicer *state, const slice_request *request, token *roots) {
    declaration wanted = {.first = roots, .end = roots};
    while (wanted.end->kind != END)
        wanted.end++;
    keep(state, &wanted);
    /* Conditionals are not followed, and may ask for this. */
    symbol *version = find_symbol(&state->all.room, whole("CUB_VERSION"));
    if (version)
        reach(state, version);
    keep_roots(state, request);
}

static bool uses_other_constants(const workspace *room) {
    for (int32_t bucket = 0; bucket < SYMBOL_BUCKETS; bucket++)
        for (const symbol *name = room->buckets[bucket]; name; name = name->next)
            if (starts_with(name->name.start, "K_") && !name->macros && !name->declarations)
                return true;
    return false;
}

/* Source that NVRTC can take as it stands gains nothing from our guesses. Macros that we cannot see may mark
 * any function. */
static bool is_written_for_nvrtc(const outline *all) {
    if (all->has_launch || all->has_unread_headers)
        return !all->has_launch && !all->has_torch_header;
    for (const declaration *each = all->declarations; each; each = each->next)
        if (each->retention == NEVER && each->is_function && !has_device_declaration(each->name))
            return false;
    return !all->has_library_header && !uses_other_constants(&all->room);
}

/* ---- The result ---- */

static char *blanked(const char *source, const token *tokens, arena *memory) {
    char *copy = arena_copy(memory, source);
    for (const token *at = tokens; copy && at->kind != END; at++) {
        char *letter = copy + (at->text.start - source);
        for (int i = 0; at->owner && !at->owner->is_kept && i < at->text.length; i++)
            if (letter[i] != '\n' && !(letter[i] == '\\' && letter[i + 1] == '\n'))
                letter[i] = ' ';
    }
    return copy;
}

/* Source that declares one of these names itself was written to do without the header. */
static bool needs_implicit_header(const outline *all) {
    const char *names = all->has_prelude ? IMPLICIT_NAMES : IMPLICIT_NAMES " " INTEGER_NAMES;
    bool is_used = all->has_launch;
    for (word name; next_word(&names, &name);) {
        const symbol *found = find_symbol(&all->room, name);
        if (found && found->is_reached && found->has_primary)
            return false;
        is_used |= found && found->is_reached && !found->macros;
    }
    return is_used;
}

static bool list_variables(const workspace *room, arena *memory, device_variable **first) {
    for (int32_t bucket = 0; bucket < SYMBOL_BUCKETS; bucket++) {
        for (const symbol *name = room->buckets[bucket]; name; name = name->next) {
            for (const declared *each = name->is_reached ? name->declarations : NULL; each;
                 each = each->next) {
                if (!each->by->is_kept || !each->by->is_device_variable)
                    continue;
                device_variable *added = arena_take(memory, sizeof *added);
                if (!added)
                    return false;
                *added = (device_variable){*first, name->name, each->by->is_writable};
                *first = added;
            }
        }
    }
    return true;
}

typedef struct file_choice {
    const source_set *files;
    kiln_source *chosen;
} file_choice;

static bool choose_file(void *user, word name) {
    const file_choice *choice = user;
    const int32_t index = sources_index(name);
    if (index >= 0 && index < choice->files->count && !choice->chosen[index].text[0]) {
        choice->chosen[index].text = choice->files->sources[index].text;
        visit_includes(choice->chosen[index].text, choose_file, user);
    }
    return true;
}

/* The files of the op's other kernels are left empty. */
static void choose_files(const slice_request *request, kiln_source *chosen) {
    const source_set *files = request->files;
    for (int32_t i = 0; i < files->count; i++)
        chosen[i] = (kiln_source){files->sources[i].name, request->is_linked ? files->sources[i].text : ""};
    if (request->main)
        choose_file(&(file_choice){files, chosen}, whole(request->main->name));
}

static bool fill_in(slicer *state, const slice_request *request, arena *memory, slice *made) {
    const int32_t count = request->files->count;
    token *roots = tokenize(&state->all.room, request->roots);
    *made = (slice){.sources = arena_take(memory, ((size_t)count + 2) * sizeof *made->sources)};
    if (!roots || !made->sources)
        return false;
    choose_files(request, made->sources);
    state->all.has_device_default = request->has_device_default;
    state->all.has_unread_headers = request->has_unread_headers;
    if (!outline_files(&state->all, made->sources, count, request->definitions))
        return false;
    find_needed(state, request, roots);
    if (!list_variables(&state->all.room, memory, &made->variables))
        return false;
    state->keeps_all = is_written_for_nvrtc(&state->all);
    if (state->keeps_all)
        keep_roots(state, request);
    made->needs_implicit_header =
        !(state->keeps_all && request->has_unread_headers) && needs_implicit_header(&state->all);
    made->has_aligned_member = state->all.has_aligned_member;
    for (int32_t i = 0; i < count; i++)
        if ((made->sources[i].text = blanked(made->sources[i].text, state->all.files[i].tokens, memory)) ==
            NULL)
            return false;
    return !state->all.room.lacks_memory;
}

bool make_slice(const slice_request *request, arena *memory, slice *made) {
    slicer *state = calloc(1, sizeof *state);
    const bool is_made = state && fill_in(state, request, memory, made);
    if (state)
        arena_free(&state->all.room.memory);
    free(state);
    return is_made;
}
