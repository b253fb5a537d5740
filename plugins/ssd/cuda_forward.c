/* Plans a call, and launches the kernels that make the tables and sweep. */
#include "launch.h"

const kiln_tuning forward_tuning[] = {SWEEP_TUNING, {0}};

#define SWEEP_CONSTANTS(K)                                                                                   \
    K(DTYPE)                                                                                                 \
    K(STATES)                                                                                                \
    K(SLICED)                                                                                                \
    K(OUTPUT)                                                                                                \
    K(REVERSE)                                                                                               \
    K(PACKED)                                                                                                \
    K(STAGES)                                                                                                \
    K(TEAMS)
typedef CONSTANTS_OF(SWEEP_CONSTANTS) sweep_constants;

static const kiln_kernel prepare_kernel = KILN_KERNEL("ssd_prepare", "ssd/prepare.cu", ssd_sources, "DTYPE");
static const kiln_kernel sweep_kernel =
    KILN_KERNEL("ssd_sweep", "ssd/sweep.cu", ssd_sources, NAMES_OF(SWEEP_CONSTANTS));

void start_job(scan_job *job, const kiln_call *call, const kiln_tensor *cu_seqlens) {
    const scan_inputs in = scan_inputs_of(call);
    const scan_sizes n = sizes_of(&in);
    const kiln_dtype dtype = in.x->dtype;
    const int64_t bytes = kiln_dtype_bytes(dtype), vector = 16 / bytes, pitch = round_up(n.length, HALF_SPAN);
    /* The most states that fit a warp's registers, beside all else that it holds. */
    const int64_t max_states = bytes == 2 && call->gpu->architecture >= 80 ? 256 : 128;
    *job = (scan_job){call,
                      in,
                      cu_seqlens,
                      n,
                      bytes,
                      max64(divide_up(n.states, max_states), 1),
                      .is_packed = n.heads && (in.seq_idx || cu_seqlens),
                      .plan = {.length = (int32_t)n.length,
                               .heads = (int32_t)n.heads,
                               .width = (int32_t)n.width,
                               .groups = (int32_t)n.groups,
                               .group_heads = (int32_t)(n.heads / max64(n.groups, 1)),
                               .row_width = (int32_t)round_up(n.width, vector),
                               .row_states = (int32_t)round_up(n.states, vector),
                               .padded_states = (int32_t)n.padded_states,
                               .spans = (int32_t)n.spans,
                               .pitch = (int32_t)pitch},
                      .space = {call, vector}};
    workspace *space = &job->space;
    const int64_t steps = n.batch * pitch;
    stage_input(space, &job->x, in.x, dtype);
    stage_input(space, &job->b, in.b, dtype);
    stage_input(space, &job->c, in.c, dtype);
    stage_input(space, &job->z, in.z, dtype);
    stage_input(space, &job->initial, in.initial_states, KILN_F32);
    reserve(space, (void *)&job->plan.chunk_steps, steps * n.heads * (int64_t)sizeof(step));
    reserve(space, (void *)&job->plan.scores, steps / CHUNK * n.groups * CHUNK_SCORES * ACCUMULATOR_BYTES);
    if (job->is_packed)
        reserve(space, (void *)&job->plan.extents, steps * (int64_t)sizeof(extent));
    if (job->slices > 1)
        reserve(space, (void *)&job->carry, steps * n.heads * n.width * (int64_t)sizeof(float));
}

step_inputs step_inputs_of(const scan_inputs *in) {
    return (step_inputs){view_of(in->dt),   view_of(in->a),    view_of(in->dt_bias),
                         (float)in->dt_min, (float)in->dt_max, in->dt_softplus};
}

static int32_t packed_sequences(const scan_job *job) {
    return job->cu_seqlens ? (int32_t)job->cu_seqlens->shape[0] - 1 : 0;
}

kiln_status prepare_job(scan_job *job) {
    KILN_TRY(open_workspace(&job->space));
    const scan_sizes n = job->n;
    const int64_t score_blocks = n.batch * divide_up(n.length, QUARTER_SPAN) * n.groups;
    const prepare_arguments arguments = {job->plan,
                                         step_inputs_of(&job->in),
                                         job->b,
                                         job->c,
                                         view_of(job->in.seq_idx),
                                         view_of(job->cu_seqlens),
                                         packed_sequences(job),
                                         (uint32_t)score_blocks};
    const int32_t dtype = (int32_t)job->in.x->dtype;
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {score_blocks + n.batch * n.spans * n.heads}, {SPAN});
    return kiln_launch_with(job->call, &prepare_kernel, &dtype, &shape, &arguments);
}

