/* grid.write_plotfile. Each rank writes its boxes to a file of its own, and rank 0 then the files that list
 * them.
 *
 * A plotfile is whatever its Header leads to, and renaming a file is the one step that cannot be left half
 * done. So no file that the Header leads to is ever written, and the Header is replaced by a rename. */
#include "plotfile.h"

#include "grid/walls.h"

#include <stdlib.h>

/* `extremes` has the minimum of each component, and then the maxima. */
typedef struct box_record {
    int64_t offset;
    uint64_t checksum;
    double extremes[];
} box_record;

typedef struct writer {
    const kiln_call *call;
    write_args args;
    kiln_communicator *ranks;
    field cells, copy;
    const field_mesh *mesh;
    double origin[3], spacing[3];
    char tag[16]; /* ends the names of data files that stand beside those of an earlier plotfile */
    size_t record_bytes;
    void *own_records, *records;
} writer;

static box_record *record_at(const writer *out, void *records, int64_t number) {
    return (box_record *)((char *)records + (size_t)number * out->record_bytes);
}

/* ---- Arguments ---- */

static kiln_status check_names(const kiln_call *call, const char *names, int64_t components) {
    int64_t count = 0;
    word name, earlier;
    for (const char *rest = names; count <= components && next_word(&rest, &name); count++) {
        for (int at = 0; at < name.length; at++)
            if (at == MAX_NAME_BYTES || (unsigned char)name.start[at] < ' ')
                return kiln_fail(call, KILN_INVALID,
                                 "a name may have at most %d bytes, and no control character",
                                 MAX_NAME_BYTES);
        for (const char *before = names; next_word(&before, &earlier) && earlier.start < name.start;)
            if (is_same_word(earlier, name))
                return kiln_fail(call, KILN_INVALID, "two components are named %.*s", name.length,
                                 name.start);
    }
    if (count != components)
        return kiln_fail(call, KILN_INVALID, "names needs one word for each of %" PRId64 " components",
                         components);
    return KILN_OK;
}

static kiln_status read_arguments(writer *out) {
    const kiln_call *call = out->call;
    const write_args *args = &out->args;
    KILN_TRY(read_plotted_field(call, args->data, args->layout, &out->cells));
    out->mesh = &out->cells.layout.head->mesh;
    out->record_bytes = sizeof(box_record) + 2 * (size_t)out->cells.components * sizeof(double);
    KILN_TRY(check_names(call, args->names, out->cells.components));
    KILN_TRY(read_spacing(call, args->spacing, out->mesh->dimensions, out->spacing));
    if (args->origin.kind != KILN_NONE && args->origin.count != sizeof out->origin)
        return kiln_fail(call, KILN_INVALID, "origin must hold three doubles");
    if (args->origin.kind != KILN_NONE)
        memcpy(out->origin, args->origin.as.bytes, (size_t)out->mesh->dimensions * sizeof(double));
    if (!isfinite(args->time) || !isfinite(out->origin[0] + out->origin[1] + out->origin[2]))
        return kiln_fail(call, KILN_INVALID, "the time and the origin must be finite");
    if (!*args->folder || !out->cells.components)
        return kiln_fail(call, KILN_INVALID, "a plotfile needs a folder's name, and a component");
    for (int32_t axis = (int32_t)out->mesh->dimensions; axis < 3; axis++)
        if (out->mesh->domain.lo[axis] || out->mesh->domain.hi[axis])
            return kiln_fail(call, KILN_UNSUPPORTED,
                             "the mesh has %" PRId64 " dimensions, so %c must run from 0 to 0",
                             out->mesh->dimensions, "ijk"[axis]);
    return find_ranks(call, args->communicator, out->mesh, &out->ranks);
}

/* ---- Files ---- */

static kiln_status cannot_write(const writer *out, const char *file) {
    return fail_on_file(out->call, KILN_FAILED, *file ? file : out->args.folder, "cannot be written: %s",
                        os_error().text);
}

