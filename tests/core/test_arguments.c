/* What the core checks before any provider runs, and what it says. */
#include "example_ops.h"

#define CALL(op, ...) api->call(op, ARGUMENTS(__VA_ARGS__), NULL)
#define CHECK_INVALID(call, message) CHECK_FAILS(call, KILN_INVALID, message)

static void checks_kinds_and_counts(void) {
    kiln_op *op = example_op("example.numbers");
    const kiln_value one = kiln_int(1);
    CHECK_INVALID(api->call(op, NULL, 0, NULL), "example.numbers: count is required");
    CHECK_INVALID(api->call(op, &one, 8, NULL), "takes at most 7 arguments, but got 8");
    CHECK_INVALID(api->call(op, &one, -1, NULL), "but got -1");
    CHECK_INVALID(api->call(NULL, &one, 1, NULL), "needs an op");
    CHECK_INVALID(CALL(op, kiln_float(1)), "count must be an integer, but is a number");
    CHECK_INVALID(CALL(op, F32(1)), "count must be an integer, but is a tensor");
    CHECK_INVALID(CALL(op, kiln_tagged(77, 0, 0)), "but is of an unknown kind");
    CHECK_INVALID(CALL(op, one, NONE, NONE, NONE, kiln_tagged(KILN_STRING, 0, 0)), "mode is a null pointer");
    CHECK_INVALID(CALL(op, one, NONE, NONE, NONE, NONE, kiln_ints(NULL, 2)), "sizes is a null pointer");
    REQUIRE_OK(CALL(op, one, NONE, NONE, NONE, NONE, kiln_ints(NULL, 0)));
    CHECK_INVALID(run_script(probe_engine(NULL), FRAME(.device = CPU_DEVICE), NULL, NULL),
                  "script is a null pointer");
}

static void fills_in_and_converts_numbers(void) {
    kiln_op *op = example_op("example.numbers");
    REQUIRE_OK(CALL(op, kiln_int(4)));
    CHECK(received[1].as.real == 0.25 && received[2].as.integer == -3 && received[3].as.integer == 1);
    CHECK(strcmp(received[4].as.string, "fast") == 0 && received[6].kind == KILN_NONE &&
          !received[6].as.tensor);
    REQUIRE_OK(
        CALL(op, kiln_bool(true), kiln_int(7), NONE, kiln_int(5), NONE, NONE, kiln_tagged(KILN_NONE, 9, 9)));
    CHECK(received[0].kind == KILN_INT && received[1].kind == KILN_FLOAT && received[1].as.real == 7);
    CHECK(received[3].kind == KILN_BOOL && received[3].as.integer == 1 && !received[6].as.tensor);
}

static void takes_numbers_as_tensors(void) {
    kiln_op *op = example_op("example.numbers");
    const kiln_value one = kiln_int(1);
    kiln_tensor *number = TENSOR(KILN_F32, 1, 1);
    *(float *)number->data = 1.5F;
    REQUIRE_OK(CALL(op, one, kiln_one(number)));
    CHECK(received[1].kind == KILN_FLOAT && received[1].as.real == 1.5);
    CHECK_INVALID(CALL(op, one, NONE, kiln_one(number)),
                  "step must be a whole number below 2^53, but is 1.5");
    CHECK_INVALID(CALL(op, one, F32(2)), "rate has shape (2), but must be one number");
    CHECK_INVALID(CALL(op, one, kiln_one(TENSOR(KILN_F16, 1))), "rate is f16, but must be f32 or f64");
    number->device = FIRST_GPU;
    CHECK_INVALID(CALL(op, one, kiln_one(number)), "rate is on cuda:0, but this call needs it on the CPU");
    REQUIRE_OK(api->call(op, ARGUMENTS(one, kiln_one(number), F32(1)), PREPARING(90)));
    CHECK(received[1].kind == KILN_TENSOR && received[2].kind == KILN_INT);
}

