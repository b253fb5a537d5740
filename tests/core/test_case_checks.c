/* The checks of docs/cases.md catch each kind of fault, shown with a provider that commits one on request. */
#include "harness.h"

#include <kiln/elements.h>
#include <math.h>

enum { X, FAULT, RESULT };

static kiln_status copy_badly(const kiln_call *call) {
    const kiln_tensor *x = call->args[X].as.tensor, *out = call->args[RESULT].as.tensor;
    const word fault = whole(call->args[FAULT].as.string);
    for (int64_t i = word_is(fault, "skip"); i < kiln_elements(x); i++)
        kiln_set(out, kiln_offset(out, i), kiln_get(x, kiln_offset(x, i)));
    if (word_is(fault, "input"))
        kiln_set(x, 0, 7);
    if (word_is(fault, "gap"))
        kiln_set(out, 1, 7);
    if (word_is(fault, "random"))
        kiln_set(out, 0, (double)(os_random() >> 11));
    return word_is(fault, "refuse") ? kiln_fail(call, KILN_UNSUPPORTED, "not today") : KILN_OK;
}

static engine with_faulty_op(void) {
    static const kiln_param params[] = {KILN_PARAM("x", KILN_TENSOR),
                                        KILN_PARAM("fault", KILN_STRING, KILN_OPTIONAL, .fallback = "none"),
                                        KILN_PARAM("out", KILN_TENSOR, KILN_OUT | KILN_IN_PLACE, "=x", "=x"),
                                        {0}};
    static const kiln_schema ops[] = {KILN_SCHEMA("faulty.copy", "", params),
                                      KILN_SCHEMA("faulty.twin", "", params),
                                      KILN_SCHEMA("faulty.unserved", "", params),
                                      {0}};
    static const kiln_provider providers[] = {
        KILN_PROVIDER("faulty.copy", "faulty.cpu", KILN_CPU, copy_badly),
        KILN_PROVIDER("faulty.twin", "faulty.cpu", KILN_CPU, copy_badly),
        {0}};
    static const kiln_plugin plugin = KILN_PLUGIN("faulty", ops, providers);
    const engine kiln = fresh_engine(NULL);
    REQUIRE_OK(api->add_plugin(kiln.runtime, &plugin));
    return kiln;
}

static void faults_of_memory_are_found(void) {
    static const char *const rows[][2] = {
        {"x=f32[2,3] fault=skip", "out[0, 0] was never written"},
        {"x=bf16[4] fault=skip", "out[0] was never written"},
        {"x=f32[4] fault=input", "x is an input, but was changed"},
        {"x=f32[4] out=f32[4]:strides(2) fault=gap", "out was written outside its elements"},
        {"x=f64[4] fault=random", "out differs between two runs"},
        {"x=f32[4] fault=refuse", "not today"},
        {"x=f32[4", "expected a shape"},
        {"x=f32[4] out=f32[4]:strides(-3):offset(2)", NULL},
        {"x=f32[4]:values(nan,inf)", NULL},
        {"x=f32[4] out=@x fault=input", NULL},
        {"x=f32[0,4]", NULL}};
    const engine kiln = with_faulty_op();
    for (int32_t i = 0; i < COUNT_OF(rows); i++) {
        const verdict found =
            check_case(kiln, &(kiln_case)KILN_CASE("faulty.copy", "", rows[i][0]), CPU_DEVICE, NULL);
        CHECK(found.result == (rows[i][1] ? CASE_FAILED : CASE_PASSED));
        CHECK_CONTAINS(found.why, rows[i][1] ? rows[i][1] : "");
    }
}

