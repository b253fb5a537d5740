#include "grid_support.h"
#include "rng.h"

#include <kiln/elements.h>

typedef struct held_array {
    const kiln_grid *grid;
    kiln_array array;
} held_array;

static void close_grid(void *grid) {
    kiln_grid_close(grid);
}

const kiln_grid *test_grid(void) {
    kiln_grid *grid = test_memory(sizeof *grid);
    REQUIRE_OK(kiln_grid_open(grid, api, shared_engine().runtime, &test_device));
    test_defer(close_grid, grid);
    return grid;
}

static void release_array(void *user) {
    held_array *held = user;
    if (held->array.layout)
        kiln_field_destroy(held->grid, &held->array);
    else
        api->release(held->grid->runtime, held->array.device, held->array.data);
}

static kiln_array *hold(const kiln_grid *grid, kiln_array array) {
    held_array *held = test_memory(sizeof *held);
    *held = (held_array){grid, array};
    test_defer(release_array, held);
    return &held->array;
}

const kiln_array *test_view(const kiln_grid *grid, kiln_dtype dtype, kiln_box box, int32_t components,
                            const double *values) {
    const int64_t count = kiln_box_cells(box) * components;
    const uint64_t size = (uint64_t)(count * kiln_dtype_bytes(dtype));
    const kiln_tensor staged = {.data = test_memory(size), .dtype = dtype};
    void *memory;
    for (int64_t n = 0; values && n < count; n++)
        kiln_set(&staged, n, values[n]);
    REQUIRE_OK(api->allocate(grid->runtime, test_device, size, &memory));
    const kiln_array *view = hold(grid, kiln_array_view(grid, memory, dtype, box, components));
    REQUIRE_OK(kiln_grid_copy(grid, memory, staged.data, size));
    return view;
}

const kiln_array *test_field(const kiln_grid *grid, const kiln_mesh *mesh, kiln_dtype dtype,
                             int32_t components, int32_t ghosts) {
    kiln_array field;
    REQUIRE_OK(kiln_field_create(grid, &field, mesh, dtype, components, ghosts));
    return hold(grid, field);
}

const kiln_array *test_field_with(const kiln_grid *grid, const kiln_mesh *mesh, kiln_field_options options,
                                  int32_t nodal_axes) {
    kiln_array field;
    for (int32_t axis = 0; axis < 3; axis++)
        options.nodal[axis] = nodal_axes >> axis & 1;
    REQUIRE_OK(kiln_field_create_with(grid, &field, mesh, &options));
    return hold(grid, field);
}

void visit_points(const kiln_grid *grid, const kiln_array *field, point_visitor visit, void *user) {
    const uint64_t size = (uint64_t)(field->shape[0] * field->shape[1] * kiln_dtype_bytes(field->dtype));
    const kiln_tensor staged = {.data = test_memory(size), .dtype = field->dtype};
    REQUIRE_OK(kiln_grid_copy(grid, staged.data, field->data, size));
    for (int64_t box = 0; box < field->count; box++) {
        const kiln_array part = kiln_field_part(grid, field, box);
        const int64_t start = ((char *)part.data - (char *)field->data) / kiln_dtype_bytes(field->dtype);
        const int64_t cells = kiln_box_cells(part.box);
        for (int64_t n = 0; n < cells * field->shape[0]; n++) {
            const kiln_box cell = cell_of(part.box, n);
            int64_t at = start + n / cells * part.strides[0];
            for (int32_t axis = 0; axis < 3; axis++)
                at += (cell.lo[axis] - part.box.lo[axis]) * part.strides[3 - axis];
            field_point point = {cell, box, (int32_t)(n / cells), kiln_get(&staged, at)};
            visit(user, &point);
            kiln_set(&staged, at, point.value);
        }
    }
    REQUIRE_OK(kiln_grid_copy(grid, field->data, staged.data, size));
}

int64_t pick(uint64_t *seed, int64_t low, int64_t high) {
    return low + rng_below(seed, (int)(high - low + 1));
}

kiln_mesh draw_mesh(uint64_t *seed, int32_t dimensions, bool has_holes) {
    static const int64_t max_lengths[] = {0, 200, 70, 26};
    kiln_mesh mesh = {.dimensions = dimensions};
    for (int32_t axis = 0; axis < dimensions; axis++) {
        mesh.domain.lo[axis] = pick(seed, -1000, 1000);
        mesh.domain.hi[axis] =
            mesh.domain.lo[axis] + pick(seed, 0, pick(seed, 0, 4) ? max_lengths[dimensions] : 1);
        mesh.periodic[axis] = pick(seed, 0, 1);
    }
    return draw_boxes(seed, mesh, has_holes);
}

