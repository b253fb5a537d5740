/* What the softmax kernels receive. For C and for CUDA. */
#ifndef KILN_SOFTMAX_ARGUMENTS_H
#define KILN_SOFTMAX_ARGUMENTS_H

enum { MAX_ROW_THREADS = 1024 };

/* A tensor seen as (batch, heads, queries, keys), with its strides. They are 0 where it is broadcast. */
typedef struct score_view {
    void *data;
    int64_t batch, head, query, key;
} score_view;

typedef struct softmax_arguments {
    score_view input, other, output; /* x, mask and y; or dy, y and dx */
    divisor heads, queries;
    uint32_t rows;
    int32_t keys;
    float scale;
    int32_t body_alignment; /* in keys, for ragged rows: a power of two */
} softmax_arguments;

#endif
