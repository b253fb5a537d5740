/* Part of kiln/grid.h: its call of the solver. */
#ifndef KILN_GRID_H
#error "Include <kiln/grid.h> instead"
#endif

static inline void kiln_solver_release(const kiln_grid *grid, kiln_solver *solver) {
    grid->api->release(grid->runtime, grid->frame.device, solver->workspace);
    solver->workspace = NULL;
    solver->workspace_bytes = 0;
}

/* The op takes one piece of scratch memory. Kiln's own pool would not keep so much between calls. */
typedef struct kiln_workspace_keeper {
    const kiln_grid *grid;
    kiln_solver *solver;
} kiln_workspace_keeper;

static inline void *kiln_workspace_acquire(void *user, uint64_t bytes) {
    const kiln_grid *grid = ((kiln_workspace_keeper *)user)->grid;
    kiln_solver *solver = ((kiln_workspace_keeper *)user)->solver;
    if (bytes > solver->workspace_bytes) {
        kiln_solver_release(grid, solver);
        if (grid->api->allocate(grid->runtime, grid->frame.device, bytes, &solver->workspace) == KILN_OK)
            solver->workspace_bytes = bytes;
    }
    return solver->workspace;
}

static inline void kiln_workspace_keep(void *user, void *memory) {
    (void)user, (void)memory;
}

static inline kiln_status kiln_solve(const kiln_grid *grid, kiln_solver *solver, const kiln_array *u,
                                     const kiln_array *f) {
    enum { REQUIRED = 2, OPERANDS = 7, SETTINGS = 9 };
    const kiln_array *operands[OPERANDS] = {
        u, f, solver->alpha, solver->beta[0], solver->beta[1], solver->beta[2], solver->wall_values};
    kiln_tensor data[OPERANDS], layouts[OPERANDS], table;
    kiln_value args[2 * OPERANDS + SETTINGS];
    for (int32_t n = 0; n < OPERANDS; n++) {
        kiln_array_tensors(grid, operands[n], &data[n], &layouts[n], &table);
        args[2 * n] = kiln_one(operands[n] || n < REQUIRED ? &data[n] : NULL);
        args[2 * n + 1] = kiln_one(layouts[n].data ? &layouts[n] : NULL);
    }
    double report[4] = {0, 0, 0, 0};
    const int64_t length = 4;
    const kiln_tensor reported = kiln_grid_tensor(report, kiln_grid_host(), KILN_F64, 1, &length);
    kiln_callback communicator;
    const kiln_value settings[SETTINGS] = {kiln_float(solver->a),
                                           kiln_float(solver->b),
                                           kiln_grid_bytes(solver->spacing, sizeof solver->spacing),
                                           kiln_grid_bytes(&solver->boundary, sizeof solver->boundary),
                                           kiln_float(solver->tolerance),
                                           kiln_float(solver->absolute_tolerance),
                                           solver->max_iterations ? kiln_int(solver->max_iterations)
                                                                  : kiln_none(),
                                           kiln_one(&reported),
                                           kiln_grid_communicator(grid, &communicator)};
    memcpy(&args[2 * OPERANDS], settings, sizeof settings);
    kiln_workspace_keeper keeper = {grid, solver};
    kiln_frame frame = grid->frame;
    if (!frame.allocate) {
        frame.allocate = kiln_workspace_acquire;
        frame.release = kiln_workspace_keep;
        frame.allocator = &keeper;
    }
    const kiln_status status = kiln_grid_call(grid, "grid.solve", args, 2 * OPERANDS + SETTINGS, &frame);
    solver->iterations = (int32_t)report[0];
    solver->residual = report[1];
    solver->first_residual = report[2];
    solver->removed_mean = report[3];
    return status;
}
