/* What the files of the grid plugin share. */
#ifndef KILN_PLUGINS_GRID_H
#define KILN_PLUGINS_GRID_H

#include "params.h"

#include "common/tensors.h"
#include "grid/arguments.h"

#include <kiln/grid.h>

/* Indices are ints, with room left for ghost cells and a stencil's reach. */
#define MAX_INDEX 2147000000

extern const kiln_source grid_sources[];
extern const kiln_case grid_cases[];
extern const kiln_tuning loop_tuning[], reduce_tuning[];

/* The loop of this name that the plugin brings for its cases, or NULL. */
const kiln_loop *bundled_loop(const char *name);

/* Refuses a box that has cells past MAX_INDEX, or 2^31 of them along an axis. */
kiln_status check_box(const kiln_call *call, const char *what, kiln_box box);
/* From two corners, each of up to three integers. */
kiln_status read_box(const kiln_call *call, kiln_value lo, kiln_value hi, kiln_box *box);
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
