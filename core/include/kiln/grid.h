/* Loops over structured grids, for C and C++: written once, and run on the CPU or, through NVRTC, the GPU.
 *
 *     KILN_LOOP(scale, kiln_unshared, (out, real, y)(in, real, x)(value, real, a)(sum, real, total),
 *               KILN_AT(y, i, j, k, 0) = a * KILN_AT(x, i, j, k, 0);
 *               KILN_REDUCE(total, KILN_AT(y, i, j, k, 0)););
 *
 *     status = scale(&grid, &y, &x, 2.0, &total, kiln_over(&y, 0));
 *
 * This file is the interface, and docs/grid.md explains it. It is all inline, over the ops of the `grid`
 * plugin: the files in grid/ hold the definitions, and a name that appears only there may change. */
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

static inline int64_t kiln_box_length(kiln_box box, int32_t axis);
static inline int64_t kiln_box_cells(kiln_box box);
/* Adds `cells` at both ends of the first `dimensions` axes. */
static inline kiln_box kiln_box_grow(kiln_box box, int32_t dimensions, int64_t cells);
static inline kiln_box kiln_box_intersect(kiln_box box, kiln_box other);
/* Cuts a box after every `side` cells of each axis. Counts the pieces, and writes the first `room`. */
static inline int64_t kiln_box_split(kiln_box box, int64_t side, kiln_box *pieces, int64_t room);

/* Boxes that lie in a domain and share no cell. They need not cover it. */
typedef struct kiln_mesh {
    int32_t dimensions; /* 1 to 3: the axes that have ghost cells */
    kiln_box domain;
    bool periodic[3];
    const kiln_box *boxes; /* NULL for the domain as one box */
    int64_t count;
} kiln_mesh;

/* ---- Ranks ---- */

/* What passes between this rank and one other. Either way may have no bytes. */
typedef struct kiln_message {
    int32_t rank;
    void *sent, *received;
    uint64_t sent_bytes, received_bytes; /* multiples of 4 */
} kiln_message;

/* How the processes of one run reach each other. kiln/grid_mpi.h makes one from an MPI communicator. Its
 * functions wait for their results, and give false if they fail. */
typedef struct kiln_communicator {
    uint32_t size;
    int32_t rank, ranks;
    bool takes_device_memory; /* in `transfer`; otherwise messages pass through the host's memory */
    bool failed_together;     /* an op sets this when it fails on every rank, so that none is left waiting */
    uint64_t messages_sent, bytes_sent; /* by exchanges and copies so far */
    void *user;
    bool (*transfer)(void *user, const kiln_message *messages, int32_t count);
    /* `blocks`, on the host, has `bytes` for each rank, a multiple of 4. This rank's are filled in. */
    bool (*allgather)(void *user, void *blocks, uint64_t bytes);
    /* Ends the run, after a failure that the other ranks may not share. If NULL, the call just fails. */
    void (*abort)(void *user, const char *message);
} kiln_communicator;

/* ---- Where loops run ---- */

/* For one thread at a time. Threads may share a runtime. */
typedef struct kiln_grid {
    const kiln_api *api;
    kiln_runtime *runtime;
    kiln_frame frame; /* of every call: set its stream, or its flags, at will */
    double *results;  /* on the device: those of the latest loop that had reductions */
    kiln_op *loop, *reduce, *layout, *exchange, *set_global, *get_global;
    kiln_communicator *communicator; /* NULL for one process. Set it before making fields */
} kiln_grid;

/* `device` may be NULL for the runtime's default. */
static inline kiln_status kiln_grid_open(kiln_grid *grid, const kiln_api *api, kiln_runtime *runtime,
                                         const kiln_device *device);
static inline void kiln_grid_close(kiln_grid *grid);
/* Copies to, from or within the grid's device after its earlier loops, and waits. */
static inline kiln_status kiln_grid_copy(const kiln_grid *grid, void *to, const void *from, uint64_t bytes);

/* ---- Arrays ---- */

/* Numbers on a grid's device, indexed (i, j, k, component): a view of one box, or a field, which has a part
 * for each box of a mesh. */
typedef struct kiln_array {
    void *data;
    kiln_device device;
    kiln_dtype dtype; /* KILN_F32, KILN_F64, KILN_I32 or KILN_I64 */
    kiln_box box;     /* the cells of a view, or the domain of a field, in its own points */
    /* A view's axes are (component, k, j, i), and a field's (component, element). Strides count elements. */
    int64_t shape[4], strides[4];
    /* For a field: this rank's number of parts, the results of grid.layout, and `layout` on the device. */
    int64_t count, layout_length;
    void *parts, *layout, *table;
} kiln_array;

/* Borrows memory in which i varies fastest, then j, k and the component. Set `strides` for another order. */
static inline kiln_array kiln_array_view(const kiln_grid *grid, void *data, kiln_dtype dtype, kiln_box box,
                                         int32_t components);
