/* grid.read_plotfile. Each rank reads the stored boxes that meet its own into a copy on the host, and the
 * field changes only once all ranks have found theirs whole. */
#include "plotfile_lists.h"

#include <kiln/elements.h>
#include <stdlib.h>

typedef struct reader {
    const kiln_call *call;
    read_args args;
    kiln_communicator *ranks;
    field cells, copy;
    plot_lists lists;
    int64_t *chosen; /* for each of the field's components, the file's */
    tree_node *tree; /* of this rank's boxes, in cells */
    /* For one stored box. */
    const stored_box *stored;
    char *values;
    double covered; /* cells of this rank, so far */
} reader;

static path file_of(const reader *in, const stored_box *box) {
    return level_file(in->args.folder, "%.*s", box->file.length, box->file.start);
}

/* Leaves the stream at the box's values, and finds their dtype if that is not yet known. */
static bool skip_fab_line(reader *in, FILE *stream, const stored_box *box) {
    field_mesh *mesh = &in->lists.mesh;
    char line[FAB_LINE_BYTES];
    text expected = TEXT_OF(FAB_LINE_BYTES);
    if (!os_seek(stream, box->offset) || !fgets(line, sizeof line, stream))
        return false;
    if (!mesh->element_bytes)
        mesh->element_bytes = starts_with(line, "FAB ((8, (32 ") ? 4 : 8;
    text_add_fab_line(&expected, mesh, box->cells, in->lists.components);
    return strcmp(line, expected.start) == 0;
}

static double bytes_of(const reader *in, const stored_box *box) {
    const field_mesh *mesh = &in->lists.mesh;
    return volume_of(points_of(mesh, box->cells)) * (double)(in->lists.components * mesh->element_bytes);
}

/* Opens a box's file at its values, which are all there. */
static kiln_status open_box(reader *in, const stored_box *box, FILE **stream) {
    const path file = file_of(in, box);
    os_file_info info;
    if (!os_file_info_of(file.text, &info) || (*stream = os_open(file.text, "rb")) == NULL)
        return fail_on_file(in->call, KILN_INVALID, file.text, "cannot be read, though %s leads to it: %s",
                            in->lists.files[INDEX].text, os_error().text);
    if (skip_fab_line(in, *stream, box) && (double)box->offset + bytes_of(in, box) < (double)info.bytes)
        return KILN_OK;
    fclose(*stream);
    *stream = NULL;
    return fail_on_file(in->call, KILN_INVALID, file.text,
                        "is damaged: it lacks box %d, in little-endian f32 or f64",
                        (int)(box - in->lists.boxes));
}

/* ---- Whether the field fits ---- */

static kiln_status refuse_name(const reader *in, word name) {
    text known = TEXT_OF(512);
    for (int64_t n = 0; n < in->lists.components; n++)
        text_add(&known, "%s%.*s", n ? ", " : "", in->lists.names[n].length, in->lists.names[n].start);
    return fail_on_file(in->call, KILN_INVALID, in->args.folder, "has no component named %.*s. It has %s%s",
                        name.length, name.start, known.start, known.cut ? "..." : "");
}

static kiln_status choose_components(reader *in) {
    const plot_lists *lists = &in->lists;
    const char *folder = in->args.folder;
    int64_t count = 0;
    word name;
    if ((in->chosen = calloc((size_t)in->cells.components + 1, sizeof *in->chosen)) == NULL)
        return out_of_memory(in->call);
    for (; !in->args.names && count < lists->components; count++)
        in->chosen[min64(count, in->cells.components)] = count;
    for (const char *rest = in->args.names; next_word(&rest, &name); count++) {
        int64_t n = 0;
        while (n < lists->components && !is_same_word(lists->names[n], name))
            n++;
        if (n == lists->components)
            return refuse_name(in, name);
        in->chosen[min64(count, in->cells.components)] = n;
    }
    if (count != in->cells.components)
        return fail_on_file(in->call, KILN_INVALID, folder,
                            "would give %" PRId64 " components, but the field has %" PRId64 ". Name as many",
                            count, in->cells.components);
    return KILN_OK;
}

