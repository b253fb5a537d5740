#include "hierarchy.h"

#include "common/gpu.h"
#include "steps.h"

#include <stdlib.h>

/* A level with no more cells takes less time than its messages would. */
enum { GATHERED_CELLS = 1 << 15 };

/* ---- The shapes of the levels ---- */

/* Point relaxation smooths only along the axes where cells are closest, so only those are halved. */
static int32_t axes_to_halve(const level *at, const double *spacing) {
    double closest = INFINITY;
    int32_t axes = 0;
    for (int32_t axis = 0; axis < 3; axis++)
        closest = at->lengths[axis] > 1 ? fmin(closest, spacing[axis] * (double)at->widths[axis]) : closest;
    for (int32_t axis = 0; axis < 3; axis++)
        axes |= (at->lengths[axis] > 1 && spacing[axis] * (double)at->widths[axis] < 1.45 * closest) << axis;
    return axes;
}

static kiln_box domain_of(const level *at) {
    return (kiln_box){{0, 0, 0}, {at->lengths[0] - 1, at->lengths[1] - 1, at->lengths[2] - 1}};
}

/* Down to a single cell. */
static void list_levels(const problem_settings *is, hierarchy *built) {
    level *at = built->levels;
    *at = (level){.widths = {1, 1, 1}};
    memcpy(at->lengths, is->lengths, sizeof at->lengths);
    for (; (at->halved = axes_to_halve(at, is->spacing)) != 0; at++) {
        for (int32_t axis = 0; axis < 3; axis++) {
            at[1].lengths[axis] = divide_up(at->lengths[axis], 1 + has_axis(at->halved, axis));
            at[1].widths[axis] = at->widths[axis] << has_axis(at->halved, axis);
        }
    }
    built->level_count = (int32_t)(at - built->levels) + 1;
}

/* ---- The ranks' boxes ---- */

typedef struct partition {
    int64_t granule[3]; /* boxes start at multiples of this */
    mesh_box *boxes, *coarsened;
    int64_t count;
} partition;

/* Recursive bisection, as grid.layout deals boxes, so that most cells stay on their rank. */
static void cut(partition *into, kiln_box box, int32_t first_rank, int32_t ranks) {
    kiln_box cuttable = box, high = box;
    for (int32_t axis = 0; axis < 3; axis++)
        if (kiln_box_length(box, axis) <= into->granule[axis])
            cuttable.hi[axis] = box.lo[axis];
    if (ranks <= 1 || kiln_box_cells(cuttable) == 1) {
        into->boxes[into->count++] = (mesh_box){box, first_rank, 0};
        return;
    }
    const int32_t axis = longest_axis(cuttable), low_ranks = ranks / 2;
    const int64_t length = kiln_box_length(box, axis), granule = into->granule[axis];
    high.lo[axis] +=
        granule * clamped((length * low_ranks / ranks + granule / 2) / granule, 1, (length - 1) / granule);
    box.hi[axis] = high.lo[axis] - 1;
    cut(into, box, first_rank, low_ranks);
    cut(into, high, first_rank + low_ranks, ranks - low_ranks);
}

/* Gives the number of levels that have a box for each of the partition's. */
static int32_t share_levels(const problem_settings *is, int32_t ranks, hierarchy *built, partition *into) {
    level *last = &built->levels[built->level_count > 1];
    int64_t tile[3] = {TILE_WIDTH, TILE_ROWS, 1};
    while (volume_of(domain_of(last)) > fmax(GATHERED_CELLS, 64.0 * ranks))
        last++;
    tile[is->dimensions - 1] *= TILE_CELLS;
    for (int32_t axis = 0; axis < 3; axis++)
        into->granule[axis] = max64(tile[axis], last->widths[axis]);
    cut(into, domain_of(built->levels), 0, ranks);
    if (into->count == 1)
        return built->level_count;
    const int32_t shared = (int32_t)(last - built->levels) + 1;
    memmove(last + 1, last, (size_t)(++built->level_count - shared) * sizeof *last);
    last->halved = 0;
    return shared;
}

