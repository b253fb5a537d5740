#include "boxes.h"

#include <stdlib.h>

bool is_empty(kiln_box box) {
    return box.hi[0] < box.lo[0] || box.hi[1] < box.lo[1] || box.hi[2] < box.lo[2];
}

kiln_status check_box(const kiln_call *call, const char *what, kiln_box box) {
    for (int32_t axis = 0; axis < 3 && !is_empty(box); axis++)
        if (box.lo[axis] < -MAX_INDEX || box.hi[axis] > MAX_INDEX || box.hi[axis] - box.lo[axis] > MAX_INDEX)
            return kiln_fail(call, KILN_UNSUPPORTED,
                             "%s runs from %" PRId64 " to %" PRId64
                             " along %c, but indices and lengths are limited to 2,147,000,000",
                             what, box.lo[axis], box.hi[axis], "ijk"[axis]);
    return KILN_OK;
}

kiln_status read_box(const kiln_call *call, kiln_value lo, kiln_value hi, kiln_box *box) {
    *box = (kiln_box){{0}, {0}};
    if (lo.count > 3 || hi.count != lo.count)
        return kiln_fail(call, KILN_INVALID,
                         "lo and hi need the same number of axes, up to 3, but have %u and %u", lo.count,
                         hi.count);
    for (uint32_t axis = 0; axis < lo.count; axis++) {
        box->lo[axis] = lo.as.ints[axis];
        box->hi[axis] = hi.as.ints[axis];
    }
    return check_box(call, "the box from lo to hi", *box);
}

kiln_status read_spacing(const kiln_call *call, kiln_value given, int64_t dimensions, double *spacing) {
    spacing[0] = spacing[1] = spacing[2] = 1;
    if (given.kind == KILN_NONE)
        return KILN_OK;
    if (given.count != 3 * sizeof *spacing)
        return kiln_fail(call, KILN_INVALID, "spacing must hold three doubles");
    memcpy(spacing, given.as.bytes, (size_t)dimensions * sizeof *spacing);
    for (int32_t axis = 0; axis < 3; axis++)
        if (!(spacing[axis] >= 1e-100 && spacing[axis] <= 1e100))
            return kiln_fail(call, KILN_INVALID,
                             "the spacing along %c must be from 1e-100 to 1e100, but is %g", "ijk"[axis],
                             spacing[axis]);
    return KILN_OK;
}

kiln_box shifted(kiln_box box, const int64_t *by) {
    for (int32_t axis = 0; axis < 3; axis++) {
        box.lo[axis] += by[axis];
        box.hi[axis] += by[axis];
    }
    return box;
}

int32_t longest_axis(kiln_box box) {
    int32_t longest = 2;
    for (int32_t axis = 1; axis >= 0; axis--)
        longest = kiln_box_length(box, axis) > kiln_box_length(box, longest) ? axis : longest;
    return longest;
}

kiln_box hull_of(kiln_box box, kiln_box other) {
    for (int32_t axis = 0; axis < 3; axis++) {
        box.lo[axis] = min64(box.lo[axis], other.lo[axis]);
        box.hi[axis] = max64(box.hi[axis], other.hi[axis]);
    }
    return box;
}

/* ---- Pieces ---- */

static int64_t pieces_along(kiln_box box, const int64_t *size, int32_t axis) {
    return (box.hi[axis] - box.lo[axis]) / max64(size[axis], 1) + 1;
}

int64_t count_pieces(kiln_box box, const int64_t *size) {
    int64_t count = 1;
    for (int32_t axis = 0; axis < 3; axis++)
        count *= pieces_along(box, size, axis);
    return count;
}

/* The cells that a loop's threads would stand on, and a block's worth for starting on each piece. */
static double cost_of(const kiln_box *boxes, int32_t count, const int64_t *size) {
    int64_t pieces = 0;
    for (int32_t n = 0; n < count; n++)
        pieces += count_pieces(boxes[n], size);
    return (double)pieces * ((double)size[0] * (double)size[1] * (double)size[2] + 1024);
}

