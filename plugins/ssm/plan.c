#include "plan.h"

static const kiln_kernel summarize_kernel =
    KILN_KERNEL("ssm_summarize", "ssm/summarize.cu", ssm_sources, NAMES_OF(SCAN_CONSTANTS));

/* A shorter segment would spend more time starting than it saves. */
enum { MIN_SEGMENT_STEPS = 256 };

static int64_t magnitude(int64_t stride) {
    return stride < 0 ? -stride : stride;
}

int32_t bind_rows(const scan_plan *plan, const kiln_tensor *tensor, rows_view *view) {
    if (!tensor)
        return OMITTED;
    const int32_t time = tensor->ndim - 1, vector = 16 / (int32_t)kiln_dtype_bytes(tensor->dtype);
    *view = (rows_view){.data = kiln_data(tensor),
                        .batch = stride_or_zero(tensor, 0),
                        .group = time > 2 ? stride_or_zero(tensor, 1) : 0,
                        .row = stride_or_zero(tensor, time - 1),
                        .step = stride_or_zero(tensor, time)};
    if (plan->has_whole_vectors && vector_along(tensor, time, vector) == vector)
        return VECTORS;
    /* A length of 1 goes by its stride too, so that it needs no variant of its own. */
    const bool has_closer_rows = view->row && magnitude(view->row) < magnitude(kiln_stride(tensor, time));
    return kiln_elements(tensor) && has_closer_rows ? ALONG_ROWS : ALONG_TIME;
}

state_view states_view(const kiln_tensor *tensor) {
    if (!tensor)
        return (state_view){0};
    return (state_view){kiln_data(tensor),
                        stride_or_zero(tensor, 0),
                        stride_or_zero(tensor, 1),
                        tensor->ndim > 3 ? stride_or_zero(tensor, 2) : 0,
                        stride_or_zero(tensor, tensor->ndim - 1),
                        (int32_t)tensor->dtype};
}

/* For (dim) or (dim, states). */
static state_view parameter_view(const kiln_tensor *tensor) {
    return (state_view){.data = data_or_null(tensor),
                        .channel = stride_or_zero(tensor, 0),
                        .state = tensor && tensor->ndim > 1 ? stride_or_zero(tensor, 1) : 0,
                        .dtype = dtype_or_zero(tensor)};
}

void start_plan(scan_plan *plan, const scan_inputs *in) {
    const scan_sizes size = plan->size = sizes_of(in);
    scan_arguments *a = &plan->arguments;
    scan_constants *k = &plan->constants;
    const bool is_all_f32 =
        in->u->dtype == KILN_F32 && in->delta->dtype == KILN_F32 && in->b->dtype == KILN_F32;
    plan->has_whole_vectors = !in->cu_seqlens && size.length % (is_all_f32 ? 4 : 8) == 0;
    *a = (scan_arguments){.A = parameter_view(in->a),
                          .D = parameter_view(in->d),
                          .bias = parameter_view(in->delta_bias),
                          .initial_state = states_view(in->initial_state),
                          .cu_seqlens = {data_or_null(in->cu_seqlens), stride_or_zero(in->cu_seqlens, 0),
                                         .dtype = dtype_or_zero(in->cu_seqlens)},
                          .delta_sharers = divisor_of(size.dim / max64(size.delta_dim, 1)),
                          .batch = (int32_t)size.batch,
                          .dim = (int32_t)size.dim,
                          .length = (int32_t)size.length,
                          .states = (int32_t)size.states,
                          .groups = divisor_of(size.groups),
                          .delta_dim = (int32_t)size.delta_dim,
                          .sequences = (int32_t)size.sequences,
                          .chunks = (int32_t)size.chunks,
                          .group_channels = (int32_t)(size.dim / max64(size.groups, 1))};
    *k = (scan_constants){.K_STATES = (int32_t)min64(power_of_two_from(size.states), MAX_BLOCK_STATES),
                          .K_MORE_STATES = size.states > MAX_BLOCK_STATES,
                          .K_DTYPE = dtype_or_zero(in->u),
                          .K_DELTA_DTYPE = dtype_or_zero(in->delta),
                          .K_B_DTYPE = dtype_or_zero(in->b),
                          .K_OUT_DTYPE = dtype_or_zero(in->u),
                          .K_SOFTPLUS = in->delta_softplus,
                          .K_SHARED_DELTA = size.delta_dim < size.dim,
                          .K_PACKED = in->cu_seqlens != NULL};
    k->K_U = bind_rows(plan, in->u, &a->u);
    k->K_DELTA = bind_rows(plan, in->delta, &a->delta);
    k->K_Z = bind_rows(plan, in->z, &a->z);
    k->K_B = bind_rows(plan, in->b, &a->B);
    k->K_C = bind_rows(plan, in->c, &a->C);
}

