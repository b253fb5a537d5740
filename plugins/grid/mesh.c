/* grid.layout: checks a mesh, deals its boxes to the ranks, and gives the caller its layout. */
#include "ranks.h"

#include <stdlib.h>

typedef struct given_mesh {
    const kiln_call *call;
    layout_args args;
    kiln_communicator *ranks;
    field_mesh mesh;
    mesh_box *boxes;
    tree_node *tree;
    int32_t tested; /* the box for which overlaps are sought */
    layout_head *layout;
} given_mesh;

static kiln_status check_range(const kiln_call *call, int64_t given, const char *name, int32_t low,
                               int32_t high) {
    if (given < low || given > high)
        return kiln_fail(call, KILN_INVALID, "%s must be from %d to %d, but is %" PRId64, name, low, high,
                         given);
    return KILN_OK;
}

static kiln_status read_axes(const kiln_call *call, kiln_value flags, const char *name, int64_t *axes) {
    if (flags.count > 3)
        return kiln_fail(call, KILN_INVALID, "%s has %u axes, but may have 3", name, flags.count);
    for (uint32_t axis = 0; axis < flags.count; axis++)
        *axes |= (flags.as.ints[axis] != 0) << axis;
    return KILN_OK;
}

static kiln_status read_mesh(given_mesh *given) {
    const kiln_call *call = given->call;
    const layout_args *args = &given->args;
    const kiln_dtype dtype = kiln_dtype_named(args->dtype, strlen(args->dtype));
    field_mesh *mesh = &given->mesh;
    KILN_TRY(read_communicator(call, args->communicator, &given->ranks));
    *mesh = (field_mesh){.dimensions = args->dimensions,
                         .ghosts = args->ghosts,
                         .element_bytes = kiln_dtype_bytes(dtype),
                         .count = args->boxes.count / 6,
                         .ranks = given->ranks ? given->ranks->ranks : 0,
                         .rank = given->ranks ? given->ranks->rank : 0};
    KILN_TRY(read_box(call, args->lo, args->hi, &mesh->domain));
    KILN_TRY(check_range(call, args->dimensions, "dimensions", 1, 3));
    KILN_TRY(check_range(call, args->ghosts, "ghosts", 0, MAX_GHOSTS));
    KILN_TRY(check_range(call, args->components, "components", 1, MAX_COMPONENTS));
    if (mesh->element_bytes < 4)
        return kiln_fail(call, KILN_INVALID, "dtype must be f32, f64, i32 or i64, but is %s", args->dtype);
    KILN_TRY(read_axes(call, args->periodic, "periodic", &mesh->periodic));
    KILN_TRY(read_axes(call, args->nodal, "nodal", &mesh->nodal));
    mesh->periodic &= (1 << mesh->dimensions) - 1;
    if (mesh->nodal >> mesh->dimensions)
        return kiln_fail(call, KILN_INVALID, "nodal names an axis past the mesh's %" PRId64 " dimensions",
                         mesh->dimensions);
    if (args->boxes.count % 6)
        return kiln_fail(call, KILN_INVALID, "boxes needs six numbers for each box");
    if (mesh->count < 1 || mesh->count > MAX_BOXES)
        return kiln_fail(call, mesh->count ? KILN_UNSUPPORTED : KILN_INVALID,
                         "a mesh needs from 1 to %d boxes, but has %" PRId64, MAX_BOXES, mesh->count);
    if (args->owners.kind != KILN_NONE && args->owners.count != mesh->count)
        return kiln_fail(call, KILN_INVALID, "owners needs a rank for each box");
    return KILN_OK;
}

/* Recursive bisection, which gives each rank about as many cells, close together. */
static void deal(mesh_box *boxes, tree_node *nodes, int32_t count, int32_t first_rank, int32_t ranks) {
    if (ranks <= 1 || count <= 1) {
        for (int32_t n = 0; n < count; n++)
            boxes[nodes[n].number].owner = first_rank;
        return;
    }
    const int32_t low_ranks = ranks / 2;
    double share = 0, taken = 0;
    int32_t low = 0;
    sort_along_widest_axis(nodes, count);
    for (int32_t n = 0; n < count; n++)
        share += volume_of(nodes[n].box);
    share = share * low_ranks / ranks;
    while (low < count - 1 && (!low || taken + volume_of(nodes[low].box) / 2 < share))
        taken += volume_of(nodes[low++].box);
    deal(boxes, nodes, low, first_rank, low_ranks);
    deal(boxes, nodes + low, count - low, first_rank + low_ranks, ranks - low_ranks);
}

