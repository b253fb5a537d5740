#include "harness.h"
#include "rng.h"

#include <float.h>
#include <math.h>

#define CLEAR " overflow=i32[1]:values(0)"
#define FRESH_ADAM "exp_avg={f32[2]:values(0),f32[0]} exp_avg_sq={f32[2]:values(0),f32[0]} "
#define ONE_STEP "grads={f32[2]:values(1,-2),f32[0]} params={f32[2]:values(3,4),f32[0]} "

static void flags_only_what_is_not_finite(void) {
    static const char *const spoiled[] = {"nan", "inf", "-inf"};
    const instance *result = run_case("multi_tensor.scale x={f32[1]:values(%.9g)} scale=0.5" CLEAR, FLT_MAX);
    CHECK_VALUES(result, "out[0]", 0, FLT_MAX / 2);
    CHECK_VALUES(result, "overflow", 0, 0);
    for (int i = 0; i < 3; i++) {
        result = run_case("multi_tensor.scale x={f32[9],f32[3]:values(1,2,%s)} scale=0" CLEAR, spoiled[i]);
        CHECK_VALUES(result, "overflow", 0, 1);
    }
}

static void rounds_halves_to_nearest_even(void) {
    const instance *result =
        run_case("multi_tensor.scale x={f32[4]:values(%.17g,%.17g,65520,nan),f32[1]:values(%.17g)} scale=1 "
                 "out={f16[4],bf16[1]}",
                 1 + 3 * 0x1p-11, 0x1p-24, 1 + 3 * 0x1p-8);
    CHECK_VALUES(result, "out[0]", 0, 1 + 0x1p-9, 0x1p-24, INFINITY, NAN);
    CHECK_VALUES(result, "out[1]", 0, 1 + 0x1p-6);
}

static void pairs_elements_by_index(void) {
    const instance *result = run_case("multi_tensor.axpby x={f32[2,3]:order(1,0):ramp(0,1)} "
                                      "y={f16[2,3]:strides(-7,2):ramp(1,1)} a=10 b=1 out={f32[2,3]}");
    CHECK_VALUES(result, "out[0]", 0, 1, 12, 23, 34, 45, 56);
}

static void measures_each_tensor_and_all(void) {
    const instance *result =
        run_case("multi_tensor.l2norm x={f32[2]:values(3,-4),f32[0],bf16[144]:values(1)} norms=auto");
    CHECK_VALUES(result, "norm", 0, 13);
    CHECK_VALUES(result, "norms", 0, 5, 0, 12);
}

static void adam_starts_with_a_step_of_lr(void) {
    CHECK_VALUES(run_case("multi_tensor.adam " ONE_STEP FRESH_ADAM "lr=0.1"), "params[0]", 1e-6, 2.9, 4.1);
}

static void lamb_steps_by_lr_times_the_norm(void) {
    const instance *result = run_case("multi_tensor.lamb " ONE_STEP FRESH_ADAM "lr=0.1 always_adapt=true");
    CHECK_VALUES(result, "updates[0]", 1e-6, 1, -1);
    CHECK_VALUES(result, "params[0]", 1e-6, 3 - 0.5 / sqrt(2), 4 + 0.5 / sqrt(2));
}

static void *on_device(const void *content, size_t count) {
    void *memory;
    REQUIRE_OK(api->allocate(shared_engine().runtime, test_device, count, &memory));
    REQUIRE_OK(api->copy(shared_engine().runtime, test_device, NULL, memory, content, count));
    return memory;
}

static void fetch_and_release(void *to, void *memory, size_t count) {
    REQUIRE_OK(api->copy(shared_engine().runtime, test_device, NULL, to, memory, count));
    REQUIRE_OK(api->release(shared_engine().runtime, test_device, memory));
}

/* A row-major tensor and a transposed one go into one buffer and back. Random bits include NaNs of every
 * kind, subnormals, and integers that no double holds. */
