#include "workspace.h"

#include <string.h>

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
    for (const workspace_piece *piece = space->pieces; piece < space->pieces + space->count; piece++) {
        if (!piece->original || piece->is_output != outputs)
            continue;
        const view original = view_of(piece->original), *rows = piece->pointer;
        KILN_TRY(copy_floats(space->call, outputs ? *rows : original, outputs ? original : *rows,
                             piece->original->shape, piece->columns));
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
