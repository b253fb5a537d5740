/* Linking, from a host and for a plugin's kernel. tests/cli/test_link.py covers the formats. */
#include "probe.h"

#define OPTIONS(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char kernel_text[] = "extern \"C\" __device__ int next(int);\n"
                                  "extern __device__ int gain;\n"
                                  "extern \"C\" __global__ void apply(int *out) { *out = gain * next(2); }";
static const char function_text[] = "#include \"step.h\"\n"
                                    "__device__ int gain = 1, calls;\n"
                                    "extern \"C\" __device__ int next(int x) { calls++; return x + STEP; }";
static const kiln_source headers[] = {{"step.h", "#define STEP K_STEP"}, {0}};

#ifndef _WIN32
/* nvJitLink 13.0 leaks even after nvJitLinkDestroy. LeakSanitizer looks for this function. */
KILN_EXPORT const char *__lsan_default_suppressions(void) { /* NOLINT: its name */
    return "leak:libnvJitLink.so";
}
#endif

static void close_linker(void *linker) {
    api->close_linker(linker);
}

/* NULL if the test is skipped. */
static kiln_linker *linker_with(const char *const *options) {
    kiln_linker *linker;
    const kiln_status status = api->open_linker(shared_engine().runtime, options, &linker);
    if (status == KILN_MISSING) {
        test_skip("no nvJitLink");
        return NULL;
    }
    REQUIRE_OK(status);
    test_defer(close_linker, linker);
    return can_compile() ? linker : NULL;
}

static void links_source_with_a_prebuilt_part(void) {
    kiln_linker *linker = linker_with(OPTIONS("-arch=sm_80", "-lto", "-ptx"));
    if (!linker)
        return;
    REQUIRE_OK(api->compile_part(linker, &(kiln_part)KILN_PART(.data = kernel_text), KILN_LTOIR));
    const kiln_part prebuilt = KILN_PART(0, "prebuilt", linker->code, linker->bytes);
    const kiln_part function = KILN_PART(0, "next.cu", function_text, 0, headers, OPTIONS("-DK_STEP=1232"));
    REQUIRE_OK(api->add_part(linker, &prebuilt));
    REQUIRE_OK(api->add_part(linker, &function));
    for (int32_t i = 0; i < 2; i++) {
        REQUIRE_OK(api->link(linker));
        CHECK(linker->format == KILN_PTX && strlen(linker->code) == linker->bytes && !linker->error_log[0]);
        CHECK_CONTAINS(linker->code, "1234");
    }
    CHECK_FAILS(api->add_part(linker, &function), KILN_INVALID, "the link is complete");
}

static void refuses_what_is_wrong_and_keeps_the_log(void) {
    kiln_linker *linker = linker_with(OPTIONS("-arch=sm_80")), *other;
    if (!linker)
        return;
    CHECK_FAILS(api->open_linker(shared_engine().runtime, NULL, &other), KILN_FAILED, "MISSING_ARCH");
    CHECK_FAILS(api->add_part(linker, NULL), KILN_INVALID, "a part needs");
    CHECK_FAILS(api->add_part(linker, &(kiln_part)KILN_PART(9, "a", "text")), KILN_INVALID, "format unknown");
    CHECK_FAILS(api->add_part(linker, &(kiln_part)KILN_PART(KILN_CUBIN, "a", "text")), KILN_INVALID,
                "a is CUDA source, not a cubin");
    CHECK_FAILS(api->add_part(linker, &(kiln_part)KILN_PART(0, "a", "text", (uint64_t)3 << 30)),
                KILN_UNSUPPORTED, "2 GiB");
    CHECK_FAILS(api->add_part(linker, &(kiln_part)KILN_PART(0, "a.cu", "\ntext")), KILN_FAILED, "a.cu(2)");
    REQUIRE_OK(api->add_part(linker, &(kiln_part)KILN_PART(.data = kernel_text)));
    CHECK_FAILS(api->link(linker), KILN_FAILED,
                linker->version >= 13000 ? "Undefined reference to 'next'" : "cannot link");
    CHECK_FAILS(api->link(linker), KILN_FAILED, "failed already");
    CHECK_CONTAINS(linker->error_log, "a.cu(2)");
    CHECK(!linker->code && !other);
}

typedef struct linked_job {
    void *out, *gain, *calls;
    bool launches;
} linked_job;

static kiln_status use_linked_kernel(const kiln_call *call, void *user) {
    static const kiln_part parts[] = {KILN_PART(.data = kernel_text), KILN_PART(.data = function_text), {0}};
    static const kiln_kernel kernel = KILN_KERNEL("apply", NULL, headers, "STEP", .parts = parts);
    linked_job *job = user;
    const int32_t step = 5;
    uint64_t size;
    KILN_TRY(call->host->global(call, &kernel, &step, "gain", &job->gain, &size));
    KILN_TRY(call->host->global(call, &kernel, &step, "calls", &job->calls, &size));
    const kiln_launch shape = KILN_LAUNCH(.grid = {job->launches});
    return kiln_launch_with(call, &kernel, &step, &shape, &job->out);
}

static void a_linked_kernel_can_be_prepared_as_ptx(void) {
    text *rows = new_rows();
    if (!linker_with(OPTIONS("-arch=sm_80")))
        return;
    const kiln_frame *frame =
        FRAME(.flags = KILN_PREPARE, .architecture = 80, .trace = record_row, .tracer = rows);
    REQUIRE_OK(run_script(probe_engine(SETTINGS({"kiln", "target", "compute_75"})), frame, use_linked_kernel,
                          &(linked_job){.launches = true}));
    CHECK_CONTAINS(rows->start, "kernel=apply constants=STEP=5 target=compute_75");
}

static void a_global_of_one_part_serves_another_and_the_host(void) {
    if (!linker_with(OPTIONS("-arch=sm_80")))
        return;
    const engine kiln = probe_engine(NULL);
    const int32_t gain = 6;
    linked_job job = {.out = device_memory(kiln, sizeof gain)};
    REQUIRE_OK(run_script(kiln, FRAME(.device = test_device), use_linked_kernel, &job));
    CHECK(*(int32_t *)fetched(kiln, NULL, job.gain, sizeof gain) == 1);
    REQUIRE_OK(api->copy(kiln.runtime, test_device, NULL, job.gain, &gain, sizeof gain));
    job.launches = true;
    for (int32_t i = 0; i < 3; i++)
        REQUIRE_OK(run_script(kiln, FRAME(.device = test_device), use_linked_kernel, &job));
    CHECK(*(int32_t *)fetched(kiln, NULL, job.out, sizeof gain) == 6 * (2 + 5));
    CHECK(*(int32_t *)fetched(kiln, NULL, job.calls, sizeof gain) == 3);
}

const test link_tests[] = {TEST(links_source_with_a_prebuilt_part),
                           TEST(refuses_what_is_wrong_and_keeps_the_log),
                           TEST(a_linked_kernel_can_be_prepared_as_ptx),
                           GPU_TEST(a_global_of_one_part_serves_another_and_the_host),
                           {0}};
