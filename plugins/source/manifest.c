/* Turns the sections and keys of a manifest into a plugin's descriptors. */
#include "source.h"

#include "ini_file.h"

#include <math.h>

enum { MAX_OPS = 256, MAX_CASES = 1024 };

typedef struct source_case {
    struct source_case *next;
    kiln_case about;
    uint32_t keys_seen;
} source_case;

/* Each list has the last first. */
typedef struct manifest {
    reader line;
    const kiln_source *files; /* in memory */
    char section[64];
    bool is_in_case;
    source_case *cases;
    int32_t op_count, case_count;
} manifest;

static kiln_status refuse_key(const reader *line, word key, const char *const *known, int32_t count) {
    text misspelt = TEXT_OF(256), hint = TEXT_OF(128);
    text_add(&misspelt, "%.*s", key.length, key.start);
    guess meant = {.misspelt = misspelt.start};
    for (int32_t i = 0; i < count; i++)
        guess_offer(&meant, known[i]);
    text_add_guess(&hint, &meant);
    return REFUSE(line, "unknown key \"%s\".%s", misspelt.start, hint.start);
}

static kiln_status read_text(reader *line, const char **into) {
    if (*into)
        return REFUSE(line, "this is given twice");
    *into = keep_word(line, whole(line->at));
    line->at += strlen(line->at);
    return *into ? KILN_OK : OUT_OF_MEMORY(line);
}

static kiln_status read_truth(reader *line, bool *truth) {
    const word value = lowered(whole(line->at), &TEXT_OF(8));
    *truth = word_is(value, "true");
    if (!*truth && !word_is(value, "false"))
        return EXPECTED(line, "true or false");
    line->at += value.length;
    return KILN_OK;
}

/* ---- Ops ---- */

static kiln_status read_formulas(reader *line, formula *into, int32_t max_count) {
    if (into->root)
        return REFUSE(line, "this is given twice");
    KILN_TRY(parse_formula(line, FOR_LAUNCH, into));
    for (int32_t i = 1; i < max_count && accept(line, ","); i++)
        KILN_TRY(parse_formula(line, FOR_LAUNCH, &into[i]));
    return KILN_OK;
}

static kiln_status read_option(reader *line, const char **list, int32_t *count) {
    /* The compiler would take the second for part of the macro. */
    if (starts_with(line->at, "-D") &&
        (strstr(line->at, " -D") || strstr(line->at, " --") || strstr(line->at, " -use")))
        return REFUSE(line, "%s holds several options. Give each by itself", line->at);
    if (*count == MAX_OPTIONS)
        return REFUSE(line, "an op may have at most %d such options", MAX_OPTIONS);
    return read_text(line, &list[(*count)++]);
}

static kiln_status read_doc(reader *line, word name) {
    source_op *op = line->op;
    const int32_t param = find_param(op, name), key = find_tuning(op, name);
    if (name.length && param < 0 && key < 0)
        return REFUSE(line, "no parameter or tuning key above this line is named %.*s", name.length,
                      name.start);
    return read_text(line, param >= 0 ? &op->params[param].doc : key >= 0 ? &op->tuning[key].doc : &op->doc);
}

