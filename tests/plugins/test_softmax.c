#include "harness.h"

#include <math.h>

#define FORWARD "softmax.forward "
#define LN_2 "0.6931471805599453"

static void scales_before_it_normalizes(void) {
    CHECK_VALUES(run_case(FORWARD "x=f32[1,4]:values(0,0,1,2) scale=" LN_2), "y", 1e-6, 0.125, 0.125, 0.25,
                 0.5);
}

static void gives_a_hidden_key_nothing_however_low_the_rest(void) {
    const instance *result =
        run_case(FORWARD "x=f32[2,4]:values(-20000,nan,-20000,inf) mask=u8[2,4]:values(0,1,0,255,1,1,1,1)");
    CHECK_VALUES(result, "y", 1e-6, 0.5, 0, 0.5, 0, 0, 0, 0, 0);
}

static void survives_huge_scores(void) {
    const instance *result =
        run_case(FORWARD "x=f32[3,2]:values(3.3e38,-3.3e38,-3.3e38,-3.3e38,-inf,-inf) scale=0.9");
    CHECK_VALUES(result, "y", 1e-6, 1, 0, 0.5, 0.5, 0, 0);
}

static void keeps_a_nan_in_its_row_and_below_the_diagonal(void) {
    const instance *result = run_case(FORWARD "x=f32[2,4]:values(-inf,nan,-inf,0,0,0,0,0) causal=true");
    CHECK_VALUES(result, "y", 1e-6, NAN, NAN, NAN, 0, 0.25, 0.25, 0.25, 0.25);
}

static void lets_the_last_query_see_every_key(void) {
    CHECK_VALUES(run_case(FORWARD "x=f32[3,2]:values(7) causal=true"), "y", 1e-6, 0, 0, 1, 0, 0.5, 0.5);
}

static void differentiates(void) {
    const instance *result = run_case(
        "softmax.backward dy=f32[1,4]:values(8,0,0,2) y=f32[1,4]:values(0.125,0.125,0.25,0.5) scale=4");
    CHECK_VALUES(result, "dx", 0, 3, -1, -2, 0);
}

static void refuses_what_it_cannot_serve(void) {
    CHECK_REFUSED(KILN_INVALID, "mask has size 2 on axis 0", FORWARD "x=f32[2,3,4] mask=bool[2,4]");
    CHECK_REFUSED(KILN_INVALID, "mask has 3 axes", FORWARD "x=f32[3,4] mask=bool[1,3,4]");
    CHECK_REFUSED(KILN_UNSUPPORTED, "at most 4", FORWARD "x=f32[1,1,1,1,1]");
    CHECK_REFUSED(KILN_UNSUPPORTED, "at most 2,000,000,000 rows", FORWARD "x=f32[3000000000,0]");
}

const test softmax_tests[] = {DEVICE_TEST(scales_before_it_normalizes),
                              DEVICE_TEST(gives_a_hidden_key_nothing_however_low_the_rest),
                              DEVICE_TEST(survives_huge_scores),
                              DEVICE_TEST(keeps_a_nan_in_its_row_and_below_the_diagonal),
                              DEVICE_TEST(lets_the_last_query_see_every_key),
                              DEVICE_TEST(differentiates),
                              TEST(refuses_what_it_cannot_serve),
                              {0}};
