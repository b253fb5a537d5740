/* Part of kiln/grid.h: its regions, and its calls of the ops that work on arrays. */
#ifndef KILN_GRID_H
#error "Include <kiln/grid.h> instead"
#endif

/* ---- Regions ---- */

static inline kiln_region kiln_over_box(kiln_box box) {
    const kiln_region region = {box, NULL, 0};
    return region;
}

static inline kiln_region kiln_over_range(int64_t count) {
    const kiln_box box = {{0, 0, 0}, {count > 0 ? count - 1 : -1, 0, 0}};
    return kiln_over_box(box);
}

static inline kiln_region kiln_over(const kiln_array *array, int32_t ghosts) {
    const kiln_region region = {kiln_box_grow(array->box, 3, array->layout ? ghosts : 0),
                                array->layout ? array : NULL, ghosts};
    return region;
}

static inline kiln_region kiln_within(kiln_region region, kiln_box box) {
    region.box = kiln_box_intersect(region.box, box);
    return region;
}

/* ---- Calls ---- */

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

/* An omitted argument, if `data` is NULL. */
static inline kiln_value kiln_grid_bytes(const void *data, size_t bytes) {
    kiln_value value = kiln_tagged(data ? KILN_BYTES : KILN_NONE, data ? (uint32_t)bytes : 0, 0);
    value.as.bytes = data;
    return value;
}

/* For the ops that take so long that finding them by name costs nothing. */
static inline kiln_status kiln_grid_call(const kiln_grid *grid, const char *name, const kiln_value *args,
                                         size_t count, const kiln_frame *frame) {
    kiln_op *op;
    const kiln_status found = grid->api->find_op(grid->runtime, name, &op);
    return kiln_grid_checked(grid,
                             found == KILN_OK ? grid->api->call(op, args, (int32_t)count, frame) : found);
}

static inline kiln_status kiln_field_fill(const kiln_grid *grid, const kiln_array *field,
                                          const kiln_boundary *boundaries, const double *spacing,
                                          const kiln_array *wall_values) {
    kiln_tensor data, layout, table, values, values_layout, values_table;
    kiln_callback communicator;
    kiln_array_tensors(grid, field, &data, &layout, &table);
    kiln_array_tensors(grid, wall_values, &values, &values_layout, &values_table);
    const kiln_value args[] = {kiln_one(&data),
                               kiln_one(&layout),
                               kiln_one(&table),
                               kiln_grid_communicator(grid, &communicator),
                               kiln_grid_bytes(boundaries, (size_t)data.shape[0] * sizeof *boundaries),
                               kiln_grid_bytes(spacing, 3 * sizeof *spacing),
                               kiln_one(wall_values ? &values : NULL),
                               kiln_one(wall_values ? &values_layout : NULL)};
    return kiln_grid_checked(grid, grid->api->call(grid->exchange, args, 8, &grid->frame));
}

static inline kiln_status kiln_field_exchange(const kiln_grid *grid, const kiln_array *field) {
    return kiln_field_fill(grid, field, NULL, NULL, NULL);
}

static inline kiln_status kiln_field_copy(const kiln_grid *grid, const kiln_array *to,
                                          const kiln_array *from) {
    kiln_tensor data[2], layouts[2], table;
    kiln_callback communicator;
    kiln_array_tensors(grid, to, &data[0], &layouts[0], &table);
    kiln_array_tensors(grid, from, &data[1], &layouts[1], &table);
    const kiln_value args[] = {kiln_one(&data[0]), kiln_one(&layouts[0]), kiln_one(&data[1]),
                               kiln_one(&layouts[1]), kiln_grid_communicator(grid, &communicator)};
    return kiln_grid_call(grid, "grid.copy", args, 5, &grid->frame);
}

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

static inline kiln_status kiln_parallel_for(const kiln_grid *grid, const kiln_loop *loop,
                                            const kiln_arguments *with, kiln_region region) {
    enum { MAX_ARRAYS = 2 * KILN_MAX_CAPTURES };
    kiln_tensor arrays[MAX_ARRAYS + 1], layouts[MAX_ARRAYS + 1], tables[MAX_ARRAYS + 1];
    int64_t corners[3 * MAX_ARRAYS];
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
    kiln_callback communicator;
    kiln_value function = kiln_tagged(loop->function ? KILN_CALLBACK : KILN_NONE, 0, 0);
    function.as.callback = &callback;
    const kiln_value args[] = {
        kiln_string(loop->name),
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
        kiln_grid_bytes(with->reals, kiln_grid_count(with->real_count) * sizeof(double)),
        kiln_ints(with->integers, kiln_grid_count(with->integer_count)),
        kiln_one(&results),
        kiln_grid_communicator(grid, &communicator)};
    const int32_t given = (int32_t)(sizeof args / sizeof *args) - (reductions ? 0 : 2);
    kiln_op *op = reductions ? grid->reduce : grid->loop;
    KILN_TRY(kiln_grid_checked(grid, grid->api->call(op, args, given, &grid->frame)));
    return kiln_grid_fetch(grid, with->results, reductions);
}

static inline kiln_status kiln_copy_global(const kiln_grid *grid, kiln_op *op, const kiln_text *shared,
                                           const char *name, const void *variable, size_t variable_bytes,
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
    return kiln_grid_checked(grid, grid->api->call(op, args, 7, &grid->frame));
}

static inline kiln_status kiln_set_global(const kiln_grid *grid, const kiln_text *shared, const char *name,
                                          void *variable, size_t variable_bytes, const void *from,
                                          size_t bytes) {
    return kiln_copy_global(grid, grid->set_global, shared, name, variable, variable_bytes, from, bytes);
}

static inline kiln_status kiln_get_global(const kiln_grid *grid, const kiln_text *shared, const char *name,
                                          const void *variable, size_t variable_bytes, void *to,
                                          size_t bytes) {
    return kiln_copy_global(grid, grid->get_global, shared, name, variable, variable_bytes, to, bytes);
}