/* Allocates a field, uninitialised, with `ghosts` layers of cells around each box. It keeps no pointer to the
 * mesh. After a failure there is nothing to destroy. */
static inline kiln_status kiln_field_create(const kiln_grid *grid, kiln_array *field, const kiln_mesh *mesh,
                                            kiln_dtype dtype, int32_t components, int32_t ghosts);

/* Zero what you do not use. */
typedef struct kiln_field_options {
    kiln_dtype dtype;
    int32_t components, ghosts;
    /* Along these axes the values lie on the cells' edges: a box has one more of them, which the next box has
     * too. One axis makes a face-centred field, and all of them a nodal one. */
    bool nodal[3];
    const int64_t *owners; /* the rank of each box; NULL deals them out by their cells */
} kiln_field_options;

/* kiln_field_create, for any centring. */
static inline kiln_status kiln_field_create_with(const kiln_grid *grid, kiln_array *field,
                                                 const kiln_mesh *mesh, const kiln_field_options *options);
/* Frees what kiln_field_create made, and leaves the array zeroed. It does nothing to a view. */
static inline void kiln_field_destroy(const kiln_grid *grid, kiln_array *field);
/* A view of one of this rank's boxes, with its ghost cells. It is empty if there is no such box. */
static inline kiln_array kiln_field_part(const kiln_grid *grid, const kiln_array *field, int64_t number);
/* Fills each ghost cell that lies on a cell of some box, or on its periodic image. The others are left. */
static inline kiln_status kiln_field_exchange(const kiln_grid *grid, const kiln_array *field);

/* Copies between fields that differ in their boxes, ranks or ghosts alone, wherever both have a box, and
 * waits. Ghost cells are neither read nor written. */
static inline kiln_status kiln_field_copy(const kiln_grid *grid, const kiln_array *to,
                                          const kiln_array *from);

/* ---- Boundary conditions ---- */

enum {
    KILN_UNSET,     /* as the mesh has it: the axis wraps around, or the ghost cells are left alone */
    KILN_PERIODIC,  /* the same, but refused unless the axis wraps around */
    KILN_DIRICHLET, /* the value is that on the wall */
    KILN_NEUMANN,   /* the value is the derivative along the wall's outward normal */
    KILN_REFLECT_EVEN,
    KILN_REFLECT_ODD,
    KILN_EXTRAPOLATE_CONSTANT,
    KILN_EXTRAPOLATE_LINEAR
};

/* The conditions of one component, indexed [axis][0 for the low side, 1 for the high]. */
typedef struct kiln_boundary {
    int64_t kinds[3][2];
    double values[3][2];
} kiln_boundary;

/* Exchanges, and fills the ghost cells beyond the walls, with one of `boundaries` for each component.
 * `spacing` holds a cell's three sides, or is NULL for ones. `wall_values` may be NULL, or a field made like
 * this one: its first ghost cells beyond a wall, or its nodes on one, are then added to that wall's value. */
static inline kiln_status kiln_field_fill(const kiln_grid *grid, const kiln_array *field,
                                          const kiln_boundary *boundaries, const double *spacing,
                                          const kiln_array *wall_values);

/* ---- The solver ---- */

/* a alpha u - b div(beta grad u) = f, for cell-centred u. Zero it, then set what you need; any of that may
 * change between solves. docs/grid-solver.md explains it. */
typedef struct kiln_solver {
    double a, b;
    const kiln_array *alpha;   /* in the cells; NULL for ones */
    const kiln_array *beta[3]; /* on the faces of each axis; NULL for ones */
    double spacing[3];         /* a cell's sides */
    kiln_boundary boundary;
    const kiln_array *wall_values; /* as for kiln_field_fill, but with any boxes */
    /* It stops at a largest residual of `tolerance` times the first, or of `absolute_tolerance`. With
     * neither, it goes on until rounding stops it. */
    double tolerance, absolute_tolerance;
    int32_t max_iterations; /* 0 for 200 */

    /* Of the latest solve, even one that did not converge. */
    int32_t iterations;
    double residual, first_residual;
    double removed_mean; /* of f, where only the differences of u are determined */

    /* Kept on the GPU for the next solve, until kiln_solver_release. */
    void *workspace;
    uint64_t workspace_bytes;
} kiln_solver;

/* Improves the guess in `u`, and waits. The arrays may have any boxes that cover the domain. It gives
 * KILN_FAILED if it does not converge, and then leaves `u` as it was. */
static inline kiln_status kiln_solve(const kiln_grid *grid, kiln_solver *solver, const kiln_array *u,
                                     const kiln_array *f);
static inline void kiln_solver_release(const kiln_grid *grid, kiln_solver *solver);

/* ---- Plotfiles ---- */

