/* Part of kiln/grid.h: its calls of the ops that write and read plotfiles. */
#ifndef KILN_GRID_H
#error "Include <kiln/grid.h> instead"
#endif

static inline kiln_status kiln_plotfile_write(const kiln_grid *grid, const char *folder,
                                              const kiln_array *field, const kiln_plot *plot) {
    kiln_tensor data, layout, table;
    kiln_callback communicator;
    kiln_array_tensors(grid, field, &data, &layout, &table);
    const kiln_value args[] = {kiln_string(folder),
                               kiln_one(&data),
                               kiln_one(&layout),
                               kiln_string(plot->names),
                               kiln_float(plot->time),
                               kiln_int(plot->step),
                               kiln_grid_bytes(plot->origin, sizeof plot->origin),
                               kiln_grid_bytes(plot->spacing, sizeof plot->spacing),
                               kiln_grid_communicator(grid, &communicator)};
    return kiln_grid_call(grid, "grid.write_plotfile", args, sizeof args / sizeof *args, &grid->frame);
}

static inline kiln_status kiln_plotfile_read(const kiln_grid *grid, const char *folder,
                                             const kiln_array *field, kiln_plot *plot) {
    double reals[7] = {0};
    int64_t integers[13] = {0};
    const int64_t lengths[] = {7, 13};
    const kiln_tensor outputs[] = {kiln_grid_tensor(reals, kiln_grid_host(), KILN_F64, 1, &lengths[0]),
                                   kiln_grid_tensor(integers, kiln_grid_host(), KILN_I64, 1, &lengths[1])};
    kiln_tensor data, layout, table;
    kiln_callback communicator;
    kiln_array_tensors(grid, field, &data, &layout, &table);
    const kiln_value args[] = {kiln_string(folder),
                               kiln_one(field ? &data : NULL),
                               kiln_one(field ? &layout : NULL),
                               kiln_string(plot->names),
                               kiln_one(&outputs[0]),
                               kiln_one(&outputs[1]),
                               kiln_grid_communicator(grid, &communicator)};
    KILN_TRY(kiln_grid_call(grid, "grid.read_plotfile", args, sizeof args / sizeof *args, &grid->frame));
    if (grid->frame.flags & KILN_PREPARE)
        return KILN_OK;
    plot->time = reals[0];
    plot->step = integers[0];
    plot->dimensions = (int32_t)integers[1];
    plot->components = (int32_t)integers[2];
    plot->dtype = integers[3] == 4 ? KILN_F32 : KILN_F64;
    for (int32_t axis = 0; axis < 3; axis++) {
        plot->origin[axis] = reals[1 + axis];
        plot->spacing[axis] = reals[4 + axis];
        plot->nodal[axis] = integers[4 + axis] != 0;
        plot->domain.lo[axis] = integers[7 + axis];
        plot->domain.hi[axis] = integers[10 + axis];
    }
    return KILN_OK;
}
