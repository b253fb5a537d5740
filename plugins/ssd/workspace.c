#include "workspace.h"

#include "common/gpu.h"

#include <string.h>

view view_of(const kiln_tensor *tensor) {
    view result = {data_or_null(tensor), {0}, dtype_or_zero(tensor)};
    for (int32_t axis = 0; tensor && axis < tensor->ndim; axis++)
        result.strides[axis] = stride_or_zero(tensor, axis);
    return result;
}

void reserve(workspace *space, void *pointer, int64_t bytes) {
    space->pieces[space->count++] = (workspace_piece){.pointer = pointer, .offset = space->bytes};
    space->bytes += round_up(bytes, SCRATCH_ALIGNMENT);
}

void reserve_rows(workspace *space, view *rows, const int64_t *shape, kiln_dtype dtype) {
    const int64_t columns = round_up(shape[3], space->vector);
    *rows = (view){NULL, {shape[1] * shape[2] * columns, shape[2] * columns, columns, 1}, (int32_t)dtype};
    reserve(space, (void *)&rows->data, shape[0] * rows->strides[0] * kiln_dtype_bytes(dtype));
}

static void stage(workspace *space, view *rows, const kiln_tensor *tensor, kiln_dtype dtype, bool is_output) {
    const int32_t vector = (int32_t)(16 / kiln_dtype_bytes(dtype));
    *rows = view_of(tensor);
    if (!tensor || !kiln_elements(tensor) ||
        (tensor->dtype == dtype && tensor->shape[3] % space->vector == 0 &&
         vector_along(tensor, 3, vector) == vector && (uint64_t)rows->strides[1] <= MAX_STEP_STRIDE))
        return;
    reserve_rows(space, rows, tensor->shape, dtype);
    workspace_piece *piece = &space->pieces[space->count - 1];
    piece->original = tensor;
    piece->columns = is_output ? tensor->shape[3] : rows->strides[2];
    piece->is_output = is_output;
}

void stage_input(workspace *space, view *rows, const kiln_tensor *tensor, kiln_dtype dtype) {
    stage(space, rows, tensor, dtype, false);
}

void stage_output(workspace *space, view *rows, const kiln_tensor *tensor, kiln_dtype dtype) {
    stage(space, rows, tensor, dtype, true);
}

static kiln_status copy_pieces(const workspace *space, bool outputs) {
    static const kiln_kernel kernel = KILN_KERNEL("ssd_copy", "ssd/copy.cu", ssd_sources);
    for (const workspace_piece *piece = space->pieces; piece < space->pieces + space->count; piece++) {
        if (!piece->original || piece->is_output != outputs)
            continue;
        const int64_t *n = piece->original->shape;
        const view original = view_of(piece->original), *rows = piece->pointer;
        const copy_arguments arguments = {outputs ? *rows : original,
                                          outputs ? original : *rows,
                                          {(int32_t)n[0], (int32_t)n[1], (int32_t)n[2], (int32_t)n[3]},
                                          (int32_t)piece->columns};
        const kiln_launch shape = KILN_LAUNCH(
            KILN_LAUNCH_EARLY,
            {n[0] * divide_up(n[1], COPY_TILE) * n[2] * divide_up(piece->columns, COPY_TILE)}, {WARPGROUP});
        KILN_TRY(kiln_launch_with(space->call, &kernel, NULL, &shape, &arguments));
    }
    return KILN_OK;
}

kiln_status open_workspace(workspace *space) {
    void *memory = NULL;
    KILN_TRY(space->call->host->scratch(space->call, (uint64_t)space->bytes + 1, &memory));
    for (int32_t i = 0; memory && i < space->count; i++) {
        const char *start = (char *)memory + space->pieces[i].offset;
        memcpy(space->pieces[i].pointer, (const void *)&start, sizeof start);
    }
    return copy_pieces(space, false);
}

kiln_status close_workspace(const workspace *space) {
    return copy_pieces(space, true);
}
