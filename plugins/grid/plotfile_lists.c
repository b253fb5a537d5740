#include "plotfile_lists.h"

#include <stdlib.h>

#define MAX_LIST_BYTES ((int64_t)1 << 31)

/* After its first fault, a scanner gives only empty words and the lowest numbers allowed. */
typedef struct scanner {
    const char *at, *fault;
} scanner;

static void expect(scanner *in, bool is_found, const char *what) {
    if (!is_found && !in->fault)
        *in = (scanner){"", what};
}

static word scan_line(scanner *in, const char *what) {
    const word line = {in->at, (int)strcspn(in->at, "\r\n")};
    in->at += strcspn(in->at, "\n");
    const bool has_end = *in->at == '\n';
    in->at += has_end;
    expect(in, has_end, what);
    return line;
}

static word scan_word(scanner *in) {
    static const char separators[] = " \t\r\n(),";
    in->at += strspn(in->at, separators);
    const word found = {in->at, (int)strcspn(in->at, separators)};
    in->at += found.length;
    return found;
}

static int64_t scan_integer(scanner *in, int64_t low, int64_t high, const char *what) {
    int64_t number = 0;
    expect(in, word_to_integer(scan_word(in), &number) && number >= low && number <= high, what);
    return in->fault ? low : number;
}

static double scan_real(scanner *in, const char *what) {
    const word found = scan_word(in);
    text digits = TEXT_OF(64);
    double number = 0;
    text_add(&digits, "%.*s", found.length, found.start);
    expect(in, !digits.cut && parse_real(digits.start, &number), what);
    return number;
}

/* Gives its cells. */
static kiln_box scan_box(scanner *in, int64_t dimensions, int64_t *nodal) {
    kiln_box box = {{0}, {0}};
    *nodal = 0;
    for (int32_t n = 0; n < 2 * dimensions; n++)
        (n < dimensions ? box.lo : box.hi)[n % dimensions] =
            scan_integer(in, -MAX_INDEX, MAX_INDEX + 1, "a box's corners");
    for (int32_t axis = 0; axis < dimensions; axis++) {
        *nodal |= scan_integer(in, 0, 1, "a box's centring") << axis;
        box.hi[axis] -= has_axis(*nodal, axis);
    }
    expect(in, !is_empty(box), "a box with cells");
    return box;
}

/* A name that stays within the level's folder. */
static bool is_plain_name(word name) {
    return name.length > 0 && name.length <= MAX_NAME_BYTES &&
           (int)strcspn(name.start, "/\\:") >= name.length;
}

static kiln_status finish_scan(const kiln_call *call, const scanner *in, const path *file) {
    return in->fault ? fail_on_file(call, KILN_INVALID, file->text, "is damaged: it lacks %s", in->fault)
                     : KILN_OK;
}

static kiln_status load(const kiln_call *call, plot_lists *lists, int32_t which, path file) {
    text why = TEXT_OF(512);
    lists->files[which] = file;
    if (read_file(file.text, MAX_LIST_BYTES, &lists->contents[which], &why))
        return KILN_OK;
    if (which == HEADER)
        return fail_on_file(call, file_exists(file.text) ? KILN_FAILED : KILN_MISSING, file.text,
                            "cannot be read: %s", why.start);
    return fail_on_file(call, KILN_INVALID, file.text, "cannot be read, though %s leads to it: %s",
                        lists->files[HEADER].text, why.start);
}

/* Gives the name that the level's files start with. */
static kiln_status read_header(const kiln_call *call, plot_lists *lists, word *prefix) {
    scanner in = {lists->contents[HEADER].start, NULL};
    field_mesh *mesh = &lists->mesh;
    expect(&in, word_is(scan_line(&in, "a first line"), PLOT_VERSION), "the version, " PLOT_VERSION);
    lists->components = scan_integer(&in, 1, MAX_COMPONENTS, "the number of components");
    if ((lists->names = calloc((size_t)lists->components, sizeof *lists->names)) == NULL)
        return out_of_memory(call);
    scan_line(&in, "the components' names");
    for (int64_t n = 0; n < lists->components; n++)
        lists->names[n] = scan_line(&in, "the components' names");
    mesh->dimensions = scan_integer(&in, 1, 3, "the dimensions");
    lists->time = scan_real(&in, "the time");
    if (scan_integer(&in, 0, INT32_MAX, "the finest level"))
        return fail_on_file(call, KILN_INVALID, lists->files[HEADER].text,
                            "has refined levels, which a field cannot hold");
    for (int32_t axis = 0; axis < mesh->dimensions; axis++)
        lists->origin[axis] = scan_real(&in, "the domain's low corner");
    for (int32_t axis = 0; axis < mesh->dimensions; axis++)
        scan_real(&in, "the domain's high corner");
    mesh->domain = scan_box(&in, mesh->dimensions, &mesh->nodal);
    lists->step = scan_integer(&in, INT64_MIN, INT64_MAX, "the step");
    for (int32_t axis = 0; axis < 3; axis++)
        lists->spacing[axis] = axis < mesh->dimensions ? scan_real(&in, "the spacing") : 1;
    scan_integer(&in, 0, 2, "the kind of coordinates");
    scan_integer(&in, 0, 0, "the width of the boundary");
    scan_integer(&in, 0, 0, "the level's number");
    mesh->count = scan_integer(&in, 1, MAX_BOXES, "a number of boxes up to 2^20");
    for (int64_t n = 0; n < 2 + 2 * mesh->dimensions * mesh->count && !in.fault; n++)
        scan_real(&in, "the boxes' edges");
    const word name = scan_word(&in);
    const int folder = (int)strlen(LEVEL_FOLDER "/");
    expect(&in, starts_with(name.start, LEVEL_FOLDER "/"), "the name of its level's files");
    *prefix = in.fault ? name : (word){name.start + folder, name.length - folder};
    expect(&in, is_plain_name(*prefix), "the name of its level's files");
    scan_line(&in, "the end of its last line");
    return finish_scan(call, &in, &lists->files[HEADER]);
}