static kiln_status finish_file(const writer *out, const char *file, FILE *stream, bool is_written) {
    const kiln_status status = is_written && os_sync(stream) ? KILN_OK : cannot_write(out, file);
    return stream && fclose(stream) != 0 && status == KILN_OK ? cannot_write(out, file) : status;
}

static kiln_status write_text(const writer *out, path file, const text *content) {
    FILE *stream = os_open(file.text, "wb");
    return finish_file(out, file.text, stream,
                       stream && fwrite(content->start, content->length, 1, stream) == 1);
}

/* Makes the names in a folder outlast a loss of power, on systems that let a folder be opened. */
static void sync_folder(const char *folder) {
    FILE *stream = os_open(folder, "rb");
    if (stream) {
        os_sync(stream);
        fclose(stream);
    }
}

/* Removes the files of earlier writes, whole or interrupted. With no tag, that is every data file. */
static void remove_if_stale(void *user, const char *name) {
    const writer *out = user;
    if (starts_with(name, "Cell.") ||
        (starts_with(name, "Cell_D_") && !(*out->tag && ends_with(name, out->tag))))
        os_remove(level_file(out->args.folder, "%s", name).text);
}

static void remove_stale_files(writer *out) {
    os_list(path_join(out->args.folder, LEVEL_FOLDER).text, remove_if_stale, out);
}

/* Gives a number other than 0 if there is an earlier plotfile. */
static kiln_status prepare_folder(writer *out, uint64_t *tag) {
    const char *folder = out->args.folder;
    const path level = path_join(folder, LEVEL_FOLDER);
    *tag = file_exists(path_join(folder, "Header").text) ? os_random() | 1 : 0;
    if (*tag && !file_exists(level.text))
        return fail_on_file(out->call, KILN_INVALID, folder,
                            "has a file named Header, but is not a plotfile");
    if (!*tag)
        remove_stale_files(out);
    return make_folders(level.text, OS_USUAL) ? KILN_OK : cannot_write(out, folder);
}

static kiln_status choose_tag(writer *out) {
    uint64_t tag = 0;
    void *tags;
    KILN_TRY(agree(out->call, out->ranks, out->mesh->rank ? KILN_OK : prepare_folder(out, &tag)));
    KILN_TRY(allgather(out->call, out->ranks, &tag, sizeof tag, &tags));
    if (*(uint64_t *)tags)
        snprintf(out->tag, sizeof out->tag, ".%012" PRIx64, *(uint64_t *)tags >> 16);
    free(tags);
    return KILN_OK;
}

/* ---- The values ---- */

#define DATA_NAME "Cell_D_%05d%s"

static path data_file(const writer *out) {
    return level_file(out->args.folder, DATA_NAME, (int)out->mesh->rank, out->tag);
}

static bool write_component(const writer *out, FILE *stream, int64_t part, int64_t component,
                            box_record *record) {
    const kiln_box points = valid_box(&out->cells.layout, part);
    const int64_t length = kiln_box_length(points, 0), rows = kiln_box_length(points, 1);
    const size_t size = (size_t)(length * out->mesh->element_bytes);
    double lowest = DBL_MAX, highest = -DBL_MAX;
    for (int64_t n = 0; n < rows * kiln_box_length(points, 2); n++) {
        const char *row =
            point_in(&out->copy, part, component,
                     (int64_t[]){points.lo[0], points.lo[1] + n % rows, points.lo[2] + n / rows});
        for (int64_t i = 0; i < length; i++) {
            const double value = load_real(row, out->mesh->element_bytes == 8, i);
            lowest = value < lowest && value >= -DBL_MAX ? value : lowest;
            highest = value > highest && value <= DBL_MAX ? value : highest;
        }
        record->checksum = checksum_with(record->checksum, row, size);
        if (fwrite(row, size, 1, stream) != 1)
            return false;
    }
    record->extremes[component] = lowest;
    record->extremes[out->cells.components + component] = highest;
    return true;
}

