/* Part of kiln/grid.h: its functions on boxes, grids and arrays. */
#ifndef KILN_GRID_H
#error "Include <kiln/grid.h> instead"
#endif

/* ---- Boxes ---- */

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

/* ---- Grids ---- */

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

static inline kiln_status kiln_grid_copy(const kiln_grid *grid, void *to, const void *from, uint64_t bytes) {
    return kiln_grid_checked(
        grid, grid->api->copy(grid->runtime, grid->frame.device, grid->frame.stream, to, from, bytes));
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

static inline void kiln_field_destroy(const kiln_grid *grid, kiln_array *field) {
    if (!field->layout)
        return;
    grid->api->release(grid->runtime, field->device, field->data);
    grid->api->release(grid->runtime, field->device, field->table);
    grid->api->release(grid->runtime, kiln_grid_host(), field->layout);
    grid->api->release(grid->runtime, kiln_grid_host(), field->parts);
    memset(field, 0, sizeof *field);
}

/* Runs grid.layout. */
static inline kiln_status kiln_field_plan(const kiln_grid *grid, kiln_array *field, const kiln_mesh *mesh,
                                          const kiln_field_options *options) {
    enum { LAYOUT = 8, PARTS, ELEMENTS, COUNT = 14 };
    const kiln_api *api = grid->api;
    const kiln_device host = kiln_grid_host();
    const kiln_box *boxes = mesh->boxes ? mesh->boxes : &mesh->domain;
    /* A count that does not fit becomes one that the op refuses before it reads a box. */
    const int64_t count = !mesh->boxes            ? 1
                          : mesh->count < 0       ? 0
                          : mesh->count > 1 << 28 ? 1 << 28
                                                  : mesh->count;
    const int64_t periodic[] = {mesh->periodic[0], mesh->periodic[1], mesh->periodic[2]};
    const int64_t nodal[] = {options->nodal[0], options->nodal[1], options->nodal[2]};
    kiln_callback communicator;
    kiln_value args[COUNT] = {
        kiln_ints((const int64_t *)boxes, 6 * (uint32_t)count),
        kiln_ints(mesh->domain.lo, 3),
        kiln_ints(mesh->domain.hi, 3),
        kiln_ints(periodic, 3),
        kiln_int(mesh->dimensions),
        kiln_int(options->ghosts),
        kiln_string(kiln_dtype_name(field->dtype) ? kiln_dtype_name(field->dtype) : "unknown"),
        kiln_int(field->shape[0]),
        kiln_none(),
        kiln_none(),
        kiln_none(),
        kiln_ints(nodal, 3),
        options->owners ? kiln_ints(options->owners, (uint32_t)count) : kiln_none(),
        kiln_grid_communicator(grid, &communicator)};
    kiln_layout layout, parts;
    kiln_frame frame;
    memset(&frame, 0, sizeof frame);
    frame.size = sizeof frame;
    frame.device = host;
    KILN_TRY(api->describe(grid->layout, args, COUNT, LAYOUT, 0, &layout));
    KILN_TRY(api->describe(grid->layout, args, COUNT, PARTS, 0, &parts));
    field->layout_length = layout.shape[0];
    field->count = parts.shape[0];
    KILN_TRY(api->allocate(grid->runtime, host, (uint64_t)layout.shape[0] * sizeof(int64_t), &field->layout));
    KILN_TRY(api->allocate(grid->runtime, host, (uint64_t)field->count * 9 * sizeof(int64_t), &field->parts));
    const kiln_tensor outputs[] = {kiln_view(&layout, host, field->layout),
                                   kiln_view(&parts, host, field->parts),
                                   kiln_grid_tensor(&field->shape[1], host, KILN_I64, 0, NULL)};
    for (int32_t n = LAYOUT; n <= ELEMENTS; n++)
        args[n] = kiln_one(&outputs[n - LAYOUT]);
    return api->call(grid->layout, args, COUNT, &frame);
}

static inline kiln_status kiln_field_allocate(const kiln_grid *grid, kiln_array *field) {
    const uint64_t layout_bytes = (uint64_t)field->layout_length * sizeof(int64_t);
    field->strides[0] = field->shape[1];
    field->strides[1] = 1;
    KILN_TRY(grid->api->allocate(grid->runtime, field->device, layout_bytes, &field->table));
    KILN_TRY(kiln_grid_copy(grid, field->table, field->layout, layout_bytes));
    return grid->api->allocate(grid->runtime, field->device,
                               (uint64_t)(field->shape[0] * field->shape[1] * kiln_dtype_bytes(field->dtype)),
                               &field->data);
}

static inline kiln_status kiln_field_create_with(const kiln_grid *grid, kiln_array *field,
                                                 const kiln_mesh *mesh, const kiln_field_options *options) {
    memset(field, 0, sizeof *field);
    field->device = grid->frame.device;
    field->dtype = options->dtype;
    field->shape[0] = options->components;
    kiln_status status = kiln_field_plan(grid, field, mesh, options);
    if (status == KILN_OK)
        status = kiln_field_allocate(grid, field);
    if (status != KILN_OK) {
        kiln_field_destroy(grid, field);
        memset(field, 0, sizeof *field);
        return kiln_grid_checked(grid, status);
    }
    field->box = mesh->domain;
    for (int32_t axis = 0; axis < 3; axis++)
        field->box.hi[axis] += options->nodal[axis];
    return KILN_OK;
}

static inline kiln_status kiln_field_create(const kiln_grid *grid, kiln_array *field, const kiln_mesh *mesh,
                                            kiln_dtype dtype, int32_t components, int32_t ghosts) {
    const kiln_field_options options = {dtype, components, ghosts, {false, false, false}, NULL};
    return kiln_field_create_with(grid, field, mesh, &options);
}
