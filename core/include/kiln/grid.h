/* Loops over structured grids, for C and C++: written once, and run on the CPU or, through NVRTC, the GPU.
 *
 *     KILN_LOOP(scale, kiln_unshared, (out, real, y)(in, real, x)(value, real, a)(sum, real, total),
 *               KILN_AT(y, i, j, k, 0) = a * KILN_AT(x, i, j, k, 0);
 *               KILN_REDUCE(total, KILN_AT(y, i, j, k, 0)););
 *
 *     status = scale(&grid, &y, &x, 2.0, &total, kiln_over(&y, 0));
 *
 * Everything here is inline, over the ops of the `grid` plugin. docs/grid.md is the manual. */
#ifndef KILN_GRID_H
#define KILN_GRID_H

#include "kiln.h"

#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>

#define KILN_MAX_CAPTURES 32

/* ---- Boxes ---- */

/* The cells from `lo` to `hi`, both included. An axis that is not used runs from 0 to 0. */
typedef struct kiln_box {
    int64_t lo[3], hi[3];
} kiln_box;

static inline int64_t kiln_box_length(kiln_box box, int32_t axis) {
    return box.hi[axis] < box.lo[axis] ? 0 : (int64_t)((uint64_t)box.hi[axis] - (uint64_t)box.lo[axis] + 1);
}

static inline int64_t kiln_box_cells(kiln_box box) {
    return (int64_t)((uint64_t)kiln_box_length(box, 0) * (uint64_t)kiln_box_length(box, 1) *
                     (uint64_t)kiln_box_length(box, 2));
}

static inline kiln_box kiln_box_grow(kiln_box box, int32_t dimensions, int64_t cells) {
    for (int32_t axis = 0; axis < dimensions && axis < 3; axis++) {
        box.lo[axis] -= cells;
        box.hi[axis] += cells;
    }
    return box;
}

static inline kiln_box kiln_box_intersect(kiln_box box, kiln_box other) {
    for (int32_t axis = 0; axis < 3; axis++) {
        box.lo[axis] = box.lo[axis] > other.lo[axis] ? box.lo[axis] : other.lo[axis];
        box.hi[axis] = box.hi[axis] < other.hi[axis] ? box.hi[axis] : other.hi[axis];
    }
    return box;
}

/* Cuts a box after every `side` cells of each axis. Gives the number of pieces, and writes the first `room`.
 */
static inline int64_t kiln_box_split(kiln_box box, int64_t side, kiln_box *pieces, int64_t room) {
    kiln_box places = {{0, 0, 0}, {0, 0, 0}};
    if (side < 1 || !kiln_box_cells(box))
        return 0;
    for (int32_t axis = 0; axis < 3; axis++)
        places.hi[axis] = (kiln_box_length(box, axis) - 1) / side;
    for (int64_t n = 0; n < kiln_box_cells(places) && n < room; n++) {
        int64_t rest = n;
        for (int32_t axis = 0; axis < 3; rest /= places.hi[axis++] + 1) {
            const int64_t lo = box.lo[axis] + rest % (places.hi[axis] + 1) * side;
            pieces[n].lo[axis] = lo;
            pieces[n].hi[axis] = box.hi[axis] - lo < side ? box.hi[axis] : lo + side - 1;
        }
    }
    return kiln_box_cells(places);
}

/* Boxes that lie in a domain and share no cell. They need not cover it. */
typedef struct kiln_mesh {
    int32_t dimensions; /* 1 to 3: the axes that have ghost cells */
    kiln_box domain;
    bool periodic[3];
    const kiln_box *boxes; /* NULL for the domain as one box */
    int64_t count;
} kiln_mesh;

/* ---- Where loops run ---- */

/* For one thread at a time. Threads may share a runtime. */
typedef struct kiln_grid {
    const kiln_api *api;
    kiln_runtime *runtime;
    kiln_frame frame; /* of every call: set its stream, or its flags, at will */
    double *results;  /* on the device: those of the latest loop that had reductions */
    kiln_op *loop, *reduce, *layout, *exchange, *set_global, *get_global;
} kiln_grid;

