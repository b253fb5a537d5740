/* The reference. It widens every tensor to a table of doubles, and follows the formulas. */
#include "dense.h"

#include "common/cpu.h"

#include <math.h>
#include <stdlib.h>

typedef struct table {
    double *values;
    int64_t rows, columns, row_stride, column_stride;
} table;

/* A call's tables. Once memory has run out, every new table is empty, and nothing more is computed. */
typedef struct tables {
    struct allocation {
        struct allocation *earlier;
        double values[];
    } * last;
    bool has_failed;
} tables;

static table zeros(tables *all, int64_t rows, int64_t columns) {
    const bool is_possible = !all->has_failed && (double)rows * (double)columns < 0x1p56;
    struct allocation *added =
        is_possible ? calloc(1, sizeof *added + (size_t)(rows * columns) * sizeof(double)) : NULL;
    all->has_failed = !added;
    if (!added)
        return (table){0};
    added->earlier = all->last;
    all->last = added;
    return (table){added->values, rows, columns, columns, 1};
}

static kiln_status finish(const kiln_call *call, tables *all) {
    while (all->last) {
        struct allocation *earlier = all->last->earlier;
        free(all->last);
        all->last = earlier;
    }
    return all->has_failed ? kiln_fail(call, KILN_FAILED, "out of memory") : KILN_OK;
}

static int64_t count_of(table of) {
    return of.rows * of.columns;
}

static table transposed(table of) {
    return (table){of.values, of.columns, of.rows, of.column_stride, of.row_stride};
}

/* `first` counts elements in row-major order, here and in write_part. */
static table read_part(tables *all, const kiln_tensor *from, int64_t first, int64_t rows, int64_t columns) {
    const table part = zeros(all, rows, columns);
    for (int64_t i = 0; i < count_of(part); i++)
        part.values[i] = get_element(from, first + i);
    return part;
}

static table read_all(tables *all, const kiln_tensor *from) {
    return read_part(all, from, 0, rows_of(from), columns_of(from));
}

static void write_part(const kiln_tensor *to, int64_t first, table part) {
    for (int64_t i = 0; to && i < count_of(part); i++)
        set_element(to, first + i, part.values[i]);
}

/* A layer's result is stored in the tensors' dtype before the next layer reads it. */
static table rounded(table of, kiln_dtype dtype) {
    for (int64_t i = 0; i < count_of(of); i++)
        of.values[i] = rounded_to(dtype, of.values[i]);
    return of;
}

static table product(tables *all, table a, table b) {
    const table result = zeros(all, a.rows, b.columns);
    for (int64_t i = 0; i < count_of(result); i++) {
        const double *row = a.values, *column = b.values;
        const int64_t row_start = i / b.columns * a.row_stride,
                      column_start = i % b.columns * b.column_stride;
        double sum = 0;
        for (int64_t k = 0; k < a.columns; k++)
            sum += row[row_start + k * a.column_stride] * column[column_start + k * b.row_stride];
        result.values[i] = sum;
    }
    return result;
}

static const double GELU_SCALE = 0.7978845608028654, GELU_CUBIC = 0.044715; /* the scale is sqrt(2 / pi) */

static double gelu_tanh(double z) {
    return tanh(GELU_SCALE * (z + GELU_CUBIC * z * z * z));
}

static table activated(table z, int64_t activation) {
    for (int64_t i = 0; i < count_of(z); i++) {
        const double value = z.values[i];
        if (activation == RELU && value < 0)
            z.values[i] = 0;
        else if (activation == SIGMOID)
            z.values[i] = 1 / (1 + exp(-value));
        else if (activation == GELU)
            z.values[i] = value * (1 + gelu_tanh(value)) / 2;
    }
    return z;
}

static double gelu_slope(double z) {
    const double t = gelu_tanh(z);
    const double bend = fabs(t) == 1 ? 0 : z * (1 - t * t) * GELU_SCALE * (1 + 3 * GELU_CUBIC * z * z);
    return (1 + t + bend) / 2;
}

/* `saved` is GELU's input, or another activation's output. */
static table activated_backward(table dy, int64_t activation, table saved) {
    for (int64_t i = 0; i < min64(count_of(dy), count_of(saved)); i++) {
        const double value = saved.values[i];
        if (activation == RELU && value <= 0)
            dy.values[i] = 0;
        else if (activation == SIGMOID)
            dy.values[i] *= value * (1 - value);
        else if (activation == GELU)
            dy.values[i] *= gelu_slope(value);
    }
    return dy;
}

static table linear(tables *all, table x, const kiln_tensor *weight, const kiln_tensor *bias) {
    const table z = product(all, x, transposed(read_all(all, weight)));
    for (int64_t i = 0; bias && i < count_of(z); i++)
        z.values[i] += get_element(bias, i % z.columns);
    return z;
}

/* Writes the gradients of the weight and the bias, and gives that of x. */
static table linear_backward(tables *all, table x, const kiln_tensor *weight, table dz,
                             const kiln_tensor *dweight, const kiln_tensor *dbias) {
    const table ones = zeros(all, 1, dz.rows);
    for (int64_t i = 0; i < count_of(ones); i++)
        ones.values[i] = 1;
    if (dbias)
        write_part(dbias, 0, product(all, ones, dz));
    if (dweight)
        write_part(dweight, 0, product(all, transposed(dz), x));
    return product(all, dz, read_all(all, weight));
}

