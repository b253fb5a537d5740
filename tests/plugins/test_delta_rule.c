/* Values that follow from the definition. Most tests vary one base case: q = k = (1, 0, ...), v = 1,
 * beta = 0.5, g = -ln 2 and scale = 1, with the sum of `out` as the loss. */
#include "harness.h"

#include <kiln/elements.h>

#include <math.h>

#define FORWARD "delta_rule.forward "
#define BACKWARD "delta_rule.backward "
#define RECURRENT "delta_rule.recurrent "
#define LN_HALF "-0.6931471805599453"

/* The base case at any length, with heads of one channel. */
#define UNIT_KEYS(length) "q=f16[1," length ",1,1]:values(1) k=f16[1," length ",1,1]:values(1) scale=1 "
#define GATES(length, g, beta)                                                                               \
    "g=f32[1," length ",1]:values(" g ") beta=f32[1," length ",1]:values(" beta ") "
#define BASE(length, g) UNIT_KEYS(length) "v=f16[1," length ",1,1]:values(1) " GATES(length, g, "0.5")
#define SUM_LOSS(length) "dout=f16[1," length ",1,1]:values(1) dg=auto dbeta=auto "

static const double TOLERANCE = 1e-3;
static const char *const forward_ops[] = {FORWARD, RECURRENT};
static const double base_out[] = {0.5, 0.625, 0.65625}, base_dv[] = {0.65625, 0.625, 0.5},
                    base_dk[] = {0.65625, 0.3125, 0.1875}, base_dg[] = {0, 0.15625, 0.15625},
                    base_dbeta[] = {1.3125, 0.9375, 0.6875};

/* Element i should be factor * pattern[i / run % period]. */
static void check_repeats(const instance *result, const char *name, const double *pattern, int64_t period,
                          int64_t run, double factor) {
    const double *values = values_named(result, name);
    const int64_t count = kiln_elements(tensor_named(result, name));
    REQUIRE(count > 0);
    for (int64_t i = 0; i < count; i++)
        if (!check_near(HERE, name, values[i] / factor, pattern[i / run % period], TOLERANCE))
            return;
}

static void check_constant(const instance *result, const char *name, double value) {
    check_repeats(result, name, &value, 1, 1, 1);
}

static void check_base_gradients(const instance *result, int64_t heads) {
    check_repeats(result, "dq", base_out, 3, heads, 1);
    check_repeats(result, "dk", base_dk, 3, heads, 1);
    check_repeats(result, "dv", base_dv, 3, heads, 1);
    check_repeats(result, "dg", base_dg, 3, heads, 1);
    check_repeats(result, "dbeta", base_dbeta, 3, heads, 1);
}

static void gives_the_base_case(void) {
    for (int32_t op = 0; op < 2; op++)
        check_repeats(run_case("%s" BASE("3", LN_HALF), forward_ops[op]), "out", base_out, 3, 1, 1);
    check_base_gradients(run_case(BACKWARD BASE("3", LN_HALF) SUM_LOSS("3")), 1);
}

static void forgets_all_under_a_huge_decay(void) {
    static const char *const gates[] = {"-200", "-1e30", "-inf"};
    for (int32_t i = 0; i < COUNT_OF(gates); i++) {
        for (int32_t op = 0; op < 2; op++)
            check_constant(run_case("%s" BASE("65", "%s"), forward_ops[op], gates[i]), "out", 0.5);
        const instance *result = run_case(BACKWARD BASE("65", "%s") SUM_LOSS("65"), gates[i]);
        check_constant(result, "dv", 0.5);
        check_constant(result, "dbeta", 1);
        check_constant(result, "dg", 0);
    }
}

static void keeps_small_decays_after_a_huge_one(void) {
    check_repeats(run_case(FORWARD BASE("66", "-1e9," LN_HALF "," LN_HALF)), "out", base_out, 3, 1, 1);
}

