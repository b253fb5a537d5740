#include "job.h"

uintptr_t acquire_scratch(dense_job *job, int64_t bytes) {
    const uintptr_t address = job->next_free;
    job->next_free += (uintptr_t)round_up(bytes, SCRATCH_ALIGNMENT);
    return address;
}

static bool is_geforce(int32_t architecture) {
    return architecture == 75 || architecture == 86 || architecture == 89 || architecture / 10 == 12;
}

bool fuses(const dense_job *job, int32_t key) {
    const int32_t value = job->uses_cublaslt ? job->call->tuning[key] : 0;
    return value == FUSE_UNLESS_GEFORCE ? !is_geforce(job->call->gpu->architecture) : value;
}

static kiln_status run_steps(dense_job *job) {
    const gpu_op *op = job->call->user;
    KILN_TRY(op->steps(job));
    return finish_sums(job);
}

/* Ops with epilogues add to no output, so they can start again. A refused plan is never tried twice. */
static kiln_status run(const kiln_call *call, bool uses_cublaslt) {
    void *scratch = NULL;
    for (uint64_t held = 0;;) {
        /* The dry run's scratch is aligned as the real one will be, so both passes choose alike. */
        dense_job job = {call, uses_cublaslt, .is_dry_run = true, .next_free = SCRATCH_ALIGNMENT};
        KILN_TRY(run_steps(&job));
        const uint64_t workspace = (uint64_t)round_up((int64_t)job.workspace_bytes, SCRATCH_ALIGNMENT);
        const uint64_t needed = workspace + job.next_free - SCRATCH_ALIGNMENT;
        if (needed > held)
            KILN_TRY(call->host->scratch(call, held = needed, &scratch));
        job.is_dry_run = false;
        job.workspace = scratch;
        job.next_free = (scratch ? (uintptr_t)scratch : SCRATCH_ALIGNMENT) + workspace;
        const kiln_status status = run_steps(&job);
        if (!job.starts_again)
            return status;
    }
}

kiln_status run_with_cublaslt(const kiln_call *call) {
    return run(call, true);
}

kiln_status run_with_cublas(const kiln_call *call) {
    return run(call, false);
}