static kiln_status read_boxes(given_mesh *given) {
    const kiln_call *call = given->call;
    const kiln_value *owners = &given->args.owners;
    const int32_t count = (int32_t)given->mesh.count, ranks = (int32_t)max64(given->mesh.ranks, 1);
    given->boxes = calloc((size_t)count, sizeof *given->boxes);
    given->tree = calloc((size_t)count, sizeof *given->tree);
    if (!given->boxes || !given->tree)
        return out_of_memory(call);
    for (int32_t n = 0; n < count; n++) {
        const kiln_box *box = memcpy(&given->boxes[n].cells, given->args.boxes.as.ints + 6 * n, sizeof *box);
        if (is_empty(*box) || !is_same_box(kiln_box_intersect(*box, given->mesh.domain), *box))
            return kiln_fail(call, KILN_INVALID, "box %d %s", n,
                             is_empty(*box) ? "has no cells" : "reaches outside the domain");
        given->tree[n] = (tree_node){.box = *box, .number = n};
        if (owners->count) {
            KILN_TRY(check_range(call, owners->as.ints[n], "the owner of a box", 0, ranks - 1));
            given->boxes[n].owner = (int32_t)owners->as.ints[n];
        }
    }
    if (!owners->count)
        deal(given->boxes, given->tree, count, 0, ranks);
    return KILN_OK;
}

static kiln_status refuse_overlap(void *user, int32_t number, kiln_box shared) {
    const given_mesh *given = user;
    if (number == given->tested)
        return KILN_OK;
    return kiln_fail(given->call, KILN_INVALID,
                     "boxes %d and %d share the cell (%" PRId64 ", %" PRId64 ", %" PRId64 ")", given->tested,
                     number, shared.lo[0], shared.lo[1], shared.lo[2]);
}

static kiln_status plan_field(given_mesh *given) {
    const int32_t count = (int32_t)given->mesh.count;
    tree_build(given->tree, count);
    for (given->tested = 0; given->tested < count; given->tested++)
        KILN_TRY(tree_search(given->tree, count, given->boxes[given->tested].cells, refuse_overlap, given));
    return build_layout(given->call, &given->mesh, given->boxes, ALL_GHOSTS, &given->layout);
}

static void discard(const given_mesh *given) {
    free(given->boxes);
    free(given->tree);
    free(given->layout);
}

static kiln_status describe_output(given_mesh *given, int32_t param, kiln_layout *described) {
    KILN_TRY(read_mesh(given));
    KILN_TRY(read_boxes(given));
    if (param == POSITION_OF(layout_args, layout)) {
        KILN_TRY(plan_field(given));
        described->ndim = 1;
        described->shape[0] = (int64_t)layout_bytes(given->layout) / 8;
        return KILN_OK;
    }
    described->ndim = 2;
    described->shape[0] = 0;
    described->shape[1] = 9;
    for (int64_t n = 0; n < given->mesh.count; n++)
        described->shape[0] += given->boxes[n].owner == given->mesh.rank;
    return KILN_OK;
}

kiln_status describe_layout(const kiln_call *call, int32_t param, uint32_t item, kiln_layout *described) {
    given_mesh given = {.call = call, .args = layout_args_of(call)};
    (void)item;
    if (param == POSITION_OF(layout_args, elements))
        return KILN_OK;
    const kiln_status status = describe_output(&given, param, described);
    discard(&given);
    return status;
}

static kiln_status write_outputs(given_mesh *given) {
    const kiln_tensor *layout = given->args.layout, *parts = given->args.parts;
    if (kiln_stride(layout, 0) != 1)
        return kiln_fail(given->call, KILN_INVALID, "layout must have no gaps");
    KILN_TRY(read_mesh(given));
    KILN_TRY(read_boxes(given));
    KILN_TRY(plan_field(given));
    const layout_head *head = given->layout;
    struct {
        field_mesh mesh;
        uint64_t boxes, owners;
        int64_t components;
    } made = {head->mesh, head->boxes_hash, head->owners_hash, given->args.components};
    made.mesh.rank = 0;
    KILN_TRY(check_alike(given->call, given->ranks, &made, sizeof made, "mesh or kind of field"));
    memcpy(kiln_data(layout), head, layout_bytes(head));
    for (int32_t n = 0; n < head->box_count; n++) {
        const array_part *part = &tables_at(head, head).parts[n];
        const kiln_box box = box_of(part);
        int64_t row[9] = {[6] = element_at(part, box.lo), part->stride_j, part->stride_k};
        memcpy(row, &box, sizeof box);
        for (int32_t at = 0; at < 9; at++)
            ((int64_t *)kiln_data(parts))[kiln_offset(parts, 9 * n + at)] = row[at];
    }
    *(int64_t *)kiln_data(given->args.elements) = head->elements;
    return KILN_OK;
}

kiln_status make_layout(const kiln_call *call) {
    given_mesh given = {.call = call, .args = layout_args_of(call)};
    const kiln_status status = write_outputs(&given);
    discard(&given);
    return status;
}