kiln_status cpu_gemm(const kiln_call *call) {
    const kiln_tensor *a = tensor_at(call, GEMM_A), *b = tensor_at(call, GEMM_B);
    const kiln_tensor *c = tensor_at(call, GEMM_C), *out = tensor_at(call, GEMM_OUT);
    const double alpha = call->args[GEMM_ALPHA].as.real, beta = call->args[GEMM_BETA].as.real;
    const int64_t m = a->shape[a->ndim - 2], k = alpha != 0 ? columns_of(a) : 0, n = columns_of(b);
    for (int64_t batch = 0; batch * m * n < kiln_elements(out); batch++) {
        tables all = {0};
        const table left = read_part(&all, a, batch * m * k, m, k);
        const table result = product(&all, left, read_part(&all, b, batch * k * n, k, n));
        for (int64_t i = 0; i < count_of(result); i++) {
            const double added = c && beta != 0 ? beta * get_element(c, batch * m * n + i) : 0;
            result.values[i] = (k ? alpha * result.values[i] : 0) + added;
        }
        write_part(out, batch * m * n, result);
        KILN_TRY(finish(call, &all));
    }
    return KILN_OK;
}

kiln_status cpu_linear_forward(const kiln_call *call) {
    tables all = {0};
    const table x = read_all(&all, tensor_at(call, X));
    write_part(tensor_at(call, LINEAR_OUT), 0,
               linear(&all, x, tensor_at(call, WEIGHT), tensor_at(call, LINEAR_BIAS)));
    return finish(call, &all);
}

kiln_status cpu_linear_backward(const kiln_call *call) {
    tables all = {0};
    const table x = read_all(&all, tensor_at(call, X)), dout = read_all(&all, tensor_at(call, LINEAR_DOUT));
    write_part(tensor_at(call, LINEAR_DX), 0,
               linear_backward(&all, x, tensor_at(call, WEIGHT), dout, tensor_at(call, LINEAR_DWEIGHT),
                               tensor_at(call, LINEAR_DBIAS)));
    return finish(call, &all);
}

kiln_status cpu_gelu_forward(const kiln_call *call) {
    tables all = {0};
    const kiln_tensor *x = tensor_at(call, X);
    const table z = linear(&all, read_all(&all, x), tensor_at(call, WEIGHT1), tensor_at(call, BIAS1));
    write_part(tensor_at(call, GELU_INPUT), 0, z);
    const table hidden = rounded(activated(z, GELU), x->dtype);
    write_part(tensor_at(call, GELU_HIDDEN), 0, hidden);
    write_part(tensor_at(call, GELU_OUT), 0,
               linear(&all, hidden, tensor_at(call, WEIGHT2), tensor_at(call, BIAS2)));
    return finish(call, &all);
}

kiln_status cpu_gelu_backward(const kiln_call *call) {
    tables all = {0};
    const table x = read_all(&all, tensor_at(call, X)), dout = read_all(&all, tensor_at(call, GELU_DOUT));
    const table dhidden =
        linear_backward(&all, read_all(&all, tensor_at(call, SAVED_HIDDEN)), tensor_at(call, WEIGHT2), dout,
                        tensor_at(call, DWEIGHT2), tensor_at(call, DBIAS2));
    const table dz = activated_backward(dhidden, GELU, read_all(&all, tensor_at(call, SAVED_GELU_INPUT)));
    write_part(tensor_at(call, GELU_DX), 0,
               linear_backward(&all, x, tensor_at(call, WEIGHT1), dz, tensor_at(call, DWEIGHT1),
                               tensor_at(call, DBIAS1)));
    return finish(call, &all);
}

kiln_status cpu_mlp_forward(const kiln_call *call) {
    tables all = {0};
    table y = read_all(&all, tensor_at(call, X));
    int64_t saved = 0;
    for (uint32_t i = 0; i < call->args[WEIGHTS].count; i++) {
        if (i) {
            write_part(tensor_at(call, MLP_HIDDEN), saved, rounded(y, tensor_at(call, X)->dtype));
            saved += count_of(y);
        }
        y = activated(linear(&all, y, item_at(call, WEIGHTS, i), item_at(call, BIASES, i)),
                      call->args[ACTIVATION].as.integer);
    }
    write_part(tensor_at(call, MLP_OUT), 0, y);
    return finish(call, &all);
}

kiln_status cpu_mlp_backward(const kiln_call *call) {
    tables all = {0};
    const kiln_tensor *hidden = tensor_at(call, SAVED_LAYERS);
    table y = read_all(&all, tensor_at(call, SAVED_OUT)), dy = read_all(&all, tensor_at(call, MLP_DOUT));
    int64_t saved = kiln_elements(hidden);
    for (uint32_t i = call->args[WEIGHTS].count; i-- > 0;) {
        const kiln_tensor *weight = item_at(call, WEIGHTS, i);
        const table dz = activated_backward(dy, call->args[ACTIVATION].as.integer, y);
        saved -= dz.rows * columns_of(weight);
        y = i ? read_part(&all, hidden, saved, dz.rows, columns_of(weight))
              : read_all(&all, tensor_at(call, X));
        dy = linear_backward(&all, y, weight, dz, item_at(call, DWEIGHTS, i), item_at(call, DBIASES, i));
    }
    write_part(tensor_at(call, MLP_DX), 0, dy);
    return finish(call, &all);
}

kiln_status cpu_accumulate_dweight(const kiln_call *call) {
    tables all = {0};
    const kiln_tensor *dweight = tensor_at(call, ACCUMULATE_DWEIGHT);
    const table dout = read_all(&all, tensor_at(call, ACCUMULATE_DOUT));
    const table sum = product(&all, transposed(dout), read_all(&all, tensor_at(call, X)));
    for (int64_t i = 0; i < count_of(sum); i++)
        sum.values[i] += get_element(dweight, i);
    write_part(dweight, 0, sum);
    return finish(call, &all);
}
