/* Brings sequences, packed sequences and images to one form. */
#include "rope.h"

/* Which of a tensor's axes stands for one of ROPE_AXES, or -1. */
static int32_t own_axis(const rotation *r, int32_t axis) {
    const int32_t token_axes = r->from->ndim - 2, own = axis - r->first_axis;
    return axis >= HEAD ? token_axes + axis - HEAD : own < token_axes ? own : -1;
}

rotation rotation_of(const kiln_call *call) {
    const rope_form *form = call->user;
    rotation r = {.from = tensor_at(call, X), .first_axis = ROW, .backward = form->backward};
    if (form->layout == SEQUENCES) {
        r.to = tensor_at(call, SEQUENCE_Y);
        r.cos[0] = tensor_at(call, tensor_at(call, FREQS) ? FREQS : COS);
        r.sin[0] = tensor_at(call, SIN);
    } else if (form->layout == PACKED) {
        r.to = tensor_at(call, PACKED_Y);
        r.bounds = tensor_at(call, CU_SEQLENS);
        r.cos[0] = tensor_at(call, PACKED_FREQS);
    } else {
        r.to = tensor_at(call, IMAGE_Y);
        for (int32_t i = 0; i < 2; i++) {
            r.cos[i] = tensor_at(call, i ? COS_W : COS_H);
            r.sin[i] = tensor_at(call, i ? SIN_W : SIN_H);
        }
        r.position_axis = 1;
        r.first_axis = OUTER;
    }
    for (int32_t axis = 0; axis < ROPE_AXES; axis++)
        r.shape[axis] = own_axis(&r, axis) < 0 ? 1 : r.from->shape[own_axis(&r, axis)];
    r.rotary = r.cos[0]->shape[3];
    return r;
}

token_view tokens_of(const rotation *r, const kiln_tensor *tensor) {
    token_view view = {kiln_data(tensor), {0}};
    for (int32_t axis = 0; axis < ROPE_AXES; axis++)
        view.strides[axis] = own_axis(r, axis) < 0 ? 0 : stride_or_zero(tensor, own_axis(r, axis));
    return view;
}

table_view table_of(const rotation *r, const kiln_tensor *table) {
    return (table_view){data_or_null(table), stride_or_zero(table, r->position_axis),
                        stride_or_zero(table, 3)};
}
