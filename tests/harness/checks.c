/* Calls from text, and checks whose failures say what came and what was expected. */
#include "harness.h"

#include <inttypes.h>
#include <kiln/elements.h>
#include <math.h>
#include <stdlib.h>

enum { CASE_BYTES = 1 << 16 };

void test_fail(const char *file, int line, const char *format, ...) {
    text message = TEXT_OF(8192);
    va_list values;
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    CU_assertImplementation(CU_FALSE, (unsigned)line, message.start, file, "", CU_FALSE);
}

void test_stop(void) {
    CU_FAIL_FATAL("the test cannot go on");
    abort(); /* CUnit has jumped out, unless no test is running */
}

void check_contains(const char *file, int line, const char *string, const char *fragment) {
    if (!string || !strstr(string, fragment))
        test_fail(file, line, "\"%s\" is not in \"%s\"", fragment, string ? string : "(NULL)");
}

static void check_failure(const char *file, int line, kiln_status got, kiln_status expected,
                          const char *message, const char *fragment) {
    if (got != expected)
        test_fail(file, line, "the status is %d, not %d: %s", (int)got, (int)expected, got ? message : "");
    else
        check_contains(file, line, message, fragment);
}

void check_fails(const char *file, int line, kiln_status got, kiln_status expected, const char *fragment) {
    check_failure(file, line, got, expected, api->error(), fragment);
}

bool check_near(const char *file, int line, const char *what, double got, double expected, double tolerance) {
    const bool is_near = isfinite(expected) ? fabs(got - expected) <= tolerance * (1 + fabs(expected))
                                            : got == expected || (isnan(got) && isnan(expected));
    if (!is_near)
        test_fail(file, line, "%s is %.17g, not %.17g", what, got, expected);
    return is_near;
}

/* ---- Calls ---- */

typedef struct attempt {
    sample call;
    instance placed;
    kiln_status status;
    text source, why;
} attempt;

static void close_attempt(void *user) {
    attempt *tried = user;
    instance_close(&tried->placed);
    sample_close(&tried->call);
}

static attempt *place(engine kiln, kiln_device device, const char *format, va_list values) {
    attempt *tried = test_memory(sizeof *tried);
    tried->source = (text){test_memory(CASE_BYTES), CASE_BYTES, 0, false};
    tried->why = (text){test_memory(4096), 4096, 0, false};
    text_add_list(&tried->source, format, values);
    REQUIRE(!tried->source.cut);
    test_defer(close_attempt, tried);
    tried->status = sample_parse(&tried->call, kiln, tried->source.start, NULL, &tried->why);
    if (!tried->status)
        tried->status = instance_open(&tried->placed, &tried->call, device, FOR_RESULTS, &tried->why);
    return tried;
}

static attempt *run(attempt *tried, const kiln_frame *frame) {
    if (!tried->status)
        tried->status = instance_call(&tried->placed, frame, &tried->why);
    if (!tried->status)
        tried->status = instance_fetch(&tried->placed, frame ? frame->stream : NULL, &tried->why);
    if (!tried->status)
        tried->status = check_footprint(&tried->placed, &tried->why);
    return tried;
}

static instance *require(attempt *tried) {
    if (tried->status) {
        FAIL_TEST("%.400s: %s", tried->source.start, tried->why.start);
        test_stop();
    }
    return &tried->placed;
}

const instance *run_case(const char *format, ...) {
    va_list values;
    va_start(values, format);
    attempt *tried = place(shared_engine(), test_device, format, values);
    va_end(values);
    return require(run(tried, NULL));
}

const instance *run_case_on(engine kiln, kiln_device device, const kiln_frame *frame, const char *format,
                            ...) {
    va_list values;
    va_start(values, format);
    attempt *tried = place(kiln, device, format, values);
    va_end(values);
    return require(run(tried, frame));
}

instance *place_case(engine kiln, kiln_device device, const char *format, ...) {
    va_list values;
    va_start(values, format);
    attempt *tried = place(kiln, device, format, values);
    va_end(values);
    return require(tried);
}

void check_refused(const char *file, int line, kiln_status expected, const char *fragment, const char *format,
                   ...) {
    va_list values;
    va_start(values, format);
    attempt *tried = place(shared_engine(), test_device, format, values);
    va_end(values);
    run(tried, NULL);
    check_failure(file, line, tried->status, expected, tried->why.start, fragment);
}

/* ---- Results ---- */

const kiln_tensor *tensor_named(const instance *result, const char *name) {
    const size_t length = strcspn(name, "[");
    const int32_t param = kiln_param_named(result->sample->schema, name, length);
    const unsigned long item = name[length] ? strtoul(name + length + 1, NULL, 10) : 0;
    if (param < 0 || item >= kiln_tensor_count(&result->args[param])) {
        FAIL_TEST("the call has no tensor %s", name);
        test_stop();
    }
    return result->args[param].as.tensor + item;
}

const double *values_named(const instance *result, const char *name) {
    const kiln_tensor *tensor = tensor_named(result, name);
    const int64_t count = kiln_elements(tensor);
    double *values = test_memory((size_t)count * sizeof *values);
    REQUIRE(tensor->device.type == KILN_CPU);
    for (int64_t i = 0; i < count; i++)
        values[i] = kiln_get(tensor, kiln_offset(tensor, i));
    return values;
}

void check_values(const char *file, int line, const instance *result, const char *name, double tolerance,
                  const double *expected, int64_t count) {
    const double *got = values_named(result, name);
    const int64_t elements = kiln_elements(tensor_named(result, name));
    bool is_near = check_near(file, line, "the number of elements", (double)elements, (double)count, 0);
    for (int64_t i = 0; i < count && is_near; i++) {
        text what = TEXT_OF(128);
        text_add(&what, "element %" PRId64 " of %s", i, name);
        is_near = check_near(file, line, what.start, got[i], expected[i], tolerance);
    }
}
