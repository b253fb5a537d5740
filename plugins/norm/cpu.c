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

/* The weight or the bias, or a gradient of either: one row that spans all the groups. */
static matrix parameter_size(matrix size) {
    return (matrix){size.axes, 1, size.groups * size.width, 1};
}

/* What both directions keep in scratch. */
typedef struct workspace {
    double *weight, *bias; /* of all groups */
    double *gate, *dgate;  /* along the row at hand: the gate, and its derivative */
    double *spare;
} workspace;

static kiln_status acquire_workspace(const kiln_call *call, const norm_inputs *in, int64_t spare,
                                     workspace *made) {
    const matrix whole = parameter_size(in->size);
    const int64_t width = in->size.width;
    void *memory = NULL;
    KILN_TRY(call->host->scratch(call, (uint64_t)(2 * (whole.width + width) + spare + 1) * sizeof(double),
                                 &memory));
    made->weight = memory;
    made->bias = made->weight + whole.width;
    made->gate = made->bias + whole.width;
    made->dgate = made->gate + width;
    made->spare = made->dgate + width;
    read_row(in->weight, whole, 0, made->weight, 1);
    read_row(in->bias, whole, 0, made->bias, 0);
    return KILN_OK;
}

static void read_gate(const norm_inputs *in, int64_t row, const workspace *room) {
    read_row(in->z, in->size, row, room->gate, 0);
    for (int64_t i = 0; i < in->size.width; i++) {
        const double z = room->gate[i], sigmoid = 1 / (1 + exp(-z));
        room->gate[i] = in->sigmoid_gate ? sigmoid : z * sigmoid;
        room->dgate[i] = in->sigmoid_gate ? sigmoid * (1 - sigmoid) : sigmoid * (1 + z * (1 - sigmoid));
    }
}

static bool gates_input(const norm_inputs *in) {
    return in->z && !in->gates_output;
}

static void multiply(double *values, const double *factors, int64_t width) {
    for (int64_t i = 0; i < width; i++)
        values[i] *= factors[i];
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
    const forward_job job = forward_job_of(call);
    const matrix size = job.in.size;
    const int64_t width = size.width;
    workspace room;
    if (!size.rows || (!width && !job.mean && !job.rstd))
        return KILN_OK;
    KILN_TRY(acquire_workspace(call, &job.in, 2 * width, &room));
    double *x = room.spare, *residual = x + width;
    for (int64_t row = 0; row < size.rows; row++) {
        const int64_t first = row % size.groups * width;
        double mean = 0;
        read_row(job.in.x, size, row, x, 0);
        if (job.residual) {
            read_row(job.residual, size, row, residual, 0);
            for (int64_t i = 0; i < width; i++)
                x[i] = rounded_sum(x[i], residual[i], job.residual->dtype);
        }
        for (int64_t i = 0; job.round_x && i < width; i++)
            x[i] = rounded_sum(x[i], 0, job.out->dtype);
        write_row(job.sum, size, row, x);
        if (job.in.z)
            read_gate(&job.in, row, &room);
        if (gates_input(&job.in))
            multiply(x, room.gate, width);
        /* The second pass removes what the first lost to rounding. */
        for (int32_t pass = 0; pass < 2 && !job.in.rms; pass++)
            mean += subtract(x, width, mean_of(x, NULL, width));
        const double rstd = 1 / sqrt(mean_of(x, x, width) + job.in.eps);
        for (int64_t i = 0; i < width; i++)
            x[i] = x[i] * rstd * room.weight[first + i] + room.bias[first + i];
        if (job.in.gates_output)
            multiply(x, room.gate, width);
        write_row(job.out, size, row, x);
        set_element(job.mean, row, mean);
        set_element(job.rstd, row, rstd);
    }
    return KILN_OK;
}

