/* Parses integer expressions, with C's operators and precedence. */
#include "node.h"

enum { MAX_NODES = 256 };

typedef struct parser {
    reader *line;
    purpose use;
    int32_t terms; /* so far, which bounds the depth of recursion here and in a call */
} parser;

typedef struct named_operation {
    const char *name;
    operation kind;
    int32_t level; /* of an operator: a higher one binds tighter */
} named_operation;

/* A symbol comes before any that starts it. */
static const named_operation operators[] = {{"||", LOGICAL_OR, 1},
                                            {"&&", LOGICAL_AND, 2},
                                            {"|", BIT_OR, 3},
                                            {"^", BIT_XOR, 4},
                                            {"&", BIT_AND, 5},
                                            {"==", EQUAL, 6},
                                            {"!=", NOT_EQUAL, 6},
                                            {"<<", SHIFT_LEFT, 8},
                                            {">>", SHIFT_RIGHT, 8},
                                            {"<=", LESS_EQUAL, 7},
                                            {">=", GREATER_EQUAL, 7},
                                            {"<", LESS, 7},
                                            {">", GREATER, 7},
                                            {"+", SUM, 9},
                                            {"-", DIFFERENCE, 9},
                                            {"*", PRODUCT, 10},
                                            {"/", QUOTIENT, 10},
                                            {"%", REMAINDER, 10},
                                            {0}};

static const named_operation functions[] = {
    {"given", GIVEN, 0},       {"dtype", DTYPE, 0},   {"itemsize", ITEMSIZE, 0}, {"size", ELEMENTS, 0},
    {"ndim", NDIM, 0},         {"vector", VECTOR, 0}, {"shape", SHAPE, 0},       {"stride", STRIDE, 0},
    {"ceil_div", CEIL_DIV, 0}, {"min", MINIMUM, 0},   {"max", MAXIMUM, 0},       {0}};

static const char *const gpu_properties[] = {"architecture", "multiprocessors", "shared_per_block"};

/* The manifest's own names come first, so that a later release can add to the rest. */
static bool look_up(const source_op *op, word name, node *found) {
    const node meanings[] = {{PARAMETER, find_param(op, name), {0}},
                             {SYMBOL, find_name(op->symbols, op->symbol_count, name), {0}},
                             {TUNING, find_tuning(op, name), {0}},
                             {CONSTANT, find_name(op->constants, op->constant_count, name), {0}}};
    for (int32_t i = 0; i < COUNT_OF(meanings); i++) {
        *found = meanings[i];
        if (found->value >= 0)
            return true;
    }
    const int32_t property = find_name(gpu_properties, COUNT_OF(gpu_properties), name);
    *found = (node){property < 0 ? NUMBER : (operation)(ARCHITECTURE + property),
                    kiln_dtype_named(name.start, (size_t)name.length),
                    {0}};
    return property >= 0 || found->value;
}

bool is_lone_bool(const source_op *op, const formula *written) {
    const int32_t param = find_param(op, whole(written->text));
    return param >= 0 && op->params[param].kind == KILN_BOOL;
}

bool is_known_name(const source_op *op, word name) {
    node found;
    return look_up(op, name, &found) && found.kind < ARCHITECTURE;
}

static kiln_status refuse_name(const reader *line, word name, bool is_function) {
    const source_op *op = line->op;
    text misspelt = TEXT_OF(128), hint = TEXT_OF(128);
    text_add(&misspelt, "%.*s", name.length, name.start);
    guess meant = {.misspelt = misspelt.start};
    for (const named_operation *each = functions; is_function && each->name; each++)
        guess_offer(&meant, each->name);
    for (int32_t i = 0; !is_function && i < op->param_count; i++)
        guess_offer(&meant, op->params[i].name);
    for (int32_t i = 0; !is_function && i < op->symbol_count; i++)
        guess_offer(&meant, op->symbols[i]);
    for (int32_t i = 0; !is_function && i < op->tuning_count; i++)
        guess_offer(&meant, op->tuning[i].key);
    for (int32_t i = 0; !is_function && i < op->constant_count; i++)
        guess_offer(&meant, op->constants[i]);
    text_add_guess(&hint, &meant);
    return REFUSE(
        line, is_function ? "there is no function \"%s\".%s" : "\"%s\" is not declared above this line.%s",
        misspelt.start, hint.start);
}

static kiln_status make(parser *state, node content, const node **made) {
    node *kept = arena_take(state->line->memory, sizeof *kept);
    if ((*made = kept) == NULL)
        return OUT_OF_MEMORY(state->line);
    *kept = content;
    return KILN_OK;
}

static kiln_status parse_choice(parser *state, const node **parsed);

static kiln_status parse_tensor(parser *state, node *call) {
    reader *line = state->line;
    word name;
    if (!accept_name(line, &name))
        return EXPECTED(line, "a tensor's name");
    if ((call->value = find_param(line->op, name)) < 0 && !is_known_name(line->op, name))
        return refuse_name(line, name, false);
    if (call->value < 0 || line->op->params[call->value].kind != KILN_TENSOR)
        return REFUSE(line, "%.*s is not a tensor", name.length, name.start);
    if (state->use == FOR_SHAPE && line->op->params[call->value].flags & KILN_OUT)
        return REFUSE(line, "a shape cannot depend on the output %.*s", name.length, name.start);
    if ((call->kind == STRIDE || call->kind == VECTOR) && !line->op->details[call->value].is_strided)
        return REFUSE(line, "%.*s reaches the kernel without gaps, unless it is declared strided",
                      name.length, name.start);
    return KILN_OK;
}