static kiln_status read_op_key(reader *line, word key, word name) {
    /* clang-format off */
    enum {
        INPUT_KEY, OUTPUT_KEY, INOUT_KEY, SCRATCH_KEY, INT_KEY, INTS_KEY, FLOAT_KEY, BOOL_KEY, TUNING_KEY, CONSTANT_KEY,
        DOC_KEY, REQUIRE_KEY, INCLUDE_KEY, SOURCE_KEY, LINK_KEY, NVRTC_KEY, NVJITLINK_KEY,
        KERNEL_KEY, GRID_KEY, BLOCK_KEY, SHARED_KEY, WHEN_KEY, EARLY_KEY
    };
    static const char *const keys[] = {
        "input", "output", "inout", "scratch", "int", "ints", "float", "bool", "tuning", "constant",
        "doc", "require", "include", "source", "link", "nvrtc", "nvjitlink",
        "kernel", "grid", "block", "shared", "when", "early"};
    /* clang-format on */
    source_op *op = line->op;
    const int32_t which = find_name(keys, COUNT_OF(keys), key);
    if (which < 0)
        return refuse_key(line, key, keys, COUNT_OF(keys));
    if (which != DOC_KEY && (which < DOC_KEY) != (name.length > 0))
        return REFUSE(line, "expected \"%s%s = ...\"", keys[which], name.length ? "" : " NAME");
    launch *current = current_launch(line);
    if (!current)
        return OUT_OF_MEMORY(line);
    switch (which) {
    case INPUT_KEY:
    case OUTPUT_KEY:
    case INOUT_KEY:
        return declare_tensor(line, name,
                              which == OUTPUT_KEY  ? KILN_OUT
                              : which == INOUT_KEY ? KILN_INOUT
                                                   : 0);
    case SCRATCH_KEY:
        return declare_scratch(line, name);
    case INT_KEY:
    case INTS_KEY:
    case FLOAT_KEY:
    case BOOL_KEY:
        return declare_number(line, name,
                              which == INT_KEY     ? KILN_INT
                              : which == INTS_KEY  ? KILN_INTS
                              : which == FLOAT_KEY ? KILN_FLOAT
                                                   : KILN_BOOL);
    case TUNING_KEY:
        return declare_tuning(line, name);
    case CONSTANT_KEY:
        return declare_constant(line, name);
    case DOC_KEY:
        return read_doc(line, name);
    case REQUIRE_KEY:
        return declare_requirement(line);
    case INCLUDE_KEY:
        return read_include_folder(line);
    case SOURCE_KEY:
        return read_source(line);
    case LINK_KEY:
        return read_part(line);
    case KERNEL_KEY:
        return read_kernel(line);
    case GRID_KEY:
        return read_formulas(line, current->grid, 3);
    case BLOCK_KEY:
        return read_formulas(line, current->block, 3);
    case SHARED_KEY:
        return read_formulas(line, &current->shared, 1);
    case WHEN_KEY:
        return read_formulas(line, &current->condition, 1);
    case EARLY_KEY:
        return read_truth(line, &current->uses_pdl);
    case NVRTC_KEY:
        KILN_TRY(read_search_option(line));
        return is_at_end(line) ? KILN_OK : read_option(line, op->options, &op->option_count);
    default:
        return read_option(line, op->link_options, &op->link_option_count);
    }
}

static kiln_status begin_op(manifest *into, word name) {
    reader *line = &into->line;
    if (!is_lower_name(name, "_.") || !memchr(name.start, '.', (size_t)name.length))
        return REFUSE(line, "expected [family.op], of at most 40 characters, or [case NAME], not [%s]",
                      into->section);
    for (const source_op *each = line->op; each; each = each->next)
        if (word_is(name, each->name))
            return REFUSE(line, "[%s] is given twice", each->name);
    if (++into->op_count > MAX_OPS)
        return REFUSE(line, "a manifest may have at most %d ops", MAX_OPS);
    source_op *added = arena_take(line->memory, sizeof *added);
    if (!added || (added->name = keep_word(line, name)) == NULL)
        return OUT_OF_MEMORY(line);
    added->next = line->op;
    added->origin = line->origin;
    added->files.memory = line->memory;
    added->files.folder = line->folder;
    added->files.in_memory = into->files;
    line->op = added;
    return KILN_OK;
}

/* ---- Cases ---- */

static kiln_status read_amount(reader *line, double *amount) {
    if (!parse_real(line->at, amount) || !isfinite(*amount) || *amount < 0)
        return EXPECTED(line, "a number of 0 or more");
    line->at += strlen(line->at);
    return KILN_OK;
}