static void keeps_all_history_without_decay(void) {
    for (int32_t op = 0; op < 2; op++) {
        const double *out = values_named(run_case("%s" BASE("130", "0"), forward_ops[op]), "out");
        for (int32_t t = 0; t < 130; t++)
            CHECK_NEAR(out[t], 1 - ldexp(1, -t - 1), TOLERANCE);
    }
}

static void inverts_the_triangle_of_equal_keys(void) {
    const double *out = values_named(
        run_case(FORWARD UNIT_KEYS("64") "v=f16[1,64,1,1]:ramp(0,1) " GATES("64", "0", "1")), "out");
    for (int32_t t = 0; t < 64; t++)
        CHECK_NEAR(out[t], t, TOLERANCE);
    check_repeats(run_case(FORWARD UNIT_KEYS("64") "v=f16[1,64,1,1]:values(1) " GATES("64", "0", "2")), "out",
                  (const double[]){2, 0}, 2, 1, 1);
}

#define TEN_ZEROS ",0,0,0,0,0,0,0,0,0,0"
#define KEY_OF_40(second) "1," second ",0,0,0,0,0,0,0,0" TEN_ZEROS TEN_ZEROS TEN_ZEROS

#define ZEROS_OF_40 TEN_ZEROS TEN_ZEROS TEN_ZEROS TEN_ZEROS

/* The keys' products with dfinal_state are 513 and 512, which bf16 cannot tell apart. A third key, of zeros,
 * leaves the work to the sweep. */
static void keeps_the_difference_of_near_equal_keys(void) {
    const instance *result = run_case(
        BACKWARD
        "q=bf16[1,3,1,40] k=bf16[1,3,1,40]:values(%s,%s%s) v=bf16[1,3,2,8] dout=bf16[1,3,2,8]:values(0) "
        "dfinal_state=f32[1,2,40,8]:values(512)",
        KEY_OF_40("0.001953125"), KEY_OF_40("0"), ZEROS_OF_40);
    check_repeats(result, "dv", (const double[]){1, 512, 0}, 3, 16, 1);
}

/* Every third token forgets all, and starts the base case again. */
#define SCALED                                                                                               \
    "q=f16[1,66,1,1]:values(%g) k=f16[1,66,1,1]:values(%g) v=f16[1,66,1,1]:values(%g) l2norm=true " GATES(   \
        "66", "-1e9," LN_HALF "," LN_HALF, "0.5")

/* v / |k|, dout / |q| and dout v are each too large for f16 in the first case, and too small in the second.
 */
static void normalizes_f16_of_any_size(void) {
    static const double norms[] = {0.0625, 16384}, sizes[] = {16384, 1.0 / 4096};
    for (int32_t i = 0; i < COUNT_OF(norms); i++) {
        const double norm = norms[i], size = sizes[i];
        check_repeats(run_case(FORWARD SCALED, norm, norm, size), "out", base_out, 3, 1, size);
        const instance *result = run_case(BACKWARD SCALED "dout=f16[1,66,1,1]:values(%g) dg=auto dbeta=auto",
                                          norm, norm, size, size);
        check_repeats(result, "dv", base_dv, 3, 1, size);
        check_repeats(result, "dg", base_dg, 3, 1, size * size);
        check_repeats(result, "dbeta", base_dbeta, 3, 1, size * size);
    }
}

#define COPIES                                                                                               \
    "q=f16[%s,1]:values(1) k=f16[%s,1]:values(1) v=f16[%s,1]:values(1) g=f32[%s]:values(" LN_HALF ") "       \
    "beta=f32[%s]:values(0.5) cu_seqlens=i32[%d]:ramp(0,3) "

