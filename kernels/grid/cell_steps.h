/* What the solver does in one cell, in each of its steps. For C and for CUDA.
 *
 * The problem, A u = f, is held in the caller's precision, `wide`. Its residual r drives a V-cycle in fp32,
 * whose result e is the next direction of conjugate gradients, after p.
 *
 * A level's equations are those of finite volumes. Its cells are alike, except that the last along an axis
 * may be narrower, which lets any number of them be halved.
 *
 * The file that includes this defines `wide`, load_wide, store_wide, reciprocal and multiply_add, and for the
 * arguments `all` the macros DIMENSIONS, HAS_ALPHA and HAS_BETA, and UNROLL before a short loop. */
#ifndef KILN_GRID_CELL_STEPS_H
#define KILN_GRID_CELL_STEPS_H

#include "grid/step_arguments.h"

typedef struct cell_index {
    int32_t at[3];
} cell_index;

/* What a step stores: in its `target`, and in u or f. */
typedef struct outcome {
    float narrow;
    wide full;
} outcome;

/* Over some cells. */
typedef struct tally {
    wide sums[MAX_SUMS], maxima[MAX_MAXIMA];
} tally;

HOST_OR_DEVICE int64_t offset_in(const box_shape *shape, cell_index cell) {
    return shape->origin + cell.at[0] + (int64_t)cell.at[1] * shape->stride_j +
           (int64_t)cell.at[2] * shape->stride_k;
}

HOST_OR_DEVICE int32_t stride_in(const box_shape *shape, int32_t axis) {
    return axis == 0 ? 1 : axis == 1 ? shape->stride_j : shape->stride_k;
}

/* `side` is 1 for the next element along the axis, and -1 for the one before. */
HOST_OR_DEVICE wide wide_at(const step_arguments *all, const wide_array *array, cell_index cell, int32_t axis,
                            int32_t side) {
    return load_wide(all, array->data,
                     offset_in(&array->shape, cell) + side * (int64_t)stride_in(&array->shape, axis));
}

HOST_OR_DEVICE wide magnitude(wide value) {
    return (wide)fabs(value);
}

/* A NaN stays. */
HOST_OR_DEVICE void raise_to(wide *maximum, wide value) {
    const bool stays = (*maximum > value) | (*maximum != *maximum);
    *maximum = stays ? *maximum : value;
}

/* Unlike `?:`, it has both values already, so it never becomes a branch that later loads would wait behind.
 */
HOST_OR_DEVICE float choose(bool condition, float if_true, float if_false) {
    return condition ? if_true : if_false;
}

HOST_OR_DEVICE wide choose_wide(bool condition, wide if_true, wide if_false) {
    return condition ? if_true : if_false;
}

/* ---- The problem ---- */

HOST_OR_DEVICE bool is_at_end(const level_view *level, cell_index cell, int32_t axis, int32_t side) {
    return cell.at[axis] == (side ? level->axes[axis].cells - 1 : 0);
}

HOST_OR_DEVICE wide beta_at(const step_arguments *all, cell_index cell, int32_t axis, int32_t side) {
    return HAS_BETA ? wide_at(all, &all->problem.beta[axis], cell, axis, side) : 1;
}

/* Moves the walls' values into f. Those that vary have been copied to the ghost cells of u. */
HOST_OR_DEVICE outcome pose(const step_arguments *all, cell_index cell, tally *found) {
    const problem_view *problem = &all->problem;
    outcome out = {0, wide_at(all, &problem->f, cell, 0, 0)};
    (void)found;
    UNROLL
    for (int32_t n = 0; n < 2 * DIMENSIONS; n++) {
        const int32_t axis = n / 2, side = n % 2;
        const problem_wall *wall = &problem->walls[axis][side];
        if (!is_at_end(&all->level, cell, axis, side) || wall->source == 0)
            continue;
        const wide varying =
            problem->has_wall_values ? wide_at(all, &problem->u, cell, axis, 2 * side - 1) : 0;
        out.full += (wide)wall->source * beta_at(all, cell, axis, side) * ((wide)wall->value + varying);
    }
    return out;
}

