/* Every rank visits all boxes in the same order, so both ends of a message agree on its content unasked. They
 * do so twice: to count the patches, and to list them. */
#include "patches.h"

#include <stdlib.h>

/* The next patch of some kind for some rank, and the cells before it in the messages. */
typedef struct cursor {
    int64_t row, cells;
} cursor;

typedef struct planner {
    const kiln_call *call;
    const field *to, *from;
    const field_mesh *mesh; /* that of `from`, in whose indices the search runs */
    reach filled;
    int64_t max_cells, rows;
    /* A source's number is 8 times its box's, plus a bit for each axis along which it has wrapped around. */
    tree_node *sources;
    int32_t source_count;
    cursor (*cursors)[PATCH_KINDS]; /* for each rank */
    patch *patches;                 /* NULL while counting */
    const mesh_box *receiver;
    int64_t shift[3]; /* from the receiver's indices to those of the search */
} planner;

kiln_status check_rows(const kiln_call *call, int64_t rows) {
    if (rows > MAX_ROWS)
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "the mesh needs tables of over 2^24 rows. Use larger boxes, or fewer ghost cells");
    return KILN_OK;
}

static bool is_exchange(const planner *search) {
    return search->filled == ALL_GHOSTS || search->filled == FACE_GHOSTS;
}

static kiln_box points_in(const planner *search, const field *owner, const mesh_box *box) {
    const field_mesh *mesh = &owner->layout.head->mesh;
    kiln_box points = points_of(mesh, box->cells);
    for (int32_t axis = 0; search->filled == VALID_AND_WALLS && axis < mesh->dimensions; axis++) {
        points.lo[axis] -= points.lo[axis] == mesh->domain.lo[axis];
        points.hi[axis] += points.hi[axis] == mesh->domain.hi[axis];
    }
    return points;
}

/* ---- Sources ---- */

/* The axes on which the domain's last node is its first again. */
static int32_t seams_of(const planner *search) {
    return is_exchange(search) ? (int32_t)(search->mesh->periodic & search->mesh->nodal) : 0;
}

static void list_sources(planner *search) {
    const kiln_box domain = search->mesh->domain;
    const int32_t seams = seams_of(search);
    for (int32_t number = 0; number < 8 * search->mesh->count; number++) {
        if (number % 8 & ~seams)
            continue;
        kiln_box points = points_in(search, search->from, &search->from->layout.host.boxes[number / 8]);
        for (int32_t axis = 0; axis < 3; axis++) {
            if (has_axis(number, axis)) {
                points.hi[axis] -= kiln_box_length(domain, axis);
                points.lo[axis] = domain.lo[axis];
            } else if (has_axis(seams, axis)) {
                points.hi[axis] = min64(points.hi[axis], domain.hi[axis]);
            }
        }
        if (!is_empty(points) && search->sources)
            search->sources[search->source_count] = (tree_node){.box = points, .number = number};
        search->source_count += !is_empty(points);
    }
}

/* ---- Patches ---- */

/* Gives the offset of a patch's first point in one of its two fields, or in the messages. */
static int64_t locate(const field *in, const mesh_box *box, const int64_t *point, const int64_t *shift,
                      const int32_t *size, const cursor *next, int32_t *strides) {
    if (box->owner != in->layout.head->mesh.rank) {
        strides[0] = size[0];
        strides[1] = size[0] * size[1];
        return next->cells;
    }
    const array_part *part = &in->layout.host.parts[box->part];
    strides[0] = part->stride_j;
    strides[1] = part->stride_k;
    return part->origin + (point[0] - shift[0]) * in->stride_i + (point[1] - shift[1]) * part->stride_j +
           (point[2] - shift[2]) * part->stride_k;
}

static kiln_status add_patches(planner *search, int32_t source, kiln_box points) {
    const mesh_box *sender = &search->from->layout.host.boxes[source / 8], *receiver = search->receiver;
    const int32_t kind = sender->owner == receiver->owner      ? LOCAL
                         : sender->owner == search->mesh->rank ? SENT
                                                               : RECEIVED;
    cursor *next = &search->cursors[kind == SENT ? receiver->owner : sender->owner][kind];
    int64_t size[3], wrapped[3], at[3], room = search->max_cells;
    for (int32_t axis = 0; axis < 3; room /= size[axis++]) {
        size[axis] = clamped(kiln_box_length(points, axis), 1, room);
        wrapped[axis] = -has_axis(source, axis) * kiln_box_length(search->mesh->domain, axis);
    }
    if (!search->patches) {
        const int64_t rows = count_pieces(points, size);
        next->row += rows;
        next->cells += kiln_box_cells(points);
        return check_rows(search->call, search->rows += rows);
    }
    for (at[2] = points.lo[2]; at[2] <= points.hi[2]; at[2] += size[2]) {
        for (at[1] = points.lo[1]; at[1] <= points.hi[1]; at[1] += size[1]) {
            for (at[0] = points.lo[0]; at[0] <= points.hi[0]; at[0] += size[0]) {
                patch *made = memset(&search->patches[next->row++], 0, sizeof *made);
                for (int32_t axis = 0; axis < 3; axis++)
                    made->size[axis] = (int32_t)min64(size[axis], points.hi[axis] - at[axis] + 1);
                made->to =
                    locate(search->to, receiver, at, search->shift, made->size, next, made->to_strides);
                made->from = locate(search->from, sender, at, wrapped, made->size, next, made->from_strides);
                next->cells += made->size[0] * made->size[1] * made->size[2];
            }
        }
    }
    return KILN_OK;
}

typedef struct rival {
    int32_t below;
    kiln_box points;
} rival;

/* Ends the search at the first source with a lower number. */
static kiln_status find_rival(void *user, int32_t source, kiln_box shared) {
    rival *sought = user;
    if (source >= sought->below)
        return KILN_OK;
    sought->points = shared;
    return KILN_MISSING;
}