static void checks_dtypes(void) {
    kiln_op *op = example_op("example.shapes");
    const kiln_value half = kiln_one(TENSOR(KILN_F16, 3));
    CHECK_INVALID(CALL(op, kiln_one(TENSOR(KILN_I32, 3))), "x is i32, but must be f32, f16 or bf16");
    CHECK_INVALID(CALL(op, half, kiln_one(TENSOR(KILN_BF16, 3, 2))),
                  "weight is bf16, but must be f16 (as x is) or f32");
    CHECK_INVALID(CALL(op, kiln_one(TENSOR(0x42002, 3))), "does not know (DLPack code 2, bits 32, lanes 4)");
    CHECK_INVALID(CALL(op, F32(3), NONE, kiln_one(TENSOR(0, 1, 2))), "does not know");
    REQUIRE_OK(CALL(op, half, F32(3, 2)));
    REQUIRE_OK(CALL(op, half, NONE, kiln_one(TENSOR(KILN_I8, 1, 2))));
}

static void checks_shapes(void) {
    kiln_op *op = example_op("example.shapes");
    const kiln_value x = F32(5, 3), weight = F32(3, 4);
    REQUIRE_OK(CALL(op, x, weight, F32(5, 3, 2), F32(5, 3), F32(5, 3, 2)));
    REQUIRE_OK(CALL(op, F32(0, 3), F32(3, 1), F32(0, 0, 2)));
    CHECK_INVALID(CALL(op, x, F32(2, 4)),
                  "example.shapes: weight has shape (2, 4), but must be (dim width), and x gives dim = 3");
    CHECK_INVALID(CALL(op, x, F32(3)), "weight has shape (3), but must have 2 axes (dim width)");
    CHECK_INVALID(CALL(op, x, weight, F32(2)), "must have at least 2 axes");
    CHECK_INVALID(CALL(op, x, weight, F32(5, 4, 2)), "weight gives width = 4");
    CHECK_INVALID(CALL(op, x, weight, F32(5, 3, 3)), "axis 2 must be 2");
    CHECK_INVALID(CALL(op, x, weight, F32(6, 3, 2)), "x has the leading axes (5)");
    CHECK_INVALID(CALL(op, x, weight, NONE, F32(5, 3, 1)), "out has shape (5, 3, 1), but x has shape (5, 3)");
    CHECK_INVALID(CALL(example_op("example.numbers"), kiln_int(2), NONE, NONE, NONE, NONE, NONE,
                       kiln_one(TENSOR(KILN_I32, 2))),
                  "count gives count = 2");
}

static void an_omitted_tensor_still_lends_its_shape(void) {
    kiln_op *op = example_op("example.shapes");
    REQUIRE_OK(CALL(op, F32(5, 3), F32(3, 4), NONE, NONE, F32(5, 3, 2)));
    CHECK_INVALID(CALL(op, F32(5, 3), F32(3, 4), NONE, NONE, F32(5, 1, 2)), "next has shape (5, 1, 2)");
    CHECK_INVALID(CALL(example_op("example.lists"), kiln_list(TENSOR(KILN_F32, 2), 1),
                       kiln_list(TENSOR(KILN_F32, 2), 1), NONE, kiln_list(NULL, 0)),
                  "spares has 0 tensors, but grads has 1");
}

static void refuses_impossible_tensors(void) {
    kiln_op *op = example_op("example.shapes");
    kiln_tensor *x = TENSOR(KILN_F32, 4);
    CHECK_INVALID(CALL(op, F32(2, -1)), "sizes cannot be negative");
    CHECK_INVALID(CALL(op, F32(0, INT64_MAX, INT64_MAX)), "the limit is 2^60 elements");
    CHECK_INVALID(CALL(op, F32((int64_t)1 << 59)), "spans more than the limit of 2^60 bytes");
    CHECK_INVALID(CALL(op, F32(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)), "at most 16 axes");
    x->strides = STRIDES(INT64_MIN);
    CHECK_INVALID(CALL(op, kiln_one(x)), "spans more than the limit");
    x->strides = NULL;
    x->byte_offset = 2;
    CHECK_INVALID(CALL(op, kiln_one(x)), "x is not aligned to the size of its elements");
    x->data = NULL;
    CHECK_INVALID(CALL(op, kiln_one(x)), "x has no data");
    x->shape = STRIDES(0);
    REQUIRE_OK(CALL(op, kiln_one(x)));
    x->shape = NULL;
    CHECK_INVALID(CALL(op, kiln_one(x)), "must have a shape");
}

