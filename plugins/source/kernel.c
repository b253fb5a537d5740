/* The `kernel` lines of a manifest: each kernel's name and its arguments. */
#include "source.h"

enum { MAX_STRUCT_DEPTH = 8, MAX_NAME_BYTES = 4096 };

static launch *add_launch(const reader *line) {
    source_op *op = line->op;
    launch *added = arena_take(line->memory, sizeof *added);
    return added ? op->launches[op->launch_count++] = added : NULL;
}

launch *current_launch(const reader *line) {
    return line->op->launch_count ? line->op->launches[line->op->launch_count - 1] : add_launch(line);
}

/* ---- Arguments ---- */

static bool ends_argument(reader *line) {
    return !is_at_end(line) && strchr(",)}", *line->at);
}

static kiln_dtype accept_cast(reader *line) {
    const char *start = line->at;
    word name;
    const kiln_dtype type = !accept_name(line, &name) ? 0
                            : word_is(name, "u64")    ? U64_CAST
                                                      : kiln_dtype_named(name.start, (size_t)name.length);
    if (type && accept(line, "("))
        return type;
    line->at = start;
    return 0;
}

/* A tensor, a float or nullptr, with nothing else before the next comma or bracket. */
static bool accept_lone_name(reader *line, argument *into) {
    word name;
    if (!accept_name(line, &name) || !ends_argument(line))
        return false;
    into->param = find_param(line->op, name);
    const int32_t kind = into->param >= 0 ? line->op->params[into->param].kind : KILN_NONE;
    into->kind = kind == KILN_TENSOR ? TENSOR_ARGUMENT : kind == KILN_FLOAT ? FLOAT_ARGUMENT : NULL_POINTER;
    return into->kind != NULL_POINTER || (word_is(name, "nullptr") && !is_known_name(line->op, name));
}

/* Such as 0.5, -1e-5 or 2.f. */
static bool accept_real(reader *line, argument *into) {
    text digits = TEXT_OF(64);
    const int length = is_at_end(line) ? 0 : (int)strspn(line->at, "0123456789.eE+-");
    text_add(&digits, "%.*s", length, line->at);
    line->at += length;
    const bool is_single = accept(line, "f");
    into->kind = REAL_LITERAL;
    if (digits.cut || !strpbrk(digits.start, ".eE") || !parse_real(digits.start, &into->real))
        return false;
    into->real = is_single ? (float)into->real : into->real;
    return ends_argument(line);
}

static kiln_status read_value(reader *line, argument *into) {
    const kiln_dtype cast = into->cast = accept_cast(line);
    const char *start = line->at;
    if (!accept_lone_name(line, into) && (line->at = start, !accept_real(line, into))) {
        line->at = start;
        into->kind = INTEGER_ARGUMENT;
        KILN_TRY(parse_formula(line, FOR_LAUNCH, &into->value));
        text place = TEXT_OF(PATH_BYTES + 1024);
        text_add(&place, "%s: %s", line->origin, into->title);
        if ((into->value.origin = keep_word(line, whole(place.start))) == NULL)
            return OUT_OF_MEMORY(line);
    }
    if (into->kind == TENSOR_ARGUMENT && line->op->details[into->param].global)
        return REFUSE(line, "%s stands for a global, so it is no argument",
                      line->op->params[into->param].name);
    const bool is_integer_cast = cast == KILN_I32 || cast == KILN_I64 || cast == U64_CAST || cast == KILN_B8;
    const bool is_real_cast = cast == KILN_F32 || cast == KILN_F64;
    if (cast && (into->kind == TENSOR_ARGUMENT || into->kind == NULL_POINTER ||
                 !(is_real_cast || (is_integer_cast && into->kind == INTEGER_ARGUMENT))))
        return REFUSE(
            line, "an integer can be passed as i32, i64, u64, bool, f32 or f64, and a float as f32 or f64");
    return !cast || accept(line, ")") ? KILN_OK : EXPECTED(line, ")");
}

/* The list that is being read: the kernel's parameters, or a struct's members. */
typedef struct argument_list {
    launch *launch;
    const argument *outer; /* NULL for the parameters */
    int depth;
} argument_list;

static kiln_status read_list(reader *line, argument_list list, argument **first);