static kiln_status parse_call(parser *state, word name, const node **parsed) {
    const named_operation *function = functions;
    while (function->name && !word_is(name, function->name))
        function++;
    if (!function->name)
        return refuse_name(state->line, name, true);
    node call = {.kind = function->kind};
    const bool takes_tensor = call.kind <= STRIDE;
    KILN_TRY(takes_tensor ? parse_tensor(state, &call) : parse_choice(state, &call.operands[0]));
    if (call.kind >= SHAPE) {
        if (!accept(state->line, ","))
            return EXPECTED(state->line, takes_tensor ? "a comma and an axis" : "a comma");
        KILN_TRY(parse_choice(state, &call.operands[!takes_tensor]));
    }
    return accept(state->line, ")") ? make(state, call, parsed) : EXPECTED(state->line, ")");
}

static kiln_status parse_name(parser *state, word name, const node **parsed) {
    reader *line = state->line;
    node found;
    if (!look_up(line->op, name, &found))
        return refuse_name(line, name, false);
    const int32_t kind = found.kind == PARAMETER ? line->op->params[found.value].kind : KILN_INT;
    if (kind == KILN_TENSOR)
        return REFUSE(line, "%.*s is a tensor. Did you mean size(%.*s)?", name.length, name.start,
                      name.length, name.start);
    if (kind == KILN_FLOAT)
        return REFUSE(line, "%.*s is a float, and formulas take integers", name.length, name.start);
    if (kind == KILN_INTS) {
        found.kind = ITEM;
        if (!accept(line, "["))
            return REFUSE(line, "%.*s is a list. Did you mean %.*s[0]?", name.length, name.start, name.length,
                          name.start);
        KILN_TRY(parse_choice(state, &found.operands[0]));
        return accept(line, "]") ? make(state, found, parsed) : EXPECTED(line, "]");
    }
    if (state->use == FOR_SHAPE && found.kind >= TUNING)
        return REFUSE(line, "a shape can depend on the arguments alone, not on %.*s", name.length,
                      name.start);
    return make(state, found, parsed);
}

static kiln_status parse_term(parser *state, const node **parsed) {
    static const node zero = {.kind = NUMBER}, ones = {.kind = NUMBER, .value = -1};
    reader *line = state->line;
    node term = {.kind = NUMBER};
    word name;
    if (++state->terms > MAX_NODES)
        return REFUSE(line, "a formula may have at most %d terms", MAX_NODES);
    if (accept(line, "(")) {
        KILN_TRY(parse_choice(state, parsed));
        return accept(line, ")") ? KILN_OK : EXPECTED(line, ")");
    }
    if (accept_name(line, &name))
        return accept(line, "(") ? parse_call(state, name, parsed) : parse_name(state, name, parsed);
    if (accept_integer(line, &term.value))
        return make(state, term, parsed);
    const bool is_negation = accept(line, "-"), is_complement = !is_negation && accept(line, "~");
    if (!is_negation && !is_complement && !accept(line, "!"))
        return EXPECTED(line, "a name or an integer below 2^63");
    term = (node){is_negation     ? DIFFERENCE
                  : is_complement ? BIT_XOR
                                  : EQUAL,
                  0,
                  {is_complement ? &ones : &zero}};
    KILN_TRY(parse_term(state, &term.operands[1]));
    return make(state, term, parsed);
}

static kiln_status parse_operators(parser *state, int32_t level, const node **parsed) {
    KILN_TRY(parse_term(state, parsed));
    for (;;) {
        const named_operation *next = operators;
        while (next->name && (is_at_end(state->line) || !starts_with(state->line->at, next->name)))
            next++;
        if (!next->name || next->level < level)
            return KILN_OK;
        accept(state->line, next->name);
        node joined = {next->kind, 0, {*parsed}};
        KILN_TRY(parse_operators(state, next->level + 1, &joined.operands[1]));
        KILN_TRY(make(state, joined, parsed));
    }
}

static kiln_status parse_choice(parser *state, const node **parsed) {
    KILN_TRY(parse_operators(state, 1, parsed));
    if (!accept(state->line, "?"))
        return KILN_OK;
    node choice = {CHOICE, 0, {*parsed}};
    KILN_TRY(parse_choice(state, &choice.operands[1]));
    if (!accept(state->line, ":"))
        return EXPECTED(state->line, "a colon");
    KILN_TRY(parse_choice(state, &choice.operands[2]));
    return make(state, choice, parsed);
}

kiln_status parse_formula(reader *line, purpose use, formula *parsed) {
    is_at_end(line);
    word written = {line->at, 0};
    KILN_TRY(parse_choice(&(parser){line, use, 0}, &parsed->root));
    written.length = (int)(line->at - written.start);
    while (strchr(" \t", written.start[written.length - 1]))
        written.length--;
    parsed->origin = line->origin;
    return (parsed->text = keep_word(line, written)) != NULL ? KILN_OK : OUT_OF_MEMORY(line);
}
