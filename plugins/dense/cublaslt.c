/* Products through cuBLASLt. Each problem is planned once, from the library's heuristic and never from a
 * timing, so that every run makes the same choice. */
#include "blas.h"

#include <stdlib.h>

/* A problem's hash chooses a set of plans, in which a new plan replaces the one unused for longest. */
enum { PLAN_SETS = 128, PLANS_PER_SET = 8 };

typedef struct plan {
    uint64_t last_use; /* 0 for a free place */
    blas_problem problem;
    lt_operation operation;
    lt_layout a, b, d;
    bool has_algorithm;
    lt_suggestion chosen;
} plan;

typedef struct library {
    lt_api api;
    lt_handle handle;
    int major_version;
    uint64_t uses;
    plan plans[PLAN_SETS][PLANS_PER_SET];
} library;

#define LT(function, ...) BLAS(call, &lt->api, function, __VA_ARGS__)
#define SET(function, target, attribute, type, value)                                                        \
    KILN_TRY(LT(function, target, attribute, &(type){(type)(value)}, sizeof(type)))
#define SET_OPERATION(...) SET(cublasLtMatmulDescSetAttribute, __VA_ARGS__)
#define SET_LAYOUT(...) SET(cublasLtMatrixLayoutSetAttribute, __VA_ARGS__)
#define SET_PREFERENCE(...) SET(cublasLtMatmulPreferenceSetAttribute, __VA_ARGS__)

static void destroy_plan(const library *lt, plan *old) {
    const lt_layout layouts[] = {old->a, old->b, old->d};
    for (int i = 0; i < 3; i++)
        if (layouts[i])
            lt->api.cublasLtMatrixLayoutDestroy(layouts[i]);
    if (old->operation)
        lt->api.cublasLtMatmulDescDestroy(old->operation);
    *old = (plan){0};
}

static void close_library(void *resource) {
    library *lt = resource;
    for (int set = 0; set < PLAN_SETS; set++)
        for (int i = 0; i < PLANS_PER_SET; i++)
            destroy_plan(lt, &lt->plans[set][i]);
    lt->api.cublasLtDestroy(lt->handle);
    free(lt);
}

static kiln_status start(const kiln_call *call, library *lt) {
#define FIND(name, parameters) KILN_TRY(find_function(call, "cublasLt", #name, &lt->api.name));
    LT_FUNCTIONS(FIND)
    KILN_TRY(LT(cublasLtGetProperty, BLAS_MAJOR_VERSION, &lt->major_version));
    return LT(cublasLtCreate, &lt->handle);
}

static kiln_status open_library(const kiln_call *call, void **resource) {
    library *lt = *resource = calloc(1, sizeof *lt);
    if (!lt)
        return kiln_fail(call, KILN_FAILED, "out of memory");
    const kiln_status status = start(call, lt);
    if (status != KILN_OK)
        free(lt);
    return status;
}

/* `rows` and `columns` are those after the matrix's operation. */
static kiln_status make_layout(const kiln_call *call, const library *lt, const blas_problem *problem,
                               const blas_matrix *operand, int64_t rows, int64_t columns, lt_layout *layout) {
    const bool is_transposed = operand->operation == BLAS_TRANSPOSED;
    KILN_TRY(LT(cublasLtMatrixLayoutCreate, layout, (blas_enum)operand->type,
                (uint64_t)(is_transposed ? columns : rows), (uint64_t)(is_transposed ? rows : columns),
                operand->pitch));
    if (problem->batches > 1) {
        SET_LAYOUT(*layout, LAYOUT_BATCHES, int32_t, problem->batches);
        SET_LAYOUT(*layout, LAYOUT_BATCH_STRIDE, int64_t, operand->batch_stride);
    }
    return KILN_OK;
}

static kiln_status set_epilogue_pointers(const kiln_call *call, const library *lt, const plan *made,
                                         const blas_call *gemm) {
    if (gemm->bias)
        SET_OPERATION(made->operation, OPERATION_BIAS, void *, gemm->bias);
    if (gemm->aux)
        SET_OPERATION(made->operation, OPERATION_AUX, void *, gemm->aux);
    return KILN_OK;
}

/* Releases differ in how they say that nothing fits. */
static bool is_refusal(blas_status status) {
    return status == BLAS_NOT_SUPPORTED || status == BLAS_INVALID_VALUE || status == BLAS_ARCH_MISMATCH;
}

static kiln_status choose_algorithm(const kiln_call *call, const library *lt, lt_preference preference,
                                    plan *made) {
    const blas_problem *p = &made->problem;
    int count = 0;
    SET_PREFERENCE(preference, PREFER_WORKSPACE, uint64_t, workspace_limit(call));
    /* By default, a product that is split along k may add up its parts in 16 bits. */
    SET_PREFERENCE(preference, PREFER_REDUCTIONS, uint32_t, LT_WIDE_REDUCTIONS);
    SET_PREFERENCE(preference, PREFER_A_ALIGNMENT, uint32_t, p->a.alignment);
    SET_PREFERENCE(preference, PREFER_B_ALIGNMENT, uint32_t, p->b.alignment);
    SET_PREFERENCE(preference, PREFER_C_ALIGNMENT, uint32_t, p->d.alignment);
    SET_PREFERENCE(preference, PREFER_D_ALIGNMENT, uint32_t, p->d.alignment);
    const blas_status status =
        lt->api.cublasLtMatmulAlgoGetHeuristic(lt->handle, made->operation, made->a, made->b, made->d,
                                               made->d, preference, 1, &made->chosen, &count);
    made->has_algorithm = status == BLAS_OK && count > 0 && made->chosen.state == BLAS_OK;
    return is_refusal(status) ? KILN_OK : blas_result(call, "cublasLtMatmulAlgoGetHeuristic", status);
}

