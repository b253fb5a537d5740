/* What C tests share. A file tests/core/test_NAME.c or tests/plugins/test_NAME.c ends with
 *
 *     const test NAME_tests[] = {TEST(refuses_width_9), DEVICE_TEST(sums_three_taps), {0}};
 *
 * and a test of a known value reads
 *
 *     const instance *result = run_case("conv1d.forward x=f32[1,1,3]:values(1,2,3)
 * weight=f32[1,2]:values(1)"); CHECK_VALUES(result, "out", 0, 1, 3, 5);
 *
 * CUnit's assertions work too. Everything here is for the test's own thread, and whatever it hands out is
 * released when the test ends. */
#ifndef KILN_TESTS_HARNESS_H
#define KILN_TESTS_HARNESS_H

#include "cases.h"
#include "files.h"

#include <CUnit/CUnit.h>
#include <kiln/plugin.h>
#undef snprintf /* CUnit maps it to _snprintf under MSVC */

enum { ON_CPU = 1, ON_GPU = 2 };

typedef struct test {
    const char *name;
    void (*run)(void);
    int devices; /* it runs once on each; without a GPU, that run counts as skipped */
} test;

typedef struct suite {
    const char *name;
    const test *tests;
} suite;

/* clang-format off */
#define TEST(function) {#function, function, ON_CPU}
#define GPU_TEST(function) {#function, function, ON_GPU}
#define DEVICE_TEST(function) {#function, function, ON_CPU | ON_GPU}
/* clang-format on */

extern const suite all_suites[];

/* ---- Fixtures ---- */

extern const kiln_api *api;
/* Where this run of the test belongs. */
extern kiln_device test_device;
/* Whether that is the emulator, where a test should use smaller sizes and fewer draws. */
bool is_emulated(void);

/* One isolated runtime with a temporary cache, shared by all tests: do not configure it. */
engine shared_engine(void);
/* A new isolated runtime with an empty cache. `settings`, which may be NULL, can name another cache. */
engine fresh_engine(const kiln_setting *settings);
/* Options for a test that calls api->open and api->close itself: isolated, with an empty cache unless
 * `settings` names one, and with messages going to test_messages. */
kiln_options test_options(const kiln_setting *settings);
/* What runtimes have said during this test, a line each. */
const char *test_messages(void);

/* A new, empty folder. */
path test_folder(void);
/* Writes a file, with any folders that it needs, and gives its path. */
path test_file(const char *folder, const char *name, const char *content);
/* A path inside the build, such as "tests/fixtures/faulty" OS_LIBRARY_SUFFIX. */
path built_file(const char *name);
/* Zeroed memory. */
void *test_memory(size_t size);
/* Runs when the test ends, last first. */
void test_defer(void (*clean_up)(void *user), void *user);

/* Counts the test as skipped. Return after it. */
void test_skip(const char *reason);

/* ---- Calls from text (docs/cases.md). The text is "OP ARGUMENTS", as a printf format. ---- */

/* Runs on test_device, checks the footprint, and gives the tensors on the host. A failure ends the test. */
PRINTF_FORMAT(1) const instance *run_case(const char *format, ...);
/* The same, on any runtime and device. `frame` may be NULL. */
PRINTF_FORMAT(4)
const instance *run_case_on(engine kiln, kiln_device device, const kiln_frame *frame, const char *format,
                            ...);
/* Tensors on `device`, for a test that calls the op itself with ->args. */
PRINTF_FORMAT(3) instance *place_case(engine kiln, kiln_device device, const char *format, ...);

/* A tensor of a result: "out", or "params[2]" from a list. */
const kiln_tensor *tensor_named(const instance *result, const char *name);
/* Its elements in row-major order. */
const double *values_named(const instance *result, const char *name);

/* ---- Checks. A failed CHECK lets the test go on; a failed REQUIRE ends it. ---- */

#define HERE __FILE__, __LINE__
#define FAIL_TEST(...) test_fail(HERE, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL_TEST("%s", #condition))
#define REQUIRE(condition) ((condition) ? (void)0 : (FAIL_TEST("%s", #condition), test_stop()))
/* For a function of kiln_api. */
#define REQUIRE_OK(call)                                                                                     \
    ((call) == KILN_OK ? (void)0 : (FAIL_TEST("%s: %s", #call, api->error()), test_stop()))
#define CHECK_FAILS(call, status, fragment) check_fails(HERE, call, status, fragment)
#define CHECK_CONTAINS(string, fragment) check_contains(HERE, string, fragment)
/* Within tolerance * (1 + |expected|). NaN matches only NaN. */
#define CHECK_NEAR(got, expected, tolerance) check_near(HERE, #got, got, expected, tolerance)
/* Every element of a tensor, in row-major order, as CHECK_NEAR checks them. */
#define CHECK_VALUES(result, name, tolerance, ...)                                                           \
    check_values(HERE, result, name, tolerance, (const double[]){__VA_ARGS__},                               \
                 (int64_t)(sizeof((const double[]){__VA_ARGS__}) / sizeof(double)))
/* The case fails on test_device with this status, and with the fragment in its message. */
#define CHECK_REFUSED(status, fragment, ...) check_refused(HERE, status, fragment, __VA_ARGS__)

PRINTF_FORMAT(3) void test_fail(const char *file, int line, const char *format, ...);
_Noreturn void test_stop(void);
void check_fails(const char *file, int line, kiln_status got, kiln_status expected, const char *fragment);
void check_contains(const char *file, int line, const char *string, const char *fragment);
bool check_near(const char *file, int line, const char *what, double got, double expected, double tolerance);
void check_values(const char *file, int line, const instance *result, const char *name, double tolerance,
                  const double *expected, int64_t count);
PRINTF_FORMAT(5)
void check_refused(const char *file, int line, kiln_status expected, const char *fragment, const char *format,
                   ...);

#endif
