/* Fits kernels/ssd/sweep.cu to the problem and the GPU, and launches it. */
#include "launch.h"

const kiln_kernel sweep_kernel =
    KILN_KERNEL("ssd_sweep", "ssd/sweep.cu", ssd_sources, NAMES_OF(SWEEP_CONSTANTS));

enum { MAX_SEGMENTS = 16, MIN_SEGMENT_SPANS = 2 };

/* The sets of b and c: one for each group of each row, or of each sequence and the two margins. */
static int64_t group_count(const scan_job *job) {
    return job->n.groups * (job->cu_seqlens ? job->sequences + 2 : job->n.batch);
}

static int64_t group_tiles(const scan_job *job) {
    return job->plan.group_heads * divide_up(job->n.width, TILE_WIDTH);
}

/* The size of sweep_buffers. */
static int64_t shared_bytes(const scan_job *job, int32_t output, int64_t stages, int64_t consumers) {
    const int64_t inputs = output == GATE_GRADIENTS ? 3
                           : output == GATED_OUTPUT ? 2
                                                    : 1,
                  word = sizeof(float);
    const int64_t tiles =
                      CHUNK * (2 * job->slice_states + consumers * inputs * TILE_WIDTH) * job->element_bytes,
                  tables = word * CHUNK_SCORES * 16 * 16 + consumers * CHUNK * (int64_t)sizeof(step),
                  weights = job->element_bytes * CHUNK_SCORES * 16 * 16 + (2 * CHUNK + 8) * word;
    return stages * (tiles + tables) + consumers * (2 * weights + TILE_WIDTH * word);
}

void plan_sweeps(scan_job *job) {
    const kiln_call *call = job->call;
    const scan_sizes n = job->n;
    /* The most states that fit a warp's registers, beside all else that it holds, and then shared memory. */
    job->slice_states = job->element_bytes == 2 && call->gpu->architecture >= 80 ? 256 : 128;
    while (job->slice_states > 16 &&
           shared_bytes(job, job->in.z ? GATE_GRADIENTS : PLAIN_OUTPUT, 1, 1) > shared_limit(call))
        job->slice_states /= 2;
    job->slices = max64(divide_up(n.states, job->slice_states), 1);
    job->slice_states = max64(round_up(divide_up(n.states, job->slices), 16), 16);
    if (job->slices > 1)
        reserve(&job->space, (void *)&job->carry,
                n.batch * job->plan.pitch * n.heads * n.width * (int64_t)sizeof(float));

    /* Segments cost half as much work again, so they only go to multiprocessors that would be idle. */
    const int64_t tiles = group_count(job) * group_tiles(job);
    const int64_t wanted = call->tuning[SEGMENTS] ? call->tuning[SEGMENTS]
                                                  : min64(call->gpu->multiprocessors / max64(tiles, 1),
                                                          n.spans / MIN_SEGMENT_SPANS);
    job->segment_spans = max64(divide_up(n.spans, job->cu_seqlens ? 1 : clamped(wanted, 1, MAX_SEGMENTS)), 1);
    job->segments = max64(divide_up(n.spans, job->segment_spans), 1);
    const int64_t warp_bytes = job->slice_states / 16 * ACCUMULATOR_BYTES + WARP * (int64_t)sizeof(float);
    reserve(&job->space, (void *)&job->summaries,
            (job->segments - 1) * tiles * (WARPGROUP / WARP) * warp_bytes);
}

sweep_arguments sweep_of(const scan_job *job) {
    return (sweep_arguments){.plan = job->plan,
                             .inputs = {[X] = job->x, [Z] = job->z},
                             .keys = job->b,
                             .queries = job->c,
                             .d = view_of(job->in.d),
                             .cu_seqlens = view_of(job->cu_seqlens),
                             .initial = job->initial,
                             .has_output = true,
                             .carry = job->carry,
                             .summaries = job->summaries,
                             .segments = (int32_t)job->segments,
                             .segment_steps = (int32_t)job->segment_spans * SPAN,
                             .sequences = job->sequences,
                             .head_tiles = divisor_of(divide_up(job->n.width, TILE_WIDTH)),
                             .groups = divisor_of(job->n.groups)};
}

/* Whether a consumer fits the 168 registers that three warpgroups leave a thread. It then also fits the 128
 * of four, unless it gives the gate's gradients. */
