/* The lines of a manifest that name files and folders. */
#include "source.h"

#include "formats.h"

#include <stdlib.h>

static kiln_status add_source(reader *line, const kiln_source **added) {
    text cause = TEXT_OF(2 * PATH_BYTES);
    *added = sources_add(&line->op->files, line->at, &cause);
    line->at += strlen(line->at);
    return *added ? KILN_OK : REFUSE(line, "%s", cause.start);
}

/* The first may come below its kernel's line. */
kiln_status read_source(reader *line) {
    source_op *op = line->op;
    launch *first = op->launches[0];
    if (op->unused_source_origin)
        return REFUSE(line, "source is given twice with no kernel between. Name further files with link");
    KILN_TRY(add_source(line, &op->source));
    if (op->launch_count == 1 && first->name && !first->source)
        first->source = op->source;
    else
        op->unused_source_origin = line->origin;
    return KILN_OK;
}

static kiln_status add_folder(reader *line, const char *name, const char *key) {
    source_set *files = &line->op->files;
    text folder = TEXT_OF(PATH_BYTES);
    os_file_info info;
    if (files->count)
        return REFUSE(line, "%s must come above source and link", key);
    if (files->search_count == MAX_SEARCHED)
        return REFUSE(line, "an op may have at most %d such folders", MAX_SEARCHED);
    text_add(&folder, "%s/", name);
    if (line->folder[0] && (!os_file_info_of(path_join(line->folder, name).text, &info) || !info.is_folder))
        return REFUSE(line, "there is no folder %s in %s", name, line->folder);
    line->at += strlen(line->at);
    return (files->search[files->search_count++] = arena_copy(line->memory, folder.start)) != NULL
               ? KILN_OK
               : OUT_OF_MEMORY(line);
}

kiln_status read_include_folder(reader *line) {
    return add_folder(line, line->at, "include");
}

kiln_status read_search_option(reader *line) {
    reader rest = *line;
    const bool names_folder =
        (accept(&rest, "-I") || accept(&rest, "--include-path")) && (accept(&rest, "="), !is_at_end(&rest));
    if (names_folder && !os_is_absolute(rest.at))
        return add_folder(line, rest.at, "-I");
    line->op->has_unread_headers |=
        rest.at != line->at || accept(&rest, "-include") || accept(&rest, "--pre-include");
    return KILN_OK;
}

static kiln_status add_source_part(reader *line, kiln_part *part) {
    const kiln_source *source;
    text directive = TEXT_OF(64);
    KILN_TRY(add_source(line, &source));
    text_add(&directive, "#include <%s>\n", source->name);
    *part = (kiln_part)KILN_PART(KILN_CUDA_SOURCE, part->name, keep_word(line, whole(directive.start)));
    return part->data ? KILN_OK : OUT_OF_MEMORY(line);
}

kiln_status read_part(reader *line) {
    source_op *op = line->op;
    const kiln_source *given = sources_in_memory(&op->files, line->at);
    const path file = path_join(line->folder, line->at);
    text cause = TEXT_OF(256);
    bytes read = {0};
    if (op->part_count == MAX_PARTS)
        return REFUSE(line, "an op may link at most %d files", MAX_PARTS);
    if (!given && !read_file(file.text, MAX_PART_BYTES, &read, &cause))
        return REFUSE(line, "cannot read %s: %s", file.text[0] ? file.text : line->at, cause.start);
    const char *content = given ? given->text : read.start;
    const size_t size = given ? strlen(content) : read.size;
    kiln_part *part = &op->parts[op->part_count++];
    void *copy = arena_take(line->memory, size + 1);
    *part = (kiln_part)KILN_PART(format_of(content, size), keep_word(line, whole(line->at)),
                                 copy ? memcpy(copy, content, size) : NULL, size);
    free(read.start);
    if (!part->name || !part->data)
        return OUT_OF_MEMORY(line);
    if (part->format == KILN_CUDA_SOURCE)
        return add_source_part(line, part);
    line->at += strlen(line->at);
    return KILN_OK;
}