/* `device` may be NULL for the runtime's default. */
static inline kiln_status kiln_grid_open(kiln_grid *grid, const kiln_api *api, kiln_runtime *runtime,
                                         const kiln_device *device) {
    void *results = NULL;
    memset(grid, 0, sizeof *grid);
    grid->api = api;
    grid->runtime = runtime;
    grid->frame.size = sizeof grid->frame;
    if (device)
        grid->frame.device = *device;
    else
        KILN_TRY(api->default_device(runtime, &grid->frame.device));
    KILN_TRY(api->find_op(runtime, "grid.for", &grid->loop));
    KILN_TRY(api->find_op(runtime, "grid.reduce", &grid->reduce));
    KILN_TRY(api->find_op(runtime, "grid.layout", &grid->layout));
    KILN_TRY(api->find_op(runtime, "grid.exchange", &grid->exchange));
    KILN_TRY(api->find_op(runtime, "grid.set_global", &grid->set_global));
    KILN_TRY(api->find_op(runtime, "grid.get_global", &grid->get_global));
    KILN_TRY(api->allocate(runtime, grid->frame.device, KILN_MAX_CAPTURES * sizeof(double), &results));
    grid->results = (double *)results;
    return KILN_OK;
}

static inline void kiln_grid_close(kiln_grid *grid) {
    if (grid->results)
        grid->api->release(grid->runtime, grid->frame.device, grid->results);
    grid->results = NULL;
}

/* Copies to, from or within the grid's device after its earlier loops, and waits. */
static inline kiln_status kiln_grid_copy(const kiln_grid *grid, void *to, const void *from, uint64_t bytes) {
    return grid->api->copy(grid->runtime, grid->frame.device, grid->frame.stream, to, from, bytes);
}

static inline kiln_tensor kiln_grid_tensor(const void *data, kiln_device device, kiln_dtype dtype,
                                           int32_t ndim, const int64_t *shape) {
    const kiln_tensor tensor = {(void *)(uintptr_t)data, device, ndim, dtype, shape, NULL, 0};
    return tensor;
}

static inline kiln_device kiln_grid_host(void) {
    const kiln_device host = {KILN_CPU, 0};
    return host;
}

/* ---- Arrays ---- */

/* Numbers on a grid's device, indexed (i, j, k, component): a view of one box, or a field, which has a part
 * for each box of a mesh. */
typedef struct kiln_array {
    void *data;
    kiln_device device;
    kiln_dtype dtype; /* KILN_F32, KILN_F64, KILN_I32 or KILN_I64 */
    kiln_box box;     /* the cells of a view, or the domain of a field */
    /* A view's axes are (component, k, j, i), and a field's (component, element). Strides count elements. */
    int64_t shape[4], strides[4];
    /* For a field: how many parts it has, then the results of grid.layout, and `layout` again on the device.
     */
    int64_t count, layout_length;
    void *parts, *layout, *table;
} kiln_array;

/* Borrows memory in which i varies fastest, then j, k and the component. Change `strides` for another order.
 */
static inline kiln_array kiln_array_view(const kiln_grid *grid, void *data, kiln_dtype dtype, kiln_box box,
                                         int32_t components) {
    kiln_array view;
    uint64_t stride = 1;
    memset(&view, 0, sizeof view);
    view.data = data;
    view.device = grid->frame.device;
    view.dtype = dtype;
    view.box = box;
    for (int32_t axis = 3; axis >= 0; axis--) {
        view.shape[axis] = axis ? kiln_box_length(box, 3 - axis) : components;
        view.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)view.shape[axis];
    }
    return view;
}

/* A view of one box of a field, with its ghost cells. It is empty if there is no such box. */
static inline kiln_array kiln_field_part(const kiln_grid *grid, const kiln_array *field, int64_t number) {
    static const int64_t none[9] = {0, 0, 0, -1, -1, -1, 0, 0, 0};
    const int64_t *part = number >= 0 && number < field->count ? (int64_t *)field->parts + 9 * number : none;
    const kiln_box box = {{part[0], part[1], part[2]}, {part[3], part[4], part[5]}};
    const uintptr_t start = (uintptr_t)field->data + (uintptr_t)(part[6] * kiln_dtype_bytes(field->dtype));
    kiln_array view = kiln_array_view(grid, (void *)start, field->dtype, box, (int32_t)field->shape[0]);
    view.strides[0] = field->strides[0];
    view.strides[1] = part[8];
    view.strides[2] = part[7];
    return view;
}

/* Frees what kiln_field_create made, and leaves the array zeroed. It does nothing to a view. */
static inline void kiln_field_destroy(const kiln_grid *grid, kiln_array *field) {
    if (!field->parts)
        return;
    grid->api->release(grid->runtime, field->device, field->data);
    grid->api->release(grid->runtime, field->device, field->table);
    grid->api->release(grid->runtime, kiln_grid_host(), field->layout);
    grid->api->release(grid->runtime, kiln_grid_host(), field->parts);
    memset(field, 0, sizeof *field);
}

