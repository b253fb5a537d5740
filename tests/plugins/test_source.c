/* kiln/source.h: a host adds a source plugin from strings, and passes its arguments by name. */
#include <kiln/source.h>

#include "harness.h"

static const char manifest[] = "[mine.scale]\n"
                               "input x = f32 [n]\n"
                               "float gain = 2\n"
                               "output out = x [n]\n"
                               "source = kernels/scale.cu\n"
                               "kernel = scale<float>(x, out, gain)\n"
                               "grid = 1\n"
                               "block = n\n";

static const kiln_source files[] = {
    {"kernels/scale.cu", "#include \"../shift.h\"\n"
                         "template <typename T> __global__ void scale(const T *x, T *out, T gain) {\n"
                         "    out[threadIdx.x] = gain * x[threadIdx.x] + SHIFT;\n"
                         "}\n"},
    {"shift.h", "#define SHIFT 100"},
    {0}};

static void parameters_are_found_by_name(void) {
    const engine kiln = fresh_engine(NULL);
    kiln_op *scale;
    REQUIRE_OK(kiln_add_source(api, kiln.runtime, "mine", manifest, files));
    REQUIRE_OK(api->find_op(kiln.runtime, "mine.scale", &scale));
    CHECK(kiln_find_param(api, scale, "x") == 0 && kiln_find_param(api, scale, "out") == 2);
    CHECK(kiln_find_param(api, scale, "gai") == -1 && kiln_find_param(api, scale, "n") == -1);
}

static void a_plugin_that_is_refused_leaves_nothing_behind(void) {
    const engine kiln = fresh_engine(NULL);
    kiln_op *scale;
    CHECK_FAILS(kiln_add_source(api, kiln.runtime, "mine", manifest, files + 1), KILN_INVALID,
                "mine.plugin.ini:5: cannot read kernels/scale.cu");
    CHECK_FAILS(kiln_add_source(api, kiln.runtime, "mine", manifest, NULL), KILN_INVALID,
                "not among the files");
    CHECK(api->find_op(kiln.runtime, "mine.scale", &scale) == KILN_MISSING);
    REQUIRE_OK(kiln_add_source(api, kiln.runtime, "mine", manifest, files));
}

static void the_strings_are_copied(void) {
    const engine kiln = fresh_engine(NULL);
    char own_manifest[sizeof manifest], header[] = "#define SHIFT 100";
    memcpy(own_manifest, manifest, sizeof manifest);
    REQUIRE_OK(kiln_add_source(api, kiln.runtime, "mine", own_manifest,
                               (const kiln_source[]){files[0], {"shift.h", header}, {0}}));
    memset(own_manifest, '?', sizeof own_manifest);
    memset(header, '?', sizeof header);
    const instance *result = run_case_on(kiln, test_device, NULL, "mine.scale x=f32[3]:ramp(1,1) gain=3");
    CHECK_VALUES(result, "out", 0, 103, 106, 109);
}

const test source_tests[] = {TEST(parameters_are_found_by_name),
                             TEST(a_plugin_that_is_refused_leaves_nothing_behind),
                             GPU_TEST(the_strings_are_copied),
                             {0}};