kiln_status acquire_floats(const kiln_call *call, int64_t count, float **memory) {
    return count ? call->host->scratch(call, (uint64_t)count * sizeof(float), (void **)memory) : KILN_OK;
}

/* ---- Shared memory, as the kernels divide it ---- */

static void set_shape(scan_constants *k, block_shape shape) {
    k->K_STEPS = shape.steps;
    k->K_LANES = shape.lanes;
    k->K_CHANNELS = shape.channels;
    k->K_WARPS = shape.warps;
    k->K_MIN_BLOCKS = 65536 / (shape.registers * shape.warps * WARP);
}

static int32_t tile_steps(const scan_constants *k) {
    return k->K_LANES * k->K_STEPS;
}

static int32_t block_channels(const scan_constants *k) {
    return k->K_WARPS * WARP / k->K_LANES * k->K_CHANNELS;
}

static int32_t tile_pitch(const scan_constants *k, int32_t dtype) {
    return TILE_PITCH(tile_steps(k), (int32_t)kiln_dtype_bytes((kiln_dtype)dtype));
}

static int32_t staged_bytes(const scan_constants *k, int32_t layout, int32_t dtype) {
    return layout == OMITTED || layout == VECTORS ? 0 : block_channels(k) * tile_pitch(k, dtype);
}

/* A summary needs less than the kernel that it serves. */
static int32_t shared_bytes(const scan_constants *k) {
    const int32_t tables = k->K_BACKWARDS ? 3 : 1 + tile_steps(k) / CHECKPOINT_STEPS;
    const int32_t inputs = staged_bytes(k, k->K_U, k->K_DTYPE) +
                           staged_bytes(k, k->K_DELTA, k->K_DELTA_DTYPE) +
                           staged_bytes(k, k->K_Z, k->K_DTYPE) + staged_bytes(k, k->K_DOUT, k->K_OUT_DTYPE);
    const int32_t outputs = staged_bytes(k, k->K_OUT, k->K_OUT_DTYPE) +
                            staged_bytes(k, k->K_Y, k->K_OUT_DTYPE) + staged_bytes(k, k->K_DU, k->K_DTYPE) +
                            staged_bytes(k, k->K_DZ, k->K_DTYPE) +
                            staged_bytes(k, k->K_DDELTA, k->K_SHARED_DELTA ? KILN_F32 : k->K_DELTA_DTYPE);
    const int32_t exchange =
        k->K_BACKWARDS ? 2 * k->K_WARPS * WARP / k->K_LANES * EXCHANGE_PITCH(tile_steps(k), k->K_LANES) : 0;
    const int32_t weights =
        2 * k->K_STATES * tile_pitch(k, WIDENS_WEIGHTS(k->K_LANES) ? KILN_F32 : k->K_B_DTYPE);
    const int32_t sums = k->K_BACKWARDS ? RUNNING_SUMS_BYTES(k->K_WARPS * WARP, k->K_STATES) : 0;
    return tables * TABLE_BYTES(block_channels(k), k->K_STATES) + sums + weights +
           (int32_t)max64(exchange, max64(inputs, outputs));
}

/* ---- Segments ---- */

static scan_constants summary_constants(const scan_constants *scan) {
    scan_constants k = *scan;
    if (scan->K_BACKWARDS)
        k.K_U = scan->K_DOUT, k.K_B = scan->K_C;
    else
        k.K_Z = OMITTED, k.K_OUT_DTYPE = k.K_DTYPE;
    k.K_C = k.K_OUT = k.K_Y = k.K_DOUT = k.K_DU = k.K_DDELTA = k.K_DZ = OMITTED;
    k.K_MIN_BLOCKS = 0;
    return k;
}