/* r = scale (f - offset - A u). Differences of neighbours are nearly exact, which keeps rounding out of it.
 */
HOST_OR_DEVICE outcome find_residual(const step_arguments *all, cell_index cell, tally *found) {
    const problem_view *problem = &all->problem;
    const wide u = wide_at(all, &problem->u, cell, 0, 0), f = wide_at(all, &problem->f, cell, 0, 0);
    wide diagonal = (wide)problem->a * (HAS_ALPHA ? wide_at(all, &problem->alpha, cell, 0, 0) : 1);
    wide r = f - (wide)all->offset - diagonal * u;
    UNROLL
    for (int32_t axis = 0; axis < DIMENSIONS; axis++) {
        wide inflow = 0;
        UNROLL
        for (int32_t side = 0; side < 2; side++) {
            const problem_wall *wall = &problem->walls[axis][side];
            const bool is_wall = is_at_end(&all->level, cell, axis, side) & !wall->is_periodic;
            const wide beyond = wide_at(all, &problem->u, cell, axis, 2 * side - 1);
            const wide conductance =
                beta_at(all, cell, axis, side) *
                choose_wide(is_wall, (wide)wall->conductance, (wide)problem->conductances[axis]);
            inflow += conductance * (choose_wide(is_wall, 0, beyond) - u);
            diagonal += conductance;
        }
        r += inflow;
    }
    raise_to(&found->maxima[MAX_R], magnitude(r));
    raise_to(&found->maxima[MAX_F], magnitude(f));
    raise_to(&found->maxima[MAX_TERM], magnitude(diagonal * u));
    found->sums[SUM_R] += r;
    found->sums[SUM_U] += u;
    const outcome out = {(float)(r * (wide)all->scale), 0};
    return out;
}

/* p = weights[0] e + weights[1] p, and u += scale p - offset. */
HOST_OR_DEVICE outcome advance(const step_arguments *all, cell_index cell, tally *found) {
    const int64_t at = offset_in(&all->level.shape, cell);
    const float p = all->weights[0] * all->level.e[at] + all->weights[1] * all->level.p[at];
    const outcome out = {p, wide_at(all, &all->problem.u, cell, 0, 0) +
                                ((wide)all->scale * p - (wide)all->offset)};
    raise_to(&found->maxima[MAX_P], magnitude(p));
    raise_to(&found->maxima[MAX_U], magnitude(out.full));
    return out;
}

/* ---- The levels ---- */

/* As a share of the other cells' widths. */
HOST_OR_DEVICE float width_of(const level_view *level, cell_index cell, int32_t axis) {
    return choose(is_at_end(level, cell, axis, 1), level->axes[axis].last_width, 1);
}

/* The product of a cell's widths along every axis but `skipped`, which may be -1. */
HOST_OR_DEVICE float extent_of(const step_arguments *all, const level_view *level, cell_index cell,
                               int32_t skipped) {
    float extent = 1;
    UNROLL
    for (int32_t axis = 0; axis < DIMENSIONS; axis++)
        extent *= axis == skipped ? 1 : width_of(level, cell, axis);
    return extent;
}

typedef struct equation {
    float diagonal, product; /* the cell's elements of A's diagonal, and of A e */
} equation;

/* A bit for the low face of each axis, and then for the high ones. */
enum { NO_FACES = 0, ALL_FACES = 63 };

