/* Values that follow from the definition, on each device. */
#include "harness.h"

#include <kiln/half.h>
#include <math.h>

static const char *const layouts[] = {"", ":order(0,2,1)"};

/* Every row of the tensor holds these values. */
#define CHECK_ROWS(result, name, ...)                                                                        \
    check_rows(result, name, (const double[]){__VA_ARGS__}, COUNT_OF(((const double[]){__VA_ARGS__})))

static void check_rows(const instance *result, const char *name, const double *row, int32_t length) {
    const double *values = values_named(result, name);
    const int64_t count = kiln_elements(tensor_named(result, name));
    REQUIRE(count > 0 && count % length == 0);
    for (int64_t i = 0; i < count; i++)
        if (!CHECK_NEAR(values[i], row[i % length], 0))
            return;
}

static void takes_odd_strides_and_an_unaligned_base(void) {
    for (int dim = 5; dim <= 8; dim += 3)
        CHECK_ROWS(run_case("conv1d.forward x=f16[2,%d,5]:strides(95,1,19):offset(1):values(1) "
                            "weight=f16[%d,4]:values(1)",
                            dim, dim),
                   "out", 1, 2, 3, 4, 4);
}

static void keeps_sequences_apart_in_both_layouts(void) {
    for (int i = 0; i < COUNT_OF(layouts); i++)
        CHECK_ROWS(run_case("conv1d.forward x=f32[1,8,5]%s:values(1,2,3,4,5) weight=f32[8,4]:values(1) "
                            "seq_idx=i32[1,5]:values(0,0,1,1,1)",
                            layouts[i]),
                   "out", 1, 3, 3, 7, 12);
}

static void padding_gives_and_takes_nothing(void) {
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        text inputs = TEXT_OF(256);
        text_add(&inputs,
                 "x=f32[1,8,5]%s:values(1,2,nan,4,5) weight=f32[8,4]:values(1) bias=f32[8]:values(1) "
                 "seq_idx=i32[1,5]:values(0,0,-1,1,1)",
                 layouts[i]);
        CHECK_ROWS(run_case("conv1d.forward %s", inputs.start), "out", 2, 4, 0, 5, 10);
        const instance *result = run_case(
            "conv1d.backward %s dout=f32[1,8,5]%s:values(1,1,nan,1,1) dbias=auto", inputs.start, layouts[i]);
        CHECK_ROWS(result, "dx", 2, 1, 0, 2, 1);
        CHECK_ROWS(result, "dweight", 0, 0, 5, 12);
        CHECK_ROWS(result, "dbias", 4);
    }
}

static void initial_states_feed_the_first_sequence_alone(void) {
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        text inputs = TEXT_OF(256);
        text_add(&inputs,
                 "x=f32[1,8,3]%s:values(1,2,3) weight=f32[8,4]:values(1) "
                 "initial_states=f32[1,8,3]:values(10,20,30) seq_idx=i32[1,3]:values(3,5,5)",
                 layouts[i]);
        CHECK_ROWS(run_case("conv1d.forward %s", inputs.start), "out", 61, 2, 5);
        CHECK_ROWS(
            run_case("conv1d.backward %s dout=f32[1,8,3]:values(7,1,1) dinitial_states=auto", inputs.start),
            "dinitial_states", 7, 7, 7);
    }
}

static void a_short_input_passes_states_and_their_gradients_through(void) {
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        text inputs = TEXT_OF(256);
        text_add(&inputs,
                 "x=f32[2,8,2]%s:values(4,5) weight=f32[8,4]:values(1,2,3,4) "
                 "initial_states=f32[2,8,3]:values(1,2,3)",
                 layouts[i]);
        const instance *result = run_case("conv1d.forward %s final_states=auto", inputs.start);
        CHECK_ROWS(result, "out", 30, 40);
        CHECK_ROWS(result, "final_states", 3, 4, 5);
        result = run_case("conv1d.backward %s dout=f32[2,8,2]%s:values(1,10) "
                          "dfinal_states=f32[2,8,3]:values(100,200,300) dinitial_states=auto",
                          inputs.start, layouts[i]);
        CHECK_ROWS(result, "dinitial_states", 1, 12, 123);
        CHECK_ROWS(result, "dx", 234, 340);
        CHECK_ROWS(result, "dweight", 42, 64, 86, 108);
    }
}

static void silu_and_its_slope_are_right(void) {
    const char *inputs = "x=f32[1,1,5]:values(-200,-1,0,2,200) weight=f32[1,2]:values(0,1) silu=true";
    CHECK_VALUES(run_case("conv1d.forward %s", inputs), "out", 5e-7, 0, -0.2689414214, 0, 1.7615941560, 200);
    CHECK_VALUES(run_case("conv1d.backward %s dout=f32[1,1,5]:values(1)", inputs), "dx", 5e-7, 0,
                 0.0723294881, 0.5, 1.0907842488, 1);
}