/* There are more than a grid's y or z could count, except in the emulator, which has no time for them. */
static void takes_many_packed_copies(void) {
    const int32_t heads = is_emulated() ? 2 : 32, bounds = is_emulated() ? 13 : 2051;
    const char *axes = is_emulated() ? "1,36,2" : "1,6150,32";
    for (int32_t op = 0; op < 2; op++)
        check_repeats(run_case("%s" COPIES, forward_ops[op], axes, axes, axes, axes, axes, bounds), "out",
                      base_out, 3, heads, 1);
    check_base_gradients(run_case(BACKWARD COPIES "dout=f16[%s,1]:values(1) dg=auto dbeta=auto", axes, axes,
                                  axes, axes, axes, bounds, axes),
                         heads);
}

/* Keys of 256 equal channels have a length of 1, like those of the base case. */
#define WIDE_HEADS                                                                                           \
    "q=%s[1,3,1,256]:values(0.0625) k=%s[1,3,1,256]:values(0.0625) v=%s[1,3,1,512]:values(1) "               \
    "scale=1 " GATES("3", LN_HALF, "0.5")

static void fits_the_widest_heads_in_64_kb(void) {
    const engine turing = fresh_engine((const kiln_setting[]){{"kiln", "shared_memory", "64"}, {0}});
    static const char *const dtypes[] = {"f16", "f32"};
    for (int32_t i = 0; i < COUNT_OF(dtypes); i++) {
        const char *dtype = dtypes[i];
        for (int32_t op = 0; op < 2; op++)
            check_repeats(
                run_case_on(turing, test_device, NULL, "%s" WIDE_HEADS, forward_ops[op], dtype, dtype, dtype),
                "out", base_out, 3, 512, 1);
        const instance *result = run_case_on(
            turing, test_device, NULL, BACKWARD WIDE_HEADS "dout=%s[1,3,1,512]:values(1) dg=auto dbeta=auto",
            dtype, dtype, dtype, dtype);
        check_repeats(result, "dv", base_dv, 3, 512, 1);
        check_repeats(result, "dk", base_dk, 3, 256, 512 / 16.0);
        check_repeats(result, "dbeta", base_dbeta, 3, 1, 512);
    }
}

#define EMPTY_SEQUENCES                                                                                      \
    BASE("3", LN_HALF) "cu_seqlens=i64[4]:values(0,0,3,3) initial_state=f32[3,1,1,1]:values(7,0,9) "

static void passes_the_state_through_an_empty_sequence(void) {
    for (int32_t op = 0; op < 2; op++) {
        const instance *result = run_case("%s" EMPTY_SEQUENCES "final_state=auto", forward_ops[op]);
        check_repeats(result, "out", base_out, 3, 1, 1);
        CHECK_VALUES(result, "final_state", TOLERANCE, 7, 0.65625, 9);
    }
    const instance *result = run_case(
        BACKWARD EMPTY_SEQUENCES SUM_LOSS("3") "dfinal_state=f32[3,1,1,1]:values(2,0,4) dinitial_state=auto");
    check_base_gradients(result, 1);
    CHECK_VALUES(result, "dinitial_state", TOLERANCE, 2, 0.328125, 4);
}

static void gives_zeros_for_tokens_in_no_sequence(void) {
    static const char *const names[] = {"dq", "dk", "dv", "dg", "dbeta", "out"};
    for (int32_t start = 0; start <= 5; start += 5) {
        const instance *forward =
            run_case(FORWARD BASE("128", LN_HALF) "cu_seqlens=i32[2]:values(%d,64)", start);
        const instance *backward =
            run_case(BACKWARD BASE("128", LN_HALF) SUM_LOSS("128") "cu_seqlens=i32[2]:values(%d,64)", start);
        for (int32_t i = 0; i < COUNT_OF(names); i++) {
            const double *values = values_named(i < 5 ? backward : forward, names[i]);
            for (int32_t t = 0; t < 128; t++)
                CHECK(t == start || (values[t] == 0) == (t < start || t >= 64));
        }
    }
}