static void a_case_can_bring_its_own_answers(void) {
    static const struct {
        const char *op, *expected, *reference;
        int result;
        const char *why;
    } rows[] = {{"faulty.copy", "out=f64[2,2]:order(1,0):ramp(1,1)", NULL, CASE_PASSED, ""},
                {"faulty.copy", "out=f32[2,2]:values(1,2,3,5)", NULL, CASE_FAILED, "is 4, but should be 5"},
                {"faulty.copy", "out=f32[4]:ramp(1,1)", NULL, CASE_FAILED,
                 "a.ini:3: the expected results: out has shape"},
                {"faulty.copy", "out=f32[2,2]", NULL, CASE_FAILED, "should be"},
                {"faulty.copy", "x=f32[2,2]", NULL, CASE_FAILED, "the op does not write x"},
                {"faulty.copy", "out=absent.npy", NULL, CASE_FAILED, "cannot read absent.npy"},
                {"faulty.copy", "", NULL, CASE_UNCHECKED, "nothing says what to expect of out"},
                {"faulty.copy", NULL, "faulty.twin", CASE_PASSED, ""},
                {"faulty.copy", NULL, "faulty.twin fault=gap", CASE_FAILED, "is 2, but should be 7"},
                {"faulty.copy", NULL, "faulty.copy", CASE_FAILED, "its own reference"},
                {"faulty.copy", NULL, "faulty.absent", CASE_FAILED, "the reference: unknown op"},
                {"faulty.unserved", NULL, "faulty.copy", CASE_SKIPPED, "no CPU provider"},
                {"faulty.unserved", NULL, NULL, CASE_UNCHECKED, "no expected results or reference op"}};
    const engine kiln = with_faulty_op();
    for (int32_t i = 0; i < COUNT_OF(rows); i++) {
        const kiln_case subject =
            KILN_CASE(rows[i].op, "", "x=f32[2,2]:ramp(1,1)", .expected = rows[i].expected,
                      .reference = rows[i].reference, .origin = "a.ini:3");
        const verdict found = check_case(kiln, &subject, CPU_DEVICE, NULL);
        CHECK((int)found.result == rows[i].result);
        CHECK_CONTAINS(found.why, rows[i].why);
    }
}

/* Compares a copy of `x` with one whose first element is replaced. */
static bool passes(engine kiln, const char *x, double first, double tolerance, text *why) {
    const instance *reference = run_case_on(kiln, CPU_DEVICE, NULL, "faulty.copy x=%s", x);
    const instance *result = run_case_on(kiln, CPU_DEVICE, NULL, "faulty.copy x=%s", x);
    double error;
    kiln_set(tensor_named(result, "out"), 0, first);
    return check_close(result, reference, tolerance, &error, why) == KILN_OK;
}

static void the_bound_is_a_unit_plus_the_tolerance(void) {
    const struct { /* not static: in some Windows SDKs, NAN is no constant */
        const char *x;
        double tolerance, within, beyond;
    } rows[] = {{"bf16[1]:values(1)", 1e-9, 1 + 0x1p-7, 1 + 0x1p-6},
                {"f16[1]:values(1)", 1e-9, 1 + 0x1p-10, 1 + 0x1p-9},
                {"f32[1]:values(-3)", 1e-9, -3 - 0x1p-22, -3 - 0x1p-21},
                {"f64[1]:values(1)", 1e-20, 1 + 0x1p-52, 1 + 0x1p-51},
                {"f16[1]:values(0)", 1e-9, 0x1p-24, 0x1p-23},
                {"f32[1]:values(0)", 1e-9, 0x1p-149, 0x1p-148},
                {"f64[4]:values(0,0,6,8)", 0.01, 0.049, 0.051}, /* the root mean square is 5 */
                {"f64[6]:values(0,0,6e200,8e200,inf,nan)", 0.01, 0.049e200, 0.051e200},
                {"f64[4]:values(6,0,0,8)", 0.01, 6.109, 6.111},
                {"f32[1]:values(1)", 0, 1, 1 + 0x1p-23},
                {"f32[1]:values(nan)", 1, -NAN, 0},
                {"f32[1]:values(1)", 1, 1, NAN},
                {"f32[1]:values(inf)", 1, INFINITY, -INFINITY},
                {"i32[1]:values(1000)", 1, 1000, 1001}};
    const engine kiln = with_faulty_op();
    for (int32_t i = 0; i < COUNT_OF(rows); i++) {
        text why = TEXT_OF(256);
        if (!passes(kiln, rows[i].x, rows[i].within, rows[i].tolerance, &why) ||
            passes(kiln, rows[i].x, rows[i].beyond, rows[i].tolerance, &why))
            FAIL_TEST("%s gets the wrong verdict: %s", rows[i].x, why.start);
    }
}

static void a_difference_names_its_element(void) {
    text why = TEXT_OF(256);
    CHECK(!passes(with_faulty_op(), "f32[2,3]:order(1,0):values(2)", 3, 1e-5, &why));
    CHECK_CONTAINS(why.start, "out[0, 0] is 3, but should be 2; 1 of 6 elements are wrong");
}

const test case_checks_tests[] = {TEST(faults_of_memory_are_found),
                                  TEST(a_case_can_bring_its_own_answers),
                                  TEST(the_bound_is_a_unit_plus_the_tolerance),
                                  TEST(a_difference_names_its_element),
                                  {0}};
