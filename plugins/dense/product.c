/* States a product in the libraries' terms. Read as column-major, a row-major d = a b is d^T = b^T a^T,
 * so our b becomes their A, and a bias for each of our columns is one for each of their rows. */
#include "blas.h"

enum { MAX_BATCHES = 65535 }; /* of one call: some of the libraries' kernels count them along a grid's z */

static int64_t type_of(kiln_dtype dtype) {
    return dtype == KILN_F16    ? BLAS_F16
           : dtype == KILN_BF16 ? BLAS_BF16
           : dtype == KILN_F32  ? BLAS_F32
                                : BLAS_F64;
}

static blas_matrix describe(const matrix *view) {
    if (!view->dtype)
        return (blas_matrix){0};
    const matrix transposed_view = transpose(*view);
    const int64_t pitch = pitch_of(view), batch_stride = view->batches > 1 ? view->batch_stride : 0;
    const uint64_t bits = view->address | (uint64_t)(batch_stride * kiln_dtype_bytes(view->dtype)) | 256;
    return (blas_matrix){type_of(view->dtype), pitch ? BLAS_AS_STORED : BLAS_TRANSPOSED,
                         pitch ? pitch : pitch_of(&transposed_view), batch_stride, lowest_bit(bits)};
}

static blas_scalar scalar(double value, int64_t compute) {
    return compute == COMPUTE_F64 ? (blas_scalar){.wide = value} : (blas_scalar){.single = (float)value};
}

/* For a row-major d. */
static blas_call to_blas_call(const dense_job *job, const product *gemm) {
    const bool is_tf32 = gemm->a.dtype == KILN_F32 && job->call->frame->flags & KILN_ALLOW_TF32;
    const int64_t compute = gemm->a.dtype == KILN_F64 ? COMPUTE_F64 : is_tf32 ? COMPUTE_TF32 : COMPUTE_F32;
    return (blas_call){.problem = {.m = gemm->d.columns,
                                   .n = gemm->d.rows,
                                   .k = gemm->a.columns,
                                   .batches = gemm->d.batches,
                                   .compute = compute,
                                   .epilogue = gemm->epilogue ? gemm->epilogue : EPILOGUE_NONE,
                                   .a = describe(&gemm->b),
                                   .b = describe(&gemm->a),
                                   .d = describe(&gemm->d),
                                   .bias = describe(&gemm->bias),
                                   .aux = describe(&gemm->aux)},
                       .alpha = scalar(gemm->alpha, compute),
                       .beta = scalar(gemm->beta, compute),
                       .a = (void *)gemm->b.address,
                       .b = (void *)gemm->a.address,
                       .d = (void *)gemm->d.address,
                       .bias = (void *)gemm->bias.address,
                       .aux = (void *)gemm->aux.address};
}

static matrix some_batches(matrix view, int64_t first) {
    view.address += (uintptr_t)(first * view.batch_stride * kiln_dtype_bytes(view.dtype));
    view.batches = min64(view.batches - first, MAX_BATCHES);
    return view;
}

kiln_status multiply(dense_job *job, const product *gemm) {
    if (!gemm->d.rows || !gemm->d.columns)
        return KILN_OK;
    if (!gemm->a.columns || gemm->alpha == 0)
        return gemm->beta == 1 ? KILN_OK : copy_matrix(job, &gemm->d, &gemm->d, gemm->beta);
    const bool has_pitch = pitch_of(&gemm->d) != 0;
    for (int64_t first = 0; first < gemm->d.batches && !is_preparing(job->call); first += MAX_BATCHES) {
        const product part = {some_batches(has_pitch ? gemm->a : transpose(gemm->b), first),
                              some_batches(has_pitch ? gemm->b : transpose(gemm->a), first),
                              some_batches(has_pitch ? gemm->d : transpose(gemm->d), first),
                              .alpha = gemm->alpha, .beta = gemm->beta};
        const blas_call blas = to_blas_call(job, &part);
        bool is_done = false;
        if (job->uses_cublaslt)
            KILN_TRY(cublaslt_multiply(job, &blas, &is_done));
        if (!is_done)
            KILN_TRY(cublas_multiply(job, &blas));
    }
    return KILN_OK;
}

/* Only the cases that cuBLASLt documents, and in which it runs a matrix kernel rather than a vector one. */
static bool suits_epilogue(const product *gemm) {
    const matrix *bias = &gemm->bias, *aux = &gemm->aux;
    if (!pitch_of(&gemm->d) || !gemm->d.rows || gemm->d.columns < 2 || gemm->a.columns < 2)
        return false;
    if (bias->dtype && (!pitch_of(bias) || bias->address % 16))
        return false;
    return !aux->dtype || (has_aligned_rows(aux) && pitch_of(aux) % 8 == 0);
}

/* A prepared call declines, and so compiles the kernels that a real one falls back on. */
kiln_status try_epilogue(dense_job *job, const product *gemm, bool *is_done) {
    *is_done = false;
    if (!job->uses_cublaslt || is_preparing(job->call) || !suits_epilogue(gemm))
        return KILN_OK;
    const blas_call blas = to_blas_call(job, gemm);
    return cublaslt_multiply(job, &blas, is_done);
}