static kiln_status launch_summaries(const kiln_call *call, const scan_plan *plan) {
    const scan_constants k = summary_constants(&plan->constants);
    scan_arguments a = plan->arguments;
    if (k.K_BACKWARDS)
        a.u = a.dout, a.B = a.C;
    kiln_launch launch = plan->launch;
    launch.grid[1] = divide_up(plan->size.states, k.K_STATES);
    return kiln_launch_with(call, &summarize_kernel, k.values, &launch, &a);
}

/* In arbitrary units, as measured on an H100: a wave of n blocks on a multiprocessor takes n + 2 for each
 * tile, a block takes a tile's time to start, and the summaries add a quarter to the backward scan and three
 * quarters to the forward one. */
static int64_t estimate_time(const kiln_call *call, const scan_plan *plan, int64_t resident, int64_t tiles,
                             int64_t segments) {
    const int64_t blocks = divide_up(plan->launch.grid[0] * segments, call->gpu->multiprocessors);
    const int64_t quarters = segments == 1 ? 4 : plan->constants.K_BACKWARDS ? 5 : 7;
    return (blocks + 2 * divide_up(blocks, resident)) * (divide_up(tiles, segments) + 1) * quarters;
}

/* One, or as many as fill one, two or three waves of blocks: whichever is quickest. */
static kiln_status count_segments(const kiln_call *call, const kiln_kernel *kernel, const scan_plan *plan,
                                  int64_t *segments) {
    const scan_constants *k = &plan->constants;
    const int64_t blocks = plan->launch.grid[0], length = mean_length(plan);
    const int64_t tiles = divide_up(length, tile_steps(k)),
                  max_segments = length / max64(MIN_SEGMENT_STEPS, tile_steps(k));
    const int64_t multiprocessors = max_multiprocessors(call);
    if (max_segments < 2 || !blocks || !plan->size.states || blocks >= 2 * multiprocessors)
        return KILN_OK;
    /* The count depends on the scan's compiled code, and the summaries need not wait for that. */
    const scan_constants summary = summary_constants(k);
    const kiln_variant variants[] = {{kernel, k->values}, {&summarize_kernel, summary.values}};
    kiln_compile_variants(call, variants, 2);
    if (is_preparing(call)) {
        *segments = 2;
        return KILN_OK;
    }
    int32_t resident;
    KILN_TRY(call->host->resident_blocks(call, kernel, k->values, &plan->launch, &resident));
    for (int64_t waves = 1; resident && waves <= 3; waves++) {
        const int64_t wanted = clamped(waves * resident * multiprocessors / blocks, 1, max_segments);
        const int64_t count = divide_up(tiles, divide_up(tiles, wanted));
        if (estimate_time(call, plan, resident, tiles, count) <
            estimate_time(call, plan, resident, tiles, *segments))
            *segments = count;
    }
    return KILN_OK;
}

int32_t shared_bytes_with(const scan_plan *plan, block_shape shape) {
    scan_constants k = plan->constants;
    set_shape(&k, shape);
    return shared_bytes(&k);
}

kiln_status finish_plan(const kiln_call *call, const kiln_kernel *kernel, block_shape shape,
                        scan_plan *plan) {
    scan_arguments *a = &plan->arguments;
    scan_constants *k = &plan->constants;
    set_shape(k, shape);
    a->group_blocks = divisor_of(divide_up(a->group_channels, block_channels(k)));
    /* Without PDL, which gives blocks to whichever multiprocessors come free first, and so spreads a single
     * wave unevenly. */
    plan->launch =
        (kiln_launch)KILN_LAUNCH(0, {plan->size.sequences * plan->size.groups * a->group_blocks.value},
                                 {k->K_WARPS * WARP}, shared_bytes(k));

    int64_t segments = 1;
    if (shape.has_segments)
        KILN_TRY(count_segments(call, kernel, plan, &segments));
    a->segments = divisor_of(segments);
    plan->launch.grid[0] *= segments;
    const int64_t rows = plan->size.sequences * segments * a->dim;
    if (k->K_MORE_STATES)
        KILN_TRY(acquire_floats(call, rows * a->states, &a->carries));
    if (segments == 1)
        return KILN_OK;
    KILN_TRY(acquire_floats(call, rows * a->states, &a->segment_states));
    KILN_TRY(acquire_floats(call, rows, &a->segment_dt));
    return launch_summaries(call, plan);
}