/* ---- Fields ---- */

/* `mesh` lacks its domain and count. With no partition, rank 0 has the whole level. */
static kiln_status plan_field(const kiln_call *call, const level *at, const partition *shares,
                              field_mesh mesh, int64_t components, field *planned) {
    mesh_box whole = {domain_of(at), 0, 0}, *boxes = shares ? shares->coarsened : &whole;
    layout_head *head;
    mesh.domain = whole.cells;
    mesh.count = shares ? shares->count : 1;
    for (int64_t n = 0; shares && n < shares->count; n++) {
        boxes[n] = shares->boxes[n];
        for (int32_t axis = 0; axis < 3; axis++) {
            boxes[n].cells.lo[axis] /= at->widths[axis];
            boxes[n].cells.hi[axis] /= at->widths[axis];
        }
    }
    KILN_TRY(build_layout(call, &mesh, boxes, FACE_GHOSTS, &head));
    *planned = (field){{.head = head, .host = tables_at(head, head), .device = tables_at(head, head)},
                       NULL,
                       components,
                       head->elements,
                       1,
                       mesh.element_bytes};
    return KILN_OK;
}

static bool is_small(const level *at) {
    return is_same_box(at->box, domain_of(at)) && kiln_box_cells(at->box) <= SMALL_CELLS;
}

static kiln_status plan_fields(const kiln_call *call, const problem *posed, hierarchy *built,
                               partition *shares) {
    const field_mesh *of_u = &posed->operands[U].layout.head->mesh;
    const field_mesh common = {.dimensions = of_u->dimensions,
                               .periodic = posed->is.periodic,
                               .ranks = of_u->ranks,
                               .rank = of_u->rank};
    const int32_t shared = share_levels(&posed->is, (int32_t)max64(of_u->ranks, 1), built, shares);
    for (int32_t n = 0; n < WALL_VALUES; n++) {
        field_mesh mesh = common;
        mesh.element_bytes = posed->is.element_bytes;
        mesh.ghosts = n == U;
        mesh.nodal = nodal_axes_of(n);
        if (posed->is.given[n])
            KILN_TRY(plan_field(call, built->levels, shares, mesh, 1, &built->copies[n]));
        built->coefficient_count += n >= ALPHA && posed->is.given[n];
    }
    for (int32_t n = 0; n < built->level_count; n++) {
        level *at = &built->levels[n];
        field_mesh mesh = common;
        mesh.element_bytes = sizeof(float);
        mesh.ghosts = 1; /* which also hold the last faces of beta */
        KILN_TRY(plan_field(call, at, n < shared ? shares : NULL, mesh,
                            LEVEL_COEFFICIENTS + built->coefficient_count + (n == 0), &at->cells));
        at->box = at->cells.layout.head->box_count ? valid_box(&at->cells.layout, 0) : (kiln_box){{0}, {-1}};
    }
    built->first_small = built->level_count;
    while (call->gpu && built->first_small > max64(1, built->level_count - MAX_SMALL_LEVELS) &&
           is_small(&built->levels[built->first_small - 1]))
        built->first_small--;
    return KILN_OK;
}

/* ---- Memory ---- */

static field *field_at(hierarchy *built, int32_t number) {
    return number < WALL_VALUES ? &built->copies[number] : &built->levels[number - WALL_VALUES].cells;
}

static void *take(uintptr_t *next, uint64_t bytes) {
    void *taken = (void *)*next;
    *next += (uintptr_t)round_up((int64_t)bytes, SCRATCH_ALIGNMENT);
    return taken;
}

static uint64_t table_bytes(const kiln_call *call, const field *cells) {
    const layout_head *head = cells->layout.head;
    return call->gpu && head ? (uint64_t)patch_total(&head->exchange) * sizeof(patch) : 0;
}