static void keeps_a_nan_in_its_own_sequence(void) {
    const instance *result = run_case(FORWARD UNIT_KEYS("40") "v=f16[1,40,1,1]:values(1,1,1,nan) " GATES(
        "40", LN_HALF, "0.5") "cu_seqlens=i32[4]:values(0,3,4,7)");
    for (int32_t t = 0; t < 7; t++)
        CHECK_NEAR(values_named(result, "out")[t], t == 3 ? (double)NAN : base_out[t % 4], TOLERANCE);
}

/* softplus(0) is ln 2, and 2 sigmoid(-ln 3) is 0.5. */
static void fuses_the_norms_and_gates(void) {
    for (int32_t op = 0; op < 2; op++)
        check_repeats(
            run_case("%sq=f16[1,3,1,4]:values(3) k=f16[1,3,1,4]:values(7) v=f16[1,3,1,1]:values(2) "
                     "l2norm=true a_log=f32[1]:values(0) dt_bias=f32[1]:values(-5) beta_sigmoid=true "
                     "beta_scale=2 " GATES("3", "5", "-1.0986122886681098"),
                     forward_ops[op]),
            "out", base_out, 3, 1, 1);
}

static void decays_rows_and_columns_apart(void) {
    const instance *result = run_case(
        RECURRENT "q=f32[1,1,1,2]:values(1) k=f32[1,1,1,2]:values(1,0) v=f32[1,1,1,2]:values(10) scale=1 "
                  "beta=f32[1,1,1,2]:values(0,0.5) gk=f32[1,1,1,2]:values(0," LN_HALF
                  ") gv=f32[1,1,1,2]:values(" LN_HALF
                  ",0) initial_state=f32[1,1,2,2]:values(8) final_state=@initial_state");
    CHECK_VALUES(result, "final_state", 1e-6, 4, 9, 2, 4);
    CHECK_VALUES(result, "out", 1e-6, 6, 13);
}

#define EVERY_OPTION                                                                                         \
    "q=f32[1,70,1,3] k=f32[1,70,1,3] v=f32[1,70,2,2] g=f32[1,70,2] beta=f32[1,70,2] l2norm=true "            \
    "initial_state=f32[2,2,2,3] state_v_first=true cu_seqlens=i32[3]:values(0,2,70) beta_sigmoid=true "      \
    "beta_scale=2 a_log=f32[2]:values(-2,-3) dt_bias=f32[2] "

static double dot_named(const instance *one, const char *name, const instance *other,
                        const char *other_name) {
    const kiln_tensor *a = tensor_named(one, name), *b = tensor_named(other, other_name);
    double sum = 0;
    for (int64_t i = 0; i < kiln_elements(a); i++)
        sum += kiln_get(a, i) * kiln_get(b, i);
    return sum;
}

static double loss_of(const instance *forward, const instance *backward) {
    REQUIRE_OK(api->call(forward->sample->op, forward->args, forward->sample->param_count, NULL));
    return dot_named(forward, "out", backward, "dout") +
           dot_named(forward, "final_state", backward, "dfinal_state");
}

static void has_the_gradients_of_central_differences(void) {
    static const char *const names[] = {"dq",     "dk",      "dv", "dg", "dbeta", "dinitial_state",
                                        "da_log", "ddt_bias"};
    const double step = 1.0 / 256;
    const instance *forward =
        place_case(shared_engine(), test_device, FORWARD EVERY_OPTION "final_state=auto");
    const instance *backward =
        run_case(BACKWARD EVERY_OPTION "dout=f32[1,70,2,2] dfinal_state=f32[2,2,2,3] dg=auto dbeta=auto "
                                       "dinitial_state=auto da_log=auto ddt_bias=auto");
    for (int32_t n = 0; n < COUNT_OF(names); n++) {
        const kiln_tensor *input = tensor_named(forward, names[n] + 1);
        const double *gradient = values_named(backward, names[n]);
        for (int64_t i = 0; i < kiln_elements(input); i++) {
            const double value = kiln_get(input, i);
            kiln_set(input, i, value + step);
            const double above = loss_of(forward, backward);
            kiln_set(input, i, value - step);
            const double below = loss_of(forward, backward);
            kiln_set(input, i, value);
            check_near(HERE, names[n], gradient[i], (above - below) / (2 * step), 1e-3);
        }
    }
}

