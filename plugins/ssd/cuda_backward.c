/* The backward pass: a sweep in reverse for dx, then work on all spans at once for the other gradients. */
#include "launch.h"

#include "common/partial_sums.h"

const kiln_tuning backward_tuning[] = {
    SWEEP_TUNING,
    KILN_TUNING("waves", 2, "1 2 4 8",
                "Split a group's heads until the products fill the GPU this many times"),
    {0}};

#define PRODUCTS_CONSTANTS(K)                                                                                \
    K(DTYPE)                                                                                                 \
    K(DEPTH)                                                                                                 \
    K(TILES)                                                                                                 \
    K(COLUMNS)                                                                                               \
    K(PACKED)                                                                                                \
    K(STAGES)
typedef CONSTANTS_OF(PRODUCTS_CONSTANTS) products_constants;
#define BC_CONSTANTS(K)                                                                                      \
    K(DTYPE)                                                                                                 \
    K(COLUMNS)                                                                                               \
    K(PACKED)
typedef CONSTANTS_OF(BC_CONSTANTS) bc_constants;

static const kiln_kernel products_kernel =
    KILN_KERNEL("ssd_products", "ssd/products.cu", ssd_sources, NAMES_OF(PRODUCTS_CONSTANTS));
static const kiln_kernel bc_kernel =
    KILN_KERNEL("ssd_bc_gradient", "ssd/bc_gradient.cu", ssd_sources, NAMES_OF(BC_CONSTANTS));
static const kiln_kernel dt_kernel = KILN_KERNEL("ssd_dt_gradient", "ssd/dt_gradient.cu", ssd_sources);
static const kiln_kernel d_kernel = KILN_KERNEL("ssd_d_gradient", "ssd/d_gradient.cu", ssd_sources, "DTYPE");

enum { MAX_SPLITS = 8, MIN_SPLIT_HEADS = 4 };

typedef struct backward_job {
    scan_job scan;
    backward_args args;
    view dout, dy, dfinal, dx, db, dc, dz, dinitial;
    void *states, *dstates;
    bool recomputes, dd_has_width;
    int32_t columns; /* the states in a tile */
    product_sums sums;
    float *da, *dbias, *dd;
    sweep_constants forward_sweep, reverse_sweep;
    products_constants products;
    bc_constants bc;
} backward_job;

static int64_t span_tiles(const backward_job *job) {
    return PAIR_TILES + (int64_t)4 * job->sums.state_tiles;
}

static int64_t product_blocks(const backward_job *job) {
    const scan_sizes n = job->scan.n;
    return n.batch * n.spans * n.groups * span_tiles(job);
}

static void plan_sums(backward_job *job) {
    const kiln_call *call = job->scan.call;
    const scan_sizes n = job->scan.n;
    workspace *space = &job->scan.space;
    product_sums *sums = &job->sums;
    const int64_t tiles = max64(divide_up(n.states, HALF_SPAN), 1),
                  fragments = divide_up(min64(n.length, SPAN), 16);
    job->columns = (int32_t)max64(round_up(divide_up(n.states, tiles), 32), 32);
    sums->state_tiles = (int32_t)tiles;
    sums->span_fragments = (int32_t)fragments;
    sums->split_fragments =
        (int32_t)(fragments * (fragments + 1) / 2 + 2 * fragments * tiles * job->columns / 16);
    const int64_t wanted =
        (int64_t)call->tuning[WAVES] * call->gpu->multiprocessors / max64(product_blocks(job), 1);
    sums->splits =
        (int32_t)clamped(min64(wanted, job->scan.plan.group_heads / MIN_SPLIT_HEADS), 1, MAX_SPLITS);

    const int64_t spans = n.batch * n.spans, steps = n.batch * n.heads * job->scan.plan.pitch,
                  span_bytes = spans * n.heads * (int64_t)sizeof(float);
    reserve(space, (void *)&job->scan.plan.span_steps, steps * (int64_t)sizeof(step));
    reserve(space, (void *)&sums->partials,
            spans * n.groups * sums->splits * sums->split_fragments * ACCUMULATOR_BYTES);
    sums->head_dots = (STATE_DOTS + 2 * tiles) * job->scan.plan.pitch;
    reserve(space, (void *)&sums->dots, n.batch * n.heads * sums->head_dots * (int64_t)sizeof(float));
    reserve(space, (void *)&sums->overlaps, span_bytes * tiles * OVERLAP_SHARES);
    reserve(space, (void *)&job->da, span_bytes);
    reserve(space, (void *)&job->dbias, span_bytes);
    reserve(space, (void *)&job->dd, span_bytes * (job->dd_has_width ? max64(n.width, 1) : 1));
}

