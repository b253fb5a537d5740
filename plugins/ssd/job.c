/* Plans what both directions need, and launches the kernel that fills the plan's tables. */
#include "launch.h"

const kiln_kernel prepare_kernel = KILN_KERNEL("ssd_prepare", "ssd/prepare.cu", ssd_sources, "DTYPE");

void start_job(scan_job *job, const kiln_call *call, const kiln_tensor *cu_seqlens) {
    const scan_inputs in = scan_inputs_of(call);
    const scan_sizes n = sizes_of(&in);
    const kiln_dtype dtype = in.x->dtype;
    const int64_t bytes = kiln_dtype_bytes(dtype), vector = 16 / bytes, pitch = round_up(n.length, HALF_SPAN);
    *job = (scan_job){call,
                      in,
                      cu_seqlens,
                      n,
                      (int32_t)dtype,
                      bytes,
                      .sequences = cu_seqlens ? (int32_t)cu_seqlens->shape[0] - 1 : 0,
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
    plan_sweeps(job);
}

step_inputs step_inputs_of(const scan_inputs *in) {
    return (step_inputs){view_of(in->dt),   view_of(in->a),    view_of(in->dt_bias),
                         (float)in->dt_min, (float)in->dt_max, in->dt_softplus};
}

kiln_status prepare_job(scan_job *job) {
    KILN_TRY(open_workspace(&job->space));
    const scan_sizes n = job->n;
    const int64_t score_blocks = n.batch * divide_up(n.length, CHUNK) * n.groups;
    const prepare_arguments arguments = {job->plan,      step_inputs_of(&job->in), job->b,
                                         job->c,         view_of(job->in.seq_idx), view_of(job->cu_seqlens),
                                         job->sequences, (uint32_t)score_blocks};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {score_blocks + step_blocks(job)}, {STEP_WARPS * WARP});
    return kiln_launch_with(job->call, &prepare_kernel, &job->dtype, &shape, &arguments);
}