static kiln_status check_fit(const reader *in) {
    const field_mesh *meshes[] = {&in->lists.mesh, &in->cells.layout.head->mesh};
    text kinds[] = {TEXT_OF(FAB_LINE_BYTES), TEXT_OF(FAB_LINE_BYTES)};
    for (int32_t n = 0; n < 2; n++) {
        text_add(&kinds[n], "f%d on ", 8 * (int)meshes[n]->element_bytes);
        text_add_box(&kinds[n], meshes[n], meshes[n]->domain);
    }
    if (strcmp(kinds[0].start, kinds[1].start) == 0 && is_same_box(meshes[0]->domain, meshes[1]->domain))
        return KILN_OK;
    return fail_on_file(in->call, KILN_INVALID, in->args.folder, "holds %s, but the field is %s",
                        kinds[0].start, kinds[1].start);
}

/* ---- The values ---- */

static kiln_status load_values(reader *in) {
    const stored_box *box = in->stored;
    const size_t row =
        (size_t)(kiln_box_length(points_of(&in->lists.mesh, box->cells), 0) * in->lists.mesh.element_bytes);
    FILE *stream = NULL;
    uint64_t checksum = 0;
    KILN_TRY(open_box(in, box, &stream));
    const size_t size = (size_t)bytes_of(in, box);
    const bool is_read = (in->values = malloc(size)) != NULL && fread(in->values, size, 1, stream) == 1;
    fclose(stream);
    if (!in->values)
        return out_of_memory(in->call);
    if (!is_read)
        return fail_on_file(in->call, KILN_INVALID, file_of(in, box).text,
                            "is damaged: it ends within box %d", (int)(box - in->lists.boxes));
    for (size_t at = 0; at < size; at += row)
        checksum = checksum_with(checksum, in->values + at, row);
    if (in->lists.contents[CHECKSUMS].start && checksum >> 1 != (uint64_t)box->checksum)
        return fail_on_file(in->call, KILN_INVALID, file_of(in, box).text,
                            "is damaged: box %d does not match %s", (int)(box - in->lists.boxes),
                            in->lists.files[CHECKSUMS].text);
    return KILN_OK;
}

static kiln_status take_shared(void *user, int32_t part, kiln_box cells) {
    reader *in = user;
    const field_mesh *mesh = &in->lists.mesh;
    const kiln_box all = points_of(mesh, in->stored->cells), wanted = points_of(mesh, cells);
    const int64_t rows = kiln_box_length(wanted, 1);
    if (!in->values)
        KILN_TRY(load_values(in));
    for (int64_t component = 0; component < in->cells.components; component++) {
        for (int64_t n = 0; n < rows * kiln_box_length(wanted, 2); n++) {
            const int64_t point[] = {wanted.lo[0], wanted.lo[1] + n % rows, wanted.lo[2] + n / rows};
            int64_t at = in->chosen[component];
            for (int32_t axis = 2; axis >= 0; axis--)
                at = at * kiln_box_length(all, axis) + point[axis] - all.lo[axis];
            memcpy(point_in(&in->copy, part, component, point), in->values + at * mesh->element_bytes,
                   (size_t)(kiln_box_length(wanted, 0) * mesh->element_bytes));
        }
    }
    in->covered += volume_of(cells);
    return KILN_OK;
}

