/* What hosts/cli/comparison.c and compare.cu share. */
#pragma once

enum { COMPARE_THREADS = 256 };

/* One block's share of a tensor. */
typedef struct chunk {
    int64_t offset; /* in bytes */
    int32_t count;  /* of elements */
    /* A real floating dtype, or 0 for 16-byte vectors whose bits must be equal. */
    int32_t dtype, digits, min_exponent;
    double tolerance, typical; /* `typical` is the root mean square of the whole tensor */
    /* Written by the kernel: the sum of the finite elements' squares, their number, and the wrong ones'. */
    double squares;
    int32_t finite, wrong;
} chunk;
