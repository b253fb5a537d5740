/* cuBLAS and cuBLASLt, as one plain product in double. Matrices are column-major. */
#include "stream.h"

#include "dense/cublas_api.h"

#include <kiln/elements.h>
#include <math.h>

#define DECLARE(name, parameters) KILN_EXPORT blas_status name parameters;
BLAS_FUNCTIONS(DECLARE)
LT_FUNCTIONS(DECLARE)

/* The bits that cuBLASLt's epilogues are made of, beside EPILOGUE_RELU, _BIAS, _GELU and _DBIAS_OF_B. */
enum { SUMS_ROWS = 16, IS_BACKWARD = 64, HAS_AUX = 128 };

typedef struct lt_layout_storage {
    blas_enum type;
    int64_t rows, columns, pitch, batch_stride;
    int32_t batches;
} layout;

typedef struct lt_operation_storage {
    blas_enum compute, on_a, on_b, epilogue;
    void *bias, *aux;
    int64_t aux_pitch;
} operation;

typedef struct matrix {
    const void *data;
    layout shape;
} matrix;

typedef struct product {
    operation how;
    matrix a, b, c, d;
    int64_t k;
    double alpha, beta;
} product;

static kiln_tensor element_at(matrix from, int64_t batch, int64_t row, int64_t column) {
    const blas_enum type = from.shape.type;
    const kiln_dtype dtype = type == BLAS_F32   ? KILN_F32
                             : type == BLAS_F64 ? KILN_F64
                             : type == BLAS_F16 ? KILN_F16
                                                : KILN_BF16;
    const int64_t offset = batch * from.shape.batch_stride + column * from.shape.pitch + row;
    return (kiln_tensor){(char *)from.data + offset * kiln_dtype_bytes(dtype), .dtype = dtype};
}

/* This library is not instrumented, but AddressSanitizer checks what `duplicate` copies. */
static void check_bounds(matrix checked) {
    const layout *shape = &checked.shape;
    if (!checked.data || !shape->rows || !shape->columns)
        return;
    const kiln_tensor ends[] = {element_at(checked, 0, 0, 0),
                                element_at(checked, shape->batches - 1, shape->rows - 1, shape->columns - 1)};
    for (int i = 0; i < COUNT_OF(ends); i++)
        free(duplicate(ends[i].data, (size_t)kiln_dtype_bytes(ends[i].dtype)));
}

static double get(matrix from, blas_enum is_transposed, int64_t batch, int64_t row, int64_t column) {
    const kiln_tensor element =
        element_at(from, batch, is_transposed ? column : row, is_transposed ? row : column);
    return kiln_get(&element, 0);
}

static void set(matrix to, int64_t batch, int64_t row, int64_t column, double value) {
    const kiln_tensor element = element_at(to, batch, row, column);
    kiln_set(&element, 0, value);
}

static double gelu(double z, bool gives_derivative) {
    const double scale = sqrt(2 / M_PI), cubic = 0.044715, t = tanh(scale * (z + cubic * z * z * z));
    return gives_derivative ? (1 + t + z * (1 - t * t) * scale * (1 + 3 * cubic * z * z)) / 2
                            : z * (1 + t) / 2;
}

static matrix bias_of(const product *job, int64_t length) {
    return (matrix){job->how.bias, {job->d.shape.type, length, 1, .batches = 1}};
}

static matrix aux_of(const product *job) {
    matrix aux = {job->how.aux, job->d.shape};
    aux.shape.pitch = job->how.aux_pitch;
    return aux;
}

static double result_at(const product *job, int64_t batch, int64_t row, int64_t column) {
    const blas_enum epilogue = job->how.epilogue;
    double sum = 0;
    for (int64_t i = 0; i < job->k; i++)
        sum += get(job->a, job->how.on_a, batch, row, i) * get(job->b, job->how.on_b, batch, i, column);
    sum = job->alpha * sum + (job->beta != 0 ? job->beta * get(job->c, 0, batch, row, column) : 0);
    if (epilogue & IS_BACKWARD)
        return sum * gelu(get(aux_of(job), 0, batch, row, column), true);
    if (epilogue & EPILOGUE_BIAS)
        sum += get(bias_of(job, 0), 0, 0, row, 0);
    if (epilogue & HAS_AUX)
        set(aux_of(job), batch, row, column, sum);
    return epilogue & EPILOGUE_GELU ? gelu(sum, false) : epilogue & EPILOGUE_RELU && sum < 0 ? 0 : sum;
}