/* In these two, `values` becomes x_hat. */
static void normalize_input(const backward_job *job, int64_t row, double rstd, double *values) {
    const int64_t width = job->in.size.width;
    if (!job->in.rms) {
        /* The row itself shows what the stored mean lost to rounding. */
        const double mean = subtract(values, width, get_element(job->mean, row));
        const double rounding = fabs(mean) * (job->mean->dtype == KILN_F64 ? DBL_EPSILON : FLT_EPSILON);
        subtract(values, width, fmax(-rounding, fmin(mean_of(values, NULL, width), rounding)));
    }
    for (int64_t i = 0; i < width; i++)
        values[i] *= rstd;
}

static void undo_affine(const norm_inputs *in, const workspace *room, double *values) {
    const double min_weight = in->weight ? fmax(in->eps, FLT_MIN) : 1;
    for (int64_t i = 0; i < in->size.width; i++)
        values[i] =
            (values[i] - room->bias[i]) / copysign(fmax(fabs(room->weight[i]), min_weight), room->weight[i]);
}

enum { BACKWARD_ROWS = 5 }; /* that backward_row keeps in the spare room */

/* kernels/norm/gradients.cuh has the formula. */
static void backward_row(const backward_job *job, int64_t row, const workspace *room, double *dweight,
                         double *dbias) {
    const norm_inputs *in = &job->in;
    const int64_t width = in->size.width, first = row % in->size.groups * width;
    const double rstd = get_element(job->rstd, row), *weight = room->weight + first,
                 *bias = room->bias + first;
    double *x_hat = room->spare, *g = x_hat + width, *dx = g + width, *dz = dx + width, *out = dz + width;
    read_row(in->x, in->size, row, x_hat, 0);
    read_row(job->dout, in->size, row, g, 0);
    read_row(job->dsum, in->size, row, dx, 0);
    if (in->z) {
        /* dz starts as gate'(z) times x or dout. Its last factor, du or y, comes below. */
        double *gated = in->gates_output ? g : x_hat;
        read_gate(in, row, room);
        for (int64_t i = 0; i < width; i++)
            dz[i] = gated[i] * room->dgate[i];
        multiply(gated, room->gate, width);
    }
    if (job->from_output)
        undo_affine(in, room, x_hat);
    else
        normalize_input(job, row, rstd, x_hat);
    for (int64_t i = 0; i < width; i++) {
        dweight[first + i] += g[i] * x_hat[i];
        dbias[first + i] += g[i];
        g[i] *= weight[i];
        out[i] = x_hat[i] * weight[i] + bias[i];
    }
    const double mean_g = in->rms ? 0 : mean_of(g, NULL, width), mean_g_x_hat = mean_of(g, x_hat, width);
    for (int64_t i = 0; i < width; i++)
        dx[i] += rstd * (g[i] - mean_g - mean_g_x_hat * x_hat[i]);
    if (in->z) {
        double *gated = in->gates_output ? out : dx;
        multiply(dz, gated, width);
        multiply(gated, room->gate, width);
    }
    write_row(job->dx, in->size, row, dx);
    write_row(job->dresidual, in->size, row, dx);
    write_row(job->dz, in->size, row, dz);
    write_row(job->out, in->size, row, out);
}

kiln_status cpu_backward(const kiln_call *call) {
    const backward_job job = backward_job_of(call);
    const matrix size = job.in.size, whole = parameter_size(size);
    workspace room;
    if (!size.rows && !job.dweight && !job.dbias)
        return KILN_OK;
    KILN_TRY(acquire_workspace(call, &job.in, BACKWARD_ROWS * size.width + 2 * whole.width, &room));
    double *dweight = room.spare + BACKWARD_ROWS * size.width, *dbias = dweight + whole.width;
    memset(dweight, 0, 2 * (size_t)whole.width * sizeof *dweight);
    for (int64_t row = 0; size.width && row < size.rows; row++)
        backward_row(&job, row, &room, dweight, dbias);
    write_row(job.dweight, whole, 0, dweight);
    write_row(job.dbias, whole, 0, dbias);
    return KILN_OK;
}
