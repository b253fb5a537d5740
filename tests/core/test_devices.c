/* Memory, streams, contexts and graphs. Where a test plays a host that uses CUDA itself, it calls the driver.
 */
#include "probe.h"

#include "cuda/cuda_api.h"

#include <math.h>

static cuda_api cuda;
static cu_result (*create_context)(cu_context *, unsigned int, int), (*destroy_context)(cu_context);

#define REQUIRE_CUDA(call) REQUIRE((call) == CUDA_OK)

/* The runtime has loaded it already. */
static void open_driver(void) {
    const char *named = setting_of(shared_engine(), "libraries", "driver");
    void *library = named ? os_library_open(named)
                          : os_library_open_system(OS_SEPARATOR[0] == '/' ? "libcuda.so.1" : "nvcuda.dll");
    REQUIRE(library);
#define FIND(name, parameters) os_library_function(library, #name),
    const os_function functions[] = {CUDA_FUNCTIONS(FIND)},
                      create = os_library_function(library, "cuCtxCreate_v2"),
                      destroy = os_library_function(library, "cuCtxDestroy_v2");
    memcpy(&cuda, functions, sizeof cuda);
    memcpy(&create_context, &create, sizeof create);
    memcpy(&destroy_context, &destroy, sizeof destroy);
}

static cu_context current_context(void) {
    cu_context current = NULL;
    cuda.cuCtxGetCurrent(&current);
    return current;
}

static void moves_memory_on_streams(void) {
    const engine kiln = shared_engine();
    char *first = device_memory(kiln, 6), *second = device_memory(kiln, 6);
    void *stream, *nothing;
    REQUIRE_OK(api->create_stream(kiln.runtime, test_device, &stream));
    CHECK(!stream == (test_device.type == KILN_CPU));
    REQUIRE_OK(api->copy(kiln.runtime, test_device, stream, first, "hello", 6));
    REQUIRE_OK(api->copy(kiln.runtime, test_device, NULL, second, first + 1, 5));
    CHECK(strcmp(fetched(kiln, stream, second, 5), "ello") == 0);
    REQUIRE_OK(api->synchronize(kiln.runtime, test_device, stream));
    REQUIRE_OK(api->destroy_stream(kiln.runtime, test_device, stream));
    REQUIRE_OK(api->allocate(kiln.runtime, test_device, 0, &nothing));
    CHECK(!nothing && api->release(kiln.runtime, test_device, NULL) == KILN_OK);
    REQUIRE_OK(api->copy(kiln.runtime, test_device, NULL, NULL, NULL, 0));
    CHECK_FAILS(api->copy(kiln.runtime, test_device, NULL, first, NULL, 1), KILN_INVALID, "null pointer");
    CHECK_FAILS(api->allocate(kiln.runtime, (kiln_device){9, 0}, 1, &nothing), KILN_INVALID, "device type 9");
}

static void goes_on_after_running_out_of_memory(void) {
    void *memory;
    const uint64_t size = (uint64_t)1 << (test_device.type == KILN_CPU ? 60 : 44);
    CHECK(api->allocate(shared_engine().runtime, test_device, size, &memory) == KILN_FAILED && !memory);
    CHECK(strstr(api->error(), "out of memory") || strstr(api->error(), "OUT_OF_MEMORY"));
    CHECK(device_memory(shared_engine(), 1));
}

static void describes_the_gpu(void) {
    const engine kiln = probe_engine(SETTINGS({"kiln", "shared_memory", "50"}));
    const kiln_gpu *gpu;
    REQUIRE_OK(api->gpu(kiln.runtime, test_device, &gpu));
    CHECK(gpu->architecture >= 75 && gpu->multiprocessors > 0 && gpu->threads_per_multiprocessor >= 1024);
    CHECK(gpu->shared_per_block == 50 * 1024 && gpu->l2_bytes > 0 && gpu->memory_bytes > gpu->l2_bytes);
    CHECK_CONTAINS(report_of(kiln, "devices"),
                   formatted("device=cuda:%d name=%s architecture=", test_device.index, gpu->name));
    CHECK_FAILS(api->gpu(kiln.runtime, (kiln_device){KILN_CUDA, 1000}, &gpu), KILN_MISSING,
                "there is no cuda:1000");
}

/* ---- Work that needs a module, the scratch pool and a resource ---- */

typedef struct work {
    engine kiln;
    fill_job fill;
    kiln_status status;
    bool had_no_context;
} work;

static work *new_work(void) {
    work *made = test_memory(sizeof *made);
    if (test_device.type == KILN_CUDA)
        open_driver();
    made->kiln = probe_engine(NULL);
    made->fill = (fill_job){5, device_memory(made->kiln, 4 * FILL_COUNT)};
    return made;
}

/* A vendor library's handle allocates like this, which a capture would forbid. */
static kiln_status create_handle(const kiln_call *call, void **handle) {
    return api->allocate(call->runtime, call->frame->device, 8, handle);
}

static void destroy_handle(void *handle) {
    CHECK(cuda.cuMemFree_v2((uintptr_t)handle) == CUDA_OK);
}