static bool write_boxes(const writer *out, FILE *stream) {
    int64_t offset = 0;
    for (int64_t n = 0; n < out->mesh->count; n++) {
        const mesh_box *box = &out->cells.layout.host.boxes[n];
        if (box->owner != out->mesh->rank)
            continue;
        box_record *record = record_at(out, out->own_records, box->part);
        text line = TEXT_OF(FAB_LINE_BYTES);
        text_add_fab_line(&line, out->mesh, box->cells, out->cells.components);
        if (fputs(line.start, stream) < 0)
            return false;
        for (int64_t component = 0; component < out->cells.components; component++)
            if (!write_component(out, stream, box->part, component, record))
                return false;
        record->offset = offset;
        offset += (int64_t)line.length + kiln_box_cells(points_of(out->mesh, box->cells)) *
                                             out->cells.components * out->mesh->element_bytes;
    }
    return true;
}

static kiln_status write_values(writer *out) {
    const int64_t boxes = out->cells.layout.head->box_count;
    if (!boxes)
        return KILN_OK;
    if ((out->own_records = calloc((size_t)boxes, out->record_bytes)) == NULL)
        return out_of_memory(out->call);
    KILN_TRY(fetch_field(out->call, &out->cells, &out->copy));
    const path file = data_file(out);
    FILE *stream = os_open(file.text, "wb");
    return finish_file(out, file.text, stream, stream && write_boxes(out, stream));
}

/* ---- The lists ---- */

static void add_real(text *to, double value, const char *after) {
    text_add_real(to, value);
    text_add(to, "%s", after);
}

static double edge_at(const writer *out, int32_t axis, int64_t index) {
    return out->origin[axis] + (double)(index - out->mesh->domain.lo[axis]) * out->spacing[axis];
}

static void add_header(const writer *out, text *to, const char *prefix) {
    const field_mesh *mesh = out->mesh;
    const int32_t last = (int32_t)mesh->dimensions - 1;
    word name;
    text_add(to, PLOT_VERSION "\n%" PRId64 "\n", out->cells.components);
    for (const char *rest = out->args.names; next_word(&rest, &name);)
        text_add(to, "%.*s\n", name.length, name.start);
    text_add(to, "%d\n", last + 1);
    add_real(to, out->args.time, "\n0\n"); /* the finest level */
    for (int32_t axis = 0; axis <= last; axis++)
        add_real(to, out->origin[axis], axis < last ? " " : "\n");
    for (int32_t axis = 0; axis <= last; axis++)
        add_real(to, edge_at(out, axis, mesh->domain.hi[axis] + 1),
                 axis < last ? " " : "\n\n"); /* no ratios of refinement */
    text_add_box(to, &(field_mesh){.dimensions = mesh->dimensions}, mesh->domain);
    text_add(to, "\n%" PRId64 "\n", out->args.step);
    for (int32_t axis = 0; axis <= last; axis++)
        add_real(to, out->spacing[axis], axis < last ? " " : "\n");
    text_add(to, "0\n0\n0 %" PRId64 " ", mesh->count); /* Cartesian, with no boundary cells; level 0 */
    add_real(to, out->args.time, "\n");
    text_add(to, "%" PRId64 "\n", out->args.step);
    for (int64_t n = 0; n < mesh->count; n++) {
        const kiln_box *cells = &out->cells.layout.host.boxes[n].cells;
        for (int32_t axis = 0; axis <= last; axis++) {
            add_real(to, edge_at(out, axis, cells->lo[axis]), " ");
            add_real(to, edge_at(out, axis, cells->hi[axis] + 1), "\n");
        }
    }
    text_add(to, LEVEL_FOLDER "/%s\n", prefix);
}

