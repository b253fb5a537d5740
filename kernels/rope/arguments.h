/* What the rotary kernel receives. For C and for CUDA. */
#ifndef KILN_ROPE_ARGUMENTS_H
#define KILN_ROPE_ARGUMENTS_H

/* Every form is seen as (outer, row, column, head, channel), where the first three name a token. */
enum { OUTER, ROW, COLUMN, HEAD, CHANNEL, ROPE_AXES };

typedef struct token_view {
    void *data;
    int64_t strides[ROPE_AXES];
} token_view;

typedef struct table_view {
    const void *data;
    int64_t position, channel; /* strides */
} table_view;

typedef struct rope_arguments {
    token_view from, to;
    table_view cos[2], sin[2]; /* by row, then by column. Angles come in `cos` */
    const int32_t *bounds;     /* of packed sequences */
    int64_t bounds_stride;
    divisor slots, groups, columns, rows;
    uint32_t first_token, threads;
    int32_t heads, dim, half; /* `half` is the distance between the channels of a pair */
    int32_t sequences, positions, backward;
} rope_arguments;

#endif