static inline kiln_status kiln_field_allocate(const kiln_grid *grid, kiln_array *field, const kiln_mesh *mesh,
                                              int32_t ghosts) {
    const kiln_api *api = grid->api;
    const kiln_device host = kiln_grid_host();
    const int64_t parts_shape[] = {field->count, 9};
    const kiln_box *boxes = mesh->boxes ? mesh->boxes : &mesh->domain;
    /* A count that does not fit becomes one that the op refuses before it reads a box. */
    const int64_t count = field->count < 0 ? 0 : field->count > 1 << 28 ? 1 << 28 : field->count;
    const int64_t periodic[] = {mesh->periodic[0], mesh->periodic[1], mesh->periodic[2]};
    kiln_value args[] = {
        kiln_ints((const int64_t *)boxes, 6 * (uint32_t)count),
        kiln_ints(mesh->domain.lo, 3),
        kiln_ints(mesh->domain.hi, 3),
        kiln_ints(periodic, 3),
        kiln_int(mesh->dimensions),
        kiln_int(ghosts),
        kiln_string(kiln_dtype_name(field->dtype) ? kiln_dtype_name(field->dtype) : "unknown"),
        kiln_int(field->shape[0]),
        kiln_none(),
        kiln_none(),
        kiln_none()};
    kiln_layout described;
    kiln_frame frame;
    memset(&frame, 0, sizeof frame);
    frame.size = sizeof frame;
    frame.device = host;
    KILN_TRY(api->describe(grid->layout, args, 8, 8, 0, &described));
    const uint64_t layout_bytes = (uint64_t)described.shape[0] * sizeof(int64_t);
    field->layout_length = described.shape[0];
    KILN_TRY(api->allocate(grid->runtime, host, (uint64_t)field->count * 9 * sizeof(int64_t), &field->parts));
    KILN_TRY(api->allocate(grid->runtime, host, layout_bytes, &field->layout));
    const kiln_tensor outputs[] = {kiln_grid_tensor(field->layout, host, KILN_I64, 1, &field->layout_length),
                                   kiln_grid_tensor(field->parts, host, KILN_I64, 2, parts_shape),
                                   kiln_grid_tensor(&field->shape[1], host, KILN_I64, 0, NULL)};
    for (int32_t n = 0; n < 3; n++)
        args[8 + n] = kiln_one(&outputs[n]);
    KILN_TRY(api->call(grid->layout, args, 11, &frame));
    field->strides[0] = field->shape[1];
    field->strides[1] = 1;
    KILN_TRY(api->allocate(grid->runtime, field->device, layout_bytes, &field->table));
    KILN_TRY(kiln_grid_copy(grid, field->table, field->layout, layout_bytes));
    return api->allocate(grid->runtime, field->device,
                         (uint64_t)(field->shape[0] * field->shape[1] * kiln_dtype_bytes(field->dtype)),
                         &field->data);
}

/* Allocates a field, uninitialised, with `ghosts` layers of cells around each box. It keeps no pointer to the
 * mesh. After a failure there is nothing to destroy. */
static inline kiln_status kiln_field_create(const kiln_grid *grid, kiln_array *field, const kiln_mesh *mesh,
                                            kiln_dtype dtype, int32_t components, int32_t ghosts) {
    memset(field, 0, sizeof *field);
    field->device = grid->frame.device;
    field->dtype = dtype;
    field->box = mesh->domain;
    field->shape[0] = components;
    field->count = mesh->boxes ? mesh->count : 1;
    const kiln_status status = kiln_field_allocate(grid, field, mesh, ghosts);
    if (status != KILN_OK) {
        kiln_field_destroy(grid, field);
        memset(field, 0, sizeof *field);
    }
    return status;
}

/* An array as the ops take it. A view's `layout` and `table` are empty. */
static inline void kiln_array_tensors(const kiln_grid *grid, const kiln_array *array, kiln_tensor *data,
                                      kiln_tensor *layout, kiln_tensor *table) {
    /* NULL stands for an array that has no data, which the ops refuse. */
    static const kiln_array absent = {
        NULL, {0, 0}, KILN_F64, {{0, 0, 0}, {0, 0, 0}}, {1, 1, 1, 1}, {1, 1, 1, 1}, 0, 0, NULL, NULL, NULL};
    const kiln_device device =
        !array || grid->frame.flags & KILN_PREPARE ? grid->frame.device : array->device;
    array = array ? array : &absent;
    *data = kiln_grid_tensor(array->data, device, array->dtype, array->layout ? 2 : 4, array->shape);
    data->strides = array->strides;
    *layout = kiln_grid_tensor(array->layout, kiln_grid_host(), KILN_I64, 1, &array->layout_length);
    *table = kiln_grid_tensor(array->table, device, KILN_I64, 1, &array->layout_length);
}

