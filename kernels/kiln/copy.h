/* What the kernel of copy.cu receives. For C and for CUDA. */
#ifndef KILN_COPY_H
#define KILN_COPY_H

enum { COPY_TILE = 32, COPY_THREADS = 128 };

/* A tensor of up to four axes. */
typedef struct view {
    void *data;
    int64_t strides[4];
    int32_t dtype;
} view;

typedef struct copy_arguments {
    view from, to;
    int32_t shape[4];
    int32_t columns; /* of `to`, which gets zeros past shape[3] */
} copy_arguments;

#endif
