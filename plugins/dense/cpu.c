/* The reference. It widens every tensor to an array of doubles, and follows the formulas. */
#include "dense.h"

#include "common/cpu.h"

#include <math.h>
#include <stdlib.h>

typedef struct array {
    double *values;
    int64_t rows, columns, row_stride, column_stride;
} array;

/* A call's arrays. Once memory has run out, every new array is empty, and nothing more is computed. */
typedef struct array_pool {
    struct allocation {
        struct allocation *earlier;
        double values[];
    } * last;
    bool has_failed;
} array_pool;

static array zeros(array_pool *pool, int64_t rows, int64_t columns) {
    const bool is_possible = !pool->has_failed && (double)rows * (double)columns < 0x1p56;
    struct allocation *added =
        is_possible ? calloc(1, sizeof *added + (size_t)(rows * columns) * sizeof(double)) : NULL;
    pool->has_failed = !added;
    if (!added)
        return (array){0};
    added->earlier = pool->last;
    pool->last = added;
    return (array){added->values, rows, columns, columns, 1};
}

static kiln_status finish(const kiln_call *call, array_pool *pool) {
    while (pool->last) {
        struct allocation *earlier = pool->last->earlier;
        free(pool->last);
        pool->last = earlier;
    }
    return pool->has_failed ? kiln_fail(call, KILN_FAILED, "out of memory") : KILN_OK;
}

static int64_t count_of(array matrix) {
    return matrix.rows * matrix.columns;
}

static array transposed(array matrix) {
    return (array){matrix.values, matrix.columns, matrix.rows, matrix.column_stride, matrix.row_stride};
}

/* `first` counts elements in row-major order, here and in write_part. */
static array read_part(array_pool *pool, const kiln_tensor *from, int64_t first, int64_t rows,
                       int64_t columns) {
    const array part = zeros(pool, rows, columns);
    for (int64_t i = 0; i < count_of(part); i++)
        part.values[i] = get_element(from, first + i);
    return part;
}

static array read_all(array_pool *pool, const kiln_tensor *from) {
    return read_part(pool, from, 0, rows_of(from), columns_of(from));
}

static void write_part(const kiln_tensor *to, int64_t first, array part) {
    for (int64_t i = 0; to && i < count_of(part); i++)
        set_element(to, first + i, part.values[i]);
}

/* A layer's result is stored in the tensors' dtype before the next layer reads it. */
static array rounded(array matrix, kiln_dtype dtype) {
    for (int64_t i = 0; i < count_of(matrix); i++)
        matrix.values[i] = rounded_to(dtype, matrix.values[i]);
    return matrix;
}

