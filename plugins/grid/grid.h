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
/* From the `spacing` argument: the sides of a cell along the first `dimensions` axes, and then ones. */
kiln_status read_spacing(const kiln_call *call, kiln_value given, int64_t dimensions, double *spacing);

/* Each step can be undone, so a change in one number always changes the hash. */
static inline uint64_t hash_with(uint64_t hash, int64_t number) {
    hash = (hash + (uint64_t)number + 1) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 29;
}

static inline kiln_status out_of_memory(const kiln_call *call) {
    kiln_fail(call, KILN_FAILED, "out of memory");
    return KILN_FAILED;
}

/* Copies to, from or within the call's device after its earlier work, and waits. */
static inline kiln_status copy_and_wait(const kiln_call *call, void *to, const void *from, uint64_t bytes) {
    if (is_preparing(call))
        return KILN_OK;
    return call->host->api->copy(call->runtime, call->frame->device, call->frame->stream, to, from, bytes);
}

static inline kiln_status wait_for_device(const kiln_call *call) {
    return copy_and_wait(call, NULL, NULL, 0);
}

kiln_status cpu_loop(const kiln_call *call);
kiln_status cuda_loop(const kiln_call *call);
kiln_status run_exchange(const kiln_call *call);
kiln_status run_copy(const kiln_call *call);
kiln_status run_solve(const kiln_call *call);
kiln_status write_plotfile(const kiln_call *call);
kiln_status read_plotfile(const kiln_call *call);
kiln_status describe_layout(const kiln_call *call, int32_t param, uint32_t item, kiln_layout *described);
kiln_status describe_results(const kiln_call *call, int32_t param, uint32_t item, kiln_layout *described);
kiln_status make_layout(const kiln_call *call);
kiln_status set_global(const kiln_call *call);
kiln_status get_global(const kiln_call *call);

#endif
