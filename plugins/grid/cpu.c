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

kiln_status cpu_loop(const kiln_call *call) {
    static const double identities[] = {0, INFINITY, -INFINITY, 1, 0};
    bound_loop loop;
    kiln_binding bindings[MAX_CAPTURES];
    double totals[MAX_CAPTURES];
    int32_t reductions = 0;
    KILN_TRY(bind_loop(call, &loop));
    const program *code = loop.code;
    if (!loop.function)
        return fail_in(call, code, KILN_UNSUPPORTED, "a body that is a string runs only on a GPU");
    for (int32_t n = 0; n < code->capture_count; n++) {
        bindings[n] = (kiln_binding){.real = loop.captures[n].real, .integer = loop.captures[n].integer};
        if (is_reduction(&code->captures[n])) {
            totals[reductions] = identities[code->captures[n].kind];
            bindings[n].data = &totals[reductions++];
        }
    }
    for (int64_t box = 0; box < box_count(&loop); box++) {
        const kiln_box cells = cells_in(&loop, box);
        if (is_empty(cells))
            continue;
        for (int32_t n = 0; n < code->capture_count; n++)
            if (is_array(&code->captures[n]))
                show_part(&loop.captures[n], box, &bindings[n]);
        loop.function(loop.user, &cells, bindings, loop.real);
    }
    for (int32_t n = 0; n < reductions; n++)
        kiln_set(loop.results, kiln_offset(loop.results, n), totals[n]);
    return KILN_OK;
}