static kiln_status read_argument(reader *line, argument_list list, int32_t number, argument *into) {
    text title = TEXT_OF(512);
    word member;
    const char *start = line->at;
    if (list.outer && accept(line, ".") && accept_name(line, &member)) {
        if (!accept(line, "="))
            return EXPECTED(line, "= and a value");
        if ((into->member = keep_word(line, member)) == NULL)
            return OUT_OF_MEMORY(line);
        text_add(&title, "member %s of %s", into->member, list.outer->title);
    } else {
        line->at = start;
        text_add(&title, "%s %d of %s", list.outer ? "member" : "parameter", number + 1,
                 list.outer ? list.outer->title : list.launch->kernel.entry);
    }
    into->position = list.outer ? list.outer->position : number;
    if ((into->title = keep_word(line, whole(title.start))) == NULL)
        return OUT_OF_MEMORY(line);
    if (++list.launch->value_count > MAX_VALUES || list.depth == MAX_STRUCT_DEPTH)
        return REFUSE(line, "a kernel may have at most %d values, in structs at most %d deep", MAX_VALUES,
                      MAX_STRUCT_DEPTH);
    if (!accept(line, "{"))
        return read_value(line, into);
    into->kind = STRUCT_ARGUMENT;
    return read_list(line, (argument_list){list.launch, into, list.depth + 1}, &into->members);
}

static kiln_status read_list(reader *line, argument_list list, argument **first) {
    argument **end = first;
    for (int32_t count = 0; !accept(line, list.outer ? "}" : ")"); count++, end = &(*end)->next) {
        if (count && !accept(line, ","))
            return EXPECTED(line, list.outer ? "a comma or }" : "a comma or )");
        if (!list.outer && list.launch->argument_count++ == MAX_ARGUMENTS)
            return REFUSE(line, "a kernel may have at most %d arguments", MAX_ARGUMENTS);
        if ((*end = arena_take(line->memory, sizeof **end)) == NULL)
            return OUT_OF_MEMORY(line);
        KILN_TRY(read_argument(line, list, count, *end));
        for (const argument *earlier = *first; earlier != *end; earlier = earlier->next)
            if (!earlier->member != !(*end)->member ||
                (earlier->member && strcmp(earlier->member, (*end)->member) == 0))
                return REFUSE(line, "name each member of a struct once, or name none");
    }
    return KILN_OK;
}

static void list_values(const argument *each, launch *into) {
    for (; each; each = each->next)
        if (each->kind == STRUCT_ARGUMENT)
            list_values(each->members, into);
        else
            into->values[into->value_count++] = each;
}

/* ---- The name ---- */

/* The arguments are in the last brackets, since the name may have some too. */
static const char *start_of_arguments(const char *call) {
    const char *found = NULL;
    for (int depth = 0; *call; call++) {
        found = *call == '(' && !depth ? call : found;
        depth += (*call == '(') - (*call == ')');
    }
    return found;
}

/* The last word outside angle brackets: "blur" of "ns::blur<float, 3>". */
static word short_name(const char *name) {
    word found = whole("");
    for (int depth = 0, length; *name; name += length + !length) {
        length = (int)strspn(name, NAME_LETTERS);
        depth += (*name == '<') - (*name == '>');
        found = length && depth <= 0 && !(found.length && *name <= '9') ? (word){name, length} : found;
    }
    return found;
}

kiln_status read_kernel(reader *line) {
    source_op *op = line->op;
    launch *into = current_launch(line);
    if (into->name && op->launch_count == MAX_LAUNCHES)
        return REFUSE(line, "an op may have at most %d kernels", MAX_LAUNCHES);
    if (into->name && (into = add_launch(line)) == NULL)
        return OUT_OF_MEMORY(line);
    const char *open = start_of_arguments(line->at);
    word name = {line->at, open ? (int)(open - line->at) : 0};
    while (name.length && strchr(" \t", name.start[name.length - 1]))
        name.length--;
    if ((into->name = keep_word(line, name)) == NULL ||
        (into->kernel.entry = keep_word(line, short_name(into->name))) == NULL)
        return OUT_OF_MEMORY(line);
    if (!open || !into->kernel.entry[0] || name.length > MAX_NAME_BYTES)
        return EXPECTED(line, "a call, such as scale(x, out, size(x)),");
    into->origin = line->origin;
    into->source = op->source;
    op->unused_source_origin = NULL;
    line->at = open + 1;
    KILN_TRY(read_list(line, (argument_list){.launch = into}, &into->arguments));
    into->values = (const argument **)arena_take(line->memory, (size_t)into->value_count * sizeof(void *));
    if (!into->values)
        return OUT_OF_MEMORY(line);
    into->value_count = 0;
    list_values(into->arguments, into);
    return KILN_OK;
}