static kiln_status read_case_key(reader *line, word key, source_case *into) {
    enum { ARGUMENTS, EXPECT, REFERENCE, TOLERANCE, BYTES, FLOPS, BENCHMARK, ATOMICS };
    static const char *const keys[] = {"arguments", "expect", "reference", "tolerance",
                                       "bytes",     "flops",  "benchmark", "atomics"};
    kiln_case *about = &into->about;
    const char **texts[] = {&about->arguments, &about->expected, &about->reference};
    double *amounts[] = {&about->tolerance, &about->bytes, &about->flops};
    const int32_t which = find_name(keys, COUNT_OF(keys), key);
    bool is_set;
    if (which < 0)
        return refuse_key(line, key, keys, COUNT_OF(keys));
    if (into->keys_seen >> which & 1)
        return REFUSE(line, "this is given twice");
    into->keys_seen |= 1u << which;
    if (which < BENCHMARK)
        return which < TOLERANCE ? read_text(line, texts[which])
                                 : read_amount(line, amounts[which - TOLERANCE]);
    KILN_TRY(read_truth(line, &is_set));
    about->flags |= !is_set ? 0 : which == ATOMICS ? KILN_FLOAT_ATOMICS : KILN_BENCHMARK;
    return KILN_OK;
}

static kiln_status begin_case(manifest *into, word name) {
    const reader *line = &into->line;
    if (!line->op)
        return REFUSE(line, "a case must follow its op");
    for (const source_case *each = into->cases; each && each->about.op == line->op->name; each = each->next)
        if (word_is(name, each->about.name))
            return REFUSE(line, "%s has a case named %s already", line->op->name, each->about.name);
    if (++into->case_count > MAX_CASES)
        return REFUSE(line, "a manifest may have at most %d cases", MAX_CASES);
    source_case *added = arena_take(line->memory, sizeof *added);
    if (!added)
        return OUT_OF_MEMORY(line);
    *added = (source_case){into->cases,
                           KILN_CASE(line->op->name, keep_word(line, name), .tolerance = 1e-5,
                                     .folder = line->folder[0] ? line->folder : NULL, .origin = line->origin),
                           0};
    into->cases = added;
    return added->about.name ? KILN_OK : OUT_OF_MEMORY(line);
}

/* ---- Sections ---- */

static kiln_status end_section(const manifest *read) {
    reader first = read->line;
    if (!first.op)
        return KILN_OK;
    first.origin = read->is_in_case ? read->cases->about.origin : first.op->origin;
    if (!read->is_in_case)
        return finish_kernels(&first);
    return read->cases->about.arguments ? KILN_OK : REFUSE(&first, "[%s] has no arguments", read->section);
}

static kiln_status begin_section(manifest *into, const char *section) {
    const char *cursor = section;
    text buffer = TEXT_OF(sizeof into->section);
    word first = whole(""), second, third;
    KILN_TRY(end_section(into));
    snprintf(into->section, sizeof into->section, "%s", section);
    next_word(&cursor, &first);
    const bool has_second = next_word(&cursor, &second);
    first = lowered(first, &buffer);
    into->is_in_case = word_is(first, "case") && has_second && !next_word(&cursor, &third);
    return into->is_in_case ? begin_case(into, second) : begin_op(into, has_second ? whole(section) : first);
}

static kiln_status read_value(manifest *into, word key, word name, const ini_line *given) {
    reader *line = &into->line;
    line->at = given->value;
    if (is_at_end(line))
        return REFUSE(line, "\"%s\" has no value", given->key);
    KILN_TRY(into->is_in_case ? read_case_key(line, key, into->cases) : read_op_key(line, key, name));
    return is_at_end(line) ? KILN_OK : REFUSE(line, "unexpected \"%s\"", line->at);
}

