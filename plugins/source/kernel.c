/* The lines of a manifest that name the kernel, its files and its arguments. */
#include "source.h"

#include "formats.h"

#include <stdlib.h>

#define CHECKED_SOURCE "kiln-checked.cu"

/* ---- Files ---- */

static kiln_status add_source(reader *line, const kiln_source **added) {
    text cause = TEXT_OF(2 * PATH_BYTES);
    *added = sources_add(&line->op->files, line->at, &cause);
    line->at += strlen(line->at);
    return *added ? KILN_OK : REFUSE(line, "%s", cause.start);
}

kiln_status read_source(reader *line) {
    if (line->op->source)
        return REFUSE(line, "source is given twice. Name further files with link");
    return add_source(line, &line->op->source);
}

kiln_status read_search_folder(reader *line) {
    source_set *files = &line->op->files;
    reader rest = *line;
    if (!(accept(&rest, "-I") || accept(&rest, "--include-path")) || (accept(&rest, "="), is_at_end(&rest)) ||
        os_is_absolute(rest.at))
        return KILN_OK;
    if (files->count)
        return REFUSE(line, "-I must come above source and link");
    if (files->search_count == MAX_SEARCHED)
        return REFUSE(line, "an op may have at most %d such folders", MAX_SEARCHED);
    text folder = TEXT_OF(PATH_BYTES);
    os_file_info info;
    text_add(&folder, "%s/", rest.at);
    if (!os_file_info_of(path_join(line->folder, rest.at).text, &info) || !info.is_folder)
        return REFUSE(line, "there is no folder %s in %s", rest.at, line->folder);
    line->at += strlen(line->at);
    return (files->search[files->search_count++] = arena_copy(line->memory, folder.start)) != NULL
               ? KILN_OK
               : OUT_OF_MEMORY(line);
}

kiln_status read_part(reader *line) {
    source_op *op = line->op;
    const path file = path_join(line->folder, line->at);
    text cause = TEXT_OF(256);
    bytes content;
    if (op->part_count == MAX_PARTS)
        return REFUSE(line, "an op may link at most %d files", MAX_PARTS);
    if (!read_file(file.text, MAX_PART_BYTES, &content, &cause))
        return REFUSE(line, "cannot read %s: %s", file.text, cause.start);
    kiln_part *part = &op->parts[op->part_count++];
    void *copy = arena_take(line->memory, content.size + 1);
    *part = (kiln_part)KILN_PART(format_of(content.start, content.size), keep_word(line, whole(line->at)),
                                 copy ? memcpy(copy, content.start, content.size) : NULL, content.size);
    free(content.start);
    if (!part->name || !part->data)
        return OUT_OF_MEMORY(line);
    if (part->format != KILN_CUDA_SOURCE) {
        line->at += strlen(line->at);
        return KILN_OK;
    }
    const kiln_source *source;
    KILN_TRY(add_source(line, &source));
    part->data = source->text;
    part->bytes = 0;
    return KILN_OK;
}

/* ---- Arguments ---- */

/* A parameter's name with nothing else before the next comma or bracket. */
static int32_t accept_lone_param(reader *line) {
    const char *start = line->at;
    word name;
    const int32_t param = accept_name(line, &name) ? find_param(line->op, name) : NO_PARAM;
    if (param >= 0 && !is_at_end(line) && strchr(",)", *line->at) && line->op->params[param].kind != KILN_INT)
        return param;
    line->at = start;
    return NO_PARAM;
}

static kiln_dtype accept_cast(reader *line) {
    const char *start = line->at;
    word name;
    const kiln_dtype type = accept_name(line, &name) ? kiln_dtype_named(name.start, (size_t)name.length) : 0;
    if (type && accept(line, "("))
        return type;
    line->at = start;
    return 0;
}

static kiln_status read_argument(reader *line, argument *into) {
    const kiln_dtype cast = accept_cast(line);
    const char *start = line->at;
    into->param = accept_lone_param(line);
    const int32_t kind = into->param == NO_PARAM ? KILN_INT : line->op->params[into->param].kind;
    into->type = cast                  ? cast
                 : kind == KILN_TENSOR ? 0
                 : kind == KILN_FLOAT  ? KILN_F32
                 : kind == KILN_BOOL   ? KILN_B8
                                       : KILN_I64;
    if (kind == KILN_INT || kind == KILN_BOOL) {
        line->at = start;
        into->param = NO_PARAM;
        KILN_TRY(parse_formula(line, FOR_LAUNCH, &into->value));
    }
    if (kind == KILN_TENSOR && line->op->details[into->param].global)
        return REFUSE(line, "%s stands for a global, so it is no argument",
                      line->op->params[into->param].name);
    const bool is_real = cast == KILN_F32 || cast == KILN_F64;
    if (cast &&
        (kind == KILN_TENSOR ||
         !(is_real || (kind != KILN_FLOAT && (cast == KILN_I32 || cast == KILN_I64 || cast == KILN_B8)))))
        return REFUSE(line,
                      "an integer can be passed as i32, i64, bool, f32 or f64, and a float as f32 or f64");
    return !cast || accept(line, ")") ? KILN_OK : EXPECTED(line, ")");
}