/* Only the newest tap reads the last step, even where a kernel works in pieces that end beyond it. */
static void a_nan_in_the_last_step_reaches_one_tap(void) {
    for (int dim = 2; dim <= 128; dim *= 64)
        for (int i = 0; i < 2 * COUNT_OF(layouts); i++)
            CHECK_ROWS(
                run_case("conv1d.backward x=f32[1,%d,17]%s:values(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,nan) "
                         "dout=f32[1,%d,17]%s:values(1) weight=f32[%d,3]",
                         dim, layouts[i % 2], dim, layouts[i / 2], dim),
                "dweight", 15, 16, NAN);
}

static void an_empty_batch_has_zero_gradients(void) {
    const instance *result =
        run_case("conv1d.backward x=f32[0,8,5] weight=f32[8,4] dout=f32[0,8,5] dbias=auto");
    CHECK_ROWS(result, "dweight", 0);
    CHECK_ROWS(result, "dbias", 0);
}

#define ONE_STEP "conv1d.update x=f32[1,8,1]:values(5) weight=f32[8,4]:values(1) "

static void update_shifts_a_state_or_turns_a_ring(void) {
    const instance *result = run_case(ONE_STEP "state=f32[1,8,4]:values(1,2,3,4)");
    CHECK_ROWS(result, "out", 14);
    CHECK_ROWS(result, "state", 2, 3, 4, 5);
    result = run_case(ONE_STEP "state=f32[1,8,4]:values(1,2,3,4) cache_seqlens=i32[1]:values(6)");
    CHECK_ROWS(result, "out", 12);
    CHECK_ROWS(result, "state", 1, 2, 5, 4);
    result = run_case("conv1d.update x=f32[1,8,2]:values(5,6) out=@x weight=f32[8,4]:values(1) "
                      "state=f32[1,8,4]:values(1,2,3,4)");
    CHECK_ROWS(result, "x", 14, 18);
    CHECK_ROWS(result, "state", 3, 4, 5, 6);
}

static void an_index_outside_the_pool_is_padding(void) {
    const int indices[] = {-1, 2, INT32_MAX, INT32_MIN};
    for (int i = 0; i < COUNT_OF(indices); i++) {
        const instance *result =
            run_case(ONE_STEP "state=f32[2,8,4]:values(1,2,3,4) state_indices=i32[1]:values(%d)", indices[i]);
        CHECK_ROWS(result, "out", 0);
        CHECK_ROWS(result, "state", 1, 2, 3, 4);
    }
}

static void varlen_states_are_padded_tails(void) {
    CHECK_VALUES(
        run_case("conv1d.varlen_states x=f16[6,1]:ramp(1,1) cu_seqlens=i64[4]:values(0,2,2,6) state_len=3"),
        "states", 0, 0, 1, 2, 0, 0, 0, 4, 5, 6);
}

static void refuses_what_it_cannot_do(void) {
    CHECK_REFUSED(KILN_INVALID, "must be 2 to 8", "conv1d.forward x=f32[1,8,5] weight=f32[8,9]");
    CHECK_REFUSED(KILN_INVALID, "must be 2 to 8", "conv1d.forward x=f32[1,8,5] weight=f32[8,1]");
    CHECK_REFUSED(KILN_INVALID, "x gives dim = 8", "conv1d.forward x=f32[1,8,5] weight=f32[7,4]");
    CHECK_REFUSED(KILN_INVALID, "seq_idx cannot be used with final_states",
                  "conv1d.forward x=f32[1,8,5] weight=f32[8,4] seq_idx=i32[1,5] final_states=f32[1,8,3]");
    CHECK_REFUSED(KILN_INVALID, "state_len is -1",
                  "conv1d.varlen_states x=f32[5,2] cu_seqlens=i64[2] state_len=-1");
    CHECK_REFUSED(KILN_INVALID, "width 4 needs 3", ONE_STEP "state=f32[1,8,2]");
    CHECK_REFUSED(KILN_INVALID, "no state_indices", ONE_STEP "state=f32[2,8,4]");
    CHECK_REFUSED(KILN_UNSUPPORTED, "at most 2,000,000,000",
                  "conv1d.forward x=f32[3,1,1000000000]:strides(0,0,0) weight=f32[1,4]");
}

/* ---- Offsets past 32 bits ---- */

static void release_on_test_device(void *memory) {
    api->release(shared_engine().runtime, test_device, memory);
}