/* ---- Completing the launches ---- */

static const device_variable *find_variable(const launch *user, word name) {
    const device_variable *each = user->variables;
    while (each && !is_same_word(each->name, name))
        each = each->next;
    return each;
}

static bool stands_for(const source_op *op, word variable) {
    for (int32_t slot = next_slot(op, -1); slot >= 0; slot = next_slot(op, slot))
        if (op->details[slot].global && word_is(variable, op->details[slot].global))
            return true;
    return false;
}

/* Each kernel has its own copy of a variable, so what one writes would silently never reach the next. */
static kiln_status require_unshared(const reader *line, int32_t index) {
    const source_op *op = line->op;
    const launch *later = op->launches[index];
    for (const device_variable *each = later->variables; each; each = each->next)
        for (int32_t i = 0; i < index && each->is_writable && !stands_for(op, each->name); i++)
            if (op->launches[i]->source == later->source && find_variable(op->launches[i], each->name))
                return REFUSE(line,
                              "%s and %s both use the variable %.*s. To carry it between them, declare a "
                              "tensor or scratch with global(%.*s)",
                              op->launches[i]->kernel.entry, later->kernel.entry, each->name.length,
                              each->name.start, each->name.length, each->name.start);
    return KILN_OK;
}

/* Where several files hold kernels, a global belongs to those that declare it. If none does, the first call
 * says so. */
static void assign_globals(source_op *op) {
    for (int32_t slot = next_slot(op, -1); slot >= 0; slot = next_slot(op, slot)) {
        const char *name = op->details[slot].global;
        bool is_declared = false;
        for (int32_t i = 0; name && !op->part_count && i < op->launch_count; i++)
            is_declared |= find_variable(op->launches[i], whole(name)) != NULL;
        for (int32_t i = 0; name && i < op->launch_count; i++)
            op->launches[i]->has_global |=
                (uint64_t)(!is_declared || find_variable(op->launches[i], whole(name))) << slot;
    }
}

static const char *constant_names(const reader *line) {
    size_t room = 1;
    for (int32_t i = 0; i < line->op->constant_count; i++)
        room += strlen(line->op->constants[i]) + 1;
    text names = {arena_take(line->memory, room), room, 0, false};
    for (int32_t i = 0; names.start && i < line->op->constant_count; i++)
        text_add(&names, "%s ", line->op->constants[i]);
    return names.start;
}

static kiln_status finish_launch(reader *line, int32_t index, const char *constants) {
    source_op *op = line->op;
    launch *into = op->launches[index];
    if (index && !into->grid[0].root)
        memcpy(into->grid, op->launches[index - 1]->grid, sizeof into->grid);
    if (index && !into->block[0].root)
        memcpy(into->block, op->launches[index - 1]->block, sizeof into->block);
    const char *missing = !into->source && !op->part_count ? "source"
                          : !into->name                    ? "kernel"
                          : !into->grid[0].root            ? "grid"
                          : !into->block[0].root           ? "block"
                                                           : NULL;
    if (missing)
        return REFUSE(line, "[%s] has no %s", op->name, missing);
    reader own = *line;
    own.origin = into->origin;
    bool is_plain = strcmp(into->name, into->kernel.entry) == 0;
    for (const argument *each = into->arguments; each; each = each->next)
        is_plain &= each->kind != STRUCT_ARGUMENT;
    if (!into->source && !is_plain)
        return REFUSE(&own, "a prebuilt kernel needs a plain name, and takes no struct");
    into->kernel = (kiln_kernel)KILN_KERNEL(into->kernel.entry, NULL, NULL, constants, op->options,
                                            op->part_count ? op->parts : NULL, op->link_options);
    KILN_TRY(write_sources(&own, into));
    return require_unshared(&own, index);
}

kiln_status finish_kernels(reader *line) {
    source_op *op = line->op;
    const char *constants = constant_names(line);
    if (!constants || !current_launch(line))
        return OUT_OF_MEMORY(line);
    if (op->unused_source_origin && op->launches[0]->name) {
        line->origin = op->unused_source_origin;
        return REFUSE(line, "no kernel follows this source. Name further files with link");
    }
    op->launches[0]->source = op->launches[0]->name ? op->launches[0]->source : op->source;
    for (int32_t i = 0; i < op->launch_count; i++)
        KILN_TRY(finish_launch(line, i, constants));
    assign_globals(op);
    return KILN_OK;
}
