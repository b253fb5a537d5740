/* The layouts that the core gives outputs. */
#include "example_ops.h"

/* "f32 (2, 3) (3, 1)", or else the error. */
static const char *layout_of(kiln_op *op, const kiln_value *args, int32_t count, int32_t param,
                             uint32_t item) {
    kiln_layout layout;
    text *result = new_rows();
    const kiln_status status = api->describe(op, args, count, param, item, &layout);
    if (status != KILN_OK)
        return formatted("%s: %s", status == KILN_MISSING ? "missing" : "refused", api->error());
    text_add(result, "%s ", kiln_dtype_name(layout.dtype));
    text_add_shape(result, layout.shape, layout.ndim);
    text_add(result, " ");
    text_add_shape(result, layout.strides, layout.ndim);
    return result->start;
}

static void follows_the_order_of_the_input(void) {
    kiln_op *op = example_op("example.shapes");
    kiln_tensor *x = TENSOR(KILN_BF16, 2, 3, 4);
    const kiln_value args[] = {kiln_one(x)};
    CHECK_CONTAINS(layout_of(op, args, 1, 3, 0), "bf16 (2, 3, 4) (12, 4, 1)");
    x->strides = STRIDES(100, 1, 7);
    CHECK_CONTAINS(layout_of(op, args, 1, 3, 0), "(12, 1, 3)");
    x->strides = STRIDES(1, -2, 6);
    CHECK_CONTAINS(layout_of(op, args, 1, 3, 0), "(1, 2, 6)");
    x->strides = STRIDES(0, 1, 3);
    CHECK_CONTAINS(layout_of(op, args, 1, 3, 0), "(12, 1, 3)");
    CHECK_CONTAINS(layout_of(op, ARGUMENTS(F32(2, 0, 3)), 3, 0), "f32 (2, 0, 3) (3, 3, 1)");
}

static void works_out_symbols(void) {
    kiln_op *op = example_op("example.shapes"), *numbers = example_op("example.numbers");
    CHECK_CONTAINS(layout_of(op, ARGUMENTS(F32(5, 3), F32(3, 4)), 4, 0), "f32 (5, 3, 2) (6, 1, 3)");
    CHECK_CONTAINS(layout_of(op, ARGUMENTS(F32(5, 3)), 4, 0),
                   "refused: example.shapes: next has no valid shape");
    CHECK_CONTAINS(layout_of(numbers, ARGUMENTS(kiln_int(6)), 6, 0), "i32 (7) (1)");
    CHECK_CONTAINS(layout_of(numbers, ARGUMENTS(kiln_int(-2)), 6, 0), "edges has no valid shape");
    CHECK_CONTAINS(layout_of(numbers, ARGUMENTS(kiln_int(INT64_MAX)), 6, 0), "edges has no valid shape");
}

static void counts_through_lists(void) {
    kiln_op *op = example_op("example.lists"), *split = example_op("example.split");
    const kiln_tensor items[] = {*TENSOR(KILN_F32, 3), *TENSOR(KILN_F16, 2, 2)};
    const kiln_value args[] = {kiln_list(items, 2), kiln_list(items, 2)};
    for (int32_t param = 2; param <= 3; param++) {
        CHECK_CONTAINS(layout_of(op, args, 2, param, 0), "f32 (3) (1)");
        CHECK_CONTAINS(layout_of(op, args, 2, param, 1), "f16 (2, 2) (2, 1)");
        CHECK_CONTAINS(layout_of(op, args, 2, param, 2), "missing");
    }
    CHECK_CONTAINS(layout_of(split, ARGUMENTS(F32(4)), 1, 1), "f32 (1, 2) (2, 1)");
    CHECK_CONTAINS(layout_of(split, ARGUMENTS(F32(4)), 1, 2), "missing");
}

static void checks_what_a_call_would(void) {
    kiln_op *op = example_op("example.shapes");
    CHECK_CONTAINS(layout_of(op, ARGUMENTS(F32(3), F32(2, 2)), 3, 0), "x gives dim = 3");
    CHECK_CONTAINS(layout_of(example_op("example.split"), ARGUMENTS(F32(3)), 1, 0), "an even size");
    CHECK_CONTAINS(layout_of(op, ARGUMENTS(F32(3)), 0, 0), "parameter 0 is not an output");
    CHECK_CONTAINS(layout_of(op, ARGUMENTS(F32(3)), 5, 0), "parameter 5 is not an output");
    CHECK_CONTAINS(layout_of(op, ARGUMENTS(F32(3)), 3, 1), "missing: example.shapes: out has no item 1");
}

const test describe_tests[] = {TEST(follows_the_order_of_the_input),
                               TEST(works_out_symbols),
                               TEST(counts_through_lists),
                               TEST(checks_what_a_call_would),
                               {0}};
