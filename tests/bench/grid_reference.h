/* What grid.c is compared with: a library that nvcc builds from grid_reference.cu. */
#ifndef KILN_BENCH_GRID_REFERENCE_H
#define KILN_BENCH_GRID_REFERENCE_H

#include <stdint.h>

enum { REFERENCE_COPIES = 3, REFERENCE_STENCILS = 5 };

/* Both arrays hold n^3 cells with the same strides, from the address of cell (0, 0, 0). */
typedef struct reference_call {
    void *to, *stream;
    const void *from;
    int32_t form, bytes_per_cell, n, stride_j, stride_k;
} reference_call;

/* "grid_reference_copy" and "grid_reference_stencil". They give 0, or CUDA's error. */
typedef int (*reference_fn)(const reference_call *call);

#endif