static kiln_status read_index(const kiln_call *call, plot_lists *lists) {
    scanner in = {lists->contents[INDEX].start, NULL};
    field_mesh *mesh = &lists->mesh;
    scan_integer(&in, 1, 1, "the version, 1");
    scan_integer(&in, 0, 1, "the way that it was written");
    scan_integer(&in, lists->components, lists->components, "the Header's number of components");
    scan_integer(&in, 0, 0, "a count of no ghost cells");
    scan_line(&in, "its boxes");
    scan_integer(&in, mesh->count, mesh->count, "the Header's number of boxes");
    scan_word(&in);
    for (int64_t n = 0; n < mesh->count && !in.fault; n++) {
        int64_t nodal;
        const kiln_box cells = lists->boxes[n].cells = scan_box(&in, mesh->dimensions, &nodal);
        expect(&in, is_same_box(kiln_box_intersect(cells, mesh->domain), cells), "boxes within the domain");
        expect(&in, !n || nodal == mesh->nodal, "one centring for all boxes");
        mesh->nodal = nodal;
    }
    scan_integer(&in, mesh->count, mesh->count, "a place for each box");
    for (int64_t n = 0; n < mesh->count && !in.fault; n++) {
        expect(&in, word_is(scan_word(&in), "FabOnDisk:"), "a place for each box");
        expect(&in, is_plain_name(lists->boxes[n].file = scan_word(&in)), "a box's file");
        lists->boxes[n].offset = scan_integer(&in, 0, INT64_MAX, "a box's offset");
    }
    return finish_scan(call, &in, &lists->files[INDEX]);
}

static kiln_status read_checksums(const kiln_call *call, plot_lists *lists) {
    scanner in = {lists->contents[CHECKSUMS].start, NULL};
    for (int32_t which = HEADER; which < CHECKSUMS; which++) {
        const uint64_t expected = (uint64_t)scan_integer(&in, 0, INT64_MAX, "a checksum");
        if (!in.fault &&
            expected != checksum_with(0, lists->contents[which].start, lists->contents[which].size) >> 1)
            return fail_on_file(call, KILN_INVALID, lists->files[which].text,
                                "is damaged: it does not match %s", lists->files[CHECKSUMS].text);
    }
    for (int64_t n = 0; n < lists->mesh.count; n++)
        lists->boxes[n].checksum = scan_integer(&in, 0, INT64_MAX, "a checksum for each box");
    return finish_scan(call, &in, &lists->files[CHECKSUMS]);
}

kiln_status read_lists(const kiln_call *call, const char *folder, plot_lists *lists) {
    word prefix = {0};
    memset(lists, 0, sizeof *lists);
    if (!*folder)
        return kiln_fail(call, KILN_INVALID, "a plotfile needs a folder's name");
    KILN_TRY(load(call, lists, HEADER, path_join(folder, "Header")));
    KILN_TRY(read_header(call, lists, &prefix));
    if ((lists->boxes = calloc((size_t)max64(lists->mesh.count, 1), sizeof *lists->boxes)) == NULL)
        return out_of_memory(call);
    KILN_TRY(load(call, lists, INDEX, level_file(folder, "%.*s" INDEX_SUFFIX, prefix.length, prefix.start)));
    const path checksums = level_file(folder, "%.*s" CHECKSUMS_SUFFIX, prefix.length, prefix.start);
    if (file_exists(checksums.text)) {
        KILN_TRY(load(call, lists, CHECKSUMS, checksums));
        KILN_TRY(read_checksums(call, lists));
    }
    return read_index(call, lists);
}

void free_lists(plot_lists *lists) {
    for (int32_t which = 0; which < LISTS; which++)
        free(lists->contents[which].start);
    free(lists->names);
    free(lists->boxes);
}
