/* What the kernels of multi_tensor receive. For C and for CUDA. */
#ifndef KILN_MULTI_TENSOR_ARGUMENTS_H
#define KILN_MULTI_TENSOR_ARGUMENTS_H

/* The lists that a pass may have. The first four are read. PARAM is written if the rule says so, and the
 * last four always are. COPY receives what PARAM does. */
enum { GRAD, PARAM, FIRST, SECOND, COPY, RESULT, LISTS };

/* A value that the host knows, or else one in the device's memory. */
typedef struct number {
    const void *device;
    double value;
    float rounded;  /* a GeForce converts doubles slowly */
    uint32_t dtype; /* 0 if the host knows it */
} number;

/* One float for each tensor of a list. */
typedef struct column {
    float *data;
    int64_t stride;
} column;

/* average = keep * average + gain * sample, which is biased by 1 - exp(step * log_keep). */
typedef struct averaging {
    number keep, gain, log_keep;
} averaging;

/* The options of every rule. Each reads those that it needs. */
typedef struct settings {
    number skip, scale, other_scale, lr, step, eps, grad_norm, max_grad_norm;
    number early_decay, late_decay; /* weight decay that joins the gradient, and that joins the update */
    averaging first, second;
    column decays, norms[2];
    int32_t *overflow;
    uint8_t checks_grad, checks_param, corrects_bias, nesterov, first_step, normalizes_early, adapts;
} settings;

/* Where a tensor's blocks put their sums. */
typedef struct block_range {
    uint32_t first, count;
} block_range;

typedef struct partial_sums {
    double *values[2]; /* one for each block of the pass */
    block_range *ranges;
} partial_sums;

/* A table has a record for each item of the lists. These words start it. Then come the address of each
 * list's tensor and, unless all are dense and alike, the shape and each one's strides, innermost first. */
enum { RECORD_BLOCK_AND_ITEM, RECORD_SIZE, RECORD_ADDRESSES };

enum { INDEX_ENTRIES = 128 };

/* What a launch receives besides the records of its table. */
typedef struct table_head {
    settings options;
    partial_sums sums;
    uint32_t earlier_blocks; /* in this pass's other launches */
    uint32_t chunk_size;     /* elements to a block */
    uint32_t axes, record_words, index_shift;
    uint16_t index[INDEX_ENTRIES + 1]; /* the record that holds block (i << index_shift), or the last one */
} table_head;

typedef struct finish_arguments {
    partial_sums sums;
    uint32_t blocks, is_max;
    float *total;
    column norms[2];
    number factor;
    double keep, gain; /* with keep > 0, norms are averaged into what they hold */
    int32_t *overflow;
} finish_arguments;

typedef struct loss_scale_arguments {
    float *scale;
    int32_t *growth_tracker, *hysteresis_tracker;
    const float *found_inf;
    double growth_factor, backoff_factor;
    int64_t growth_interval;
    int32_t hysteresis;
} loss_scale_arguments;

#endif
