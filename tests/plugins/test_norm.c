#include "harness.h"

#include <math.h>

#define FORWARD "norm.forward "
#define BACKWARD "norm.backward "

/* Mean 4 and variance 4, so the normalized row is -1 -1 1 1. */
#define ROW "x=f32[1,4]:values(2,2,6,6) eps=0 "
#define AFFINE "weight=f32[4]:values(1,2,3,4) bias=f32[4]:values(10) "

static void normalizes_a_row(void) {
    const instance *result = run_case(FORWARD ROW AFFINE "mean=auto rstd=auto");
    CHECK_VALUES(result, "out", 1e-6, 9, 8, 13, 14);
    CHECK_VALUES(result, "mean", 0, 4);
    CHECK_VALUES(result, "rstd", 1e-6, 0.5);
}

static void differentiates_from_input_or_output(void) {
    const char *const saved[] = {ROW "mean=f32[1]:values(4)",
                                 "x=f32[1,4]:values(9,8,13,14) eps=0 from_output=true"};
    for (int i = 0; i < 2; i++) {
        const instance *result = run_case(BACKWARD "%s " AFFINE "rstd=f32[1]:values(0.5) dweight=auto "
                                                   "dbias=auto dout=f32[1,4]:values(4,0,0,2)",
                                          saved[i]);
        CHECK_VALUES(result, "dx", 1e-6, 1, -1, -2, 2);
        CHECK_VALUES(result, "dweight", 1e-6, -4, 0, 0, 2);
        CHECK_VALUES(result, "dbias", 0, 4, 0, 0, 2);
    }
}

static void normalizes_before_it_narrows(void) {
    const instance *result =
        run_case(FORWARD "x=f32[2]:values(300000,400000) weight=f16[2]:values(1) rms=true out=f16[2]");
    CHECK_VALUES(result, "out", 0, 0.8486328125, 1.1318359375);
}

/* The mean is 2^23 + 1/2, which no float holds. */
static void survives_a_mean_that_dwarfs_the_spread(void) {
    const char *const row = "x=f32[1,4]:values(8388608,8388609) eps=0";
    CHECK_VALUES(run_case(FORWARD "%s", row), "out", 1e-6, -1, 1, -1, 1);
    const instance *result = run_case(BACKWARD "%s mean=f32[1]:values(8388608) rstd=f32[1]:values(2) "
                                               "dout=f32[1,4]:values(1,0,0,0) dweight=auto",
                                      row);
    CHECK_VALUES(result, "dx", 1e-6, 1, 0, -1, 0);
    CHECK_VALUES(result, "dweight", 1e-6, -1, 0, 0, 0);
}

static void gives_zeros_for_a_constant_row(void) {
    CHECK_VALUES(run_case(FORWARD "x=f32[1,7]:values(1.2345678e10)"), "out", 0, 0, 0, 0, 0, 0, 0, 0);
}

static void keeps_a_nan_in_its_row(void) {
    CHECK_VALUES(run_case(FORWARD "x=f32[2,2]:values(nan,1,3,5) eps=0"), "out", 1e-6, NAN, NAN, -1, 1);
}

/* 256 + 1 is 256 in bf16. Unrounded, the row would give 1 and -1. */
static void normalizes_the_rounded_sum(void) {
    const instance *result = run_case(FORWARD "x=bf16[2]:values(1,0) residual=bf16[2]:values(256) sum=auto");
    CHECK_VALUES(result, "sum", 0, 256, 256);
    CHECK_VALUES(result, "out", 0, 0, 0);
}

static void sums_no_rows_to_zero(void) {
    const instance *result =
        run_case(BACKWARD "x=f32[0,2] dout=f32[0,2] rstd=f32[0] rms=true dweight=auto dbias=auto");
    CHECK_VALUES(result, "dweight", 0, 0, 0);
    CHECK_VALUES(result, "dbias", 0, 0, 0);
}

static void refuses_what_does_not_fit(void) {
    CHECK_REFUSED(KILN_INVALID, "must end with normalized_shape, (2, 4)",
                  FORWARD "x=f32[3,4] normalized_shape=(2,4)");
    CHECK_REFUSED(KILN_INVALID, "weight has shape (3), but the normalized shape is (4)",
                  FORWARD "x=f32[3,4] weight=f32[3]");
    CHECK_REFUSED(KILN_INVALID, "x must have at least one axis", FORWARD "x=f32[]");
    CHECK_REFUSED(KILN_INVALID, "eps is -1", FORWARD "x=f32[4] eps=-1");
    CHECK_REFUSED(KILN_INVALID, "sum needs a residual", FORWARD "x=f32[4] sum=f32[4]");
    CHECK_REFUSED(KILN_INVALID, "rstd has 2 elements, but x has 3 rows", FORWARD "x=f32[3,4] rstd=f32[2]");
    CHECK_REFUSED(KILN_INVALID, "mean is f32, but must be f64", FORWARD "x=f64[3,4] mean=f32[3]");
    CHECK_REFUSED(KILN_INVALID, "mean is required", BACKWARD "x=f32[3,4] dout=f32[3,4] rstd=f32[3]");
    CHECK_REFUSED(KILN_INVALID, "dweight has shape (3)",
                  BACKWARD "x=f32[3,4] dout=f32[3,4] rstd=f32[3] rms=true dweight=f32[3]");
}

const test norm_tests[] = {DEVICE_TEST(normalizes_a_row),
                           DEVICE_TEST(differentiates_from_input_or_output),
                           DEVICE_TEST(normalizes_before_it_narrows),
                           DEVICE_TEST(survives_a_mean_that_dwarfs_the_spread),
                           DEVICE_TEST(gives_zeros_for_a_constant_row),
                           DEVICE_TEST(keeps_a_nan_in_its_row),
                           DEVICE_TEST(normalizes_the_rounded_sum),
                           DEVICE_TEST(sums_no_rows_to_zero),
                           TEST(refuses_what_does_not_fit),
                           {0}};