static bool is_light(const scan_job *job) {
    return job->element_bytes == 2 && job->slice_states <= 128 && job->slices == 1 &&
           job->call->gpu->architecture >= 80;
}

static int64_t max_consumers(const scan_job *job, int32_t output) {
    const kiln_call *call = job->call;
    if (!is_light(job))
        return 1;
    int64_t consumers = clamped(group_tiles(job), 1, output == GATE_GRADIENTS ? 2 : 3);
    while (consumers > 1 && shared_bytes(job, output, 2, consumers) > shared_limit(call))
        consumers--;
    return consumers;
}

/* A block lasts for the whole sweep, so the busiest multiprocessor sets the time. Consumers that share a
 * block load b and c once, which is worth a little imbalance. */
static int64_t choose_consumers(const scan_job *job, int64_t limit) {
    const kiln_call *call = job->call;
    if (job->segments > 1)
        return 1;
    if (call->tuning[CONSUMERS])
        return clamped(call->tuning[CONSUMERS], 1, limit);
    int64_t best = 1, min_cost = INT64_MAX;
    for (int64_t consumers = 1; consumers <= limit; consumers++) {
        const int64_t blocks = group_count(job) * divide_up(group_tiles(job), consumers),
                      cost = divide_up(blocks, call->gpu->multiprocessors) * (4 * consumers + 1);
        if (cost < min_cost) {
            best = consumers;
            min_cost = cost;
        }
    }
    return best;
}

static sweep_constants constants_with(const scan_job *job, int32_t output, int64_t consumers) {
    const kiln_call *call = job->call;
    int64_t stages = call->gpu->architecture < 80 ? 2 : 3;
    while (stages > 1 && shared_bytes(job, output, stages, consumers) > shared_limit(call))
        stages--;
    /* One producer hardly keeps up with the consumers, so there are two where the registers allow. */
    const int32_t producers = is_light(job) && consumers < (output == GATE_GRADIENTS ? 2 : 3) ? 2 : 1;
    return (sweep_constants){.K_DTYPE = job->dtype,
                             .K_STATES = (int32_t)job->slice_states,
                             .K_SLICED = job->slices > 1,
                             .K_OUTPUT = output,
                             .K_PACKED = job->is_packed,
                             .K_STAGES = (int32_t)stages,
                             .K_CONSUMERS = (int32_t)consumers,
                             .K_PRODUCERS = producers};
}

sweep_constants sweep_constants_of(const scan_job *job, int32_t output) {
    return constants_with(job, output, choose_consumers(job, max_consumers(job, output)));
}

static kiln_status launch_slice(const scan_job *job, sweep_arguments arguments, sweep_constants k,
                                int64_t segments) {
    const int64_t group_blocks = divide_up(group_tiles(job), k.K_CONSUMERS);
    arguments.group_blocks = divisor_of(group_blocks);
    /* No programmatic dependent launch: the blocks would crowd onto the multiprocessors that fall free first.
     */
    const kiln_launch shape = KILN_LAUNCH(0, {group_count(job) * group_blocks, segments},
                                          {(k.K_CONSUMERS + k.K_PRODUCERS) * WARPGROUP},
                                          (int32_t)shared_bytes(job, k.K_OUTPUT, k.K_STAGES, k.K_CONSUMERS));
    return kiln_launch_with(job->call, &sweep_kernel, k.values, &shape, &arguments);
}

kiln_status launch_sweep(const scan_job *job, sweep_arguments arguments, sweep_constants k) {
    /* A prepared cache must serve any number of multiprocessors. */
    for (int64_t other = 1; is_preparing(job->call) && other <= max_consumers(job, k.K_OUTPUT); other++)
        KILN_TRY(launch_slice(job, arguments, constants_with(job, k.K_OUTPUT, other), 1));
    for (int64_t slice = 0; slice < job->slices; slice++) {
        arguments.first_state = (int32_t)(slice * job->slice_states);
        arguments.is_last_slice = slice == job->slices - 1;
        if (job->segments > 1) {
            /* A sweep with neither output nor checkpoints leaves summaries. */
            sweep_arguments summarizing = arguments;
            summarizing.has_output = false;
            summarizing.checkpoints = NULL;
            KILN_TRY(launch_slice(job, summarizing, k, job->segments - 1));
        }
        KILN_TRY(launch_slice(job, arguments, k, job->segments));
    }
    return KILN_OK;
}
