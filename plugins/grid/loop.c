#include "loop.h"

#include "ranks.h"

#include <stdlib.h>

/* The lists of a call, of which each capture takes the next item. */
enum { INPUTS, OUTPUTS, REALS, INTEGERS, RESULTS, LISTS };

static int32_t list_of(const loop_capture *capture) {
    if (is_array(capture))
        return capture->kind == KIND_IN ? INPUTS : OUTPUTS;
    return is_reduction(capture) ? RESULTS : is_integer(capture) ? INTEGERS : REALS;
}

static kiln_status find_code(const kiln_call *call, bound_loop *loop) {
    const loop_args *args = &loop->args;
    const kiln_callback *callback = args->function;
    const kiln_text shared = text_of(args->shared, args->shared_file, args->shared_line);
    const kiln_loop given = {args->name, args->captures ? args->captures : "",
                             text_of(args->body, args->file, args->line), &shared,
                             callback ? (kiln_host_loop)callback->function : NULL};
    const kiln_loop *chosen = args->body ? &given : bundled_loop(given.name);
    if (!chosen) {
        kiln_fail(call, KILN_INVALID, "body is required, unless name is triad, stencil or statistics");
        return KILN_INVALID;
    }
    loop->function = chosen->function;
    loop->user = callback ? callback->user : NULL;
    return find_loop(call, chosen, &loop->code);
}

static kiln_status check_counts(const kiln_call *call, const bound_loop *loop) {
    static const char *const names[] = {"arrays to read", "arrays to write", "floating values",
                                        "integer values", "reductions"};
    const loop_args *args = &loop->args;
    const int64_t given[] = {args->inputs.count, args->outputs.count, args->reals.count / 8,
                             args->integers.count, loop->results ? loop->results->shape[0] : 0};
    const int64_t arrays = given[INPUTS] + given[OUTPUTS];
    int32_t wanted[LISTS] = {0};
    for (int32_t n = 0; n < loop->code->capture_count; n++)
        wanted[list_of(&loop->code->captures[n])]++;
    for (int32_t list = 0; list < LISTS; list++)
        if (given[list] != wanted[list])
            return fail_in(call, loop->code, KILN_INVALID, "the loop's %s number %d, but the call's %" PRId64,
                           names[list], wanted[list], given[list]);
    if (args->reals.count % 8)
        return kiln_fail(call, KILN_INVALID, "reals must hold whole doubles");
    if ((args->corners.count && args->corners.count != 3 * arrays) ||
        (args->layouts.count && args->layouts.count != arrays) ||
        (args->tables.count && args->tables.count != arrays))
        return kiln_fail(call, KILN_INVALID,
                         "each array needs three corners, a layout and a table, if any has");
    return KILN_OK;
}

static kiln_status bind_region(const kiln_call *call, bound_loop *loop) {
    const kiln_tensor *over = loop->args.over;
    const int64_t ghosts = loop->args.ghosts;
    loop->over.head = NULL;
    KILN_TRY(read_box(call, loop->args.lo, loop->args.hi, &loop->within));
    if (over)
        KILN_TRY(read_layout(call, "over", over, loop->args.over_table, NULL, &loop->over));
    const layout_head *head = loop->over.head;
    if (ghosts < 0 || ghosts > (head ? head->mesh.ghosts : 0))
        return fail_in(call, loop->code, KILN_INVALID,
                       "the region asks for %" PRId64 " layers of ghost cells, but its array has %" PRId64,
                       ghosts, head ? head->mesh.ghosts : 0);
    loop->ghosts = (int32_t)ghosts;
    if (head)
        loop->within = kiln_box_intersect(loop->within,
                                          kiln_box_grow(head->hull, (int32_t)head->mesh.dimensions, ghosts));
    if (head && !head->box_count)
        loop->within.hi[0] = loop->within.lo[0] - 1;
    loop->dealt = head && head->mesh.ranks ? head : NULL;
    if (head && head->mesh.count == 1)
        loop->over.head = NULL;
    return KILN_OK;
}

