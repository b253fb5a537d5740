/* Tensors of any rank and strides, as the matrices that cuBLAS takes. */
#include "job.h"

#include "common/axes.h"

matrix matrix_at(uintptr_t address, kiln_dtype dtype, int64_t rows, int64_t columns) {
    return (matrix){address, dtype, 1, rows, columns, rows * columns, columns, 1, NULL};
}

matrix new_matrix(dense_job *job, kiln_dtype dtype, int64_t rows, int64_t columns) {
    return matrix_at(acquire_scratch(job, rows * columns * kiln_dtype_bytes(dtype)), dtype, rows, columns);
}

matrix transpose(matrix view) {
    matrix transposed_view = view;
    transposed_view.rows = view.columns;
    transposed_view.columns = view.rows;
    transposed_view.row_stride = view.column_stride;
    transposed_view.column_stride = view.row_stride;
    return transposed_view;
}

int64_t pitch_of(const matrix *view) {
    if (view->columns > 1 && view->column_stride != 1)
        return 0;
    if (view->rows <= 1 || !view->columns)
        return max64(view->columns, 1);
    return view->row_stride >= view->columns && view->row_stride <= INT32_MAX ? view->row_stride : 0;
}

bool has_aligned_rows(const matrix *view) {
    const int64_t pitch = pitch_of(view);
    return pitch && view->address % 16 == 0 && pitch * kiln_dtype_bytes(view->dtype) % 16 == 0;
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
    const matrix transposed_view = transpose(*view);
    return form & ANY_STRIDE || pitch_of(view) || (!(form & ROW_MAJOR) && pitch_of(&transposed_view));
}

matrix view_output(dense_job *job, const kiln_tensor *tensor, uint32_t form) {
    matrix view = {0};
    if (!tensor || view_in_place(tensor, form, &view))
        return view;
    const uintptr_t address = acquire_scratch(job, kiln_elements(tensor) * kiln_dtype_bytes(tensor->dtype));
    matrix staged = matrix_at(address, view.dtype, view.rows, view.columns);
    staged.batches = view.batches;
    staged.original = tensor;
    return staged;
}

static kiln_tensor staging_tensor(const matrix *view) {
    const kiln_tensor *original = view->original;
    return (kiln_tensor){
        (void *)view->address, original->device, original->ndim, original->dtype, original->shape, NULL, 0};
}

kiln_status fill_staging(dense_job *job, const matrix *view, const kiln_tensor *from) {
    const kiln_tensor staged = staging_tensor(view);
    return copy_tensor(job, &staged, from, 1);
}

kiln_status view_input(dense_job *job, const kiln_tensor *tensor, uint32_t form, matrix *view) {
    *view = view_output(job, tensor, form);
    return view->original ? fill_staging(job, view, tensor) : KILN_OK;
}

kiln_status copy_back(dense_job *job, const matrix *view) {
    if (!view->original)
        return KILN_OK;
    const kiln_tensor staged = staging_tensor(view);
    KILN_TRY(finish_sums(job));
    return copy_tensor(job, view->original, &staged, 1);
}
