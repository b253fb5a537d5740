/* What the files of the grid plugin share. */
#ifndef KILN_PLUGINS_GRID_H
#define KILN_PLUGINS_GRID_H

#include "common/tensors.h"
#include "grid/arguments.h"

#include <kiln/grid.h>

/* The parameters of grid.for and grid.reduce. */
enum {
    LOOP_NAME,
    LOOP_CAPTURES,
    LOOP_BODY,
    LOOP_FILE,
    LOOP_LINE,
    LOOP_SHARED, /* with its file and line after it */
    LOOP_FUNCTION = LOOP_SHARED + 3,
    LOOP_LO,
    LOOP_HI,
    LOOP_OVER,
    LOOP_OVER_TABLE,
    LOOP_GHOSTS,
    LOOP_INPUTS,
    LOOP_OUTPUTS,
    LOOP_CORNERS,
    LOOP_LAYOUTS,
    LOOP_TABLES,
    LOOP_REALS,
    LOOP_INTEGERS,
    LOOP_RESULTS
};

/* Of grid.layout. */
enum {
    MESH_BOXES,
    MESH_LO,
    MESH_HI,
    MESH_PERIODIC,
    MESH_DIMENSIONS,
    MESH_GHOSTS,
    MESH_DTYPE,
    MESH_COMPONENTS,
    MESH_LAYOUT,
    MESH_PARTS,
    MESH_ELEMENTS
};

enum { EXCHANGE_DATA, EXCHANGE_LAYOUT, EXCHANGE_TABLE };

/* Of grid.set_global and grid.get_global. */
enum { GLOBAL_NAME, GLOBAL_SHARED, GLOBAL_VALUE = GLOBAL_SHARED + 3, GLOBAL_HOST_VALUE, GLOBAL_VARIABLE };

/* Indices are ints, with room left for ghost cells and a stencil's reach. */
#define FARTHEST_INDEX 2147000000

extern const kiln_source grid_sources[];
extern const kiln_case grid_cases[];
extern const kiln_tuning loop_tuning[], reduce_tuning[];

/* The loop of this name that the plugin brings for its cases, or NULL. */
const kiln_loop *bundled_loop(const char *name);

/* Refuses a box that has cells past FARTHEST_INDEX, or 2^31 of them along an axis. */
kiln_status check_box(const kiln_call *call, const char *what, kiln_box box);
/* From the parameters `lo` and `lo + 1`, each of up to three integers. */
kiln_status read_box(const kiln_call *call, int32_t lo, kiln_box *box);
bool is_empty(kiln_box box);

kiln_status cpu_loop(const kiln_call *call);
kiln_status cuda_loop(const kiln_call *call);
kiln_status cpu_exchange(const kiln_call *call);
kiln_status cuda_exchange(const kiln_call *call);
kiln_status describe_layout(const kiln_call *call, int32_t param, uint32_t item, kiln_layout *described);
kiln_status describe_results(const kiln_call *call, int32_t param, uint32_t item, kiln_layout *described);
kiln_status make_layout(const kiln_call *call);
kiln_status set_global(const kiln_call *call);
kiln_status get_global(const kiln_call *call);

#endif
