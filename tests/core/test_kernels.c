/* Compiling and launching. */
#include "probe.h"

enum { STATIC_BYTES = 4 * FILL_COUNT };

static const kiln_source sources[] = {
    {"count.cu",
     "\xef\xbb\xbf#include \"kiln/prelude.cuh\"\n"
     "/* Passes 0 to words - 1 through shared memory, and sums them. */\n"
     "KERNEL(32) sum(uint32_t *out, uint32_t words) {\n"
     "    DYNAMIC_SHARED(uint32_t, tile);\n"
     "    __shared__ uint32_t sums[32];\n"
     "    for (uint32_t i = threadIdx.x; i < words; i += 32) tile[i] = i;\n"
     "    __syncthreads();\n"
     "    sums[threadIdx.x] = 0;\n"
     "    for (uint32_t i = threadIdx.x; i < words; i += 32) sums[threadIdx.x] += tile[words - 1 - i];\n"
     "    __syncthreads();\n"
     "    const uint32_t total = warp_reduce(sums[31 - threadIdx.x]);\n"
     "    if (threadIdx.x == 0) *out = total;\n"
     "}\n"},
    {"tally.cu",
     "#include \"kiln/prelude.cuh\"\n"
     "__device__ uint32_t counts[3] = {0, 7, 0};\n"
     "KERNEL(64) tally() { await_earlier_kernels(); admit_later_kernels(); atomicAdd(&counts[1], 1u); }\n"},
    {"broken.cu", "\n__global__ void broken() { undeclared(); }"},
    {0}};
static const kiln_kernel sum_kernel = KILN_KERNEL("sum", "count.cu", .sources = sources);
static const kiln_kernel tally_kernel = KILN_KERNEL("tally", "tally.cu", .sources = sources);

typedef struct launch_job {
    const kiln_kernel *kernel;
    kiln_launch shape;
    void *out;
    int32_t resident;
} launch_job;

#define JOB(kernel, ...) (&(launch_job){kernel, .shape = KILN_LAUNCH(__VA_ARGS__)})

static kiln_status launch(const kiln_call *call, void *user) {
    launch_job *job = user;
    uint32_t words = (uint32_t)job->shape.shared_bytes / 4;
    KILN_TRY(call->host->launch(call, job->kernel, NULL, &job->shape, (void *[]){&job->out, &words},
                                job->kernel == &sum_kernel ? 2 : 0));
    return job->shape.grid[0]
               ? call->host->resident_blocks(call, job->kernel, NULL, &job->shape, &job->resident)
               : KILN_OK;
}

static void explains_what_does_not_compile(void) {
    static const kiln_kernel broken = KILN_KERNEL("broken", "broken.cu", .sources = sources),
                             lost = KILN_KERNEL("sum", "lost.cu", .sources = sources),
                             misnamed = KILN_KERNEL("../sum", "count.cu", .sources = sources);
    if (!can_compile())
        return;
    const engine kiln = probe_engine(NULL);
    CHECK_FAILS(run_script(kiln, PREPARING(80), launch, JOB(&broken, .grid = {1})), KILN_FAILED,
                "probe.run: cannot compile broken for sm_80");
    CHECK_CONTAINS(api->error(), "undeclared");
    CHECK_FAILS(run_script(kiln, PREPARING(80), launch, JOB(&lost, .grid = {1})), KILN_INVALID,
                "no source named lost.cu");
    CHECK_FAILS(run_script(kiln, PREPARING(80), launch, JOB(&misnamed, .grid = {1})), KILN_INVALID,
                "the name of its entry");
    CHECK_FAILS(run_script(kiln, FRAME(.device = CPU_DEVICE), launch, JOB(&broken, .grid = {1})),
                KILN_INVALID, "only a CUDA provider");
    REQUIRE_OK(run_script(kiln, PREPARING(80), launch, JOB(&broken, .grid = {0})));
    CHECK_CONTAINS(report_of(kiln, "cache"), " entries=0 ");
}