/* Fills each ghost cell that lies on a cell of some box, or on its periodic image. The others are left. */
static inline kiln_status kiln_field_exchange(const kiln_grid *grid, const kiln_array *field) {
    kiln_tensor data, layout, table;
    kiln_array_tensors(grid, field, &data, &layout, &table);
    const kiln_value args[] = {kiln_one(&data), kiln_one(&layout), kiln_one(&table)};
    return grid->api->call(grid->exchange, args, 3, &grid->frame);
}

/* ---- Regions ---- */

/* The cells that a loop visits: those of `box`, and if there is a field, only where its boxes are. */
typedef struct kiln_region {
    kiln_box box;
    const kiln_array *field;
    int32_t ghosts; /* layers around each of the field's boxes */
} kiln_region;

static inline kiln_region kiln_over_box(kiln_box box) {
    const kiln_region region = {box, NULL, 0};
    return region;
}

/* i runs from 0 to count - 1. */
static inline kiln_region kiln_over_range(int64_t count) {
    const kiln_box box = {{0, 0, 0}, {count > 0 ? count - 1 : -1, 0, 0}};
    return kiln_over_box(box);
}

/* Every box of a field, with `ghosts` of its layers of ghost cells; or all of a view. */
static inline kiln_region kiln_over(const kiln_array *array, int32_t ghosts) {
    const kiln_region region = {kiln_box_grow(array->box, 3, array->layout ? ghosts : 0),
                                array->layout ? array : NULL, ghosts};
    return region;
}

static inline kiln_region kiln_within(kiln_region region, kiln_box box) {
    region.box = kiln_box_intersect(region.box, box);
    return region;
}

/* ---- Loops ---- */

/* Source, and where it came from, for messages. `file` may be NULL. */
typedef struct kiln_text {
    const char *text, *file;
    int32_t line;
} kiln_text;

/* For a loop that needs no shared text. */
static const kiln_text kiln_unshared = {"", NULL, 0};

/* One capture, as the CPU provider gives it to a host function. */
typedef struct kiln_binding {
    void *data; /* an array's cell `lo`, or a reduction's double */
    int64_t strides[4], integer;
    double real;
    int32_t lo[3], hi[3], components;
    int64_t reserved[6]; /* zero: host functions step through an array of these, so the size is fixed */
} kiln_binding;

/* Runs a body on the cells of one box. `real` is KILN_F32 or KILN_F64. */
typedef void (*kiln_host_loop)(void *user, const kiln_box *cells, const kiln_binding *captures,
                               kiln_dtype real);

/* KILN_LOOP fills this in. For a body that is a string, and runs only on a GPU, leave `function` NULL. */
typedef struct kiln_loop {
    const char *name;     /* an identifier, for messages and profilers; may be NULL */
    const char *captures; /* such as "out real y, in real x, value real a" */
    kiln_text body;
    const kiln_text *shared; /* may be NULL */
    kiln_host_loop function;
} kiln_loop;

/* What a call gives to a loop's captures: each kind in their order. Start from a count of zero of each. */
typedef struct kiln_arguments {
    int32_t input_count, output_count, real_count, integer_count, result_count;
    const kiln_array *inputs[KILN_MAX_CAPTURES], *outputs[KILN_MAX_CAPTURES];
    double reals[KILN_MAX_CAPTURES];
    int64_t integers[KILN_MAX_CAPTURES];
    double *results[KILN_MAX_CAPTURES]; /* on the host. If all are NULL, the call does not wait for the GPU */
} kiln_arguments;

static inline uint32_t kiln_grid_count(int32_t count) {
    return count < 0 ? 0 : count > KILN_MAX_CAPTURES ? KILN_MAX_CAPTURES : (uint32_t)count;
}

static inline kiln_status kiln_grid_fetch(const kiln_grid *grid, double *const *results, uint32_t count) {
    double fetched[KILN_MAX_CAPTURES];
    bool is_wanted = false;
    for (uint32_t n = 0; n < count; n++)
        is_wanted = is_wanted || results[n];
    if (!is_wanted || grid->frame.flags & KILN_PREPARE)
        return KILN_OK;
    KILN_TRY(kiln_grid_copy(grid, fetched, grid->results, count * sizeof(double)));
    for (uint32_t n = 0; n < count; n++)
        if (results[n])
            *results[n] = fetched[n];
    return KILN_OK;
}