static cu_result multiply(void *user) {
    const product *job = user;
    const layout *d = &job->d.shape;
    const bool sums_b = job->how.epilogue & EPILOGUE_DBIAS_OF_B;
    const matrix bias = bias_of(job, sums_b ? d->columns : d->rows),
                 all[] = {job->a, job->b, job->d, bias, aux_of(job)};
    for (int i = 0; i < COUNT_OF(all); i++)
        check_bounds(all[i]);
    for (int64_t batch = 0; batch < d->batches; batch++) {
        for (int64_t row = 0; row < d->rows; row++) {
            double row_sum = 0;
            for (int64_t column = 0; column < d->columns; column++) {
                const double result = result_at(job, batch, row, column);
                set(job->d, batch, row, column, result);
                row_sum += result;
            }
            if (job->how.epilogue & SUMS_ROWS)
                set(bias, 0, row, 0, row_sum);
        }
    }
    for (int64_t column = 0; sums_b && column < d->columns; column++) {
        double sum = 0;
        for (int64_t i = 0; i < job->k; i++)
            sum += get(job->b, job->how.on_b, 0, i, column);
        set(bias, 0, column, 0, sum);
    }
    return CUDA_OK;
}

static blas_status queue_product(cu_stream stream, product job, const void *alpha, const void *beta) {
    const bool is_wide = job.how.compute == COMPUTE_F64;
    job.alpha = is_wide ? *(const double *)alpha : *(const float *)alpha;
    job.beta = is_wide ? *(const double *)beta : *(const float *)beta;
    job.k = job.how.on_a ? job.a.shape.rows : job.a.shape.columns;
    if (job.a.shape.pitch < job.a.shape.rows || job.b.shape.pitch < job.b.shape.rows ||
        job.d.shape.pitch < job.d.shape.rows)
        return BLAS_INVALID_VALUE;
    return enqueue(stream, multiply, duplicate(&job, sizeof job));
}

/* ---- cuBLAS ---- */

struct cublasContext {
    cu_stream stream;
};

SUCCEEDS(cublasGetProperty, (blas_enum is_minor, int *value), *value = is_minor ? 0 : 13)
SUCCEEDS(cublasCreate_v2, (blas_handle * handle), *handle = zeroed(sizeof **handle))
SUCCEEDS(cublasDestroy_v2, (blas_handle handle), free(handle))
SUCCEEDS(cublasSetMathMode, (blas_handle handle, blas_enum mode), )
SUCCEEDS(cublasSetStream_v2, (blas_handle handle, blas_stream stream), handle->stream = stream)
SUCCEEDS(cublasSetWorkspace_v2, (blas_handle handle, void *workspace, size_t size), )

blas_status cublasGemmStridedBatchedEx(blas_handle handle, blas_enum on_a, blas_enum on_b, int m, int n,
                                       int k, const void *alpha, const void *a, blas_enum a_type, int a_pitch,
                                       long long a_stride, const void *b, blas_enum b_type, int b_pitch,
                                       long long b_stride, const void *beta, void *c, blas_enum c_type,
                                       int c_pitch, long long c_stride, int batches, blas_enum compute,
                                       int algorithm) {
    const matrix sum = {c, {c_type, m, n, c_pitch, c_stride, batches}};
    const product job = {.how = {.compute = compute, .on_a = on_a, .on_b = on_b},
                         .a = {a, {a_type, on_a ? k : m, on_a ? m : k, a_pitch, a_stride, batches}},
                         .b = {b, {b_type, on_b ? n : k, on_b ? k : n, b_pitch, b_stride, batches}},
                         .c = sum,
                         .d = sum};
    return queue_product(handle->stream, job, alpha, beta);
}

blas_status cublasGemmEx(blas_handle handle, blas_enum on_a, blas_enum on_b, int m, int n, int k,
                         const void *alpha, const void *a, blas_enum a_type, int a_pitch, const void *b,
                         blas_enum b_type, int b_pitch, const void *beta, void *c, blas_enum c_type,
                         int c_pitch, blas_enum compute, int algorithm) {
    return cublasGemmStridedBatchedEx(handle, on_a, on_b, m, n, k, alpha, a, a_type, a_pitch, 0, b, b_type,
                                      b_pitch, 0, beta, c, c_type, c_pitch, 0, 1, compute, algorithm);
}