static void add_index(const writer *out, text *to) {
    const mesh_box *boxes = out->cells.layout.host.boxes;
    const int64_t count = out->mesh->count, components = out->cells.components;
    text_add(to, "1\n1\n%" PRId64 "\n0\n(%" PRId64 " 0\n", components,
             count); /* version 1, in shared files, no ghosts */
    for (int64_t n = 0; n < count; n++) {
        text_add_box(to, out->mesh, boxes[n].cells);
        text_add(to, "\n");
    }
    text_add(to, ")\n%" PRId64 "\n", count);
    for (int64_t n = 0; n < count; n++)
        text_add(to, "FabOnDisk: " DATA_NAME " %" PRId64 "\n", boxes[n].owner, out->tag,
                 record_at(out, out->records, n)->offset);
    for (int64_t first = 0; first < 2 * components; first += components) {
        text_add(to, "\n%" PRId64 ",%" PRId64 "\n", count, components);
        for (int64_t n = 0; n < count * components; n++)
            add_real(to, record_at(out, out->records, n / components)->extremes[first + n % components],
                     (n + 1) % components ? "," : ",\n");
    }
    text_add(to, "\n");
}

/* Writes the level's lists under this name, and turns the Header to them. `room` is an empty text. */
static kiln_status commit(const writer *out, const char *prefix, text room) {
    const char *folder = out->args.folder;
    const path header = path_join(folder, "Header"), draft = path_join(folder, "Header" TEMPORARY_SUFFIX);
    text content = room;
    add_header(out, &content, prefix);
    const uint64_t of_header = checksum_with(0, content.start, content.length);
    KILN_TRY(write_text(out, draft, &content));
    content = room;
    add_index(out, &content);
    const uint64_t of_index = checksum_with(0, content.start, content.length);
    KILN_TRY(write_text(out, level_file(folder, "%s" INDEX_SUFFIX, prefix), &content));
    content = room;
    text_add(&content, "%" PRIu64 "\n%" PRIu64 "\n", of_header >> 1, of_index >> 1);
    for (int64_t n = 0; n < out->mesh->count; n++)
        text_add(&content, "%" PRIu64 "\n", record_at(out, out->records, n)->checksum >> 1);
    KILN_TRY(write_text(out, level_file(folder, "%s" CHECKSUMS_SUFFIX, prefix), &content));
    sync_folder(path_join(folder, LEVEL_FOLDER).text);
    if (!os_rename(draft.text, header.text))
        return cannot_write(out, header.text);
    sync_folder(folder);
    return KILN_OK;
}

/* Some readers look for Cell_H whatever the Header says, so a plotfile that replaces another commits twice.
 */
static kiln_status write_lists(writer *out) {
    const size_t components = (size_t)out->cells.components;
    text room = {.capacity = 1024 + components * (MAX_NAME_BYTES + 1) +
                             (size_t)out->mesh->count * (256 + 56 * components)};
    char interim[32];
    if ((room.start = malloc(room.capacity)) == NULL)
        return out_of_memory(out->call);
    snprintf(interim, sizeof interim, "Cell%s", out->tag);
    kiln_status status = *out->tag ? commit(out, interim, room) : KILN_OK;
    if (status == KILN_OK)
        status = commit(out, "Cell", room);
    if (status == KILN_OK && *out->tag)
        remove_stale_files(out);
    free(room.start);
    return status;
}

static kiln_status write_all(writer *out) {
    KILN_TRY(read_arguments(out));
    if (is_preparing(out->call))
        return KILN_OK;
    KILN_TRY(check_same_plotfile(out->call, out->ranks, out->args.folder, out->args.names));
    KILN_TRY(choose_tag(out));
    const kiln_status status = agree(out->call, out->ranks, write_values(out));
    if (status != KILN_OK) {
        os_remove(data_file(out).text); /* the disk may be full */
        return status;
    }
    KILN_TRY(gather_by_box(out->call, out->ranks, out->cells.layout.head, out->own_records, out->record_bytes,
                           &out->records));
    return agree(out->call, out->ranks, out->mesh->rank ? KILN_OK : write_lists(out));
}

kiln_status write_plotfile(const kiln_call *call) {
    writer out = {.call = call, .args = write_args_of(call)};
    const kiln_status status = write_all(&out);
    free(out.copy.data);
    free(out.own_records);
    free(out.records);
    return status;
}