static kiln_status read_line(void *user, const ini_line *given) {
    manifest *into = user;
    reader *line = &into->line;
    text buffer = TEXT_OF(256);
    word name = whole("");
    if ((line->origin = arena_copy(line->memory, given->origin)) == NULL) {
        line->origin = given->file;
        return OUT_OF_MEMORY(line);
    }
    if (!given->key)
        return begin_section(into, given->section);
    if (!line->op)
        return REFUSE(line, "\"%s\" must come after a section such as [family.op]", given->key);
    word key = whole(given->key);
    reader names = *line;
    names.at = given->key;
    bool is_sound =
        into->is_in_case || (accept_name(&names, &key) && (is_at_end(&names) || accept_name(&names, &name)));
    key = lowered(key, &buffer);
    /* "input a, b = ..." stands for one line for each name. */
    while (is_sound && (into->is_in_case || is_at_end(&names) || *names.at == ',')) {
        KILN_TRY(read_value(into, key, name, given));
        if (into->is_in_case || is_at_end(&names))
            return KILN_OK;
        is_sound = accept(&names, ",") && accept_name(&names, &name);
    }
    return REFUSE(line, "expected a key, or a key and a name, or names with commas, not \"%s\"", given->key);
}

/* ---- The plugin ---- */

static const char *provider_name(const reader *line, const char *op) {
    text name = TEXT_OF(64);
    const int family = (int)strcspn(op, ".");
    text_add(&name, "%.*s.cuda", family < 35 ? family : 35, op);
    return keep_word(line, whole(name.start));
}

static kiln_status describe_plugin(const manifest *read, const char *name, const kiln_plugin **plugin) {
    const reader *line = &read->line;
    kiln_plugin *made = arena_take(line->memory, sizeof *made);
    kiln_schema *ops = arena_take(line->memory, ((size_t)read->op_count + 1) * sizeof *ops);
    kiln_provider *providers = arena_take(line->memory, ((size_t)read->op_count + 1) * sizeof *providers);
    kiln_case *cases = arena_take(line->memory, ((size_t)read->case_count + 1) * sizeof *cases);
    if (!made || !ops || !providers || !cases)
        return OUT_OF_MEMORY(line);
    int32_t at = read->op_count;
    for (source_op *op = line->op; op; op = op->next) {
        ops[--at] =
            (kiln_schema)KILN_SCHEMA(op->name, op->doc, op->params, check_input_axes, describe_output, op);
        providers[at] = (kiln_provider)KILN_PROVIDER(op->name, provider_name(line, op->name), KILN_CUDA,
                                                     run_kernels, op->tuning, .user = op);
        if (!providers[at].name)
            return OUT_OF_MEMORY(line);
    }
    at = read->case_count;
    for (const source_case *each = read->cases; each; each = each->next)
        cases[--at] = each->about;
    *made = (kiln_plugin)KILN_PLUGIN(name, ops, providers, cases);
    *plugin = made;
    return KILN_OK;
}

kiln_status read_manifest_from(const manifest_input *input, arena *memory, const kiln_plugin **plugin,
                               text *why) {
    const char *file = input->file;
    manifest read = {.line = {memory, arena_copy(memory, input->folder), file, .why = why},
                     .files = input->files};
    const char *base = path_name(file);
    char *name = keep_word(&read.line, (word){base, (int)(strlen(base) - strlen(MANIFEST_SUFFIX))});
    if (!name || !read.line.folder)
        return OUT_OF_MEMORY(&read.line);
    lower_case(name);
    if (!is_lower_name(whole(name), "_-"))
        return REFUSE(&read.line,
                      "its name must be a letter, then letters, digits, _ and -, before " MANIFEST_SUFFIX);
    KILN_TRY(input->content ? ini_text_read(file, input->content, read_line, &read, why)
                            : ini_file_read(file, read_line, &read, why));
    if (!read.op_count)
        return REFUSE(&read.line, "it describes no op");
    KILN_TRY(end_section(&read));
    return describe_plugin(&read, name, plugin);
}

kiln_status read_manifest(const char *file, arena *memory, const kiln_plugin **plugin, text *why) {
    const path folder = path_parent(file);
    return read_manifest_from(&(manifest_input){file, NULL, folder.text[0] ? folder.text : ".", NULL}, memory,
                              plugin, why);
}