kiln_mesh draw_boxes(uint64_t *seed, kiln_mesh mesh, bool has_holes) {
    enum { MAX_BOXES = 64 };
    kiln_box *boxes = test_memory(MAX_BOXES * sizeof *boxes);
    boxes[0] = mesh.domain;
    mesh.boxes = boxes;
    mesh.count = 1;
    for (int64_t cuts = pick(seed, 0, 3) ? pick(seed, 1, MAX_BOXES - 1) : 0; cuts; cuts--) {
        kiln_box *cut = &boxes[pick(seed, 0, mesh.count - 1)], rest = *cut;
        const int64_t axis = pick(seed, 0, mesh.dimensions - 1);
        if (cut->lo[axis] == cut->hi[axis])
            continue;
        rest.lo[axis] = pick(seed, cut->lo[axis] + 1, cut->hi[axis]);
        cut->hi[axis] = rest.lo[axis] - 1;
        if (!has_holes || pick(seed, 0, 5))
            boxes[mesh.count++] = rest;
    }
    return mesh;
}

kiln_box cell_of(kiln_box box, int64_t n) {
    for (int32_t axis = 0; axis < 3; axis++) {
        const int64_t length = box.hi[axis] - box.lo[axis] + 1;
        box.hi[axis] = box.lo[axis] += n % length;
        n /= length;
    }
    return box;
}

bool holds(kiln_box box, kiln_box cell) {
    return kiln_box_cells(kiln_box_intersect(box, cell)) > 0;
}

const double *view_values(const kiln_grid *grid, const kiln_array *view) {
    kiln_tensor staged = {NULL, CPU_DEVICE, 4, view->dtype, view->shape, view->strides, 0};
    const int64_t count = kiln_elements(&staged);
    const uint64_t size = (uint64_t)((kiln_offset(&staged, count - 1) + 1) * kiln_dtype_bytes(view->dtype));
    double *values = test_memory((size_t)count * sizeof *values);
    staged.data = test_memory(size);
    REQUIRE_OK(kiln_grid_copy(grid, staged.data, view->data, size));
    for (int64_t n = 0; n < count; n++)
        values[n] = kiln_get(&staged, kiln_offset(&staged, n));
    return values;
}

/* clang-format off */
#define TAKE_CENSUS(name, type)                                                                              \
    KILN_LOOP(name, kiln_unshared, (in, type, x)(value, int64_t, sought)(sum, type, total)(min, type, lowest) \
        (max, type, highest)(all, int, is_absent)(any, type, is_present)(sum, int, count),                   \
        const type value = KILN_AT(x, i, j, k, x.components - 1);                                            \
        KILN_REDUCE(total, value);                                                                           \
        KILN_REDUCE(lowest, value);                                                                          \
        KILN_REDUCE(highest, value);                                                                         \
        KILN_REDUCE(is_absent, (int64_t)value != sought);                                                    \
        KILN_REDUCE(is_present, (type)((int64_t)value == sought ? -2 : 0));                                  \
        KILN_REDUCE(count, 1);                                                                               \
    )
/* clang-format on */
TAKE_CENSUS(take_census_real, real);
TAKE_CENSUS(take_census_int, int);
TAKE_CENSUS(take_census_int64, int64_t);

void census_add(census *to, double value) {
    to->lowest = to->count ? fmin(to->lowest, value) : value;
    to->highest = to->count ? fmax(to->highest, value) : value;
    to->total += value;
    to->matches += value == (double)to->sought;
    to->count++;
}

void check_census(const kiln_grid *grid, const kiln_array *array, kiln_region region, const census *expected,
                  int32_t trial) {
    const double wanted[] = {expected->total,
                             expected->count ? expected->lowest : INFINITY,
                             expected->count ? expected->highest : -INFINITY,
                             !expected->matches,
                             expected->matches > 0,
                             (double)expected->count};
    double got[COUNT_OF(wanted)];
    REQUIRE_OK(BY_DTYPE(take_census, array->dtype)(grid, array, expected->sought, got, got + 1, got + 2,
                                                   got + 3, got + 4, got + 5, region));
    for (int32_t n = 0; n < COUNT_OF(wanted); n++)
        if (got[n] != wanted[n])
            FAIL_TEST("reduction %d of trial %d is %.17g, not %.17g", n, trial, got[n], wanted[n]);
}

KILN_LOOP(read_global, everywhere, (sum, double, total), KILN_REDUCE(total, global_of_all_files););

double read_in_another_file(const kiln_grid *grid) {
    double total = 0;
    REQUIRE_OK(read_global(grid, &total, kiln_over_range(1)));
    return total;
}

const kiln_grid *preparing_grid(const kiln_grid *grid, int32_t architecture) {
    static const kiln_loop nothing = {.body.text = ""};
    kiln_grid *copy = memcpy(test_memory(sizeof *copy), grid, sizeof *copy);
    copy->frame.flags = KILN_PREPARE;
    copy->frame.device = (kiln_device){KILN_CUDA, 0};
    copy->frame.architecture = architecture;
    if (kiln_parallel_for(copy, &nothing, &(kiln_arguments){0}, kiln_over_range(1)) != KILN_MISSING)
        return copy;
    test_skip("no NVRTC");
    return NULL;
}
