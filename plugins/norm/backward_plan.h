/* How norm_backward's threads share a row, within their registers. */
#ifndef KILN_NORM_BACKWARD_PLAN_H
#define KILN_NORM_BACKWARD_PLAN_H

#include "plan.h"

/* As kernels/norm/columns.cuh takes them. */
typedef struct backward_plan {
    matrix_plan layout;
    row_plan row; /* with no steps if the row must be cut into tiles */
    bool is_ragged, reads_ahead;
    bool prefetches; /* ignored when it reads ahead: more loads in flight only slow the memory down */
} backward_plan;

int32_t largest_backward_cluster(const kiln_call *call);

backward_plan plan_backward(const kiln_call *call, const backward_job *job, matrix_plan layout,
                            int32_t max_blocks);

/* NULL unless the gradients depend on it. */
static inline const kiln_tensor *bias_read(const backward_job *job) {
    return job->from_output || job->out || (job->dz && job->in.gates_output) ? job->in.bias : NULL;
}

#endif