/* Halves the size again and again, along the best axis, and takes the first that is near the best of all. */
void choose_piece_size(const kiln_box *boxes, int32_t count, int64_t *size) {
    enum { STEPS = 3 * 31 + 1 };
    int64_t sizes[STEPS][3] = {{1, 1, 1}};
    double costs[STEPS] = {0};
    for (int32_t n = 0; n < count; n++)
        for (int32_t axis = 0; axis < 3; axis++)
            sizes[0][axis] = max64(sizes[0][axis], kiln_box_length(boxes[n], axis));
    double best = costs[0] = cost_of(boxes, count, sizes[0]);
    for (int32_t step = 1; step < STEPS; step++) {
        costs[step] = INFINITY;
        for (int32_t axis = 2; axis >= 0; axis--) {
            int64_t halved[3];
            memcpy(halved, sizes[step - 1], sizeof halved);
            halved[axis] = divide_up(halved[axis], 2);
            const double cost = sizes[step - 1][axis] > 1 ? cost_of(boxes, count, halved) : INFINITY;
            if (cost < costs[step]) {
                costs[step] = cost;
                memcpy(sizes[step], halved, sizeof halved);
            }
        }
        if (costs[step] > 4 * best)
            break;
        best = fmin(best, costs[step]);
    }
    int32_t chosen = 0;
    while (costs[chosen] > 1.25 * best)
        chosen++;
    memcpy(size, sizes[chosen], sizeof *sizes);
}

kiln_box piece_of(kiln_box box, const int64_t *size, int64_t number) {
    for (int32_t axis = 0; axis < 3; axis++) {
        const int64_t along = pieces_along(box, size, axis);
        box.lo[axis] += number % along * size[axis];
        box.hi[axis] = min64(box.hi[axis], box.lo[axis] + size[axis] - 1);
        number /= along;
    }
    return box;
}

/* ---- Trees ---- */

static int by_key(const void *a, const void *b) {
    const tree_node *left = a, *right = b;
    return left->key != right->key ? (left->key > right->key ? 1 : -1) : left->number - right->number;
}

kiln_box sort_along_widest_axis(tree_node *nodes, int32_t count) {
    kiln_box hull = nodes->box, corners = nodes->box;
    memcpy(corners.hi, corners.lo, sizeof corners.hi);
    for (int32_t n = 1; n < count; n++) {
        const int64_t *lo = nodes[n].box.lo;
        hull = hull_of(hull, nodes[n].box);
        corners = hull_of(corners, (kiln_box){{lo[0], lo[1], lo[2]}, {lo[0], lo[1], lo[2]}});
    }
    const int32_t widest = longest_axis(corners);
    for (int32_t n = 0; n < count; n++)
        nodes[n].key = nodes[n].box.lo[widest];
    qsort(nodes, (size_t)count, sizeof *nodes, by_key);
    return hull;
}

void tree_build(tree_node *nodes, int32_t count) {
    if (!count)
        return;
    const kiln_box hull = sort_along_widest_axis(nodes, count);
    nodes[count / 2].hull = hull;
    tree_build(nodes, count / 2);
    tree_build(nodes + count / 2 + 1, (count - 1) / 2);
}

kiln_status tree_search(const tree_node *nodes, int32_t count, kiln_box wanted, tree_visitor visit,
                        void *user) {
    const tree_node *root = nodes + count / 2;
    if (!count || is_empty(kiln_box_intersect(root->hull, wanted)))
        return KILN_OK;
    KILN_TRY(tree_search(nodes, count / 2, wanted, visit, user));
    const kiln_box shared = kiln_box_intersect(root->box, wanted);
    if (!is_empty(shared))
        KILN_TRY(visit(user, root->number, shared));
    return tree_search(root + 1, (count - 1) / 2, wanted, visit, user);
}