static kiln_status bind_view(const kiln_call *call, const bound_loop *loop, const char *name,
                             const int64_t *corner, bound_capture *into) {
    const kiln_tensor *tensor = into->tensor;
    int64_t lengths[4] = {1, 1, 1, 1}, strides[4] = {1, 0, 0, 0};
    if (tensor->ndim > 4)
        return fail_in(call, loop->code, KILN_INVALID, "%s has %d axes, but may have 4: (component, k, j, i)",
                       name, tensor->ndim);
    for (int32_t axis = 0; axis < tensor->ndim; axis++) {
        lengths[axis] = tensor->shape[tensor->ndim - 1 - axis];
        if (lengths[axis] > 1)
            strides[axis] = kiln_stride(tensor, tensor->ndim - 1 - axis);
        if (lengths[axis] > MAX_INDEX ||
            (axis < 3 && (strides[axis] > INT32_MAX || strides[axis] < -INT32_MAX)))
            return fail_in(call, loop->code, KILN_UNSUPPORTED,
                           "%s has a length, or a stride along i, j or k, past the limit of 2,147,000,000",
                           name);
    }
    array_part *part = &into->array.part;
    *part = (array_part){.stride_j = (int32_t)strides[1], .stride_k = (int32_t)strides[2]};
    for (int32_t axis = 0; axis < 3; axis++) {
        const int64_t lo = corner ? corner[axis] : 0;
        if (lo < -INT32_MAX || lo > INT32_MAX - lengths[axis])
            return fail_in(call, loop->code, KILN_UNSUPPORTED, "%s has indices that an int cannot hold",
                           name);
        part->lo[axis] = (int32_t)lo;
        part->hi[axis] = (int32_t)(lo + lengths[axis] - 1);
        part->origin = (int64_t)((uint64_t)part->origin - (uint64_t)(lo * strides[axis]));
    }
    into->array.stride_i = (int32_t)strides[0];
    into->array.components = (int32_t)lengths[3];
    into->array.component_stride = strides[3];
    into->hull = box_of(part);
    return KILN_OK;
}

/* On another domain, such as a coarser one, only the body knows how the boxes should correspond. */
static kiln_status check_same_boxes(const kiln_call *call, const bound_loop *loop, const char *name,
                                    const layout_head *head) {
    const layout_head *over = loop->over.head;
    if (!over || head->mesh.count != over->mesh.count)
        return fail_in(call, loop->code, KILN_INVALID,
                       "%s has %" PRId64 " boxes, but the region has %" PRId64
                       ". Loop over the field, and for a part of it use kiln_within",
                       name, head->mesh.count, over ? over->mesh.count : 1);
    if (head->domain_hash == over->domain_hash && head->boxes_hash != over->boxes_hash)
        return fail_in(call, loop->code, KILN_INVALID,
                       "%s has the domain of the region's field, but other boxes, or another order of them",
                       name);
    if (head->owners_hash != over->owners_hash)
        return fail_in(call, loop->code, KILN_INVALID,
                       "%s has its boxes on other ranks than the region's field. Give both the same owners",
                       name);
    return KILN_OK;
}

static kiln_status bind_field(const kiln_call *call, const bound_loop *loop, const char *name, uint32_t item,
                              bound_capture *into) {
    const tensor_list *tables = &loop->args.tables;
    field_layout layout;
    KILN_TRY(read_layout(call, name, &loop->args.layouts.items[item],
                         tables->count ? &tables->items[item] : NULL, into->tensor, &layout));
    const layout_head *head = layout.head;
    if (head->mesh.count > 1)
        KILN_TRY(check_same_boxes(call, loop, name, head));
    if (!head->box_count && !is_empty(loop->within))
        return fail_in(call, loop->code, KILN_INVALID, "the one box of %s is on another rank", name);
    into->array =
        (array_argument){head->box_count ? *layout.host.parts : (array_part){0}, layout.device.parts,
                         kiln_stride(into->tensor, 0), 1, (int32_t)into->tensor->shape[0]};
    into->parts = head->mesh.count > 1 ? layout.host.parts : NULL;
    into->hull = kiln_box_grow(head->hull, (int32_t)head->mesh.dimensions, head->mesh.ghosts);
    return KILN_OK;
}

