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

static blas_matrix describe(const matrix *of) {
    if (!of->dtype)
        return (blas_matrix){0};
    const matrix turned = transpose(*of);
    const int64_t pitch = pitch_of(of), batch_stride = of->batches > 1 ? of->batch_stride : 0;
    const uint64_t bits = of->address | (uint64_t)(batch_stride * kiln_dtype_bytes(of->dtype)) | 256;
    return (blas_matrix){type_of(of->dtype), pitch ? BLAS_AS_STORED : BLAS_TRANSPOSED,
                         pitch ? pitch : pitch_of(&turned), batch_stride, lowest_bit(bits)};
}

static blas_scalar scalar(double value, int64_t compute) {
    return compute == COMPUTE_F64 ? (blas_scalar){.wide = value} : (blas_scalar){.single = (float)value};
}

/* For a row-major d. */
static blas_call translate(const work *job, const product *of) {
    const bool is_tf32 = of->a.dtype == KILN_F32 && job->call->frame->flags & KILN_ALLOW_TF32;
    const int64_t compute = of->a.dtype == KILN_F64 ? COMPUTE_F64 : is_tf32 ? COMPUTE_TF32 : COMPUTE_F32;
    return (blas_call){.problem = {.m = of->d.columns,
                                   .n = of->d.rows,
                                   .k = of->a.columns,
                                   .batches = of->d.batches,
                                   .compute = compute,
                                   .epilogue = of->epilogue ? of->epilogue : EPILOGUE_NONE,
                                   .a = describe(&of->b),
                                   .b = describe(&of->a),
                                   .d = describe(&of->d),
                                   .bias = describe(&of->bias),
                                   .aux = describe(&of->aux)},
                       .alpha = scalar(of->alpha, compute),
                       .beta = scalar(of->beta, compute),
                       .a = (void *)of->b.address,
                       .b = (void *)of->a.address,
                       .d = (void *)of->d.address,
                       .bias = (void *)of->bias.address,
                       .aux = (void *)of->aux.address};
}

static matrix some_batches(matrix of, int64_t first) {
    of.address += (uintptr_t)(first * of.batch_stride * kiln_dtype_bytes(of.dtype));
    of.batches = min64(of.batches - first, MAX_BATCHES);
    return of;
}

kiln_status multiply(work *job, const product *of) {
    if (!of->d.rows || !of->d.columns)
        return KILN_OK;
    if (!of->a.columns || of->alpha == 0)
        return of->beta == 1 ? KILN_OK : copy_matrix(job, &of->d, &of->d, of->beta);
    const bool has_pitch = pitch_of(&of->d) != 0;
    for (int64_t first = 0; first < of->d.batches && !is_preparing(job->call); first += MAX_BATCHES) {
        const product part = {some_batches(has_pitch ? of->a : transpose(of->b), first),
                              some_batches(has_pitch ? of->b : transpose(of->a), first),
                              some_batches(has_pitch ? of->d : transpose(of->d), first), .alpha = of->alpha,
                              .beta = of->beta};
        const blas_call translated = translate(job, &part);
        bool is_done = false;
        if (job->uses_cublaslt)
            KILN_TRY(cublaslt_multiply(job, &translated, &is_done));
        if (!is_done)
            KILN_TRY(cublas_multiply(job, &translated));
    }
    return KILN_OK;
}

/* Only the cases that cuBLASLt documents, and in which it runs a matrix kernel rather than a vector one. */
static bool suits_epilogue(const product *of) {
    const matrix *bias = &of->bias, *aux = &of->aux;
    if (!pitch_of(&of->d) || !of->d.rows || of->d.columns < 2 || of->a.columns < 2)
        return false;
    if (bias->dtype && (!pitch_of(bias) || bias->address % 16))
        return false;
    return !aux->dtype || (has_aligned_rows(aux) && pitch_of(aux) % 8 == 0);
}

/* A prepared call declines, and so compiles the kernels that a real one falls back on. */
kiln_status try_epilogue(work *job, const product *of, bool *is_done) {
    *is_done = false;
    if (!job->uses_cublaslt || is_preparing(job->call) || !suits_epilogue(of))
        return KILN_OK;
    const blas_call translated = translate(job, of);
    return cublaslt_multiply(job, &translated, is_done);
}