/* Gives the address past the last. */
static uintptr_t place_fields(const kiln_call *call, hierarchy *built, uintptr_t next) {
    built->totals = take(&next, HELD_TOTALS * sizeof *built->totals);
    for (int32_t n = 0; n < WALL_VALUES + built->level_count; n++) {
        field *cells = field_at(built, n);
        const layout_head *head = cells->layout.head;
        if (head)
            cells->data =
                take(&next, (uint64_t)(cells->components * head->elements * head->mesh.element_bytes));
        if (call->gpu)
            cells->layout.device = (layout_tables){.patches = take(&next, table_bytes(call, cells))};
    }
    return next;
}

field components_of(const level *at, int64_t first, int64_t count) {
    field some = at->cells;
    some.data = (void *)((uintptr_t)some.data + (uintptr_t)(first * some.component_stride) * sizeof(float));
    some.components = count;
    return some;
}

static wide_array array_of(const field *cells) {
    const layout_head *head = cells->layout.head;
    const array_part part = head && head->box_count ? *cells->layout.host.parts : (array_part){0};
    return (wide_array){cells->data, {part.origin, part.stride_j, part.stride_k}};
}

static kiln_status show_level(const kiln_call *call, const problem_settings *is, level *at, bool is_finest) {
    const uint64_t bytes = (uint64_t)at->cells.component_stride * sizeof(float);
    level_view *view = &at->view;
    int64_t next = LEVEL_COEFFICIENTS;
    view->shape = array_of(&at->cells).shape;
    view->e = components_of(at, LEVEL_E, 1).data;
    view->r = components_of(at, LEVEL_R, 1).data;
    for (int32_t n = ALPHA; n < WALL_VALUES; n++)
        *(n == ALPHA ? &view->alpha : &view->beta[n - BETA]) =
            is->given[n] ? components_of(at, next++, 1).data : NULL;
    view->p = is_finest ? components_of(at, next, 1).data : NULL;
    if (is_finest)
        KILN_TRY(call->host->zero(call, view->p, bytes));
    return call->host->zero(call, view->e, bytes);
}

kiln_status build_hierarchy(const kiln_call *call, const problem *posed, hierarchy *built) {
    const size_t ranks = (size_t)max64(posed->operands[U].layout.head->mesh.ranks, 1);
    partition shares = {.boxes = malloc(2 * ranks * sizeof(mesh_box))};
    void *memory;
    memset(built, 0, sizeof *built);
    if (!shares.boxes)
        return out_of_memory(call);
    shares.coarsened = shares.boxes + ranks;
    list_levels(&posed->is, built);
    const kiln_status status = plan_fields(call, posed, built, &shares);
    free(shares.boxes);
    KILN_TRY(status);

    KILN_TRY(call->host->scratch(call, place_fields(call, built, 0), &memory));
    place_fields(call, built, (uintptr_t)memory);
    for (int32_t n = 0; n < WALL_VALUES + built->level_count; n++) {
        const field *cells = field_at(built, n);
        if (table_bytes(call, cells))
            KILN_TRY(copy_and_wait(call, cells->layout.device.patches, cells->layout.host.patches,
                                   table_bytes(call, cells)));
    }
    const field *copies = built->copies;
    built->view =
        (problem_view){array_of(&copies[U]),
                       array_of(&copies[F]),
                       array_of(&copies[ALPHA]),
                       {array_of(&copies[BETA]), array_of(&copies[BETA + 1]), array_of(&copies[BETA + 2])},
                       .has_wall_values = posed->is.given[WALL_VALUES] != 0,
                       .is_f64 = posed->is.element_bytes == 8};
    for (int32_t n = 0; n < built->level_count; n++)
        KILN_TRY(show_level(call, &posed->is, &built->levels[n], n == 0));
    return KILN_OK;
}

void free_hierarchy(hierarchy *built) {
    for (int32_t n = 0; n < WALL_VALUES + built->level_count; n++)
        free((void *)field_at(built, n)->layout.head);
}