static void preparing_applies_the_limits_of_the_gpu(void) {
    if (!can_compile())
        return;
    const engine kiln = probe_engine(NULL);
    const int32_t max_bytes = 99 * 1024 - STATIC_BYTES;
    const struct {
        launch_job *job;
        const char *message;
    } wrong[] = {{JOB(&sum_kernel, .grid = {(int64_t)1 << 31}),
                  "sum needs a grid of (2147483648, 0, 0), past the limit"},
                 {JOB(&sum_kernel, .grid = {1, 65536}), "past the limit of (2^31 - 1, 65535, 65535)"},
                 {JOB(&sum_kernel, .grid = {1, 1, -1}), "needs a grid"},
                 {JOB(&sum_kernel, .grid = {1}, .block = {33, 32}), "past the limit of 1024 threads"},
                 {JOB(&sum_kernel, .grid = {1}, .shared_bytes = max_bytes + 1),
                  "needs 101377 bytes of shared memory, but a block on this GPU has 101376"},
                 {JOB(&sum_kernel, .grid = {2}, .cluster = 2), "needs clusters"}};
    for (int32_t i = 0; i < COUNT_OF(wrong); i++)
        CHECK_FAILS(run_script(kiln, PREPARING(86), launch, wrong[i].job), KILN_UNSUPPORTED,
                    wrong[i].message);
    CHECK_FAILS(run_script(kiln, PREPARING(86), launch, JOB(&sum_kernel, 64, .grid = {1})), KILN_INVALID,
                "flags unknown");
    CHECK_FAILS(run_script(kiln, PREPARING(86), launch, JOB(&sum_kernel, .grid = {1}, .reserved = 1)),
                KILN_INVALID, "flags unknown");

    text *rows = new_rows();
    launch_job *fitting = JOB(&sum_kernel, .grid = {2, 3}, .block = {32}, .shared_bytes = max_bytes);
    REQUIRE_OK(run_script(kiln, FRAME(KILN_PREPARE, .architecture = 86, .trace = record_row, .tracer = rows),
                          launch, fitting));
    CHECK_CONTAINS(rows->start, "local_bytes=0 spill_bytes=0 blocks=6 threads=32 shared_bytes=101376");
    CHECK_LACKS(rows->start, "registers=0");
    CHECK(fitting->resident == 1);
    CHECK_FAILS(
        run_script(probe_engine(SETTINGS({"kiln", "shared_memory", "64"})), PREPARING(86), launch, fitting),
        KILN_UNSUPPORTED, "this GPU has 65536");
}

/* More variants than threads, with repeats and a gap. */
static kiln_status compile_several(const kiln_call *call, void *last) {
    static const int32_t values[] = {1, 1, 1, 1, 1, 1, 2, 2, 3};
    kiln_variant variants[COUNT_OF(values) + 2] = {[COUNT_OF(values) + 1] = {last, NULL}};
    for (int32_t i = 0; i < COUNT_OF(values); i++)
        variants[i] = (kiln_variant){&fill_kernel, &values[i]};
    kiln_compile_variants(call, variants, COUNT_OF(variants));
    return KILN_OK;
}

static kiln_status compile_on_an_older_core(const kiln_call *call, void *last) {
    const kiln_host older = {.size = offsetof(kiln_host, compile)};
    return compile_several(&(kiln_call){.size = sizeof *call, .host = &older, .gpu = call->gpu}, last);
}

static OS_THREAD_LOCAL int32_t compilations_heard;

static void hear_compilation(void *user, int32_t level, const char *message) {
    (void)user;
    compilations_heard += level == KILN_INFO && starts_with(message, "compiled fill");
}

static void compiles_several_variants_at_once(void) {
    static kiln_kernel broken = KILN_KERNEL("broken", "broken.cu", .sources = sources);
    if (!can_compile())
        return;
    kiln_options options =
        test_options(SETTINGS({"libraries", "nvrtc", setting_of(shared_engine(), "libraries", "nvrtc")}));
    options.message = hear_compilation;
    const engine kiln = opened(&options);
    REQUIRE_OK(api->add_plugin(kiln.runtime, &probe_plugin));
    compilations_heard = 0;
    REQUIRE_OK(run_script(kiln, FRAME(.device = CPU_DEVICE), compile_several, &broken));
    REQUIRE_OK(run_script(kiln, PREPARING(80), compile_on_an_older_core, &broken));
    CHECK(compilations_heard == 0);
    REQUIRE_OK(run_script(kiln, PREPARING(80), compile_several, &broken));
    CHECK(compilations_heard == 3);
    CHECK_CONTAINS(prepare_fill(kiln, 3), "origin=compiled");
    CHECK_CONTAINS(prepare_fill(kiln, 3), "origin=memory");
    CHECK(compilations_heard == 3);
    CHECK_FAILS(run_script(kiln, PREPARING(80), launch, JOB(&broken, .grid = {1})), KILN_FAILED,
                "cannot compile broken");
}

static void a_newer_gpu_gets_ptx(void) {
    if (!can_compile())
        return;
    text *rows = new_rows();
    REQUIRE_OK(run_script(probe_engine(NULL),
                          FRAME(KILN_PREPARE, .architecture = 990, .trace = record_row, .tracer = rows),
                          launch, JOB(&tally_kernel, .grid = {1})));
    CHECK_CONTAINS(rows->start, "target=compute_");
}

/* ---- On the GPU ---- */

static const kiln_gpu *gpu_of(engine kiln) {
    const kiln_gpu *gpu;
    REQUIRE_OK(api->gpu(kiln.runtime, test_device, &gpu));
    return gpu;
}

