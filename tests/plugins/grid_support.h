/* What the tests of grids share. */
#ifndef KILN_TESTS_GRID_SUPPORT_H
#define KILN_TESTS_GRID_SUPPORT_H

#define KILN_CHECK_BOUNDS
#include <kiln/grid.h>

#include "harness.h"

/* All of these belong to test_device, and last until the test ends. */

const kiln_grid *test_grid(void);
/* A view in the usual order. `values` may be NULL, for zeros. */
const kiln_array *test_view(const kiln_grid *grid, kiln_dtype dtype, kiln_box box, int32_t components,
                            const double *values);
const kiln_array *test_field(const kiln_grid *grid, const kiln_mesh *mesh, kiln_dtype dtype,
                             int32_t components, int32_t ghosts);
/* `nodal_axes` has a bit for each. */
const kiln_array *test_field_with(const kiln_grid *grid, const kiln_mesh *mesh, kiln_field_options options,
                                  int32_t nodal_axes);

typedef struct field_point {
    kiln_box cell;
    int64_t box;
    int32_t component;
    double value; /* which a visitor may change */
} field_point;
typedef void (*point_visitor)(void *user, field_point *point);
/* Visits every point of a field's boxes, ghosts too, on the host and with no loop. */
void visit_points(const kiln_grid *grid, const kiln_array *field, point_visitor visit, void *user);

/* Every element of a view, with i the fastest. It reads the memory itself, with no loop. */
const double *view_values(const kiln_grid *grid, const kiln_array *view);
/* A copy of the grid whose calls compile for an architecture, and run nothing. It skips the test, and gives
 * NULL, without NVRTC. */
const kiln_grid *preparing_grid(const kiln_grid *grid, int32_t architecture);

static const kiln_dtype grid_dtypes[] = {KILN_F32, KILN_F64, KILN_I32, KILN_I64};
/* One of the loops NAME_real, NAME_int and NAME_int64. */
#define BY_DTYPE(name, dtype)                                                                                \
    ((dtype) == KILN_I32 ? name##_int : (dtype) == KILN_I64 ? name##_int64 : name##_real)

/* What each kind of reduction should make of some whole numbers. Start from {sought}. */
typedef struct census {
    int64_t sought, count, matches;
    double total, lowest, highest;
} census;

void census_add(census *to, double value);
/* Reduces the array's last component over the region, in the array's own type. */
void check_census(const kiln_grid *grid, const kiln_array *array, kiln_region region, const census *expected,
                  int32_t trial);

/* Several source files have this text, and must have one variable between them. */
KILN_SHARE(everywhere, KILN_GLOBAL(double, global_of_all_files););
/* Reads it with a loop of grid_support.c. */
double read_in_another_file(const kiln_grid *grid);

int64_t pick(uint64_t *seed, int64_t low, int64_t high);
/* Gives the mesh new boxes: it cuts them in two at random, and drops some if there may be holes. */
kiln_mesh draw_boxes(uint64_t *seed, kiln_mesh mesh, bool has_holes);
/* The same, on a random domain. */
kiln_mesh draw_mesh(uint64_t *seed, int32_t dimensions, bool has_holes);
/* Cell number `n` of a box, as a box. */
kiln_box cell_of(kiln_box box, int64_t n);
bool holds(kiln_box box, kiln_box cell);

static inline kiln_box box_from(int64_t i, int64_t j, int64_t k, int64_t nx, int64_t ny, int64_t nz) {
    return (kiln_box){{i, j, k}, {i + nx - 1, j + ny - 1, k + nz - 1}};
}

#endif