/* Runs a loop's body once for each cell of the region, in any order, and on a GPU in one launch. */
static inline kiln_status kiln_parallel_for(const kiln_grid *grid, const kiln_loop *loop,
                                            const kiln_arguments *with, kiln_region region) {
    enum { MOST = 2 * KILN_MAX_CAPTURES };
    kiln_tensor arrays[MOST + 1], layouts[MOST + 1], tables[MOST + 1];
    int64_t corners[3 * MOST];
    const uint32_t inputs = kiln_grid_count(with->input_count), outputs = kiln_grid_count(with->output_count);
    const uint32_t count = inputs + outputs, reductions = kiln_grid_count(with->result_count);
    for (uint32_t n = 0; n < count; n++) {
        const kiln_array *array = n < inputs ? with->inputs[n] : with->outputs[n - inputs];
        kiln_array_tensors(grid, array, &arrays[n], &layouts[n], &tables[n]);
        for (uint32_t axis = 0; axis < 3; axis++)
            corners[3 * n + axis] = array ? array->box.lo[axis] : 0;
    }
    if (region.field)
        kiln_array_tensors(grid, region.field, &arrays[count], &layouts[count], &tables[count]);
    const int64_t length = reductions;
    const kiln_tensor results = kiln_grid_tensor(grid->results, grid->frame.device, KILN_F64, 1, &length);
    const kiln_text *shared = loop->shared ? loop->shared : &kiln_unshared;
    const kiln_callback callback = {(void (*)(void))loop->function, NULL};
    kiln_value reals =
        kiln_tagged(KILN_BYTES, kiln_grid_count(with->real_count) * (uint32_t)sizeof(double), 0);
    kiln_value function = kiln_tagged(loop->function ? KILN_CALLBACK : KILN_NONE, 0, 0);
    reals.as.bytes = with->reals;
    function.as.callback = &callback;
    const kiln_value args[] = {kiln_string(loop->name),
                               kiln_string(loop->captures),
                               kiln_string(loop->body.text),
                               kiln_string(loop->body.file),
                               kiln_int(loop->body.line),
                               kiln_string(shared->text),
                               kiln_string(shared->file),
                               kiln_int(shared->line),
                               function,
                               kiln_ints(region.box.lo, 3),
                               kiln_ints(region.box.hi, 3),
                               kiln_one(region.field ? &layouts[count] : NULL),
                               kiln_one(region.field ? &tables[count] : NULL),
                               kiln_int(region.ghosts),
                               kiln_list(arrays, inputs),
                               kiln_list(arrays + inputs, outputs),
                               kiln_ints(corners, 3 * count),
                               kiln_list(layouts, count),
                               kiln_list(tables, count),
                               reals,
                               kiln_ints(with->integers, kiln_grid_count(with->integer_count)),
                               kiln_one(&results)};
    const int32_t given = (int32_t)(sizeof args / sizeof *args) - !reductions;
    KILN_TRY(grid->api->call(reductions ? grid->reduce : grid->loop, args, given, &grid->frame));
    return kiln_grid_fetch(grid, with->results, reductions);
}

/* Defines a loop, at file scope, as the function
 *
 *     kiln_status name(const kiln_grid *grid, ONE PARAMETER FOR EACH CAPTURE, kiln_region region);
 *
 * `captures` is a run of (KIND, TYPE, NAME), with no commas between them. The rest is the body, which sees
 * the captures by name, the cell as `int i, j, k`, and the text of `shared`. It may `return`.
 *
 *     KIND                       parameter            in the body
 *     in, out, inout             const kiln_array *   KILN_AT(NAME, i, j, k, component)
 *     value                      double or int64_t    a constant
 *     sum, min, max, all, any    double *             KILN_REDUCE(NAME, value)
 *
 * TYPE is float, double, int, int64_t, or `real`: float or double, as the call's `real` arrays are.
 *
 * No macro here passes __VA_ARGS__ to another, or counts it: MSVC's older preprocessor would differ. */