static void choose_constants(backward_job *job) {
    const scan_job *scan = &job->scan;
    /* Two stages of 128-byte rows take up to 91 KB, and need cp.async to be of use. */
    const bool is_small = scan->call->gpu->architecture < 80 || shared_limit(scan->call) < (int64_t)91 * 1024;
    const int64_t max_depth = (is_small ? 64 : 128) / scan->element_bytes,
                  k_tiles = max64(divide_up(scan->n.width, max_depth), 1);
    const int64_t depth = max64(round_up(divide_up(scan->n.width, k_tiles), 16), 16);
    job->forward_sweep = sweep_constants_of(scan, job->args.z ? GATE_GRADIENTS : PLAIN_OUTPUT);
    job->reverse_sweep = sweep_constants_of(scan, PLAIN_OUTPUT);
    job->products = (products_constants){.K_DTYPE = scan->dtype,
                                         .K_DEPTH = (int32_t)depth,
                                         .K_TILES = (int32_t)k_tiles,
                                         .K_COLUMNS = job->columns,
                                         .K_PACKED = scan->is_packed,
                                         .K_STAGES = is_small ? 1 : 2};
    job->bc = (bc_constants){.K_DTYPE = scan->dtype, .K_COLUMNS = job->columns, .K_PACKED = scan->is_packed};
}

static void start_backward(backward_job *job, const kiln_call *call) {
    const backward_args args = backward_args_of(call);
    const kiln_dtype dtype = args.x->dtype;
    workspace *space = &job->scan.space;
    *job = (backward_job){.args = args,
                          .states = data_or_null(args.checkpoints),
                          .recomputes = !args.checkpoints || args.z,
                          .dd_has_width = args.dd && args.dd->ndim == 2};
    start_job(&job->scan, call, NULL);
    stage_input(space, &job->dout, args.dout, dtype);
    stage_input(space, &job->dfinal, args.dfinal_states, KILN_F32);
    stage_output(space, &job->dx, args.dx, dtype);
    stage_output(space, &job->db, args.db, dtype);
    stage_output(space, &job->dc, args.dc, dtype);
    stage_output(space, &job->dz, args.dz, dtype);
    stage_output(space, &job->dinitial, args.dinitial_states, KILN_F32);
    if (args.z)
        reserve_rows(space, &job->dy, args.x->shape, dtype);
    const scan_sizes n = job->scan.n;
    const int64_t checkpoint_bytes =
        n.batch * n.spans * n.heads * n.width * n.padded_states * job->scan.element_bytes;
    if (job->recomputes)
        reserve(space, (void *)&job->states, checkpoint_bytes);
    reserve(space, (void *)&job->dstates, checkpoint_bytes);
    plan_sums(job);
    choose_constants(job);
}

/* The sums of dd that come with ddt are over a head's channels, and of products of the tensor cores: they
 * lose precision where dy or an fp32 operand was rounded. Then a kernel of its own replaces them. */
static bool needs_d_kernel(const backward_job *job) {
    return job->args.dd && (job->dd_has_width || job->args.z || job->scan.dtype == KILN_F32);
}

/* The slowest to compile come first. */
static void compile_kernels(const backward_job *job) {
    const kiln_variant variants[] = {{&products_kernel, job->products.values},
                                     {&sweep_kernel, job->reverse_sweep.values},
                                     {job->args.z ? &sweep_kernel : NULL, job->forward_sweep.values},
                                     {&dt_kernel, NULL},
                                     {&bc_kernel, job->bc.values},
                                     {&prepare_kernel, &job->scan.dtype},
                                     {needs_d_kernel(job) ? &d_kernel : NULL, &job->scan.dtype}};
    if (has_elements(job->args.x))
        kiln_compile_variants(job->scan.call, variants, sizeof variants / sizeof *variants);
}