kiln_status read_kernel(reader *line) {
    source_op *op = line->op;
    word entry;
    if (op->kernel_origin)
        return REFUSE(line, "kernel is given twice. An op has one");
    op->kernel_origin = line->origin;
    if (!accept_name(line, &entry) || !accept(line, "("))
        return EXPECTED(line, "a call, such as scale(x, out, size(x)),");
    while (!accept(line, ")")) {
        if (op->argument_count && !accept(line, ","))
            return EXPECTED(line, "a comma or )");
        if (op->argument_count == MAX_ARGUMENTS)
            return REFUSE(line, "a kernel may have at most %d arguments", MAX_ARGUMENTS);
        KILN_TRY(read_argument(line, &op->arguments[op->argument_count++]));
    }
    return (op->kernel.entry = keep_word(line, entry)) != NULL ? KILN_OK : OUT_OF_MEMORY(line);
}

/* ---- The check of the kernel's signature ---- */

/* So that the compiler blames the manifest's line. Without its folder, cache keys stay the same anywhere. */
static void add_place(text *to, const source_op *op) {
    const char *colon = strrchr(op->kernel_origin, ':');
    path file = path_of(op->kernel_origin);
    file.text[colon - op->kernel_origin] = '\0';
    text_add(to, "#line %s ", colon + 1);
    text_add_literal(to, path_name(file.text));
    text_add(to, "\n");
}

static const char *type_wanted(kiln_dtype type) {
    return type == KILN_F32   ? "float"
           : type == KILN_F64 ? "double"
           : type == KILN_I32 ? "int"
           : type == KILN_I64 ? "a 64-bit integer. For an int, pass i32(...)"
                              : "bool";
}

static void add_argument_check(text *to, const source_op *op, int32_t index) {
    const argument *passed = &op->arguments[index];
    add_place(to, op);
    text_add(to, "static_assert(kiln_kernel::kiln_count != %d || kiln_is_%s<kiln_kernel::kiln_at<%d>, ",
             op->argument_count, passed->type ? "number" : "tensor", index);
    if (passed->type)
        text_add(to, "%u>, \"parameter %d of %s must be %s\");\n", passed->type, index + 1, op->kernel.entry,
                 type_wanted(passed->type));
    else
        text_add(to,
                 "K_%s>, \"parameter %d of %s must point to the dtype of %s, as element<K_%s> * does\");\n",
                 op->details[passed->param].constant, index + 1, op->kernel.entry,
                 op->params[passed->param].name, op->details[passed->param].constant);
}

static kiln_status add_checked_source(const reader *line) {
    source_op *op = line->op;
    const kiln_source *templates = source_sources;
    while (strcmp(templates->name, "source/signature.cuh") != 0)
        templates++;
    const size_t room =
        strlen(templates->text) + ((size_t)op->argument_count + 3) * (strlen(op->kernel.entry) + 1024);
    text made = {arena_take(line->memory, room), room, 0, false};
    if (!made.start)
        return OUT_OF_MEMORY(line);
    text_add(&made, "#include \"%s\"\n%s", op->source->name, templates->text);
    add_place(&made, op);
    text_add(&made, "typedef kiln_signature<decltype(%s)> kiln_kernel;\n", op->kernel.entry);
    add_place(&made, op);
    text_add(&made,
             "static_assert(kiln_kernel::kiln_count == %d, \"%s must have the %d parameters that this line "
             "passes\");\n",
             op->argument_count, op->kernel.entry, op->argument_count);
    for (int32_t i = 0; i < op->argument_count; i++)
        add_argument_check(&made, op, i);
    op->files.sources[op->files.count] = (kiln_source){CHECKED_SOURCE, made.start};
    op->kernel.file = CHECKED_SOURCE;
    return KILN_OK;
}

kiln_status finish_kernel(reader *line) {
    source_op *op = line->op;
    const char *missing = !op->source && !op->part_count ? "source"
                          : !op->kernel_origin           ? "kernel"
                          : !op->grid[0].root            ? "grid"
                          : !op->block[0].root           ? "block"
                                                         : NULL;
    if (missing)
        return REFUSE(line, "[%s] has no %s", op->name, missing);
    size_t room = 1;
    for (int32_t i = 0; i < op->constant_count; i++)
        room += strlen(op->constants[i]) + 1;
    text constants = {arena_take(line->memory, room), room, 0, false};
    if (!constants.start)
        return OUT_OF_MEMORY(line);
    for (int32_t i = 0; i < op->constant_count; i++)
        text_add(&constants, "%s ", op->constants[i]);
    op->options[op->option_count] = "--no-source-include"; /* or NVRTC would look in the working directory */
    op->kernel = (kiln_kernel)KILN_KERNEL(op->kernel.entry, NULL, op->files.sources, constants.start,
                                          op->options, op->part_count ? op->parts : NULL, op->link_options);
    return op->source ? add_checked_source(line) : KILN_OK;
}
