/* A matrix product in the terms of cuBLAS and cuBLASLt, whose matrices are column-major. */
#ifndef KILN_DENSE_BLAS_H
#define KILN_DENSE_BLAS_H

#include "cublas_api.h"
#include "job.h"

typedef struct blas_matrix {
    int64_t type, operation, pitch, batch_stride, alignment;
} blas_matrix;

/* All that a plan depends on. Members have one width, so that it has no padding and compares as bytes. */
typedef struct blas_problem {
    int64_t m, n, k, batches; /* d is (m, n) */
    int64_t compute, epilogue;
    blas_matrix a, b, d, bias, aux;
} blas_problem;

typedef union blas_scalar {
    float single;
    double wide; /* under COMPUTE_F64 */
} blas_scalar;

typedef struct blas_call {
    blas_problem problem;
    blas_scalar alpha, beta;
    void *a, *b, *d, *bias, *aux;
} blas_call;

/* In a dry run these two only raise the job's workspace_bytes. `is_done` is false if there is no
 * algorithm. */
kiln_status cublaslt_multiply(dense_job *job, const blas_call *gemm, bool *is_done);
kiln_status cublas_multiply(dense_job *job, const blas_call *gemm);

/* The sizes that NVIDIA recommends. */
static inline uint64_t workspace_limit(const kiln_call *call) {
    return (uint64_t)(call->gpu->architecture >= 90 ? 32 : 4) << 20;
}

/* Stores a library's function in `member`, a pointer to a function of any type. */
kiln_status find_function(const kiln_call *call, const char *library, const char *name, void *member);
kiln_status blas_result(const kiln_call *call, const char *function, blas_status status);

/* Calls a function of either library, and turns its status into Kiln's. */
#define BLAS(call, api, function, ...) blas_result(call, #function, (api)->function(__VA_ARGS__))

#endif