static void checks_devices(void) {
    kiln_op *op = example_op("example.shapes");
    kiln_tensor *x = TENSOR(KILN_F32, 3), *edges = TENSOR(KILN_I32, 2);
    x->device = (kiln_device){KILN_CUDA, 1};
    CHECK_INVALID(CALL(op, kiln_one(x), F32(3, 2)), "weight is on the CPU, but this call needs it on cuda:1");
    CHECK_INVALID(api->call(op, ARGUMENTS(kiln_one(x)), FRAME(.device = FIRST_GPU)), "needs it on cuda:0");
    x->device.type = 10;
    CHECK_FAILS(CALL(op, kiln_one(x)), KILN_UNSUPPORTED, "not on DLPack device type 10");
    op = example_op("example.numbers");
    const kiln_value args[] = {kiln_int(1), NONE, NONE, NONE, NONE, NONE, kiln_one(edges)};
    REQUIRE_OK(api->call(op, args, 7, PREPARING(90)));
    edges->device = FIRST_GPU;
    CHECK_INVALID(api->call(op, args, 7, PREPARING(90)),
                  "edges is on cuda:0, but this call needs it on the CPU");
}

static void *no_memory(void *user, uint64_t size) {
    (void)size;
    return user;
}

static void checks_frames(void) {
    kiln_op *op = example_op("example.shapes");
    const kiln_value x = F32(3);
    CHECK_INVALID(api->call(op, &x, 1, &(kiln_frame){0}), "a frame whose size is set");
    CHECK_INVALID(api->call(op, &x, 1, FRAME(.flags = 64)), "flags unknown to Kiln");
    CHECK_INVALID(api->call(op, &x, 1, FRAME(.architecture = 90)), "only with KILN_PREPARE");
    CHECK_INVALID(api->call(op, &x, 1, PREPARING(90)),
                  "preparing for sm_90 needs tensors that are marked as on CUDA");
    CHECK_INVALID(api->call(op, &x, 1, FRAME(.allocate = no_memory)), "both allocate and release");
    /* What lies past an older host's frame is not read. */
    REQUIRE_OK(api->call(op, &x, 1, &(kiln_frame){offsetof(kiln_frame, provider), .provider = "absent"}));
}

static kiln_value view(const kiln_tensor *viewed, int64_t first, const int64_t *strides) {
    kiln_tensor *result = memcpy(test_memory(sizeof *viewed), viewed, sizeof *viewed);
    result->byte_offset = (uint64_t)first * sizeof(float);
    result->strides = strides;
    return kiln_one(result);
}

