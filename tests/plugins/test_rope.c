#include "harness.h"

#include <math.h>

#define TOKEN "f32[1,1,1,5]:values(1,2,3,4,5) cos=f32[1,1,1,4]:values(10) sin=f32[1,1,1,4]:values(1,2,3,4)"
#define QUARTER_TURN "1.5707963"

static void pairs_the_halves_and_copies_the_rest(void) {
    CHECK_VALUES(run_case("rope.forward x=" TOKEN), "y", 0, 7, 12, 33, 48, 5);
}

static void transposes_for_the_gradient(void) {
    CHECK_VALUES(run_case("rope.backward dy=" TOKEN), "dx", 0, 19, 36, 29, 36, 5);
}

/* The first and last tokens are in no sequence, and the fourth is past the table. */
static void restarts_copies_padding_and_marks_overruns(void) {
    const instance *result =
        run_case("rope.forward_packed x=f32[6,1,2]:values(1,2) cu_seqlens=i32[4]:values(1,4,4,5) "
                 "freqs=f32[2,1,1,2]:values(" QUARTER_TURN "," QUARTER_TURN ",0,0)");
    CHECK_VALUES(result, "y", 1e-6, 1, 2, -2, 1, 1, 2, NAN, NAN, -2, 1, 1, 2);
}

static void takes_rows_then_columns(void) {
    const instance *result =
        run_case("rope.forward_2d x=f32[1,2,2,1,4]:values(1,0) cos_h=f32[1,2,1,2]:ramp(1,1) "
                 "sin_h=f32[1,2,1,2]:ramp(1,1) cos_w=f32[1,2,1,2]:ramp(5,1) sin_w=f32[1,2,1,2]:ramp(5,1)");
    CHECK_VALUES(result, "y", 0, 1, 2, 5, 6, 1, 2, 7, 8, 3, 4, 5, 6, 3, 4, 7, 8);
}

static void refuses_tables_that_do_not_fit(void) {
    const char *const x = "rope.forward x=f32[2,1,1,4]";
    CHECK_REFUSED(KILN_INVALID, "hold 1 positions", "%s freqs=f32[1,1,1,4]", x);
    CHECK_REFUSED(KILN_INVALID, "in pairs", "%s freqs=f32[2,1,1,3]", x);
    CHECK_REFUSED(KILN_INVALID, "at most the input's 4", "%s freqs=f32[2,1,1,6]", x);
    CHECK_REFUSED(KILN_INVALID, "either freqs", "%s cos=f32[2,1,1,4]", x);
    CHECK_REFUSED(KILN_INVALID, "either freqs", "%s freqs=f32[2,1,1,4] sin=f32[2,1,1,4]", x);
    const char *const tables = "cos_h=f32[1,2,1,2] sin_h=f32[1,2,1,2] cos_w=f32[1,2,1,2] sin_w=f32[1,2,1,2]";
    CHECK_REFUSED(KILN_INVALID, "axis 2 hold 2", "rope.forward_2d x=f32[1,2,3,1,4] %s", tables);
    CHECK_REFUSED(KILN_INVALID, "half of the input's 5", "rope.forward_2d x=f32[1,2,2,1,5] %s", tables);
}

const test rope_tests[] = {DEVICE_TEST(pairs_the_halves_and_copies_the_rest),
                           DEVICE_TEST(transposes_for_the_gradient),
                           DEVICE_TEST(restarts_copies_padding_and_marks_overruns),
                           DEVICE_TEST(takes_rows_then_columns),
                           TEST(refuses_tables_that_do_not_fit),
                           {0}};
