/* Brings sequences, packed sequences and images to one form. */
#include "rope.h"

/* Which of a tensor's axes stands for one of ROPE_AXES, or -1. */
static int32_t own_axis(const rotation *r, int32_t axis) {
    const int32_t token_axes = r->from->ndim - 2, own = axis - r->first_axis;
    return axis >= HEAD ? token_axes + axis - HEAD : own < token_axes ? own : -1;
}

static rotation tensors_of(const kiln_call *call, const rope_form *form) {
    if (form->layout == SEQUENCES) {
        const sequence_args args = sequence_args_of(call);
        return (rotation){args.x, args.y, .cos = {args.freqs ? args.freqs : args.cos}, .sin = {args.sin},
                          .first_axis = ROW};
    }
    if (form->layout == PACKED) {
        const packed_args args = packed_args_of(call);
        return (rotation){args.x, args.y, args.cu_seqlens, .cos = {args.freqs}, .first_axis = ROW};
    }
    const image_args args = image_args_of(call);
    return (rotation){args.x,
                      args.y,
                      .cos = {args.cos_h, args.cos_w},
                      .sin = {args.sin_h, args.sin_w},
                      .position_axis = 1,
                      .first_axis = OUTER};
}

rotation rotation_of(const kiln_call *call) {
    const rope_form *form = call->user;
    rotation r = tensors_of(call, form);
    r.backward = form->backward;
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