/* `item` counts through the inputs, and then the outputs. */
static kiln_status bind_array(const kiln_call *call, bound_loop *loop, const loop_capture *capture,
                              uint32_t item, bound_capture *into) {
    static const kiln_dtype dtypes[TYPES] = {0, KILN_F32, KILN_F64, KILN_I32, KILN_I64};
    const tensor_list *inputs = &loop->args.inputs, *layouts = &loop->args.layouts;
    const kiln_value *corners = &loop->args.corners;
    into->tensor =
        item < inputs->count ? &inputs->items[item] : &loop->args.outputs.items[item - inputs->count];
    const kiln_dtype dtype = into->tensor->dtype;
    if (capture->type == TYPE_REAL && !loop->real && (dtype == KILN_F32 || dtype == KILN_F64))
        loop->real = dtype;
    const kiln_dtype wanted = capture->type == TYPE_REAL ? loop->real : dtypes[capture->type];
    if (dtype != wanted)
        return fail_in(call, loop->code, KILN_INVALID, "%s is %s, but must be %s%s", capture->name,
                       kiln_dtype_name(dtype), wanted ? kiln_dtype_name(wanted) : "f32 or f64",
                       wanted && capture->type == TYPE_REAL ? ", as the first `real` array is" : "");
    if (layouts->count && kiln_elements(&layouts->items[item]))
        return bind_field(call, loop, capture->name, item, into);
    return bind_view(call, loop, capture->name, corners->count ? &corners->as.ints[3 * item] : NULL, into);
}

kiln_status bind_loop(const kiln_call *call, bound_loop *loop) {
    loop->args = loop_args_of(call);
    loop->real = 0;
    loop->results = call->user ? reduce_args_of(call).results : NULL;
    KILN_TRY(find_code(call, loop));
    KILN_TRY(check_counts(call, loop));
    KILN_TRY(bind_region(call, loop));
    uint32_t taken[LISTS] = {[OUTPUTS] = loop->args.inputs.count};
    for (int32_t n = 0; n < loop->code->capture_count; n++) {
        const loop_capture *capture = &loop->code->captures[n];
        bound_capture *into = memset(&loop->captures[n], 0, sizeof *into);
        const int32_t list = list_of(capture);
        const uint32_t item = taken[list]++;
        if (is_array(capture))
            KILN_TRY(bind_array(call, loop, capture, item, into));
        else if (list == REALS)
            memcpy(&into->real, (const char *)loop->args.reals.as.bytes + 8 * item, 8);
        else if (list == INTEGERS)
            into->integer = loop->args.integers.as.ints[item];
        if (capture->type == TYPE_INT && into->integer != (int32_t)into->integer)
            return fail_in(call, loop->code, KILN_INVALID, "%s is %" PRId64 ", which an int cannot hold",
                           capture->name, into->integer);
    }
    loop->real = loop->real ? loop->real : KILN_F64;
    return KILN_OK;
}

void start_totals(const bound_loop *loop, double *totals) {
    static const double identities[] = {0, INFINITY, -INFINITY, 1, 0};
    for (int32_t n = 0; n < loop->code->capture_count; n++)
        if (is_reduction(&loop->code->captures[n]))
            *totals++ = identities[loop->code->captures[n].kind];
}

void add_to_totals(const bound_loop *loop, double *totals, const double *values, int64_t stride) {
    for (int32_t n = 0, result = 0; n < loop->code->capture_count; n++) {
        if (is_reduction(&loop->code->captures[n])) {
            kiln_combine(loop->code->captures[n].kind, &totals[result], values[result * stride]);
            result++;
        }
    }
}

kiln_status reduce_over_ranks(const kiln_call *call, const bound_loop *loop, const double *box_totals) {
    const int32_t count = loop->code->reduction_count;
    double totals[MAX_CAPTURES];
    kiln_communicator *ranks;
    void *gathered;
    if (stride_or_zero(loop->results, 0) != (count > 1))
        return kiln_fail(call, KILN_INVALID, "across ranks, results must have no gaps");
    KILN_TRY(find_ranks(call, reduce_args_of(call).communicator, &loop->dealt->mesh, &ranks));
    KILN_TRY(gather_by_box(call, ranks, loop->dealt, box_totals, count * sizeof(double), &gathered));
    start_totals(loop, totals);
    for (int64_t box = 0; box < loop->dealt->mesh.count; box++)
        add_to_totals(loop, totals, (double *)gathered + box * count, 1);
    free(gathered);
    return copy_and_wait(call, kiln_data(loop->results), totals, count * sizeof(double));
}

kiln_status describe_results(const kiln_call *call, int32_t param, uint32_t item, kiln_layout *described) {
    bound_loop loop;
    (void)param;
    (void)item;
    loop.args = loop_args_of(call);
    KILN_TRY(find_code(call, &loop));
    described->ndim = 1;
    described->shape[0] = loop.code->reduction_count;
    return KILN_OK;
}
