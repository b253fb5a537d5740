/* What the kernel of partial_sums.cu receives. For C and for CUDA. */
#ifndef KILN_PARTIAL_SUMS_H
#define KILN_PARTIAL_SUMS_H

enum {
    SUM_MAX_JOBS = 16,
    SUM_MAX_AXES = 32, /* of all jobs together */
    SUM_MAX_THREADS = 1024,
    SUM_MAX_SPLITS = 32,
    SUM_LOADS_IN_FLIGHT = 10
};

typedef struct sum_axis {
    int64_t length, stride;
} sum_axis;

typedef struct sum_job {
    const void *partials; /* (parts, columns), with rows `pitch` elements apart */
    void *total;
    int64_t columns, pitch;
    int32_t parts, total_dtype;
    uint32_t first_block;
    uint16_t first_axis, last_axis; /* the total's, innermost first */
} sum_job;

typedef struct sum_arguments {
    int32_t job_count;
    sum_job jobs[SUM_MAX_JOBS];
    sum_axis axes[SUM_MAX_AXES];
} sum_arguments;

#endif
