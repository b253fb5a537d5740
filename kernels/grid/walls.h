/* Boundary conditions: the ghost cells beyond the two walls of one axis. For C and for CUDA. */
#ifndef KILN_GRID_WALLS_H
#define KILN_GRID_WALLS_H

#include "grid/arguments.h"

enum { WALL_THREADS = 256, WALL_COMPONENTS = 16 };

/* Every kind of condition is one of these. With v the wall's value, and d the distance from it in cells:
 * 2 v - mirror image; mirror image + 2 d h v; the last cell; or the line through the last two. */
enum { WALL_UNSET, WALL_VALUE, WALL_SLOPE, WALL_CONSTANT, WALL_LINEAR };

typedef struct wall_rule {
    int32_t form, adds_values;
    double value;
} wall_rule;

typedef struct wall_arguments {
    void *data;
    const void *values; /* laid out as `data` is */
    const array_part *parts;
    int64_t component_stride, values_stride;
    int32_t axis, is_nodal, is_f64, first_component;
    int32_t edges[2]; /* the domain's first and last index */
    double spacing;
    wall_rule rules[WALL_COMPONENTS][2];
} wall_arguments;

HOST_OR_DEVICE double load_real(const void *data, int32_t is_f64, int64_t at) {
    return is_f64 ? ((const double *)data)[at] : ((const float *)data)[at];
}

HOST_OR_DEVICE void store_real(void *data, int32_t is_f64, int64_t at, double value) {
    if (is_f64)
        ((double *)data)[at] = value;
    else
        ((float *)data)[at] = (float)value;
}

/* Where a part meets a wall: lines of `layers` ghost cells, each beyond one cell of the domain's edge. */
typedef struct wall_slab {
    int64_t lines, width;                       /* the lines form rows of this width */
    int64_t first, stride, row_stride, outward; /* in elements */
    int32_t layers;
} wall_slab;

HOST_OR_DEVICE wall_slab slab_of(const wall_arguments *all, const array_part *part, int32_t side) {
    const int32_t axis = all->axis, fast = axis == 0, slow = axis == 2 ? 1 : 2;
    const int64_t normal = axis == 0 ? 1 : axis == 1 ? part->stride_j : part->stride_k;
    const int64_t beyond =
        side ? (int64_t)part->hi[axis] - all->edges[1] : (int64_t)all->edges[0] - part->lo[axis];
    wall_slab slab;
    slab.width = (int64_t)part->hi[fast] - part->lo[fast] + 1;
    slab.lines = beyond >= !all->is_nodal ? slab.width * ((int64_t)part->hi[slow] - part->lo[slow] + 1) : 0;
    slab.stride = fast ? part->stride_j : 1;
    slab.row_stride = slow == 1 ? part->stride_j : part->stride_k;
    slab.outward = side ? normal : -normal;
    slab.first = part->origin + all->edges[side] * normal + part->lo[fast] * slab.stride +
                 part->lo[slow] * slab.row_stride;
    slab.layers = (int32_t)beyond;
    return slab;
}

/* `component` counts from the first of the arguments. */
HOST_OR_DEVICE void fill_line(const wall_arguments *all, const wall_slab *slab, int32_t side,
                              int32_t component, int64_t line) {
    const wall_rule rule = all->rules[component][side];
    const int64_t place =
        slab->first + line % slab->width * slab->stride + line / slab->width * slab->row_stride;
    const int64_t number = all->first_component + component, edge = place + number * all->component_stride;
    const int32_t is_f64 = all->is_f64;
    double value = rule.value;
    if (rule.form == WALL_UNSET)
        return;
    if (rule.adds_values)
        value += load_real(all->values, is_f64,
                           place + number * all->values_stride + (all->is_nodal ? 0 : slab->outward));
    if (rule.form == WALL_VALUE && all->is_nodal)
        store_real(all->data, is_f64, edge, value);
    const double last = load_real(all->data, is_f64, edge);
    for (int32_t layer = 1; layer <= slab->layers; layer++) {
        const int32_t depth = rule.form == WALL_LINEAR     ? 1
                              : rule.form == WALL_CONSTANT ? 0
                                                           : layer - !all->is_nodal;
        const double inner = load_real(all->data, is_f64, edge - depth * slab->outward);
        store_real(all->data, is_f64, edge + layer * slab->outward,
                   rule.form == WALL_VALUE    ? 2 * value - inner
                   : rule.form == WALL_SLOPE  ? inner + (layer + depth) * all->spacing * value
                   : rule.form == WALL_LINEAR ? last + layer * (last - inner)
                                              : last);
    }
}

#endif