#define SMALL "q=f32[2,3,2,4] k=f32[2,3,2,4] v=f32[2,3,4,5] "

static void refuses_what_it_cannot_serve(void) {
    CHECK_REFUSED(KILN_INVALID, "v has 3 heads", FORWARD "q=f32[1,1,2,4] k=f32[1,1,2,4] v=f32[1,1,3,4]");
    CHECK_REFUSED(KILN_INVALID, "must be 1 with cu_seqlens", FORWARD SMALL "cu_seqlens=i32[2]");
    CHECK_REFUSED(KILN_INVALID, "beta must have the shape (2, 3, 4)", FORWARD SMALL "beta=f32[2,3,4,5]");
    CHECK_REFUSED(KILN_INVALID, "initial_state must have the shape (2, 4, 5, 4)",
                  RECURRENT SMALL "initial_state=f32[2,4,4,5] state_v_first=true");
    CHECK_REFUSED(KILN_INVALID, "dfinal_state must have the shape (2, 4, 4, 5)",
                  BACKWARD SMALL "dout=f32[2,3,4,5] dfinal_state=f32[1,4,4,5]");
    CHECK_REFUSED(KILN_INVALID, "a_log needs g", FORWARD SMALL "a_log=f32[4]");
    CHECK_REFUSED(KILN_INVALID, "dt_bias needs a_log", FORWARD SMALL "dt_bias=f32[4]");
    CHECK_REFUSED(KILN_INVALID, "beta_sigmoid needs beta", FORWARD SMALL "beta_sigmoid=true");
    CHECK_REFUSED(KILN_INVALID, "need a_log", BACKWARD SMALL "dout=f32[2,3,4,5] da_log=auto");
    CHECK_REFUSED(KILN_INVALID, "cu_seqlens falls after entry 1",
                  FORWARD BASE("3", "0") "cu_seqlens=i32[3]:values(0,3,2)");
    CHECK_REFUSED(KILN_UNSUPPORTED, "1 to 256", FORWARD "q=f32[1,1,1,257] k=f32[1,1,1,257] v=f32[1,1,1,4]");
    CHECK_REFUSED(KILN_UNSUPPORTED, "at most 1,000,000,000",
                  FORWARD "q=f32[3000000000,0,1,4] k=f32[3000000000,0,1,4] v=f32[3000000000,0,1,4]");
}

const test delta_rule_tests[] = {DEVICE_TEST(gives_the_base_case),
                                 DEVICE_TEST(forgets_all_under_a_huge_decay),
                                 DEVICE_TEST(keeps_small_decays_after_a_huge_one),
                                 DEVICE_TEST(keeps_all_history_without_decay),
                                 DEVICE_TEST(inverts_the_triangle_of_equal_keys),
                                 DEVICE_TEST(keeps_the_difference_of_near_equal_keys),
                                 DEVICE_TEST(normalizes_f16_of_any_size),
                                 DEVICE_TEST(takes_many_packed_copies),
                                 DEVICE_TEST(fits_the_widest_heads_in_64_kb),
                                 DEVICE_TEST(passes_the_state_through_an_empty_sequence),
                                 DEVICE_TEST(gives_zeros_for_tokens_in_no_sequence),
                                 DEVICE_TEST(keeps_a_nan_in_its_own_sequence),
                                 DEVICE_TEST(fuses_the_norms_and_gates),
                                 DEVICE_TEST(decays_rows_and_columns_apart),
                                 TEST(has_the_gradients_of_central_differences),
                                 TEST(refuses_what_it_cannot_serve),
                                 {0}};
