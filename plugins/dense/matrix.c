/* Tensors of any rank and strides, as the matrices that cuBLAS takes. */
#include "work.h"

#include "common/axes.h"

matrix matrix_at(uintptr_t address, kiln_dtype dtype, int64_t rows, int64_t columns) {
    return (matrix){address, dtype, 1, rows, columns, rows * columns, columns, 1, NULL};
}

matrix new_matrix(work *job, kiln_dtype dtype, int64_t rows, int64_t columns) {
    return matrix_at(take_scratch(job, rows * columns * kiln_dtype_bytes(dtype)), dtype, rows, columns);
}

matrix transpose(matrix of) {
    matrix turned = of;
    turned.rows = of.columns;
    turned.columns = of.rows;
    turned.row_stride = of.column_stride;
    turned.column_stride = of.row_stride;
    return turned;
}

int64_t pitch_of(const matrix *of) {
    if (of->columns > 1 && of->column_stride != 1)
        return 0;
    if (of->rows <= 1 || !of->columns)
        return max64(of->columns, 1);
    return of->row_stride >= of->columns && of->row_stride <= INT32_MAX ? of->row_stride : 0;
}

bool has_aligned_rows(const matrix *of) {
    const int64_t pitch = pitch_of(of);
    return pitch && of->address % 16 == 0 && pitch * kiln_dtype_bytes(of->dtype) % 16 == 0;
}

/* Whether one stride steps through all of the first `axes` axes. */
static bool has_one_stride(const kiln_tensor *tensor, int32_t axes, int64_t *stride) {
    joined_axes joined;
    join_axes(&tensor, 1, row_major_order(tensor, 0, axes), &joined);
    *stride = joined.count ? joined.strides[0][0] : 0;
    return joined.count <= 1;
}

static bool view_in_place(const kiln_tensor *tensor, uint32_t form, matrix *view) {
    const int32_t last = tensor->ndim - 1;
    *view = matrix_at((uintptr_t)kiln_data(tensor), tensor->dtype, rows_of(tensor), columns_of(tensor));
    if (form & BATCHED) {
        view->batches = leading_elements(tensor, last - 1);
        view->rows = tensor->shape[last - 1];
    }
    if (!kiln_elements(tensor))
        return true;
    if (form & ALIGNED && view->address % 16)
        return false;
    view->column_stride = kiln_stride(tensor, last);
    if (form & BATCHED) {
        view->row_stride = kiln_stride(tensor, last - 1);
        if (!has_one_stride(tensor, last - 1, &view->batch_stride) || view->batch_stride < 0)
            return false;
    } else if (!has_one_stride(tensor, last, &view->row_stride)) {
        return false;
    }
    const matrix turned = transpose(*view);
    return form & ANY_STRIDE || pitch_of(view) || (!(form & ROW_MAJOR) && pitch_of(&turned));
}

matrix view_output(work *job, const kiln_tensor *tensor, uint32_t form) {
    matrix view = {0};
    if (!tensor || view_in_place(tensor, form, &view))
        return view;
    const uintptr_t address = take_scratch(job, kiln_elements(tensor) * kiln_dtype_bytes(tensor->dtype));
    matrix stand_in = matrix_at(address, view.dtype, view.rows, view.columns);
    stand_in.batches = view.batches;
    stand_in.home = tensor;
    return stand_in;
}

static kiln_tensor stand_in_tensor(const matrix *view) {
    const kiln_tensor *home = view->home;
    return (kiln_tensor){(void *)view->address, home->device, home->ndim, home->dtype, home->shape, NULL, 0};
}

kiln_status fill_stand_in(work *job, const matrix *view, const kiln_tensor *from) {
    const kiln_tensor stand_in = stand_in_tensor(view);
    return copy_tensor(job, &stand_in, from, 1);
}

kiln_status view_input(work *job, const kiln_tensor *tensor, uint32_t form, matrix *view) {
    *view = view_output(job, tensor, form);
    return view->home ? fill_stand_in(job, view, tensor) : KILN_OK;
}

kiln_status deliver(work *job, const matrix *view) {
    if (!view->home)
        return KILN_OK;
    const kiln_tensor stand_in = stand_in_tensor(view);
    KILN_TRY(finish_sums(job));
    return copy_tensor(job, view->home, &stand_in, 1);
}