static void uses_all_the_shared_memory(void) {
    const engine kiln = probe_engine(NULL);
    const int32_t max_bytes = gpu_of(kiln)->shared_per_block - STATIC_BYTES, words = max_bytes / 4;
    launch_job *job = JOB(&sum_kernel, .grid = {1}, .block = {32}, .shared_bytes = max_bytes);
    job->out = device_memory(kiln, 4);
    CHECK(max_bytes > 48 * 1024);
    REQUIRE_OK(run_script(kiln, FRAME(.device = test_device), launch, job));
    CHECK(*(uint32_t *)fetched(kiln, NULL, job->out, 4) == (uint32_t)((int64_t)words * (words - 1) / 2));
    CHECK(job->resident == 1);
    job->shape.shared_bytes++;
    CHECK_FAILS(run_script(kiln, FRAME(.device = test_device), launch, job), KILN_UNSUPPORTED,
                "bytes of shared memory");
}

static const char *run_fill(engine kiln) {
    text *rows = new_rows();
    fill_job job = {40, device_memory(kiln, 4 * FILL_COUNT)};
    REQUIRE_OK(run_script(kiln, FRAME(.device = test_device, .trace = record_row, .tracer = rows),
                          launch_fill, &job));
    check_filled(kiln, NULL, &job);
    return rows->start;
}

static void runs_ptx(void) {
    const path folder = test_folder();
    const kiln_setting *settings = SETTINGS({"kiln", "target", "compute_75"}, {"kiln", "cache", folder.text});
    CHECK_CONTAINS(run_fill(probe_engine(settings)), "target=compute_75 origin=compiled");
    CHECK_CONTAINS(run_fill(probe_engine(settings)), "target=compute_75 origin=disk");
}

static void runs_what_was_prepared_with_no_gpu(void) {
    const path folder = test_folder();
    const engine builder =
        probe_engine(SETTINGS({"kiln", "cache", folder.text}, {"libraries", "driver", "none"}));
    const engine user =
        probe_engine(SETTINGS({"kiln", "cache", folder.text}, {"libraries", "nvrtc", "none"}));
    REQUIRE_OK(
        run_script(builder, PREPARING(gpu_of(user)->architecture), launch_fill, &(fill_job){40, NULL}));
    CHECK_CONTAINS(run_fill(user), "origin=disk");
}

static void refuses_a_target_that_does_not_run(void) {
    const char *other = gpu_of(shared_engine())->architecture / 10 == 7 ? "sm_80" : "sm_75";
    CHECK_FAILS(run_script(probe_engine(SETTINGS({"kiln", "target", other})), FRAME(.device = test_device),
                           launch, JOB(&tally_kernel, .grid = {1})),
                KILN_UNSUPPORTED, formatted("host: target = %s does not run on this GPU", other));
}

typedef struct global_job {
    const char *name;
    void *address;
    uint64_t size;
} global_job;

static kiln_status find_global(const kiln_call *call, void *user) {
    global_job *job = user;
    return call->host->global(call, &tally_kernel, NULL, job->name, &job->address, &job->size);
}

static void finds_globals_by_name(void) {
    static const kiln_kernel absent = KILN_KERNEL("absent", "tally.cu", .sources = sources);
    const engine kiln = probe_engine(NULL);
    const kiln_frame *frame = FRAME(.device = test_device);
    const int32_t cluster = gpu_of(kiln)->architecture >= 90 ? 2 : 0;
    global_job counts = {.name = "counts"};
    REQUIRE_OK(run_script(kiln, frame, launch, JOB(&tally_kernel, .grid = {2, 3, 4}, .block = {8, 4, 2})));
    REQUIRE_OK(run_script(kiln, frame, launch,
                          JOB(&tally_kernel, KILN_LAUNCH_EARLY, .grid = {4}, .cluster = cluster)));
    REQUIRE_OK(run_script(kiln, frame, find_global, &counts));
    REQUIRE(counts.size == 12);
    CHECK(((uint32_t *)fetched(kiln, NULL, counts.address, 12))[1] == 7 + 24 * 64 + 4);
    CHECK_FAILS(run_script(kiln, frame, find_global, &(global_job){.name = "count"}), KILN_MISSING,
                "no global variable named count");
    CHECK_FAILS(run_script(kiln, frame, launch, JOB(&absent, .grid = {1})), KILN_INVALID,
                "no extern \"C\" kernel named absent");
}

const test kernels_tests[] = {TEST(explains_what_does_not_compile),
                              TEST(preparing_applies_the_limits_of_the_gpu),
                              TEST(compiles_several_variants_at_once),
                              TEST(a_newer_gpu_gets_ptx),
                              GPU_TEST(uses_all_the_shared_memory),
                              GPU_TEST(runs_ptx),
                              GPU_TEST(runs_what_was_prepared_with_no_gpu),
                              GPU_TEST(refuses_a_target_that_does_not_run),
                              GPU_TEST(finds_globals_by_name),
                              {0}};