static bool moves_in_vectors(const blas_matrix *operand) {
    return operand->alignment >= 16 && operand->pitch % 8 == 0;
}

/* Some of the library's kernels turn NaN into 0 in their ReLU, which would hide a diverged model. It does
 * not say which, so that epilogue is kept to the class of problems that has been tested. */
static bool relu_keeps_nan(const kiln_call *call, const library *lt, const blas_problem *p) {
    const bool is_16_bit = p->d.type == BLAS_F16 || p->d.type == BLAS_BF16;
    return call->gpu->architecture == 90 && lt->major_version == 13 && is_16_bit && p->m % 8 == 0 &&
           p->k % 8 == 0 && moves_in_vectors(&p->a) && moves_in_vectors(&p->b) && moves_in_vectors(&p->d);
}

static kiln_status make_plan(const kiln_call *call, const library *lt, const blas_call *gemm, plan *made) {
    const blas_problem *p = &gemm->problem;
    made->problem = *p;
    if (p->epilogue & EPILOGUE_RELU && !relu_keeps_nan(call, lt, p))
        return KILN_OK;
    KILN_TRY(LT(cublasLtMatmulDescCreate, &made->operation, (blas_enum)p->compute,
                p->compute == COMPUTE_F64 ? BLAS_F64 : BLAS_F32));
    SET_OPERATION(made->operation, OPERATION_ON_A, int32_t, p->a.operation);
    SET_OPERATION(made->operation, OPERATION_ON_B, int32_t, p->b.operation);
    SET_OPERATION(made->operation, OPERATION_EPILOGUE, uint32_t, p->epilogue);
    if (gemm->aux)
        SET_OPERATION(made->operation, OPERATION_AUX_PITCH, int64_t, p->aux.pitch);
    KILN_TRY(set_epilogue_pointers(call, lt, made, gemm)); /* the heuristic looks at their alignment */
    KILN_TRY(make_layout(call, lt, p, &p->a, p->m, p->k, &made->a));
    KILN_TRY(make_layout(call, lt, p, &p->b, p->k, p->n, &made->b));
    KILN_TRY(make_layout(call, lt, p, &p->d, p->m, p->n, &made->d));

    lt_preference preference;
    KILN_TRY(LT(cublasLtMatmulPreferenceCreate, &preference));
    const kiln_status status = choose_algorithm(call, lt, preference, made);
    lt->api.cublasLtMatmulPreferenceDestroy(preference);
    return status;
}

static uint64_t hash_of(const blas_problem *problem) {
    uint64_t words[sizeof *problem / sizeof(uint64_t)], hash = 0;
    memcpy(words, problem, sizeof words);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        hash = (hash + words[i]) * 0x9e3779b97f4a7c15u;
    return hash >> 40;
}

static kiln_status find_plan(const kiln_call *call, library *lt, const blas_call *gemm, plan **found) {
    plan *set = lt->plans[hash_of(&gemm->problem) % PLAN_SETS], *oldest = set;
    for (*found = set; *found < set + PLANS_PER_SET; ++*found) {
        if ((*found)->last_use && memcmp(&(*found)->problem, &gemm->problem, sizeof gemm->problem) == 0)
            return KILN_OK;
        if ((*found)->last_use < oldest->last_use)
            oldest = *found;
    }
    destroy_plan(lt, oldest);
    *found = oldest;
    return make_plan(call, lt, gemm, oldest); /* after a failure the place stays free */
}

kiln_status cublaslt_multiply(dense_job *job, const blas_call *gemm, bool *is_done) {
    static const kiln_resource type = KILN_RESOURCE(open_library, close_library);
    const kiln_call *call = job->call;
    void *resource;
    plan *found;
    KILN_TRY(call->host->resource(call, &type, &resource));
    library *lt = resource;
    KILN_TRY(find_plan(call, lt, gemm, &found));
    found->last_use = ++lt->uses;
    *is_done = found->has_algorithm;
    if (!found->has_algorithm)
        return KILN_OK;
    if (job->is_dry_run) {
        if (found->chosen.workspaceSize > job->workspace_bytes)
            job->workspace_bytes = found->chosen.workspaceSize;
        return KILN_OK;
    }
    KILN_TRY(set_epilogue_pointers(call, lt, found, gemm));
    const blas_status status = lt->api.cublasLtMatmul(
        lt->handle, found->operation, &gemm->alpha, gemm->a, found->a, gemm->b, found->b, &gemm->beta,
        gemm->d, found->d, gemm->d, found->d, &found->chosen.algo,
        job->workspace_bytes ? job->workspace : NULL, job->workspace_bytes, call->frame->stream);
    if (!is_refusal(status))
        return blas_result(call, "cublasLtMatmul", status);
    /* The library can refuse its own heuristic's algorithm. It has then queued nothing. */
    found->has_algorithm = *is_done = false;
    job->starts_again = gemm->problem.epilogue != EPILOGUE_NONE;
    return job->starts_again ? KILN_UNSUPPORTED : KILN_OK;
}