static kiln_status do_work(const kiln_call *call, void *fill) {
    static const kiln_resource type = KILN_RESOURCE(create_handle, destroy_handle);
    void *handle, *scratch;
    if (!call->gpu)
        return KILN_OK;
    KILN_TRY(call->host->resource(call, &type, &handle));
    KILN_TRY(call->host->scratch(call, 64, &scratch));
    KILN_TRY(call->host->zero(call, scratch, 64));
    return launch_fill(call, fill);
}

static kiln_status queue_work(void *user, void *stream) {
    work *job = user;
    return run_script(job->kiln, FRAME(.device = test_device, .stream = stream), do_work, &job->fill);
}

/* The highest index is the caller's thread, so only 0 works. */
static void work_on_a_fresh_thread(void *user, int32_t index) {
    work *job = user;
    if (index != 0)
        return;
    job->status = queue_work(job, NULL);
    job->had_no_context = !current_context();
}

static void leaves_a_fresh_thread_with_no_context(void) {
    work *job = new_work();
    os_run_threads(2, work_on_a_fresh_thread, job);
    CHECK(job->status == KILN_OK && job->had_no_context && !current_context());
    check_filled(job->kiln, NULL, &job->fill);
}

static void uses_the_context_of_the_host(void) {
    work *job = new_work();
    REQUIRE_OK(queue_work(job, NULL));
    /* The second context may get the handle of the first. */
    for (int round = 0; round < 2; round++) {
        work own = *job;
        cu_context context;
        REQUIRE_CUDA(create_context(&context, 0, test_device.index));
        REQUIRE_OK(api->allocate(own.kiln.runtime, test_device, 4 * FILL_COUNT, &own.fill.out));
        REQUIRE_OK(queue_work(&own, NULL));
        check_filled(own.kiln, NULL, &own.fill);
        REQUIRE_OK(api->release(own.kiln.runtime, test_device, own.fill.out));
        CHECK(current_context() == context);
        REQUIRE_CUDA(destroy_context(context));
    }
    check_filled(job->kiln, NULL, &job->fill);
}

static void is_captured_from_a_cold_cache(void) {
    enum { STRICTEST_CAPTURE = 0 };
    work *job = new_work();
    const int32_t zeros[FILL_COUNT] = {0};
    cu_context primary;
    cu_stream stream;
    cu_graph graph;
    cu_graph_exec replay;
    REQUIRE_OK(api->copy(job->kiln.runtime, test_device, NULL, job->fill.out, zeros, sizeof zeros));
    REQUIRE_CUDA(cuda.cuDevicePrimaryCtxRetain(&primary, test_device.index));
    REQUIRE_CUDA(cuda.cuCtxPushCurrent_v2(primary));
    REQUIRE_CUDA(cuda.cuStreamCreate(&stream, NON_BLOCKING_STREAM));
    REQUIRE_CUDA(cuda.cuStreamBeginCapture_v2(stream, STRICTEST_CAPTURE));
    const kiln_status status = queue_work(job, stream);
    const cu_result ended = cuda.cuStreamEndCapture(stream, &graph);
    REQUIRE_OK(status);
    REQUIRE_CUDA(ended);
    CHECK(memcmp(fetched(job->kiln, stream, job->fill.out, sizeof zeros), zeros, sizeof zeros) == 0);
    REQUIRE_CUDA(cuda.cuGraphInstantiateWithFlags(&replay, graph, 0));
    for (int round = 0; round < 2; round++) {
        REQUIRE_CUDA(cuda.cuGraphLaunch(replay, stream));
        check_filled(job->kiln, stream, &job->fill);
        REQUIRE_OK(api->copy(job->kiln.runtime, test_device, stream, job->fill.out, zeros, sizeof zeros));
    }
    REQUIRE_CUDA(cuda.cuGraphExecDestroy(replay));
    REQUIRE_CUDA(cuda.cuGraphDestroy(graph));
    REQUIRE_CUDA(cuda.cuStreamDestroy_v2(stream));
    REQUIRE_CUDA(cuda.cuCtxPopCurrent_v2(&primary));
    REQUIRE_CUDA(cuda.cuDevicePrimaryCtxRelease_v2(test_device.index));
}

static kiln_status fail_the_second_time(void *calls, void *stream) {
    (void)stream;
    return ++*(int32_t *)calls == 2 ? KILN_UNSUPPORTED : KILN_OK;
}

static void measures_work(void) {
    work *job = new_work();
    double microseconds = NAN;
    CHECK(api->measure(job->kiln.runtime, test_device, fail_the_second_time, &(int32_t){0}, &microseconds) ==
          KILN_UNSUPPORTED);
    REQUIRE_OK(api->measure(job->kiln.runtime, test_device, queue_work, job, &microseconds));
    CHECK(microseconds >= 0);
    if (test_device.type == KILN_CUDA)
        check_filled(job->kiln, NULL, &job->fill);
}

const test devices_tests[] = {DEVICE_TEST(moves_memory_on_streams),
                              DEVICE_TEST(goes_on_after_running_out_of_memory),
                              GPU_TEST(describes_the_gpu),
                              GPU_TEST(leaves_a_fresh_thread_with_no_context),
                              GPU_TEST(uses_the_context_of_the_host),
                              GPU_TEST(is_captured_from_a_cold_cache),
                              DEVICE_TEST(measures_work),
                              {0}};
