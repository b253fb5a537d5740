/* Runs the host function of a loop on each box in turn. */
#include "loop.h"

#include <kiln/elements.h>

static void show_part(const bound_capture *capture, int64_t box, kiln_binding *to) {
    const array_argument *array = &capture->array;
    const array_part *part = capture->parts ? &capture->parts[box] : &array->part;
    /* Only in a field does the first cell lie past the start of the tensor. */
    const int64_t start = array->parts ? element_at(part, box_of(part).lo) : 0;
    *to =
        (kiln_binding){.data = (void *)((uintptr_t)kiln_data(capture->tensor) +
                                        (uintptr_t)(start * kiln_dtype_bytes(capture->tensor->dtype))),
                       .strides = {array->stride_i, part->stride_j, part->stride_k, array->component_stride},
                       .components = array->components};
    memcpy(to->lo, part->lo, sizeof to->lo);
    memcpy(to->hi, part->hi, sizeof to->hi);
}

static void run_box(const bound_loop *loop, int64_t box, double *totals) {
    const kiln_box cells = cells_in(loop, box);
    kiln_binding bindings[MAX_CAPTURES];
    if (is_empty(cells))
        return;
    for (int32_t n = 0; n < loop->code->capture_count; n++) {
        bindings[n] = (kiln_binding){.real = loop->captures[n].real, .integer = loop->captures[n].integer};
        if (is_reduction(&loop->code->captures[n]))
            bindings[n].data = totals++;
        else if (is_array(&loop->code->captures[n]))
            show_part(&loop->captures[n], box, &bindings[n]);
    }
    loop->function(loop->user, &cells, bindings, loop->real);
}

static kiln_status reduce_box_by_box(const kiln_call *call, const bound_loop *loop) {
    const int64_t boxes = loop->dealt->box_count, count = loop->code->reduction_count;
    void *memory;
    KILN_TRY(call->host->scratch(call, (uint64_t)(boxes * count) * sizeof(double), &memory));
    for (int64_t box = 0; box < boxes; box++) {
        double *totals = (double *)memory + box * count;
        start_totals(loop, totals);
        run_box(loop, box, totals);
    }
    return reduce_over_ranks(call, loop, memory);
}

kiln_status cpu_loop(const kiln_call *call) {
    bound_loop loop;
    double totals[MAX_CAPTURES] = {0};
    KILN_TRY(bind_loop(call, &loop));
    if (!loop.function)
        return fail_in(call, loop.code, KILN_UNSUPPORTED, "a body that is a string runs only on a GPU");
    if (reduces_over_ranks(call, &loop))
        return reduce_box_by_box(call, &loop);
    start_totals(&loop, totals);
    for (int64_t box = 0; box < box_count(&loop); box++)
        run_box(&loop, box, totals);
    for (int32_t n = 0; n < loop.code->reduction_count; n++)
        kiln_set(loop.results, kiln_offset(loop.results, n), totals[n]);
    return KILN_OK;
}
