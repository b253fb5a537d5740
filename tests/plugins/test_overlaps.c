/* Ops on lists refuse a written tensor that shares memory with any other, and take every other arrangement.
 */
#include "harness.h"
#include "rng.h"

enum { BUFFER_BYTES = 1024, MAX_ITEMS = 3, TRIALS = 20000 };

static kiln_status call(const char *name, const kiln_value *args, int32_t count) {
    kiln_op *op;
    REQUIRE_OK(api->find_op(shared_engine().runtime, name, &op));
    return api->call(op, args, count, NULL);
}

static kiln_status copy(const kiln_tensor *x, const kiln_tensor *out, uint32_t count) {
    return call("multi_tensor.copy", (kiln_value[]){kiln_list(x, count), kiln_list(out, count)}, 2);
}

static kiln_tensor floats(float *first, int64_t length, int64_t stride) {
    int64_t *sizes = test_memory(2 * sizeof *sizes);
    sizes[0] = length;
    sizes[1] = stride;
    return (kiln_tensor){first, CPU_DEVICE, 1, KILN_F32, sizes, sizes + 1, 0};
}

#define PAIR(...) ((kiln_tensor[]){__VA_ARGS__})

static void names_both_tensors_and_writes_nothing(void) {
    float memory[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    const kiln_tensor a = floats(memory, 3, 1), b = floats(memory + 3, 3, 1), c = floats(memory + 6, 3, 1);
    const kiln_tensor d = floats(memory + 9, 3, 1), shifted = floats(memory + 4, 3, 1);
    CHECK_FAILS(copy(PAIR(a, b), PAIR(d, shifted), 2), KILN_INVALID,
                "out[1] is written, so it must not overlap x[1]");
    CHECK_FAILS(copy(PAIR(a, b), PAIR(c, a), 2), KILN_INVALID,
                "out[1] is written, so it must not overlap x[0]");
    CHECK_FAILS(copy(PAIR(a, b), PAIR(c, c), 2), KILN_INVALID, "overlap out[0]. List each tensor once");
    CHECK_FAILS(copy(PAIR(a, a), PAIR(a, c), 2), KILN_INVALID,
                "out[0] is written, so it must not overlap x[1]");
    const kiln_tensor factor = floats(memory + 7, 1, 1);
    const kiln_value args[] = {
        kiln_list(PAIR(a, b), 2), kiln_one(&factor), kiln_none(), kiln_none(), kiln_none(), kiln_none(),
        kiln_list(PAIR(c, d), 2)};
    CHECK_FAILS(call("multi_tensor.l2norm", args, COUNT_OF(args)), KILN_INVALID,
                "norm is written, so it must not overlap out[0]");
    for (int i = 0; i < 12; i++)
        CHECK(memory[i] == (float)i + 1);
}

static void checks_a_repeated_call_as_the_first(void) {
    float memory[16] = {0};
    const kiln_tensor evens = floats(memory, 3, 2), odds = floats(memory + 1, 3, 2);
    kiln_tensor moved = odds;
    moved.byte_offset = sizeof(float);
    for (int round = 0; round < 2; round++) {
        REQUIRE_OK(copy(&evens, &odds, 1));
        CHECK_FAILS(copy(&evens, &moved, 1), KILN_INVALID, "must not overlap");
        CHECK_FAILS(copy(&evens, PAIR(floats(memory + 1, 3, 3)), 1), KILN_INVALID, "must not overlap");
        REQUIRE_OK(copy(PAIR(floats(memory, 2, 4)), PAIR(floats(memory + 2, 2, 3)), 1));
        CHECK_FAILS(copy(PAIR(floats(memory, 3, 4)), PAIR(floats(memory + 2, 3, 3)), 1), KILN_INVALID,
                    "must not overlap");
    }
}

static void refuses_one_gradient_for_two_layers(void) {
    instance *placed =
        place_case(shared_engine(), CPU_DEVICE,
                   "dense.mlp_backward x=f32[2,3] weights={f32[3,3]*2} activation=0 out=f32[2,3] "
                   "hidden=f32[6] dout=f32[2,3] dweights=auto");
    const int32_t param = kiln_param_named(placed->sample->schema, "dweights", strlen("dweights"));
    const kiln_tensor tied[] = {*placed->args[param].as.tensor, *placed->args[param].as.tensor};
    placed->args[param] = kiln_list(tied, 2);
    CHECK_FAILS(call("dense.mlp_backward", placed->args, placed->sample->param_count), KILN_INVALID,
                "dweights[1] is written, so it must not overlap dweights[0]");
}

/* More pairs of columns than a call will compare, and one input that repeats as often. */
static void takes_many_columns_and_still_sees_a_repeat(void) {
    enum { COLUMNS = 600, ROWS = 3 };
    float *matrix = test_memory(sizeof(float) * ROWS * COLUMNS), source[ROWS] = {1, 2, 3};
    kiln_tensor *x = test_memory(COLUMNS * sizeof *x), *out = test_memory(COLUMNS * sizeof *out);
    for (int i = 0; i < COLUMNS; i++) {
        x[i] = floats(source, ROWS, 1);
        out[i] = floats(matrix + i, ROWS, COLUMNS);
    }
    REQUIRE_OK(copy(x, out, COLUMNS));
    for (int i = 0; i < ROWS * COLUMNS; i++)
        CHECK(matrix[i] == source[i / COLUMNS]);
    out[COLUMNS - 1] = out[0];
    CHECK_FAILS(copy(x, out, COLUMNS), KILN_INVALID, "List each tensor once");
}

static void tells_long_interleaved_views_apart(void) {
    enum { LENGTH = 50000 };
    float *memory = test_memory(sizeof(float) * (6 * LENGTH + 8));
    REQUIRE_OK(copy(PAIR(floats(memory, LENGTH, 4)), PAIR(floats(memory + 1, LENGTH, 6)), 1));
    CHECK_FAILS(copy(PAIR(floats(memory, LENGTH, 4)), PAIR(floats(memory + 2, LENGTH, 6)), 1), KILN_INVALID,
                "must not overlap");
}

/* Anywhere in the buffer, with its axes in either order and direction, and no element twice. */
static kiln_tensor random_view(uint64_t *rng, char *buffer, kiln_layout *layout) {
    const int64_t size = kiln_dtype_bytes(layout->dtype), inner = rng_below(rng, 2);
    int64_t *strides = layout->strides, start = rng_below(rng, (int)(320 / size));
    strides[inner] = 1 + rng_below(rng, 4);
    strides[!inner] = strides[inner] * layout->shape[inner] + rng_below(rng, 7);
    for (int axis = 0; axis < 2; axis++) {
        if (layout->shape[axis] && !rng_below(rng, 4)) {
            start += (layout->shape[axis] - 1) * strides[axis];
            strides[axis] = -strides[axis];
        }
    }
    return kiln_view(layout, CPU_DEVICE, buffer + start * size);
}

static void count_bytes(const kiln_tensor *tensor, const char *buffer, uint8_t *counts) {
    const int64_t size = kiln_dtype_bytes(tensor->dtype), start = (const char *)kiln_data(tensor) - buffer;
    for (int64_t i = 0; i < kiln_elements(tensor) * size; i++)
        counts[start + kiln_offset(tensor, i / size) * size + i % size]++;
}

static void agrees_with_counting_the_bytes(void) {
    static const kiln_dtype dtypes[] = {KILN_U8, KILN_F16, KILN_F32, KILN_F64};
    char *buffer = test_memory(BUFFER_BYTES);
    int refusals = 0;
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        uint64_t rng = seed;
        uint8_t reads[BUFFER_BYTES] = {0}, writes[BUFFER_BYTES] = {0};
        kiln_layout layouts[MAX_ITEMS][2];
        kiln_tensor x[MAX_ITEMS], out[MAX_ITEMS];
        const uint32_t count = 1 + (uint32_t)rng_below(&rng, MAX_ITEMS);
        for (uint32_t i = 0; i < count; i++) {
            layouts[i][0] = (kiln_layout){dtypes[rng_below(&rng, 4)], 2, {0}, {0}};
            layouts[i][0].shape[0] = rng_below(&rng, 4);
            layouts[i][0].shape[1] = 1 + rng_below(&rng, 4);
            layouts[i][1] = layouts[i][0];
            x[i] = random_view(&rng, buffer, &layouts[i][0]);
            out[i] = rng_below(&rng, 4) ? random_view(&rng, buffer, &layouts[i][1]) : x[i];
            count_bytes(&out[i], buffer, writes);
            bool is_in_place = true;
            for (int64_t at = 0; at < kiln_elements(&x[i]); at++)
                is_in_place &= x[i].data == out[i].data && kiln_offset(&x[i], at) == kiln_offset(&out[i], at);
            if (!is_in_place)
                count_bytes(&x[i], buffer, reads);
        }
        bool overlaps = false;
        for (int i = 0; i < BUFFER_BYTES; i++)
            overlaps |= writes[i] && writes[i] + reads[i] > 1;
        refusals += overlaps;
        if (copy(x, out, count) != (overlaps ? KILN_INVALID : KILN_OK))
            FAIL_TEST("seed %d: %s", (int)seed, overlaps ? "an overlap was missed" : api->error());
    }
    CHECK(refusals > TRIALS / 10 && refusals < TRIALS * 9 / 10);
}

const test overlaps_tests[] = {TEST(names_both_tensors_and_writes_nothing),
                               TEST(checks_a_repeated_call_as_the_first),
                               TEST(refuses_one_gradient_for_two_layers),
                               TEST(takes_many_columns_and_still_sees_a_repeat),
                               TEST(tells_long_interleaved_views_apart),
                               TEST(agrees_with_counting_the_bytes),
                               {0}};