static array product(array_pool *pool, array a, array b) {
    const array result = zeros(pool, a.rows, b.columns);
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

static array activated(array z, int64_t activation) {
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

static double gelu_derivative(double z) {
    const double t = gelu_tanh(z);
    const double bend = fabs(t) == 1 ? 0 : z * (1 - t * t) * GELU_SCALE * (1 + 3 * GELU_CUBIC * z * z);
    return (1 + t + bend) / 2;
}

/* `saved` is GELU's input, or another activation's output. */
static array activated_backward(array dy, int64_t activation, array saved) {
    for (int64_t i = 0; i < min64(count_of(dy), count_of(saved)); i++) {
        const double value = saved.values[i];
        if (activation == RELU && value <= 0)
            dy.values[i] = 0;
        else if (activation == SIGMOID)
            dy.values[i] *= value * (1 - value);
        else if (activation == GELU)
            dy.values[i] *= gelu_derivative(value);
    }
    return dy;
}

static array linear(array_pool *pool, array x, const kiln_tensor *weight, const kiln_tensor *bias) {
    const array z = product(pool, x, transposed(read_all(pool, weight)));
    for (int64_t i = 0; bias && i < count_of(z); i++)
        z.values[i] += get_element(bias, i % z.columns);
    return z;
}

/* Writes the gradients of the weight and the bias, and gives that of x. */
static array linear_backward(array_pool *pool, array x, const kiln_tensor *weight, array dz,
                             const kiln_tensor *dweight, const kiln_tensor *dbias) {
    const array ones = zeros(pool, 1, dz.columns ? dz.rows : 0);
    for (int64_t i = 0; i < count_of(ones); i++)
        ones.values[i] = 1;
    if (dbias)
        write_part(dbias, 0, product(pool, ones, dz));
    if (dweight)
        write_part(dweight, 0, product(pool, transposed(dz), x));
    return product(pool, dz, read_all(pool, weight));
}

kiln_status cpu_gemm(const kiln_call *call) {
    const gemm_args args = gemm_args_of(call);
    const kiln_tensor *a = args.a, *b = args.b;
    const kiln_tensor *c = args.c, *out = args.out;
    const double alpha = args.alpha, beta = args.beta;
    const int64_t m = a->shape[a->ndim - 2], k = alpha != 0 ? columns_of(a) : 0, n = columns_of(b);
    for (int64_t batch = 0; batch * m * n < kiln_elements(out); batch++) {
        array_pool pool = {0};
        const array left = read_part(&pool, a, batch * m * k, m, k);
        const array result = product(&pool, left, read_part(&pool, b, batch * k * n, k, n));
        for (int64_t i = 0; i < count_of(result); i++) {
            const double added = c && beta != 0 ? beta * get_element(c, batch * m * n + i) : 0;
            result.values[i] = (k ? alpha * result.values[i] : 0) + added;
        }
        write_part(out, batch * m * n, result);
        KILN_TRY(finish(call, &pool));
    }
    return KILN_OK;
}

kiln_status cpu_linear_forward(const kiln_call *call) {
    const linear_forward_args args = linear_forward_args_of(call);
    array_pool pool = {0};
    const array x = read_all(&pool, args.x);
    write_part(args.out, 0, linear(&pool, x, args.weight, args.bias));
    return finish(call, &pool);
}

kiln_status cpu_linear_backward(const kiln_call *call) {
    const linear_backward_args args = linear_backward_args_of(call);
    array_pool pool = {0};
    const array x = read_all(&pool, args.x), dout = read_all(&pool, args.dout);
    write_part(args.dx, 0, linear_backward(&pool, x, args.weight, dout, args.dweight, args.dbias));
    return finish(call, &pool);
}

kiln_status cpu_gelu_forward(const kiln_call *call) {
    const gelu_forward_args args = gelu_forward_args_of(call);
    array_pool pool = {0};
    const kiln_tensor *x = args.x;
    const array z = linear(&pool, read_all(&pool, x), args.weight1, args.bias1);
    write_part(args.gelu_input, 0, z);
    const array hidden = rounded(activated(z, GELU), x->dtype);
    write_part(args.hidden, 0, hidden);
    write_part(args.out, 0, linear(&pool, hidden, args.weight2, args.bias2));
    return finish(call, &pool);
}

kiln_status cpu_gelu_backward(const kiln_call *call) {
    const gelu_backward_args args = gelu_backward_args_of(call);
    array_pool pool = {0};
    const array x = read_all(&pool, args.x), dout = read_all(&pool, args.dout);
    const array dhidden =
        linear_backward(&pool, read_all(&pool, args.hidden), args.weight2, dout, args.dweight2, args.dbias2);
    const array dz = activated_backward(dhidden, GELU, read_all(&pool, args.gelu_input));
    write_part(args.dx, 0, linear_backward(&pool, x, args.weight1, dz, args.dweight1, args.dbias1));
    return finish(call, &pool);
}

kiln_status cpu_mlp_forward(const kiln_call *call) {
    const mlp_forward_args args = mlp_forward_args_of(call);
    array_pool pool = {0};
    array y = read_all(&pool, args.x);
    int64_t saved = 0;
    for (uint32_t i = 0; i < args.weights.count; i++) {
        if (i) {
            write_part(args.hidden, saved, rounded(y, args.x->dtype));
            saved += count_of(y);
        }
        y = activated(linear(&pool, y, item_at(args.weights, i), item_at(args.biases, i)), args.activation);
    }
    write_part(args.out, 0, y);
    return finish(call, &pool);
}

kiln_status cpu_mlp_backward(const kiln_call *call) {
    const mlp_backward_args args = mlp_backward_args_of(call);
    array_pool pool = {0};
    const kiln_tensor *hidden = args.hidden;
    array y = read_all(&pool, args.out), dy = read_all(&pool, args.dout);
    int64_t saved = kiln_elements(hidden);
    for (uint32_t i = args.weights.count; i-- > 0;) {
        const kiln_tensor *weight = item_at(args.weights, i);
        const array dz = activated_backward(dy, args.activation, y);
        saved -= dz.rows * columns_of(weight);
        y = i ? read_part(&pool, hidden, saved, dz.rows, columns_of(weight)) : read_all(&pool, args.x);
        dy = linear_backward(&pool, y, weight, dz, item_at(args.dweights, i), item_at(args.dbiases, i));
    }
    write_part(args.dx, 0, dy);
    return finish(call, &pool);
}

kiln_status cpu_accumulate_dweight(const kiln_call *call) {
    const accumulate_dweight_args args = accumulate_dweight_args_of(call);
    array_pool pool = {0};
    const kiln_tensor *dweight = args.dweight;
    const array dout = read_all(&pool, args.dout);
    const array sum = product(&pool, transposed(dout), read_all(&pool, args.x));
    for (int64_t i = 0; i < count_of(sum); i++)
        sum.values[i] += get_element(dweight, i);
    write_part(dweight, 0, sum);
    return finish(call, &pool);
}
