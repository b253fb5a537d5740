/* Products through cuBLAS. */
#include "blas.h"

#include <stdlib.h>

typedef struct library {
    blas_api api;
    blas_handle handle;
} library;

static void close_library(void *resource) {
    library *blas = resource;
    if (blas->handle)
        blas->api.cublasDestroy_v2(blas->handle);
    free(blas);
}

static kiln_status start(const kiln_call *call, library *blas) {
    blas_handle handle;
#define FIND(name, parameters) KILN_TRY(find_function(call, "cublas", #name, &blas->api.name));
    BLAS_FUNCTIONS(FIND)
    KILN_TRY(BLAS(call, &blas->api, cublasCreate_v2, &handle));
    blas->handle = handle;
    /* By default, a product that is split along k may add up its parts in 16 bits. */
    return BLAS(call, &blas->api, cublasSetMathMode, handle, BLAS_WIDE_REDUCTIONS);
}

static kiln_status open_library(const kiln_call *call, void **resource) {
    library *blas = *resource = calloc(1, sizeof *blas);
    if (!blas)
        return kiln_fail(call, KILN_FAILED, "out of memory");
    const kiln_status status = start(call, blas);
    if (status != KILN_OK)
        close_library(blas);
    return status;
}

kiln_status cublas_multiply(dense_job *job, const blas_call *gemm) {
    static const kiln_resource type = KILN_RESOURCE(open_library, close_library);
    const kiln_call *call = job->call;
    const blas_problem *p = &gemm->problem;
    void *resource;
    KILN_TRY(call->host->resource(call, &type, &resource));
    if (job->is_dry_run) {
        job->workspace_bytes = workspace_limit(call);
        return KILN_OK;
    }
    const library *blas = resource;
    if (job->workspace_bytes < workspace_limit(call)) { /* the dry run counted on cuBLASLt */
        job->workspace_bytes = workspace_limit(call);
        KILN_TRY(call->host->scratch(call, job->workspace_bytes, &job->workspace));
    }
    /* In this order, because setting the stream forgets the workspace. */
    KILN_TRY(BLAS(call, &blas->api, cublasSetStream_v2, blas->handle, call->frame->stream));
    KILN_TRY(
        BLAS(call, &blas->api, cublasSetWorkspace_v2, blas->handle, job->workspace, job->workspace_bytes));

#define SIZES (blas_enum) p->a.operation, (blas_enum)p->b.operation, (int)p->m, (int)p->n, (int)p->k
#define MATRIX(name) gemm->name, (blas_enum)p->name.type, (int)p->name.pitch
    if (p->batches == 1)
        return BLAS(call, &blas->api, cublasGemmEx, blas->handle, SIZES, &gemm->alpha, MATRIX(a), MATRIX(b),
                    &gemm->beta, MATRIX(d), (blas_enum)p->compute, BLAS_ANY_ALGORITHM);
    return BLAS(call, &blas->api, cublasGemmStridedBatchedEx, blas->handle, SIZES, &gemm->alpha, MATRIX(a),
                p->a.batch_stride, MATRIX(b), p->b.batch_stride, &gemm->beta, MATRIX(d), p->d.batch_stride,
                (int)p->batches, (blas_enum)p->compute, BLAS_ANY_ALGORITHM);
}