/* Leaves out the receiver's own points, and the nodes that a source with a lower number has too. */
static kiln_status add_unclaimed(void *user, int32_t source, kiln_box points) {
    planner *search = user;
    const int64_t rank = search->mesh->rank;
    rival taken = {source, {{0}, {-1}}};
    if (is_empty(points) ||
        (search->receiver->owner != rank && search->from->layout.host.boxes[source / 8].owner != rank))
        return KILN_OK;
    if (is_exchange(search))
        taken.points = kiln_box_intersect(
            points, shifted(points_in(search, search->to, search->receiver), search->shift));
    if (is_empty(taken.points) && search->mesh->nodal)
        tree_search(search->sources, search->source_count, points, find_rival, &taken);
    if (is_empty(taken.points))
        return add_patches(search, source, points);
    for (int32_t axis = 2; axis >= 0; axis--) {
        kiln_box below = points, above = points;
        below.hi[axis] = (points.lo[axis] = taken.points.lo[axis]) - 1;
        above.lo[axis] = (points.hi[axis] = taken.points.hi[axis]) + 1;
        KILN_TRY(add_unclaimed(search, source, below));
        KILN_TRY(add_unclaimed(search, source, above));
    }
    return KILN_OK;
}

/* Moves the wanted points by whole periods, along `axis` and those after it, to wherever they meet the
 * domain. */
static kiln_status search_images(planner *search, kiln_box wanted, int32_t axis) {
    if (axis == 3)
        return tree_search(search->sources, search->source_count, shifted(wanted, search->shift),
                           add_unclaimed, search);
    const kiln_box domain = search->mesh->domain;
    const int64_t period = kiln_box_length(domain, axis);
    const bool wraps = is_exchange(search) && has_axis(search->mesh->periodic, axis);
    const int64_t below = max64(domain.lo[axis] - wanted.lo[axis], 0);
    const int64_t above = max64(wanted.hi[axis] - domain.hi[axis], 0);
    const int64_t first = wraps ? -divide_up(above, period) : 0, last = wraps ? divide_up(below, period) : 0;
    for (int64_t n = first; n <= last; n++) {
        search->shift[axis] = domain.lo[axis] - search->to->layout.head->mesh.domain.lo[axis] + n * period;
        KILN_TRY(search_images(search, wanted, axis + 1));
    }
    return KILN_OK;
}

static kiln_status visit_receivers(planner *search) {
    const field_mesh *mesh = &search->to->layout.head->mesh;
    const int64_t ghosts = is_exchange(search) ? mesh->ghosts : 0;
    for (int64_t n = 0; n < mesh->count && (ghosts || !is_exchange(search)); n++) {
        search->receiver = &search->to->layout.host.boxes[n];
        const kiln_box points = points_in(search, search->to, search->receiver);
        if (search->filled != FACE_GHOSTS)
            KILN_TRY(search_images(search, kiln_box_grow(points, (int32_t)mesh->dimensions, ghosts), 0));
        for (int32_t axis = 0; search->filled == FACE_GHOSTS && axis < mesh->dimensions; axis++) {
            kiln_box wanted = points;
            wanted.lo[axis] -= ghosts;
            wanted.hi[axis] += ghosts;
            KILN_TRY(search_images(search, wanted, 0));
        }
    }
    return KILN_OK;
}

/* Turns the counts into the places where each rank's patches start. */
static void start_cursors(planner *search, int64_t ranks, patch_plan *plan) {
    for (int64_t rank = 0; rank < ranks; rank++) {
        const neighbour other = {rank, search->cursors[rank][SENT].cells,
                                 search->cursors[rank][RECEIVED].cells};
        if (other.sent || other.received)
            plan->neighbours[plan->counts.neighbours++] = other;
    }
    cursor next = {0};
    for (int32_t kind = 0; kind < PATCH_KINDS; kind++, next.cells = 0) {
        for (int64_t rank = 0; rank < ranks; rank++) {
            const cursor counted = search->cursors[rank][kind];
            search->cursors[rank][kind] = next;
            next.row += counted.row;
            next.cells += counted.cells;
            plan->counts.patches[kind] += counted.row;
        }
    }
}

static kiln_status run_planner(planner *search, patch_plan *plan) {
    const int64_t ranks = max64(search->mesh->ranks, 1);
    list_sources(search);
    search->sources = calloc((size_t)search->source_count + 1, sizeof *search->sources);
    search->cursors = calloc((size_t)ranks, sizeof *search->cursors);
    plan->neighbours = calloc((size_t)ranks, sizeof *plan->neighbours);
    if (!search->sources || !search->cursors || !plan->neighbours)
        return out_of_memory(search->call);
    search->source_count = 0;
    list_sources(search);
    tree_build(search->sources, search->source_count);
    KILN_TRY(visit_receivers(search));
    start_cursors(search, ranks, plan);
    if ((search->patches = plan->patches = malloc((size_t)(search->rows + 1) * sizeof(patch))) == NULL)
        return out_of_memory(search->call);
    return visit_receivers(search);
}

kiln_status plan_patches(const kiln_call *call, const field *to, const field *from, reach filled,
                         patch_plan *plan) {
    planner search = {call, to, from, &from->layout.head->mesh, .filled = filled};
    /* A copy is planned for one use, so it has few patches. */
    search.max_cells = is_exchange(&search) ? COPY_CELLS : MAX_PATCH_CELLS;
    *plan = (patch_plan){0};
    const kiln_status status = run_planner(&search, plan);
    free(search.sources);
    free(search.cursors);
    return status;
}

void free_patches(patch_plan *plan) {
    free(plan->patches);
    free(plan->neighbours);
}