/* ---- cuBLASLt ---- */

SUCCEEDS(cublasLtGetProperty, (blas_enum is_minor, int *value), cublasGetProperty(is_minor, value))
SUCCEEDS(cublasLtCreate, (lt_handle * handle), *handle = zeroed(1))
SUCCEEDS(cublasLtDestroy, (lt_handle handle), free(handle))
SUCCEEDS(cublasLtMatmulDescCreate, (lt_operation * how, blas_enum compute, blas_enum scale_type),
         *how = duplicate(&(operation){.compute = compute}, sizeof **how))
SUCCEEDS(cublasLtMatmulDescDestroy, (lt_operation how), free(how))
SUCCEEDS(cublasLtMatrixLayoutCreate,
         (lt_layout * shape, blas_enum type, uint64_t rows, uint64_t columns, int64_t pitch),
         *shape = duplicate(&(layout){type, (int64_t)rows, (int64_t)columns, pitch, 0, 1}, sizeof **shape))
SUCCEEDS(cublasLtMatrixLayoutDestroy, (lt_layout shape), free(shape))
SUCCEEDS(cublasLtMatmulPreferenceCreate, (lt_preference * preference), *preference = zeroed(1))
SUCCEEDS(cublasLtMatmulPreferenceDestroy, (lt_preference preference), free(preference))
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute,
         (lt_preference preference, blas_enum attribute, const void *value, size_t size), )

static blas_status assign(void *member, size_t member_size, const void *value, size_t size) {
    if (size != member_size)
        return BLAS_INVALID_VALUE;
    memcpy(member, value, size);
    return BLAS_OK;
}

#define ASSIGN(member) assign(&(member), sizeof(member), value, size)

blas_status cublasLtMatmulDescSetAttribute(lt_operation how, blas_enum attribute, const void *value,
                                           size_t size) {
    return attribute == OPERATION_ON_A        ? ASSIGN(how->on_a)
           : attribute == OPERATION_ON_B      ? ASSIGN(how->on_b)
           : attribute == OPERATION_EPILOGUE  ? ASSIGN(how->epilogue)
           : attribute == OPERATION_BIAS      ? ASSIGN(how->bias)
           : attribute == OPERATION_AUX       ? ASSIGN(how->aux)
           : attribute == OPERATION_AUX_PITCH ? ASSIGN(how->aux_pitch)
                                              : BLAS_NOT_SUPPORTED;
}

blas_status cublasLtMatrixLayoutSetAttribute(lt_layout shape, blas_enum attribute, const void *value,
                                             size_t size) {
    return attribute == LAYOUT_BATCHES        ? ASSIGN(shape->batches)
           : attribute == LAYOUT_BATCH_STRIDE ? ASSIGN(shape->batch_stride)
                                              : BLAS_NOT_SUPPORTED;
}

/* Like the real one, it has no algorithm for an auxiliary matrix whose pitch is not a multiple of 8. */
SUCCEEDS(cublasLtMatmulAlgoGetHeuristic,
         (lt_handle handle, lt_operation how, lt_layout a, lt_layout b, lt_layout c, lt_layout d,
          lt_preference preference, int wanted, lt_suggestion *suggestions, int *count),
         *suggestions = (lt_suggestion){0}, *count = how->aux_pitch % 8 == 0)

blas_status cublasLtMatmul(lt_handle handle, lt_operation how, const void *alpha, const void *a,
                           lt_layout a_shape, const void *b, lt_layout b_shape, const void *beta,
                           const void *c, lt_layout c_shape, void *d, lt_layout d_shape,
                           const lt_algorithm *algorithm, void *workspace, size_t workspace_bytes,
                           blas_stream stream) {
    if (getenv("KILN_EMULATOR_REFUSES_MATMUL"))
        return BLAS_NOT_SUPPORTED;
    const product job = {*how, {a, *a_shape}, {b, *b_shape}, {c, *c_shape}, .d = {d, *d_shape}};
    return queue_product(stream, job, alpha, beta);
}