sweep_arguments sweep_of(const scan_job *job) {
    return (sweep_arguments){.plan = job->plan,
                             .inputs = {[X] = job->x, [Z] = job->z},
                             .keys = job->b,
                             .queries = job->c,
                             .d = view_of(job->in.d),

                             .cu_seqlens = view_of(job->cu_seqlens),
                             .initial = job->initial,
                             .carry = job->carry,
                             .sequences = packed_sequences(job),
                             .head_teams = (int32_t)divide_up(job->n.width, TEAM_WIDTH)};
}

/* A block lasts for the whole sweep, so the busiest multiprocessor sets the time. Teams that share a block
 * load b and c once, which is worth a little imbalance. */
static int64_t best_teams(const kiln_gpu *gpu, int64_t groups, int64_t group_teams, int64_t max_teams) {
    int64_t best = 1, least = INT64_MAX;
    for (int64_t teams = 1; teams <= min64(max_teams, group_teams); teams++) {
        const int64_t cost =
            divide_up(groups * divide_up(group_teams, teams), gpu->multiprocessors) * (8 * teams + 1);
        if (cost < least) {
            best = teams;
            least = cost;
        }
    }
    return best;
}

kiln_status launch_sweep(const scan_job *job, sweep_arguments *arguments, int32_t output, bool is_reverse) {
    const kiln_call *call = job->call;
    const kiln_gpu *gpu = call->gpu;
    const int64_t states = max64(round_up(divide_up(job->n.states, job->slices), 16), 16),
                  limit = shared_limit(call);
    const int64_t tiles = output == GATE_GRADIENTS ? 3 : output == GATED_OUTPUT ? 2 : 1;
    const int64_t group_bytes =
                      states * 2 * CHUNK * job->element_bytes + (int64_t)CHUNK_SCORES * ACCUMULATOR_BYTES,
                  team_bytes = CHUNK * (tiles * TEAM_WIDTH * job->element_bytes + (int64_t)sizeof(step));

    /* Three teams leave a thread 168 registers. */
    int64_t max_teams =
        job->element_bytes == 2 && states <= 128 && gpu->architecture >= 80 && job->slices == 1 ? 3 : 2;
    int64_t stages = call->tuning[STAGES]                          ? call->tuning[STAGES]
                     : gpu->shared_per_multiprocessor > 128 * 1024 ? 3
                                                                   : 2;
    if (stages * (group_bytes + max_teams * team_bytes) > limit)
        stages = 2;
    if (stages * (group_bytes + team_bytes) > limit || gpu->architecture < 80)
        stages = 1;
    max_teams = clamped((limit / stages - group_bytes) / team_bytes, 1, max_teams);

    const int64_t groups = job->n.groups * (job->cu_seqlens ? arguments->sequences + 2 : job->n.batch),
                  group_teams = (int64_t)job->plan.group_heads * arguments->head_teams;
    const int64_t teams = call->tuning[TEAMS] ? min64(call->tuning[TEAMS], max_teams)
                                              : best_teams(gpu, groups, group_teams, max_teams);
    arguments->group_blocks = (int32_t)divide_up(group_teams, teams);
    const sweep_constants constants = {.K_DTYPE = (int32_t)job->in.x->dtype,
                                       .K_STATES = (int32_t)states,
                                       .K_SLICED = job->slices > 1,
                                       .K_OUTPUT = output,
                                       .K_REVERSE = is_reverse,
                                       .K_PACKED = job->is_packed,
                                       .K_STAGES = (int32_t)stages,
                                       .K_TEAMS = (int32_t)max_teams};
    /* No programmatic dependent launch: the blocks would crowd onto the multiprocessors that fall free first.
     */
    const kiln_launch shape =
        KILN_LAUNCH(0, {groups * arguments->group_blocks}, {(int32_t)teams * TEAM_THREADS},
                    (int32_t)(stages * (group_bytes + teams * team_bytes)));
    for (int64_t slice = 0; slice < job->slices; slice++) {
        arguments->first_state = (int32_t)(slice * states);
        arguments->is_last_slice = slice == job->slices - 1;
        KILN_TRY(kiln_launch_with(call, &sweep_kernel, constants.values, &shape, arguments));
    }
    return KILN_OK;
}

kiln_status cuda_forward(const kiln_call *call) {
    const forward_args args = forward_args_of(call);
    if (!kiln_elements(args.out) && !(args.final_states && kiln_elements(args.final_states)))
        return KILN_OK;
    scan_job job;
    view out, final;
    start_job(&job, call, args.cu_seqlens);
    stage_output(&job.space, &out, args.out, args.x->dtype);
    stage_output(&job.space, &final, args.final_states, KILN_F32);
    KILN_TRY(prepare_job(&job));

    sweep_arguments sweep = sweep_of(&job);
    sweep.out = out;
    sweep.final = final;
    sweep.checkpoints = data_or_null(args.checkpoints);
    KILN_TRY(launch_sweep(&job, &sweep, args.z ? GATED_OUTPUT : PLAIN_OUTPUT, false));
    return close_workspace(&job.space);
}
