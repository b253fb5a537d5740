/* Matrix products, and the layers made of them: y = act(x weight^T + bias). */
#ifndef KILN_DENSE_H
#define KILN_DENSE_H

#include "params.h"

#include "dense/arguments.h"

/* Positions of the tuning keys. */
enum { FUSE_BIAS, FUSE_ACTIVATION };

/* A key's value beside 0 and 1. On a GeForce, cuBLASLt's GELU epilogue is slower than two kernels. */
enum { FUSE_UNLESS_GEFORCE = 2 };

/* A tensor counts as a matrix: its last axis gives the columns, and all the others the rows. */
static inline int64_t columns_of(const kiln_tensor *tensor) {
    return tensor->shape[tensor->ndim - 1];
}

static inline int64_t leading_elements(const kiln_tensor *tensor, int32_t axes) {
    kiln_tensor leading = *tensor;
    leading.ndim = axes;
    return kiln_elements(&leading);
}

static inline int64_t rows_of(const kiln_tensor *tensor) {
    return leading_elements(tensor, tensor->ndim - 1);
}

/* NULL if the list is omitted. */
static inline const kiln_tensor *item_at(tensor_list list, uint32_t item) {
    return list.count ? &list.items[item] : NULL;
}

kiln_status cpu_gemm(const kiln_call *call);
kiln_status cpu_linear_forward(const kiln_call *call);
kiln_status cpu_linear_backward(const kiln_call *call);
kiln_status cpu_gelu_forward(const kiln_call *call);
kiln_status cpu_gelu_backward(const kiln_call *call);
kiln_status cpu_mlp_forward(const kiln_call *call);
kiln_status cpu_mlp_backward(const kiln_call *call);
kiln_status cpu_accumulate_dweight(const kiln_call *call);

/* An op's steps on the GPU. Both GPU providers take one as their `user`. */
struct dense_job;
typedef struct gpu_op {
    kiln_status (*steps)(struct dense_job *job);
} gpu_op;

extern const gpu_op gpu_gemm, gpu_linear_forward, gpu_linear_backward, gpu_gelu_forward, gpu_gelu_backward,
    gpu_mlp_forward, gpu_mlp_backward, gpu_accumulate_dweight;

kiln_status run_with_cublaslt(const kiln_call *call);
kiln_status run_with_cublas(const kiln_call *call);

extern const kiln_case dense_cases[];
extern const kiln_source dense_sources[];

#endif