static void flatten_and_unflatten(kiln_op *copy, kiln_dtype dtype) {
    enum { FIRST = 5003, ROWS = 7, COLUMNS = 11, ELEMENTS = FIRST + ROWS * COLUMNS };
    const int64_t first[] = {FIRST}, second[] = {ROWS, COLUMNS}, turned[] = {1, ROWS};
    const size_t size = (size_t)kiln_dtype_bytes(dtype), total = ELEMENTS * size;
    uint8_t *given = test_memory(total), *flat = test_memory(total), *back = test_memory(total);
    uint64_t rng = dtype;
    for (size_t i = 0; i < total; i++)
        given[i] = (uint8_t)(rng_below(&rng, 4) ? rng_below(&rng, 256) : 0xff);
    void *memory[] = {on_device(given, total), on_device(flat, total), on_device(back, total)};
    kiln_tensor lists[3][2];
    for (int i = 0; i < 3; i++) {
        lists[i][0] = (kiln_tensor){memory[i], test_device, 1, dtype, first, NULL, 0};
        lists[i][1] =
            (kiln_tensor){memory[i], test_device, 2, dtype, second, i == 1 ? NULL : turned, FIRST * size};
    }
    for (int i = 0; i < 2; i++)
        REQUIRE_OK(
            api->call(copy, (kiln_value[]){kiln_list(lists[i], 2), kiln_list(lists[i + 1], 2)}, 2, NULL));
    fetch_and_release(given, memory[0], total);
    fetch_and_release(flat, memory[1], total);
    fetch_and_release(back, memory[2], total);
    CHECK(memcmp(flat, given, FIRST * size) == 0);
    for (size_t i = 0; i < ELEMENTS - FIRST; i++)
        CHECK(memcmp(flat + (FIRST + i) * size, given + (FIRST + i / COLUMNS + i % COLUMNS * ROWS) * size,
                     size) == 0);
    CHECK(memcmp(back, given, total) == 0);
}

static void flattens_every_dtype_bit_for_bit(void) {
    kiln_op *copy;
    const char *name;
    REQUIRE_OK(api->find_op(shared_engine().runtime, "multi_tensor.copy", &copy));
    for (int32_t i = 0; kiln_dtype_at(i, &name); i++)
        flatten_and_unflatten(copy, kiln_dtype_at(i, &name));
}

static void refuses_what_does_not_fit(void) {
    CHECK_REFUSED(KILN_INVALID, "y has 1 tensors, but x has 2",
                  "multi_tensor.axpby x={f32[2]*2} y={f32[2]} a=1 b=1");
    CHECK_REFUSED(KILN_INVALID, "out[0] is f16, but must be f32",
                  "multi_tensor.copy x={f32[2]} out={f16[2]}");
    CHECK_REFUSED(KILN_INVALID, "overflow has 0 elements",
                  "multi_tensor.scale x={f32[2]} scale=1 overflow=i32[0]");
    CHECK_REFUSED(KILN_INVALID, "norms has 3 elements, but x has 2",
                  "multi_tensor.l2norm x={f32[2]*2} norms=f32[3]");
    CHECK_REFUSED(KILN_INVALID, "momenta is required", "multi_tensor.sgd " ONE_STEP "lr=1 momentum=0.5");
    CHECK_REFUSED(KILN_INVALID, "beta2 is 1.5", "multi_tensor.adam " ONE_STEP FRESH_ADAM "lr=1 beta2=1.5");
    CHECK_REFUSED(KILN_INVALID, "step is 0", "multi_tensor.adam " ONE_STEP FRESH_ADAM "lr=1 step=0");
    CHECK_REFUSED(KILN_INVALID, "norm_type is 1",
                  "multi_tensor.novograd " ONE_STEP "exp_avg={f32[2],f32[0]} norms=f32[2] lr=1 norm_type=1");
}

const test multi_tensor_tests[] = {DEVICE_TEST(flags_only_what_is_not_finite),
                                   DEVICE_TEST(rounds_halves_to_nearest_even),
                                   DEVICE_TEST(pairs_elements_by_index),
                                   DEVICE_TEST(measures_each_tensor_and_all),
                                   DEVICE_TEST(adam_starts_with_a_step_of_lr),
                                   DEVICE_TEST(lamb_steps_by_lr_times_the_norm),
                                   DEVICE_TEST(flattens_every_dtype_bit_for_bit),
                                   DEVICE_TEST(refuses_what_does_not_fit),
                                   {0}};