static kiln_status launch_sweeps(const backward_job *job) {
    sweep_arguments forward = sweep_of(&job->scan), reverse = forward;
    forward.inputs[DOUT] = job->dout;
    forward.has_output = job->args.z != NULL;
    forward.out = job->dy;
    forward.dz = job->dz;
    forward.checkpoints = job->states;
    if (job->recomputes)
        KILN_TRY(launch_sweep(&job->scan, forward, job->forward_sweep));

    reverse.is_reverse = true;
    reverse.inputs[X] = job->dy;
    reverse.keys = job->scan.c;
    reverse.queries = job->scan.b;
    reverse.initial = job->dfinal;
    reverse.out = job->dx;
    reverse.final = job->dinitial;
    reverse.checkpoints = job->dstates;
    return launch_sweep(&job->scan, reverse, job->reverse_sweep);
}

static kiln_status launch_products(const backward_job *job) {
    const scan_job *scan = &job->scan;
    /* The size of product_buffers. */
    const int64_t depth = job->products.K_DEPTH,
                  stage_bytes =
                      (depth * 2 * HALF_SPAN + round_up(depth / 2, 16) * job->columns) * scan->element_bytes +
                      SPAN * (int64_t)sizeof(step),
                  factor_bytes = job->columns * scan->element_bytes * HALF_SPAN / 2,
                  shared = max64(job->products.K_STAGES * stage_bytes, factor_bytes) +
                           (int64_t)sizeof(float) * 2 * 7 * HALF_SPAN;
    const products_arguments arguments = {scan->plan,
                                          job->sums,
                                          scan->x,
                                          job->dy,
                                          scan->b,
                                          scan->c,
                                          job->states,
                                          job->dstates,
                                          divisor_of(span_tiles(job)),
                                          divisor_of(job->sums.splits),
                                          divisor_of(scan->n.groups),
                                          divisor_of(scan->n.spans)};
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {product_blocks(job) * job->sums.splits},
                                          {2 * HALF_SPAN}, (int32_t)shared);
    return kiln_launch_with(scan->call, &products_kernel, job->products.values, &shape, &arguments);
}

static kiln_status launch_bc_gradient(const backward_job *job) {
    const scan_job *scan = &job->scan;
    const bc_gradient_arguments arguments = {scan->plan, job->sums, scan->b, scan->c, job->db, job->dc};
    const int64_t blocks =
        scan->n.batch * divide_up(scan->n.length, QUARTER_SPAN) * scan->n.groups * job->sums.state_tiles * 2;
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {blocks}, {16 * WARP});
    return kiln_launch_with(scan->call, &bc_kernel, job->bc.values, &shape, &arguments);
}

static kiln_status launch_dt_gradient(const backward_job *job) {
    const scan_job *scan = &job->scan;
    const dt_gradient_arguments arguments = {
        scan->plan, job->sums, step_inputs_of(&scan->in), view_of(job->args.ddt), job->da,
        job->dbias, job->dd};
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {step_blocks(scan)}, {STEP_WARPS * WARP});
    return kiln_launch_with(scan->call, &dt_kernel, NULL, &shape, &arguments);
}

static kiln_status launch_d_gradient(const backward_job *job) {
    const scan_job *scan = &job->scan;
    const d_gradient_arguments arguments = {scan->plan, scan->x, job->dout,
                                            scan->z,    job->dd, job->dd_has_width};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {scan->n.batch * scan->n.spans * scan->n.heads}, {WARPGROUP});
    return kiln_launch_with(scan->call, &d_kernel, &scan->dtype, &shape, &arguments);
}

static kiln_status add_up_spans(const backward_job *job) {
    const backward_args *args = &job->args;
    const int64_t parts = job->scan.n.batch * job->scan.n.spans;
    const partial_sum sums[] = {
        {args->da, job->da, parts, 0}, {args->ddt_bias, job->dbias, parts, 0}, {args->dd, job->dd, parts, 0}};
    return add_partial_sums(job->scan.call, KILN_F32, sums, 3);
}

kiln_status cuda_backward(const kiln_call *call) {
    backward_job job;
    start_backward(&job, call);
    compile_kernels(&job);
    KILN_TRY(prepare_job(&job.scan));
    if (!job.args.z)
        job.dy = job.dout;
    KILN_TRY(launch_sweeps(&job));
    KILN_TRY(launch_products(&job));
    KILN_TRY(launch_bc_gradient(&job));
    KILN_TRY(launch_dt_gradient(&job));
    if (needs_d_kernel(&job))
        KILN_TRY(launch_d_gradient(&job));
    KILN_TRY(add_up_spans(&job));
    return close_workspace(&job.scan.space);
}
