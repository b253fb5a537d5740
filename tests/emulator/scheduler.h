/* Runs a grid, one cluster at a time, with a fiber for each thread.
 *
 * Clusters, blocks, warps and lanes all take their turns in seeded orders, which differ from launch to
 * launch. A warp runs as far as it can before the next has a turn, so a missing barrier changes the result.
 */
#ifndef KILN_EMULATOR_SCHEDULER_H
#define KILN_EMULATOR_SCHEDULER_H

#include "module.h"

enum { MAX_CLUSTER = 8 };

typedef struct launch {
    cu_function function;
    uint3 grid, block;
    unsigned cluster, dynamic_shared;
} launch;

/* Any thread may call it; grids run one after another. */
cu_result run_grid(const launch *shape, void **parameters);

#endif