/* The product has the fluxes through `faces` alone. Beyond a wall e is zero. */
HOST_OR_DEVICE equation equation_at(const step_arguments *all, const level_view *level, cell_index cell,
                                    int32_t faces) {
    const int64_t at = offset_in(&level->shape, cell);
    const float *around = &level->e[at], e = faces ? *around : 0;
    const float mass = level->mass * extent_of(all, level, cell, -1) * (HAS_ALPHA ? level->alpha[at] : 1);
    equation row = {mass, faces ? mass * e : 0};
    UNROLL
    for (int32_t axis = 0; axis < DIMENSIONS; axis++) {
        const level_axis *along = &level->axes[axis];
        const int32_t stride = stride_in(&level->shape, axis);
        const int32_t index = cell.at[axis], to_end = along->cells - 1 - index;
        const float area = extent_of(all, level, cell, axis);
        float low = area * choose(index == 0, along->ends[0], choose(to_end == 0, along->last, along->inner));
        float high =
            area * choose(to_end == 0, along->ends[1], choose(to_end == 1, along->last, along->inner));
        if (HAS_BETA) {
            low *= level->beta[axis][at];
            high *= level->beta[axis][at + stride];
        }
        row.diagonal += low + high;
        if (faces >> axis & 1)
            row.product = multiply_add(low, e - around[-stride], row.product);
        if (faces >> axis & 8)
            row.product = multiply_add(high, e - around[stride], row.product);
    }
    return row;
}

/* A cell that is coupled to nothing, as the last of a singular problem is, stays as it is. */
HOST_OR_DEVICE float correction(const step_arguments *all, cell_index cell, float r, int32_t faces) {
    const equation row = equation_at(all, &all->level, cell, faces);
    return all->level.over_relaxation * (r - row.product) *
           choose(row.diagonal > 1e-30f, reciprocal(row.diagonal), 0);
}

/* Half a sweep of red-black Gauss-Seidel. It visits the cells of one colour. */
HOST_OR_DEVICE outcome relax(const step_arguments *all, cell_index cell, tally *found) {
    const int64_t at = offset_in(&all->level.shape, cell);
    const outcome out = {all->level.e[at] + correction(all, cell, all->level.r[at], ALL_FACES), 0};
    (void)found;
    return out;
}

/* The same for e = 0 and colour 0. That needs no neighbour, so the step that finds r does it too. */
HOST_OR_DEVICE float first_relaxation(const step_arguments *all, cell_index cell, float r) {
    return choose((cell.at[0] ^ cell.at[1] ^ cell.at[2]) & 1, 0, correction(all, cell, r, NO_FACES));
}

/* One of the eight cells of the finer level that may lie in a coarse one. False if there is no such cell. */
HOST_OR_DEVICE bool find_child(const step_arguments *all, cell_index cell, int32_t number,
                               cell_index *child) {
    bool exists = true;
    *child = cell;
    UNROLL
    for (int32_t axis = 0; axis < DIMENSIONS; axis++) {
        const int32_t halved = all->halved >> axis & 1, is_second = number >> axis & 1;
        child->at[axis] = (cell.at[axis] << halved) + is_second;
        exists &= (is_second == 0) | (halved & (child->at[axis] < all->other.axes[axis].cells));
    }
    return exists;
}

HOST_OR_DEVICE float finer_residual(const step_arguments *all, cell_index child, int32_t faces) {
    return all->other.r[offset_in(&all->other.shape, child)] -
           equation_at(all, &all->other, child, faces).product;
}

/* r = the sum of the finer level's r - A e, over the most cells that this one can hold. */
HOST_OR_DEVICE outcome restrict_residual(const step_arguments *all, cell_index cell, tally *found) {
    const int32_t children = 1 << DIMENSIONS;
    outcome out = {0, 0};
    cell_index child;
    (void)found;
    if (find_child(all, cell, children - 1, &child)) {
        /* All are there, so the fluxes between them cancel. */
        UNROLL
        for (int32_t n = 0; n < children; n++) {
            const cell_index corner = {
                {2 * cell.at[0] + n % 2, 2 * cell.at[1] + n / 2 % 2, 2 * cell.at[2] + n / 4}};
            out.narrow += finer_residual(all, corner, n << 3 | (n ^ 7));
        }
    } else {
        for (int32_t n = 0; n < children; n++)
            out.narrow += find_child(all, cell, n, &child) ? finer_residual(all, child, ALL_FACES) : 0;
    }
    UNROLL
    for (int32_t axis = 0; axis < DIMENSIONS; axis++)
        out.narrow *= choose(all->halved >> axis & 1, 0.5f, 1);
    return out;
}