static kiln_status read_values(reader *in) {
    const layout_head *head = in->cells.layout.head;
    double needed = 0;
    if ((in->tree = calloc((size_t)head->box_count + 1, sizeof *in->tree)) == NULL)
        return out_of_memory(in->call);
    for (int64_t n = 0; n < head->mesh.count; n++) {
        const mesh_box *box = &in->cells.layout.host.boxes[n];
        if (box->owner == head->mesh.rank) {
            in->tree[box->part] = (tree_node){.box = box->cells, .number = box->part};
            needed += volume_of(box->cells);
        }
    }
    tree_build(in->tree, (int32_t)head->box_count);
    KILN_TRY(fetch_field(in->call, &in->cells, &in->copy));
    for (in->stored = in->lists.boxes; in->stored < in->lists.boxes + in->lists.mesh.count; in->stored++) {
        KILN_TRY(tree_search(in->tree, (int32_t)head->box_count, in->stored->cells, take_shared, in));
        free(in->values);
        in->values = NULL;
    }
    if (in->covered != needed)
        return fail_on_file(in->call, KILN_INVALID, in->args.folder,
                            "does not hold each of the field's cells");
    return KILN_OK;
}

/* ---- The op ---- */

static kiln_status read_to_host(reader *in) {
    FILE *stream = NULL;
    KILN_TRY(read_lists(in->call, in->args.folder, &in->lists));
    KILN_TRY(open_box(in, in->lists.boxes, &stream));
    fclose(stream);
    if (!in->args.data)
        return KILN_OK;
    KILN_TRY(check_fit(in));
    KILN_TRY(choose_components(in));
    return read_values(in);
}

static kiln_status write_outputs(const reader *in) {
    const plot_lists *lists = &in->lists;
    const field_mesh *mesh = &lists->mesh;
    double reals[7] = {lists->time};
    int64_t integers[13] = {lists->step,
                            mesh->dimensions,
                            lists->components,
                            mesh->element_bytes,
                            has_axis(mesh->nodal, 0),
                            has_axis(mesh->nodal, 1),
                            has_axis(mesh->nodal, 2)};
    const int64_t size = in->copy.component_stride * mesh->element_bytes;
    memcpy(reals + 1, lists->origin, sizeof lists->origin);
    memcpy(reals + 4, lists->spacing, sizeof lists->spacing);
    memcpy(integers + 7, &mesh->domain, sizeof mesh->domain);
    for (int32_t n = 0; n < COUNT_OF(reals); n++)
        kiln_set(in->args.reals, kiln_offset(in->args.reals, n), reals[n]);
    for (int32_t n = 0; n < COUNT_OF(integers); n++)
        ((int64_t *)kiln_data(in->args.integers))[kiln_offset(in->args.integers, n)] = integers[n];
    for (int64_t n = 0; size && n < in->cells.components; n++)
        KILN_TRY(copy_and_wait(in->call,
                               (char *)in->cells.data + n * in->cells.component_stride * mesh->element_bytes,
                               (char *)in->copy.data + n * size, (uint64_t)size));
    return KILN_OK;
}

static kiln_status read_all(reader *in) {
    const kiln_call *call = in->call;
    if (!in->args.data != !in->args.layout)
        return kiln_fail(call, KILN_INVALID, "give both data and layout, or neither");
    if (in->args.data) {
        KILN_TRY(read_plotted_field(call, in->args.data, in->args.layout, &in->cells));
        KILN_TRY(find_ranks(call, in->args.communicator, &in->cells.layout.head->mesh, &in->ranks));
    } else {
        KILN_TRY(read_communicator(call, in->args.communicator, &in->ranks));
    }
    if (is_preparing(call))
        return KILN_OK;
    KILN_TRY(check_same_plotfile(call, in->ranks, in->args.folder, in->args.names));
    KILN_TRY(agree(call, in->ranks, read_to_host(in)));
    return write_outputs(in);
}

kiln_status read_plotfile(const kiln_call *call) {
    reader in = {.call = call, .args = read_args_of(call)};
    const kiln_status status = read_all(&in);
    free_lists(&in.lists);
    free(in.copy.data);
    free(in.chosen);
    free(in.tree);
    free(in.values);
    return status;
}