/* What a plotfile holds beside its field. docs/grid-plotfiles.md explains it. */
typedef struct kiln_plot {
    /* One for each component, separated by blanks. In reading they choose among the file's, and NULL takes
     * all. */
    const char *names;
    double time;
    int64_t step;
    double origin[3], spacing[3]; /* the domain's low corner, and a cell's sides */

    /* Reading sets these too, so that a field can be made to fit. */
    int32_t dimensions, components;
    kiln_box domain;
    kiln_dtype dtype;
    bool nodal[3];
} kiln_plot;

/* Writes a folder in AMReX's format, and waits. A plotfile that is there stays whole until this one is. */
static inline kiln_status kiln_plotfile_write(const kiln_grid *grid, const char *folder,
                                              const kiln_array *field, const kiln_plot *plot);
/* Fills in `plot`, and the boxes of `field` unless that is NULL. They need not be the file's boxes. A failure
 * changes neither. */
static inline kiln_status kiln_plotfile_read(const kiln_grid *grid, const char *folder,
                                             const kiln_array *field, kiln_plot *plot);

/* ---- Regions ---- */

/* The cells that a loop visits: those of `box`, and if there is a field, only where its boxes are. */
typedef struct kiln_region {
    kiln_box box;
    const kiln_array *field;
    int32_t ghosts; /* layers around each of the field's boxes */
} kiln_region;

static inline kiln_region kiln_over_box(kiln_box box);
/* i runs from 0 to count - 1. */
static inline kiln_region kiln_over_range(int64_t count);
/* Every box of a field, with `ghosts` of its layers of ghost cells; or all of a view. */
static inline kiln_region kiln_over(const kiln_array *array, int32_t ghosts);
static inline kiln_region kiln_within(kiln_region region, kiln_box box);

/* ---- Loops ----
 *
 * KILN_LOOP(name, shared, captures, body) defines, at file scope, the function
 *
 *     kiln_status name(const kiln_grid *grid, ONE PARAMETER FOR EACH CAPTURE, kiln_region region);
 *
 * `captures` is a run of (KIND, TYPE, NAME), with no commas between them, and may be empty. The body sees the
 * captures by name, the cell as `int i, j, k`, and the text of `shared`. It may `return`.
 *
 *     KIND                       parameter            in the body
 *     in, out, inout             const kiln_array *   KILN_AT(NAME, i, j, k, component)
 *     value                      double or int64_t    a constant
 *     sum, min, max, all, any    double *             KILN_REDUCE(NAME, value)
 *
 * TYPE is float, double, int, int64_t, or `real`: float or double, as the call's `real` arrays are. An array
 * also has `lo[3]`, `hi[3]` and `components`, and in C++ NAME(i, j, k) is KILN_AT too. Define
 * KILN_CHECK_BOUNDS before this header to have the CPU assert that each element exists.
 *
 * KILN_SHARE(name, text) declares constants, types, static functions and globals, for the host and for the
 * loops that give `name` as their `shared`. Its functions take arrays as kiln_in_TYPE and kiln_out_TYPE.
 *
 * KILN_GLOBAL(type, name) and KILN_GLOBAL_ARRAY(type, name, count) stand in that text. Each is a variable on
 * the device, zero at first. On the host it has external linkage, and the linker merges the copies of the
 * files that include the text. */

/* Source, and where it came from, for messages. `file` may be NULL. */
typedef struct kiln_text {
    const char *text, *file;
    int32_t line;
} kiln_text;

/* For a loop that needs no shared text. */
static const kiln_text kiln_unshared = {"", NULL, 0};

/* These copy all of a global after the grid's earlier loops, and wait. `shared` is as KILN_SHARE named it. */
#define KILN_SET_GLOBAL(grid, shared, name, from, bytes)                                                     \
    kiln_set_global(grid, &(shared), #name, &(name), sizeof(name), from, bytes)
#define KILN_GET_GLOBAL(grid, shared, name, to, bytes)                                                       \
    kiln_get_global(grid, &(shared), #name, &(name), sizeof(name), to, bytes)

/* ---- Loops without the macros ---- */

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

/* Runs a loop's body once for each cell of the region, in any order, and on a GPU in one launch. */
static inline kiln_status kiln_parallel_for(const kiln_grid *grid, const kiln_loop *loop,
                                            const kiln_arguments *with, kiln_region region);
/* `variable` is the global that the CPU uses, or NULL if `shared` is a string. */
static inline kiln_status kiln_set_global(const kiln_grid *grid, const kiln_text *shared, const char *name,
                                          void *variable, size_t variable_bytes, const void *from,
                                          size_t bytes);
static inline kiln_status kiln_get_global(const kiln_grid *grid, const kiln_text *shared, const char *name,
                                          const void *variable, size_t variable_bytes, void *to,
                                          size_t bytes);

#include "grid/ranks.h"

#include "grid/arrays.h"
#include "grid/calls.h"
#include "grid/macros.h"
#include "grid/plotfile.h"
#include "grid/solver.h"

#endif