static void refuses_overlaps(void) {
    kiln_op *op = example_op("example.shapes");
    const kiln_tensor *base = TENSOR(KILN_F32, 2, 2);
    const kiln_value x = view(base, 8, NULL);
    const char *overlap = "out is written, so it must not overlap x";
    REQUIRE_OK(CALL(op, x, NONE, NONE, view(base, 8, STRIDES(2, 1))));
    REQUIRE_OK(CALL(op, x, NONE, NONE, view(base, 12, NULL)));
    REQUIRE_OK(CALL(op, x, NONE, NONE, view(base, 7, STRIDES(-2, -1))));
    REQUIRE_OK(CALL(op, x, NONE, NONE, view(base, 6, STRIDES(6, 1))));
    REQUIRE_OK(CALL(op, view(base, 0, STRIDES(4, 2)), NONE, NONE, view(base, 1, STRIDES(4, 2))));
    CHECK_INVALID(CALL(op, x, NONE, NONE, view(base, 11, NULL)), overlap);
    CHECK_INVALID(CALL(op, x, NONE, NONE, view(base, 8, STRIDES(1, 2))), overlap);
    CHECK_INVALID(CALL(op, x, NONE, NONE, view(base, 14, STRIDES(-2, -1))), overlap);
    CHECK_INVALID(CALL(op, x, NONE, NONE, view(base, 9, STRIDES(8, 1))), overlap);
    CHECK_INVALID(CALL(op, view(base, 9, STRIDES(0, 0)), NONE, NONE, x), overlap);
    CHECK_INVALID(CALL(op, x, NONE, NONE, view(base, 16, STRIDES(0, 1))),
                  "its elements must not share memory");
    CHECK_INVALID(CALL(op, x, NONE, NONE, view(base, 16, STRIDES(1, 1))),
                  "its elements must not share memory");
    CHECK_INVALID(CALL(op, F32(3), NONE, x, NONE, x), "next is written, so it must not overlap state");
}

static void pairs_the_items_of_lists(void) {
    kiln_op *op = example_op("example.lists");
    const kiln_tensor grads[] = {*TENSOR(KILN_F32, 3), *TENSOR(KILN_F16, 2, 2)};
    kiln_tensor params[] = {*TENSOR(KILN_F32, 3), *TENSOR(KILN_F16, 2, 2)};
    const kiln_value args[] = {kiln_list(grads, 2), kiln_list(params, 2)};
    REQUIRE_OK(api->call(op, args, 2, NULL));
    REQUIRE_OK(CALL(op, kiln_list(NULL, 0), kiln_list(NULL, 0)));
    CHECK_INVALID(CALL(op, args[0], kiln_list(params, 1)), "params has 1 tensors, but grads has 2");
    params[1] = *TENSOR(KILN_F32, 2, 2);
    CHECK_INVALID(api->call(op, args, 2, NULL), "params[1] is f32, but must be f16 (as grads is)");
    params[1] = *TENSOR(KILN_F16, 4);
    CHECK_INVALID(api->call(op, args, 2, NULL), "params[1] has shape (4), but grads has shape (2, 2)");
    params[1] = grads[1];
    CHECK_INVALID(api->call(op, args, 2, NULL), "params[1] is written, so it must not overlap grads");
}

static void applies_the_rules_of_the_plugin(void) {
    kiln_op *op = example_op("example.split");
    const kiln_tensor pieces[] = {*TENSOR(KILN_F32, 1, 2), *TENSOR(KILN_F32, 1, 2), *TENSOR(KILN_F32, 2)};
    REQUIRE_OK(CALL(op, F32(4), kiln_list(pieces, 2)));
    CHECK_INVALID(CALL(op, F32(3), kiln_list(pieces, 2)), "example.split: x must have an even size");
    CHECK_INVALID(CALL(op, F32(4), kiln_list(pieces, 1)), "pieces has too few tensors: 1");
    CHECK_INVALID(CALL(op, F32(2), kiln_list(pieces, 2)), "pieces has too many tensors: 2");
    CHECK_INVALID(CALL(op, F32(6), kiln_list(pieces, 3)),
                  "pieces[2] has shape (2), but must have shape (1, 2)");
}

const test arguments_tests[] = {TEST(checks_kinds_and_counts),
                                TEST(fills_in_and_converts_numbers),
                                TEST(takes_numbers_as_tensors),
                                TEST(checks_dtypes),
                                TEST(checks_shapes),
                                TEST(an_omitted_tensor_still_lends_its_shape),
                                TEST(refuses_impossible_tensors),
                                TEST(checks_devices),
                                TEST(checks_frames),
                                TEST(refuses_overlaps),
                                TEST(pairs_the_items_of_lists),
                                TEST(applies_the_rules_of_the_plugin),
                                {0}};
