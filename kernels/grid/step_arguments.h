/* What the solver's steps are given, and what they add up. For C and for CUDA. */
#ifndef KILN_GRID_STEP_ARGUMENTS_H
#define KILN_GRID_STEP_ARGUMENTS_H

#include "grid/arguments.h"

/* Each is a function of cell_steps.h, with the number of sums and of maxima that it takes. */
#define STEPS(S)                                                                                             \
    S(pose, 0, 0)                                                                                            \
    S(find_residual, 2, 3)                                                                                   \
    S(advance, 0, 2)                                                                                         \
    S(relax, 0, 0)                                                                                           \
    S(restrict_residual, 0, 0)                                                                               \
    S(prolong, 0, 0)                                                                                         \
    S(take_products, 4, 0)                                                                                   \
    S(load_coefficient, 0, 2)                                                                                \
    S(coarsen_coefficient, 0, 0)
#define STEP_NUMBER(name, sums, maxima) STEP_##name,
enum { STEPS(STEP_NUMBER) STEP_COUNT };

enum { SUM_R, SUM_U };
enum { SUM_E_R, SUM_P_R, SUM_E_A_E, SUM_P_A_E, MAX_SUMS };
enum { MAX_R, MAX_F, MAX_TERM, MAX_MAXIMA };
enum { MAX_P, MAX_U };
enum { MAX_VALUE, MAX_NEGATIVE };

/* A block has TILE_WIDTH threads along i, and a thread at most TILE_CELLS along the last axis. Sums are
 * rounded only within such a tile, and ranks share none, so their number changes no bit. */
enum { STEP_THREADS = 256, TILE_WIDTH = 64, TILE_ROWS = STEP_THREADS / TILE_WIDTH, TILE_CELLS = 8 };

/* Limb n of a sum counts units of 2^(32 n - 1074), so doubles add to it exactly, in any order. */
enum { LIMBS = 66 };

typedef struct step_totals {
    unsigned long long sums[MAX_SUMS][LIMBS]; /* in two's complement */
    unsigned long long
        maxima[MAX_MAXIMA]; /* the bits of doubles with no sign, among which a NaN is largest */
} step_totals;

/* A double, as what it adds to three limbs from `first` on. */
typedef struct limb_terms {
    int32_t first;
    unsigned long long terms[3];
} limb_terms;

HOST_OR_DEVICE limb_terms terms_of(uint64_t bits) {
    const int32_t exponent = (int32_t)(bits >> 52 & 2047), place = exponent - (exponent > 0),
                  shift = place % 32;
    const uint64_t digits = (bits & (((uint64_t)1 << 52) - 1)) | (uint64_t)(exponent > 0) << 52;
    const uint64_t sign = bits >> 63 ? ~(uint64_t)0 : 1, upper = digits >> (32 - shift);
    const limb_terms split = {
        place / 32, {sign * (uint32_t)(digits << shift), sign * (uint32_t)upper, sign * (upper >> 32)}};
    return split;
}

/* Cell (i, j, k) is element origin + i + j stride_j + k stride_k. */
typedef struct box_shape {
    int64_t origin;
    int32_t stride_j, stride_k;
} box_shape;

typedef struct wide_array {
    void *data;
    box_shape shape;
} wide_array;

/* `source` turns the wall's value into a term of f. */
typedef struct problem_wall {
    double conductance, source, value;
    int64_t is_periodic;
} problem_wall;

/* This rank's box of the problem. A conductance is what a difference across a face adds to A u, for beta = 1.
 */
typedef struct problem_view {
    wide_array u, f, alpha, beta[3];
    double a, conductances[3];
    problem_wall walls[3][2];
    int32_t has_wall_values, is_f64;
} problem_view;

/* The conductances are those between two cells, before the last cell, and at the domain's ends. */
typedef struct level_axis {
    int32_t cells;
    float last_width, inner, last, ends[2];
} level_axis;

/* This rank's box of a level. Only the finest has p. */
typedef struct level_view {
    float *e, *r, *p, *alpha, *beta[3];
    box_shape shape;
    level_axis axes[3];
    float mass, over_relaxation;
} level_view;

typedef struct step_arguments {
    int32_t lo[3], hi[3];
    divisor tiles[2];
    level_view level, other; /* the one that is visited, and the one that a transfer reads */
    problem_view problem;
    wide_array coefficient;
    float *target; /* an array of `level` */
    step_totals *totals;
    double scale, offset;
    float weights[2];
    int32_t dimensions, colour, skips_sums;
    int32_t halved; /* a bit for each axis along which the two levels differ */
    int32_t normal; /* of a coefficient's faces, or -1 */
} step_arguments;

/* Before the coarse correction, and again after it. More on the coarse levels cost little, and keep the rate
 * of convergence from falling with their number. */
enum { FINE_SWEEPS = 2, COARSE_SWEEPS = 3 };

/* A launch takes longer than a step on a small level, so one kernel runs all of those. */
enum { SMALL_CELLS = 4096, MAX_SMALL_LEVELS = 14, SMALL_THREADS = 512 };

/* One box, which is the whole domain. */
typedef struct small_level {
    level_view view;
    divisor pairs, lengths[2]; /* the pairs of cells along i; the cells along i and j */
    int32_t halved;            /* on the way to the next level */
} small_level;

typedef struct small_levels {
    int32_t count;
    int32_t periodic; /* a bit for each axis */
    small_level levels[MAX_SMALL_LEVELS];
} small_levels;

#endif