/* Three rows of 8 x 4, 2^31 elements apart. Row i holds i + 1, and the output follows it. */
static void check_far_rows(kiln_f16 *memory, const int64_t *strides) {
    kiln_runtime *runtime = shared_engine().runtime;
    const int64_t shape[] = {3, 8, 4};
    kiln_f16 values[32];
    for (int64_t row = 0; row < 3; row++) {
        for (int i = 0; i < 32; i++)
            values[i] = kiln_to_f16((double)row + 1);
        REQUIRE_OK(api->copy(runtime, test_device, NULL, memory + row * strides[0], values, sizeof values));
    }
    const kiln_tensor x = {memory, test_device, 3, KILN_F16, shape, strides, 0},
                      out = {memory + 32, test_device, 3, KILN_F16, shape, strides, 0};
    instance *call =
        place_case(shared_engine(), test_device, "conv1d.forward x=f16[3,8,4] weight=f16[8,4]:values(1)");
    call->args[0] = kiln_one(&x);
    call->args[kiln_param_named(call->sample->schema, "out", 3)] = kiln_one(&out);
    REQUIRE_OK(api->call(call->sample->op, call->args, call->sample->param_count, NULL));
    REQUIRE_OK(api->copy(runtime, test_device, NULL, values, memory + 32 + 2 * strides[0], sizeof values));
    for (int64_t i = 0; i < 32; i++)
        CHECK_NEAR(kiln_from_f16(values[i / 4 * strides[1] + i % 4 * strides[2]]), 3.0 * (double)(i % 4 + 1),
                   0);
}

static void reaches_past_32_bits(void) {
    const int64_t apart = (int64_t)1 << 31;
    void *memory;
    if (api->allocate(shared_engine().runtime, test_device, (uint64_t)(2 * apart + 64) * sizeof(kiln_f16),
                      &memory)) {
        test_skip("it needs 8 GB of addresses");
        return;
    }
    test_defer(release_on_test_device, memory);
    check_far_rows(memory, (const int64_t[]){apart, 4, 1});
    check_far_rows(memory, (const int64_t[]){apart, 1, 8});
}

/* ---- The GPU alone ---- */

static void check_same(const instance *first, const instance *second, const char *name) {
    const int64_t count = kiln_elements(tensor_named(first, name));
    if (memcmp(values_named(first, name), values_named(second, name), (size_t)count * sizeof(double)) != 0)
        FAIL_TEST("%s differs", name);
}

static void backward_repeats_bit_for_bit(void) {
    const struct {
        int batch, length, x, dout;
    } kinds[] = {{8, 4096, 0, 0}, {8, 4096, 1, 1}, {8, 4096, 1, 0}, {512, 61, 0, 0}};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        const int batch = is_emulated() ? 2 : kinds[i].batch, length = kinds[i].length;
        const instance *first = NULL;
        for (int pass = 0; pass < (is_emulated() ? 2 : 20); pass++) {
            const instance *result =
                run_case("conv1d.backward x=bf16[%d,64,%d]%s weight=f32[64,4] "
                         "bias=f32[64] silu=true dout=bf16[%d,64,%d]%s dbias=auto",
                         batch, length, layouts[kinds[i].x], batch, length, layouts[kinds[i].dout]);
            first = first ? first : result;
            check_same(first, result, "dweight");
            check_same(first, result, "dbias");
            CHECK(memcmp(tensor_named(first, "dx")->data, tensor_named(result, "dx")->data,
                         (size_t)batch * 64 * (size_t)length * 2) == 0);
        }
    }
}

static void all_layouts_give_the_same_bits(void) {
    for (int length = 61; length <= 301; length += 240) {
        const instance *forward[4], *backward[4];
        for (int i = 0; i < 4; i++) {
            text inputs = TEXT_OF(256);
            text_add(&inputs, "x=f32[2,40,%d]%s:ramp(-2,0.00031) weight=f32[40,4]:ramp(-1,0.023) silu=true",
                     length, layouts[i % 2]);
            forward[i] = run_case("conv1d.forward %s", inputs.start);
            backward[i] = run_case("conv1d.backward %s dout=f32[2,40,%d]%s:values(0.3,-1.7,0.9)",
                                   inputs.start, length, layouts[i / 2]);
            check_same(forward[0], forward[i], "out");
            check_same(backward[0], backward[i], "dx");
        }
    }
}

const test conv1d_tests[] = {DEVICE_TEST(takes_odd_strides_and_an_unaligned_base),
                             DEVICE_TEST(keeps_sequences_apart_in_both_layouts),
                             DEVICE_TEST(padding_gives_and_takes_nothing),
                             DEVICE_TEST(initial_states_feed_the_first_sequence_alone),
                             DEVICE_TEST(a_short_input_passes_states_and_their_gradients_through),
                             DEVICE_TEST(silu_and_its_slope_are_right),
                             DEVICE_TEST(a_nan_in_the_last_step_reaches_one_tap),
                             DEVICE_TEST(an_empty_batch_has_zero_gradients),
                             DEVICE_TEST(update_shifts_a_state_or_turns_a_ring),
                             DEVICE_TEST(an_index_outside_the_pool_is_padding),
                             DEVICE_TEST(varlen_states_are_padded_tails),
                             TEST(refuses_what_it_cannot_do),
                             DEVICE_TEST(reaches_past_32_bits),
                             GPU_TEST(backward_repeats_bit_for_bit),
                             GPU_TEST(all_layouts_give_the_same_bits),
                             {0}};