#define KILN_LOOP(name, shared, captures, ...)                                                               \
    static inline void name##_kiln_f32(int i, int j, int k, const kiln_binding *kiln_next) {                 \
        KILN_BEGIN_CELL(float)                                                                               \
        KILN_BIND_A captures kiln_end = 0;                                                                   \
        (void)kiln_end;                                                                                      \
        { __VA_ARGS__ }                                                                                      \
    }                                                                                                        \
    static inline void name##_kiln_f64(int i, int j, int k, const kiln_binding *kiln_next) {                 \
        KILN_BEGIN_CELL(double)                                                                              \
        KILN_BIND_A captures kiln_end = 0;                                                                   \
        (void)kiln_end;                                                                                      \
        { __VA_ARGS__ }                                                                                      \
    }                                                                                                        \
    static inline void name##_kiln_host(void *kiln_user, const kiln_box *kiln_cells,                         \
                                        const kiln_binding *kiln_all, kiln_dtype kiln_real) {                \
        (void)kiln_user;                                                                                     \
        if (kiln_real == KILN_F32) {                                                                         \
            KILN_VISIT_CELLS(name##_kiln_f32)                                                                \
        } else {                                                                                             \
            KILN_VISIT_CELLS(name##_kiln_f64)                                                                \
        }                                                                                                    \
    }                                                                                                        \
    static const kiln_loop name##_kiln_loop = {                                                              \
        #name, #captures, {#__VA_ARGS__, __FILE__, __LINE__}, &(shared), name##_kiln_host};                  \
    static inline kiln_status name(const kiln_grid *kiln_on, KILN_DECLARE_A captures kiln_where) {           \
        kiln_arguments kiln_with;                                                                            \
        memset(&kiln_with, 0, offsetof(kiln_arguments, inputs));                                             \
        KILN_PASS_A captures kiln_end = 0;                                                                   \
        (void)kiln_end;                                                                                      \
        return kiln_parallel_for(kiln_on, &name##_kiln_loop, &kiln_with, kiln_where);                        \
    }                                                                                                        \
    typedef int name##_kiln_defined

/* Declares constants, types, static functions and globals for both the host and the bodies that name it. */
#define KILN_SHARE(name, ...) __VA_ARGS__ static const kiln_text name = {#__VA_ARGS__, __FILE__, __LINE__}

/* An element of an array. Define KILN_CHECK_BOUNDS to have the CPU assert that it exists. */
#define KILN_AT(array, i, j, k, component)                                                                   \
    ((array).data[kiln_cell_offset((array).lo, (array).hi, (array).components, (array).strides, i, j, k,     \
                                   component)])

/* Adds one value to a reduction. */
#define KILN_REDUCE(reduction, value)                                                                        \
    kiln_combine((reduction).kind, (reduction).total, (double)((reduction).latest = (value)))

/* ---- Globals ---- */

/* In shared text: a variable on the device, zero at first, for all loops and functions that share the text.
 * On the host it has external linkage, and the linker merges the copies of the files that include the text.
 */
#define KILN_GLOBAL(type, name) KILN_MERGED(name) type name = KILN_ZEROS
#define KILN_GLOBAL_ARRAY(type, name, count) KILN_MERGED(name) type name[count] = KILN_ZEROS

#ifdef _WIN32
#define KILN_MERGED(name) __declspec(selectany)
#elif defined(__cplusplus)
#define KILN_MERGED(name) [[gnu::weak]]
#else
#define KILN_MERGED(name) KILN_PRAGMA(weak name)
#define KILN_PRAGMA(text) _Pragma(#text)
#endif
/* clang-format off */
#ifdef __cplusplus
#define KILN_ZEROS {}
#else
#define KILN_ZEROS {0}
#endif
/* clang-format on */

/* These copy all of a global after the grid's earlier loops, and wait. `shared` is as KILN_SHARE named it. */
#define KILN_SET_GLOBAL(grid, shared, name, from, bytes)                                                     \
    kiln_copy_global(grid, (grid)->set_global, &(shared), #name, &(name), sizeof(name), from, bytes)
#define KILN_GET_GLOBAL(grid, shared, name, to, bytes)                                                       \
    kiln_copy_global(grid, (grid)->get_global, &(shared), #name, &(name), sizeof(name), to, bytes)

/* `op` is the grid's set_global or get_global. `variable` is what the CPU uses; NULL if `shared` is a string.
 */
static inline kiln_status kiln_copy_global(const kiln_grid *grid, kiln_op *op, const kiln_text *shared,
                                           const char *name, void *variable, size_t variable_bytes,
                                           const void *value, size_t value_bytes) {
    const int64_t sizes[] = {(int64_t)value_bytes, (int64_t)variable_bytes};
    const kiln_tensor tensors[] = {kiln_grid_tensor(value, kiln_grid_host(), KILN_U8, 1, &sizes[0]),
                                   kiln_grid_tensor(variable, kiln_grid_host(), KILN_U8, 1, &sizes[1])};
    const kiln_value args[] = {kiln_string(name),
                               kiln_string(shared->text),
                               kiln_string(shared->file),
                               kiln_int(shared->line),
                               kiln_none(),
                               kiln_one(&tensors[0]),
                               kiln_one(variable ? &tensors[1] : NULL)};
    return grid->api->call(op, args, 7, &grid->frame);
}

/* ---- What bodies use on the host ---- */

static inline int64_t kiln_cell_offset(const int32_t *lo, const int32_t *hi, int32_t components,
                                       const int64_t *strides, int64_t i, int64_t j, int64_t k,
                                       int64_t component) {
#ifdef KILN_CHECK_BOUNDS
    assert(i >= lo[0] && i <= hi[0] && j >= lo[1] && j <= hi[1] && k >= lo[2] && k <= hi[2]);
    assert(component >= 0 && component < components);
#else
    (void)hi;
    (void)components;
#endif
    return (i - lo[0]) * strides[0] + (j - lo[1]) * strides[1] + (k - lo[2]) * strides[2] +
           component * strides[3];
}

/* kiln_in_TYPE and kiln_out_TYPE, which shared functions can take. In C++, a(i, j, k) is KILN_AT too. */
#ifdef __cplusplus
#define KILN_CALL_OPERATOR(element)                                                                          \
    element &operator()(int i, int j = 0, int k = 0, int component = 0) const { /* NOLINT: a type */         \
        return KILN_AT(*this, i, j, k, component);                                                           \
    }
#else
#define KILN_CALL_OPERATOR(element)
#endif
#define KILN_DEFINE_VIEW(name, element)                                                                      \
    typedef struct name {                                                                                    \
        element *data; /* NOLINT: a type */                                                                  \
        const int32_t *lo, *hi;                                                                              \
        int32_t components;                                                                                  \
        const int64_t *strides;                                                                              \
        KILN_CALL_OPERATOR(element)                                                                          \
    } name /* NOLINT: a type */
KILN_DEFINE_VIEW(kiln_in_float, const float);
KILN_DEFINE_VIEW(kiln_in_double, const double);
KILN_DEFINE_VIEW(kiln_in_int, const int);
KILN_DEFINE_VIEW(kiln_in_int64_t, const int64_t);
KILN_DEFINE_VIEW(kiln_out_float, float);
KILN_DEFINE_VIEW(kiln_out_double, double);
KILN_DEFINE_VIEW(kiln_out_int, int);
KILN_DEFINE_VIEW(kiln_out_int64_t, int64_t);

enum { KILN_SUM, KILN_MIN, KILN_MAX, KILN_ALL, KILN_ANY };

static inline void kiln_combine(int32_t kind, double *total, double value) {
    if (kind == KILN_SUM)
        *total += value;
    else if (kind == KILN_ALL)
        *total = *total != 0 && value != 0;
    else if (kind == KILN_ANY)
        *total = *total != 0 || value != 0;
    else if (isnan(value) || (kind == KILN_MIN ? value < *total : value > *total))
        *total = value;
}

/* ---- The workings of KILN_LOOP ---- */

#define KILN_BEGIN_CELL(type)                                                                                \
    typedef type real;                                                                                       \
    typedef kiln_in_##type kiln_in_real;                                                                     \
    typedef kiln_out_##type kiln_out_real;                                                                   \
    (void)i, (void)j, (void)k, (void)kiln_next;                                                              \
    (void)sizeof(real), (void)sizeof(kiln_in_real), (void)sizeof(kiln_out_real);

#define KILN_VISIT_CELLS(visit)                                                                              \
    for (int k = (int)kiln_cells->lo[2], kiln_k = (int)kiln_cells->hi[2]; k <= kiln_k; k++)                  \
        for (int j = (int)kiln_cells->lo[1], kiln_j = (int)kiln_cells->hi[1]; j <= kiln_j; j++)              \
            for (int i = (int)kiln_cells->lo[0], kiln_i = (int)kiln_cells->hi[0]; i <= kiln_i; i++)          \
                visit(i, j, k, kiln_all);

/* The arguments below are types and names, which cannot stand in parentheses. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */

/* Each A takes one capture and leaves a B to take the next, and each B an A. The last finds no parenthesis,
 * and stays as a name: that of a type, which starts the declaration that follows. */
typedef int KILN_BIND_A, KILN_BIND_B, KILN_PASS_A, KILN_PASS_B;
typedef kiln_region KILN_DECLARE_A, KILN_DECLARE_B;
#define KILN_BIND_A(kind, type, name) KILN_BIND_##kind(type, name) KILN_USE(name) KILN_BIND_B
#define KILN_BIND_B(kind, type, name) KILN_BIND_##kind(type, name) KILN_USE(name) KILN_BIND_A
#define KILN_DECLARE_A(kind, type, name) KILN_DECLARE_##kind(type) name, KILN_DECLARE_B
#define KILN_DECLARE_B(kind, type, name) KILN_DECLARE_##kind(type) name, KILN_DECLARE_A
#define KILN_PASS_A(kind, type, name) KILN_PASS_##kind(type, name) KILN_PASS_B
#define KILN_PASS_B(kind, type, name) KILN_PASS_##kind(type, name) KILN_PASS_A

#define KILN_USE(name) (void)name, kiln_next++;
#define KILN_BIND_VIEW(view, type, name)                                                                     \
    const view name = {(type *)kiln_next->data, kiln_next->lo, kiln_next->hi, kiln_next->components,         \
                       kiln_next->strides};
#define KILN_BIND_REDUCTION(how, type, name)                                                                 \
    struct {                                                                                                 \
        int32_t kind;                                                                                        \
        double *total;                                                                                       \
        type latest;                                                                                         \
    } name = {how, (double *)kiln_next->data, 0};
#define KILN_BIND_in(type, name) KILN_BIND_VIEW(kiln_in_##type, type, name)
#define KILN_BIND_out(type, name) KILN_BIND_VIEW(kiln_out_##type, type, name)
#define KILN_BIND_inout(type, name) KILN_BIND_VIEW(kiln_out_##type, type, name)
#define KILN_BIND_value(type, name) const type name = (type)kiln_next->KILN_MEMBER_##type;
#define KILN_BIND_sum(type, name) KILN_BIND_REDUCTION(KILN_SUM, type, name)
#define KILN_BIND_min(type, name) KILN_BIND_REDUCTION(KILN_MIN, type, name)
#define KILN_BIND_max(type, name) KILN_BIND_REDUCTION(KILN_MAX, type, name)
#define KILN_BIND_all(type, name) KILN_BIND_REDUCTION(KILN_ALL, type, name)
#define KILN_BIND_any(type, name) KILN_BIND_REDUCTION(KILN_ANY, type, name)
#define KILN_MEMBER_real real
#define KILN_MEMBER_float real
#define KILN_MEMBER_double real
#define KILN_MEMBER_int integer
#define KILN_MEMBER_int64_t integer

#define KILN_DECLARE_in(type) const kiln_array *
#define KILN_DECLARE_out(type) const kiln_array *
#define KILN_DECLARE_inout(type) const kiln_array *
#define KILN_DECLARE_value(type) KILN_WIDE_##type
#define KILN_DECLARE_sum(type) double *
#define KILN_DECLARE_min(type) double *
#define KILN_DECLARE_max(type) double *
#define KILN_DECLARE_all(type) double *
#define KILN_DECLARE_any(type) double *
#define KILN_WIDE_real double
#define KILN_WIDE_float double
#define KILN_WIDE_double double
#define KILN_WIDE_int int64_t
#define KILN_WIDE_int64_t int64_t

/* A loop with too many captures is refused for its text, so it matters only that they stay in the lists. */
#define KILN_APPEND(list, name) kiln_with.list##s[kiln_with.list##_count++ % KILN_MAX_CAPTURES] = name;
#define KILN_PASS_in(type, name) KILN_APPEND(input, name)
#define KILN_PASS_out(type, name) KILN_APPEND(output, name)
#define KILN_PASS_inout(type, name) KILN_APPEND(output, name)
#define KILN_PASS_value(type, name) KILN_PASS_VALUE_##type(name)
#define KILN_PASS_sum(type, name) KILN_APPEND(result, name)
#define KILN_PASS_min(type, name) KILN_APPEND(result, name)
#define KILN_PASS_max(type, name) KILN_APPEND(result, name)
#define KILN_PASS_all(type, name) KILN_APPEND(result, name)
#define KILN_PASS_any(type, name) KILN_APPEND(result, name)
#define KILN_PASS_VALUE_real(name) KILN_APPEND(real, name)
#define KILN_PASS_VALUE_float(name) KILN_APPEND(real, name)
#define KILN_PASS_VALUE_double(name) KILN_APPEND(real, name)
#define KILN_PASS_VALUE_int(name) KILN_APPEND(integer, name)
#define KILN_PASS_VALUE_int64_t(name) KILN_APPEND(integer, name)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
