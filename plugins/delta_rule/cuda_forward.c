/* The CUDA provider of delta_rule.forward. */
#include "chunks.h"

enum { TUNED_RECURRENT_LENGTH = TUNED_COLUMNS + 1 };

const kiln_tuning forward_tuning[] = {COLUMNS_TUNING,
                                      KILN_TUNING("recurrent_length", 8, "0 4 8 16 32",
                                                  "Up to this length, the recurrent kernel does the work"),
                                      {0}};

kiln_status cuda_forward(const kiln_call *call) {
    const rule_args rule = rule_args_of(call);
    const forward_args args = forward_args_of(call);
    if (args.q->shape[LENGTH] <= call->tuning[TUNED_RECURRENT_LENGTH])
        return launch_recurrent(call, NULL, NULL);
    const token_view out = token_view_of(args.out);
    chunk_plan plan;
    prepare_arguments prepared;
    KILN_TRY(plan_chunks(call, &rule, out.is_aligned, &plan));
    compile_kernels(call, &plan, NULL);
    KILN_TRY(clear_unused_tokens(call, &rule, &args.out, 1));
    KILN_TRY(launch_prepare(call, &plan, false, &prepared));
    const sweep_job job = {plan.in.v,
                           out,
                           state_view_of(&rule, args.initial_state),
                           state_view_of(&rule, args.final_state),
                           prepared.forward_records,
                           NULL};
    return launch_sweep(call, &plan, &job, NULL);
}