/* e += that of the coarser cell around it. */
HOST_OR_DEVICE outcome prolong(const step_arguments *all, cell_index cell, tally *found) {
    cell_index parent = cell;
    (void)found;
    UNROLL
    for (int32_t axis = 0; axis < DIMENSIONS; axis++)
        parent.at[axis] >>= all->halved >> axis & 1;
    const outcome out = {all->level.e[offset_in(&all->level.shape, cell)] +
                             all->other.e[offset_in(&all->other.shape, parent)],
                         0};
    return out;
}

HOST_OR_DEVICE outcome take_products(const step_arguments *all, cell_index cell, tally *found) {
    const int64_t at = offset_in(&all->level.shape, cell);
    const float e = all->level.e[at], r = all->level.r[at], p = all->level.p[at];
    const float product = equation_at(all, &all->level, cell, ALL_FACES).product;
    const outcome nothing = {0, 0};
    found->sums[SUM_E_R] += e * r;
    found->sums[SUM_P_R] += p * r;
    found->sums[SUM_E_A_E] += e * product;
    found->sums[SUM_P_A_E] += p * product;
    return nothing;
}

/* ---- Coefficients ---- */

/* The finest level's = scale times the problem's. */
HOST_OR_DEVICE outcome load_coefficient(const step_arguments *all, cell_index cell, tally *found) {
    const wide value = wide_at(all, &all->coefficient, cell, 0, 0);
    const outcome out = {(float)(value * (wide)all->scale), 0};
    raise_to(&found->maxima[MAX_VALUE], magnitude(value));
    raise_to(&found->maxima[MAX_NEGATIVE], value < 0 ? -value : 0);
    return out;
}

/* The mean over the finer level's cells in this one, or over its faces in this one if there is a normal. */
HOST_OR_DEVICE outcome coarsen_coefficient(const step_arguments *all, cell_index cell, tally *found) {
    float total = 0, extent = 0;
    (void)found;
    for (int32_t n = 0; n < 1 << DIMENSIONS; n++) {
        cell_index child;
        if ((all->normal >= 0 && n >> all->normal & 1) || !find_child(all, cell, n, &child))
            continue;
        UNROLL
        for (int32_t axis = 0; axis < DIMENSIONS; axis++)
            child.at[axis] -= child.at[axis] > all->other.axes[axis].cells;
        const float weight = extent_of(all, &all->other, child, all->normal);
        total += weight * ((const float *)all->coefficient.data)[offset_in(&all->other.shape, child)];
        extent += weight;
    }
    const outcome out = {total / extent, 0};
    return out;
}

/* ---- Results ---- */

HOST_OR_DEVICE void store_outcome(const step_arguments *all, int32_t step, cell_index cell, outcome out) {
    const wide_array *full = step == STEP_pose ? &all->problem.f : &all->problem.u;
    if (step == STEP_pose || step == STEP_advance)
        store_wide(all, full->data, offset_in(&full->shape, cell), out.full);
    if (step == STEP_find_residual || step == STEP_restrict_residual)
        all->level.e[offset_in(&all->level.shape, cell)] = first_relaxation(all, cell, out.narrow);
    if (step != STEP_pose && step != STEP_take_products)
        all->target[offset_in(&all->level.shape, cell)] = out.narrow;
}

/* The first cell of the step's colour from this one on, along i. */
HOST_OR_DEVICE cell_index of_colour(const step_arguments *all, cell_index cell) {
    cell.at[0] += (cell.at[0] ^ cell.at[1] ^ cell.at[2] ^ all->colour) & 1;
    return cell;
}

#endif
