/* The part of cuBLAS and cuBLASLt that Kiln calls. A test compares it with the Toolkit's headers. */
#ifndef KILN_DENSE_CUBLAS_API_H
#define KILN_DENSE_CUBLAS_API_H

#include <stddef.h>
#include <stdint.h>

typedef unsigned int blas_status, blas_enum;
typedef struct CUstream_st *blas_stream;
typedef struct cublasContext *blas_handle;
typedef struct cublasLtContext *lt_handle;

typedef struct lt_operation_storage *lt_operation;
typedef struct lt_layout_storage *lt_layout;
typedef struct lt_preference_storage *lt_preference;

typedef struct lt_algorithm {
    uint64_t data[8];
} lt_algorithm;

typedef struct lt_suggestion {
    lt_algorithm algo;
    size_t workspaceSize;
    blas_status state;
    float wavesCount;
    int reserved[4];
} lt_suggestion;

/* Our name, the Toolkit's name, and the value. */
#define BLAS_CONSTANTS(X)                                                                                    \
    X(BLAS_OK, CUBLAS_STATUS_SUCCESS, 0)                                                                     \
    X(BLAS_NOT_INITIALIZED, CUBLAS_STATUS_NOT_INITIALIZED, 1)                                                \
    X(BLAS_OUT_OF_MEMORY, CUBLAS_STATUS_ALLOC_FAILED, 3)                                                     \
    X(BLAS_INVALID_VALUE, CUBLAS_STATUS_INVALID_VALUE, 7)                                                    \
    X(BLAS_ARCH_MISMATCH, CUBLAS_STATUS_ARCH_MISMATCH, 8)                                                    \
    X(BLAS_EXECUTION_FAILED, CUBLAS_STATUS_EXECUTION_FAILED, 13)                                             \
    X(BLAS_NOT_SUPPORTED, CUBLAS_STATUS_NOT_SUPPORTED, 15)                                                   \
    X(BLAS_MAJOR_VERSION, MAJOR_VERSION, 0)                                                                  \
    X(BLAS_AS_STORED, CUBLAS_OP_N, 0)                                                                        \
    X(BLAS_TRANSPOSED, CUBLAS_OP_T, 1)                                                                       \
    X(BLAS_F32, CUDA_R_32F, 0)                                                                               \
    X(BLAS_F64, CUDA_R_64F, 1)                                                                               \
    X(BLAS_F16, CUDA_R_16F, 2)                                                                               \
    X(BLAS_BF16, CUDA_R_16BF, 14)                                                                            \
    X(COMPUTE_F32, CUBLAS_COMPUTE_32F, 68)                                                                   \
    X(COMPUTE_F64, CUBLAS_COMPUTE_64F, 70)                                                                   \
    X(COMPUTE_TF32, CUBLAS_COMPUTE_32F_FAST_TF32, 77)                                                        \
    X(BLAS_ANY_ALGORITHM, CUBLAS_GEMM_DEFAULT, -1)                                                           \
    X(BLAS_WIDE_REDUCTIONS, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, 16)                            \
    X(OPERATION_ON_A, CUBLASLT_MATMUL_DESC_TRANSA, 3)                                                        \
    X(OPERATION_ON_B, CUBLASLT_MATMUL_DESC_TRANSB, 4)                                                        \
    X(OPERATION_EPILOGUE, CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                                                  \
    X(OPERATION_BIAS, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)                                                  \
    X(OPERATION_AUX, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, 11)                                          \
    X(OPERATION_AUX_PITCH, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, 12)                                         \
    X(LAYOUT_BATCHES, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)                                                 \
    X(LAYOUT_BATCH_STRIDE, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6)                                   \
    X(PREFER_WORKSPACE, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)                                         \
    X(PREFER_REDUCTIONS, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)                                      \
    X(PREFER_A_ALIGNMENT, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)                                     \
    X(PREFER_B_ALIGNMENT, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)                                     \
    X(PREFER_C_ALIGNMENT, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)                                     \
    X(PREFER_D_ALIGNMENT, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)                                     \
    X(LT_WIDE_REDUCTIONS, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)                                         \
    X(EPILOGUE_NONE, CUBLASLT_EPILOGUE_DEFAULT, 1)                                                           \
    X(EPILOGUE_RELU, CUBLASLT_EPILOGUE_RELU, 2)                                                              \
    X(EPILOGUE_BIAS, CUBLASLT_EPILOGUE_BIAS, 4)                                                              \
    X(EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU, 32)                                                             \
    X(EPILOGUE_GELU_SAVING, CUBLASLT_EPILOGUE_GELU_AUX, 160)                                                 \
    X(EPILOGUE_DGELU, CUBLASLT_EPILOGUE_DGELU, 192)                                                          \
    X(EPILOGUE_DGELU_DBIAS, CUBLASLT_EPILOGUE_DGELU_BGRAD, 208)                                              \
    X(EPILOGUE_DBIAS_OF_B, CUBLASLT_EPILOGUE_BGRADB, 512)

enum {
#define X(ours, theirs, value) ours = (value),
    BLAS_CONSTANTS(X)
#undef X
};

#define BLAS_FUNCTIONS(X)                                                                                    \
    X(cublasCreate_v2, (blas_handle *))                                                                      \
    X(cublasDestroy_v2, (blas_handle))                                                                       \
    X(cublasSetMathMode, (blas_handle, blas_enum))                                                           \
    X(cublasSetStream_v2, (blas_handle, blas_stream))                                                        \
    X(cublasSetWorkspace_v2, (blas_handle, void *, size_t))                                                  \
    X(cublasGemmEx,                                                                                          \
      (blas_handle, blas_enum, blas_enum, int, int, int, const void *, const void *, blas_enum, int,         \
       const void *, blas_enum, int, const void *, void *, blas_enum, int, blas_enum, int))                  \
    X(cublasGemmStridedBatchedEx,                                                                            \
      (blas_handle, blas_enum, blas_enum, int, int, int, const void *, const void *, blas_enum, int,         \
       long long, const void *, blas_enum, int, long long, const void *, void *, blas_enum, int, long long,  \
       int, blas_enum, int))

#define LT_FUNCTIONS(X)                                                                                      \
    X(cublasLtGetProperty, (blas_enum, int *))                                                               \
    X(cublasLtCreate, (lt_handle *))                                                                         \
    X(cublasLtDestroy, (lt_handle))                                                                          \
    X(cublasLtMatmulDescCreate, (lt_operation *, blas_enum, blas_enum))                                      \
    X(cublasLtMatmulDescDestroy, (lt_operation))                                                             \
    X(cublasLtMatmulDescSetAttribute, (lt_operation, blas_enum, const void *, size_t))                       \
    X(cublasLtMatrixLayoutCreate, (lt_layout *, blas_enum, uint64_t, uint64_t, int64_t))                     \
    X(cublasLtMatrixLayoutDestroy, (lt_layout))                                                              \
    X(cublasLtMatrixLayoutSetAttribute, (lt_layout, blas_enum, const void *, size_t))                        \
    X(cublasLtMatmulPreferenceCreate, (lt_preference *))                                                     \
    X(cublasLtMatmulPreferenceDestroy, (lt_preference))                                                      \
    X(cublasLtMatmulPreferenceSetAttribute, (lt_preference, blas_enum, const void *, size_t))                \
    X(cublasLtMatmulAlgoGetHeuristic, (lt_handle, lt_operation, lt_layout, lt_layout, lt_layout, lt_layout,  \
                                       lt_preference, int, lt_suggestion *, int *))                          \
    X(cublasLtMatmul, (lt_handle, lt_operation, const void *, const void *, lt_layout, const void *,         \
                       lt_layout, const void *, const void *, lt_layout, void *, lt_layout,                  \
                       const lt_algorithm *, void *, size_t, blas_stream))

#define BLAS_MEMBER(name, parameters) blas_status(*name) parameters; /* NOLINT: these are types */

typedef struct blas_api {
    BLAS_FUNCTIONS(BLAS_MEMBER)
} blas_api;

typedef struct lt_api {
    LT_FUNCTIONS(BLAS_MEMBER)
} lt_api;

#endif
