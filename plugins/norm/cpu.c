/* The reference: one row at a time, in double. */
#include "norm.h"

#include "common/cpu.h"

#include <float.h>
#include <math.h>

/* Where a row starts, if it has no gaps. That spares the usual row a division for each element. */
static bool find_dense_row(const kiln_tensor *tensor, matrix size, int64_t row, int64_t *start) {
    kiln_tensor one_row = *tensor;
    one_row.ndim = size.axes;
    one_row.shape += tensor->ndim - size.axes;
    if (tensor->strides)
        one_row.strides += tensor->ndim - size.axes;
    if (!size.width || !is_row_major(&one_row))
        return false;
    *start = kiln_offset(tensor, row * size.width);
    return true;
}

/* An omitted tensor reads as `otherwise`. */
static void read_row(const kiln_tensor *tensor, matrix size, int64_t row, double *values, double otherwise) {
    int64_t start = 0;
    const bool is_dense = tensor && find_dense_row(tensor, size, row, &start);
    if (!tensor)
        for (int64_t i = 0; i < size.width; i++)
            values[i] = otherwise;
    else if (is_dense && tensor->dtype == KILN_F32)
        for (int64_t i = 0; i < size.width; i++)
            values[i] = ((const float *)kiln_data(tensor))[start + i];
    else
        for (int64_t i = 0; i < size.width; i++)
            values[i] = kiln_get(tensor, is_dense ? start + i : kiln_offset(tensor, row * size.width + i));
}

static void write_row(const kiln_tensor *tensor, matrix size, int64_t row, const double *values) {
    int64_t start = 0;
    const bool is_dense = tensor && find_dense_row(tensor, size, row, &start);
    if (is_dense && tensor->dtype == KILN_F32)
        for (int64_t i = 0; i < size.width; i++)
            ((float *)kiln_data(tensor))[start + i] = (float)values[i];
    else if (tensor)
        for (int64_t i = 0; i < size.width; i++)
            kiln_set(tensor, is_dense ? start + i : kiln_offset(tensor, row * size.width + i), values[i]);
}

/* The weight, the bias, and then `spare` more rows. */
static kiln_status start_rows(const kiln_call *call, matrix size, int64_t spare, double **rows) {
    void *memory = NULL;
    KILN_TRY(call->host->scratch(call, (uint64_t)((2 + spare) * size.width + 1) * sizeof(double), &memory));
    *rows = memory;
    read_row(tensor_at(call, WEIGHT), size, 0, *rows, 1);
    read_row(tensor_at(call, BIAS), size, 0, *rows + size.width, 0);
    return KILN_OK;
}

/* The mean of a, or of a b. That of no elements is 0. */
static double mean_of(const double *a, const double *b, int64_t width) {
    double sum = 0;
    for (int64_t i = 0; i < width; i++)
        sum += b ? a[i] * b[i] : a[i];
    return sum / (double)max64(width, 1);
}

static double subtract(double *values, int64_t width, double amount) {
    for (int64_t i = 0; i < width; i++)
        values[i] -= amount;
    return amount;
}

/* As PyTorch and the GPU add: 16-bit numbers by way of a float. */
static double rounded_sum(double a, double b, kiln_dtype dtype) {
    return dtype == KILN_F64 ? a + b : rounded_to(dtype, (float)(a + b));
}

kiln_status cpu_forward(const kiln_call *call) {
    const matrix size = matrix_of(call);
    const int64_t width = size.width;
    const kiln_tensor *residual = tensor_at(call, RESIDUAL);
    double *weight = NULL;
    KILN_TRY(start_rows(call, size, 2, &weight));
    double *bias = weight + width, *x = bias + width, *addend = x + width;
    for (int64_t row = 0; row < size.rows; row++) {
        double mean = 0;
        read_row(tensor_at(call, X), size, row, x, 0);
        if (residual) {
            read_row(residual, size, row, addend, 0);
            for (int64_t i = 0; i < width; i++)
                x[i] = rounded_sum(x[i], addend[i], residual->dtype);
            write_row(tensor_at(call, SUM), size, row, x);
        }
        /* The second pass removes what the first lost to rounding. */
        for (int32_t pass = 0; pass < 2 && !flag_at(call, RMS); pass++)
            mean += subtract(x, width, mean_of(x, NULL, width));
        const double rstd = 1 / sqrt(mean_of(x, x, width) + call->args[EPS].as.real);
        for (int64_t i = 0; i < width; i++)
            x[i] = x[i] * rstd * weight[i] + bias[i];
        write_row(tensor_at(call, FORWARD_OUT), size, row, x);
        set_element(tensor_at(call, FORWARD_MEAN), row, mean);
        set_element(tensor_at(call, FORWARD_RSTD), row, rstd);
    }
    return KILN_OK;
}

static void normalize_input(const kiln_call *call, int64_t row, double rstd, double *x, int64_t width) {
    const kiln_tensor *means = tensor_at(call, MEAN);
    if (!flag_at(call, RMS)) {
        /* The row itself shows what the stored mean lost to rounding. */
        const double mean = subtract(x, width, get_element(means, row));
        const double rounding = fabs(mean) * (means->dtype == KILN_F64 ? DBL_EPSILON : FLT_EPSILON);
        subtract(x, width, fmax(-rounding, fmin(mean_of(x, NULL, width), rounding)));
    }
    for (int64_t i = 0; i < width; i++)
        x[i] *= rstd;
}

static void undo_affine(const kiln_call *call, const double *weight, const double *bias, double *out,
                        int64_t width) {
    const double smallest = tensor_at(call, WEIGHT) ? fmax(call->args[EPS].as.real, FLT_MIN) : 1;
    for (int64_t i = 0; i < width; i++)
        out[i] = (out[i] - bias[i]) / copysign(fmax(fabs(weight[i]), smallest), weight[i]);
}

kiln_status cpu_backward(const kiln_call *call) {
    const matrix size = matrix_of(call);
    const int64_t width = size.width;
    const kiln_tensor *rstds = tensor_at(call, RSTD);
    double *weight = NULL;
    KILN_TRY(start_rows(call, size, 5, &weight));
    double *bias = weight + width, *dweight = bias + width, *dbias = dweight + width;
    double *normal = dbias + width, *gradient = normal + width, *dx = gradient + width;
    memset(dweight, 0, 2 * (size_t)width * sizeof *dweight);
    for (int64_t row = 0; width && row < size.rows; row++) {
        const double rstd = get_element(rstds, row);
        read_row(tensor_at(call, X), size, row, normal, 0);
        read_row(tensor_at(call, DOUT), size, row, gradient, 0);
        read_row(tensor_at(call, DSUM), size, row, dx, 0);
        if (flag_at(call, FROM_OUTPUT))
            undo_affine(call, weight, bias, normal, width);
        else
            normalize_input(call, row, rstd, normal, width);
        for (int64_t i = 0; i < width; i++) {
            dweight[i] += gradient[i] * normal[i];
            dbias[i] += gradient[i];
            gradient[i] *= weight[i];
        }
        const double level = flag_at(call, RMS) ? 0 : mean_of(gradient, NULL, width);
        const double slope = mean_of(gradient, normal, width);
        for (int64_t i = 0; i < width; i++)
            dx[i] += rstd * (gradient[i] - level - slope * normal[i]);
        write_row(tensor_at(call, DX), size, row, dx);
        write_row(tensor_at(call, DRESIDUAL), size, row, dx);
    }
    write_row(tensor_at(call, DWEIGHT), size, 0, dweight);
    write_row(tensor_at(call, DBIAS), size, 0, dbias);
    return KILN_OK;
}
