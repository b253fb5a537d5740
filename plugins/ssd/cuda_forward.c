/* The forward pass: the tables, and one sweep. */
#include "launch.h"

const kiln_tuning forward_tuning[] = {SWEEP_TUNING, {0}};

kiln_status cuda_forward(const kiln_call *call) {
    const forward_args args = forward_args_of(call);
    if (!kiln_elements(args.out) && !(args.final_states && kiln_elements(args.final_states)))
        return KILN_OK;
    scan_job job;
    view out, final;
    start_job(&job, call, args.cu_seqlens);
    stage_output(&job.space, &out, args.out, args.x->dtype);
    stage_output(&job.space, &final, args.final_states, KILN_F32);
    const sweep_constants constants = sweep_constants_of(&job, args.z ? GATED_OUTPUT : PLAIN_OUTPUT);
    const kiln_variant variants[] = {{&sweep_kernel, constants.values}, {&prepare_kernel, &job.dtype}};
    kiln_compile_variants(call, variants, 2);
    KILN_TRY(prepare_job(&job));

    sweep_arguments sweep = sweep_of(&job);
    sweep.out = out;
    sweep.final = final;
    sweep.checkpoints = data_or_null(args.checkpoints);
    KILN_TRY(launch_sweep(&job, sweep, constants));
    return close_workspace(&job.space);
}
