/* What Kiln costs beyond its kernels, on the first GPU: a first call, a call that finds its kernel on disk,
 * and a warm call beside a bare cuLaunchKernel. Exits with 1 if a target is missed, and 77 without a GPU. */
#include <kiln/load.h>

#include "cases.h"
#include "cuda/cuda_api.h"
#include "files.h"

#include <inttypes.h>
#include <stdlib.h>

#ifdef _WIN32
#define DRIVER "nvcuda.dll"
#else
#define DRIVER "libcuda.so.1"
#endif

#define LARGE "x=bf16[4,5120,4096] weight=bf16[5120,4] bias=bf16[5120] silu=true"
#define TINY "x=bf16[1,64,64] weight=bf16[64,4] bias=bf16[64] silu=true"

/* A batch is far shorter than the driver's queue, so no launch waits for the GPU. */
enum { ROUNDS = 301, BATCH = 100, NO_GPU = 77 };

static const kiln_device gpu = {KILN_CUDA, 0};
static const kiln_api *kiln;
static path cache;
static bool has_missed;

static void require(bool condition, const char *why) {
    if (!condition) {
        fprintf(stderr, "overhead: %s\n", why);
        exit(1);
    }
}

static void check(kiln_status status) {
    require(status == KILN_OK, status ? kiln->error() : "");
}

static void conclude(bool is_met, const char *target) {
    printf(" (target: %s; %s)\n", target, is_met ? "met" : "MISSED");
    has_missed |= !is_met;
}

static engine open_engine(bool has_compiler) {
    const kiln_setting settings[] = {
        {"kiln", "cache", cache.text}, {has_compiler ? NULL : "libraries", "nvrtc", "none"}, {0}};
    const kiln_options options = {.size = sizeof options, .flags = KILN_ISOLATED, .settings = settings};
    engine opened = {kiln, NULL};
    check(kiln->open(&options, &opened.runtime));
    return opened;
}

/* Allocating the tensors creates the context. */
static void place(engine on, const char *arguments, sample *call, instance *placed) {
    text why = TEXT_OF(1024);
    require(!sample_parse(call, on, "conv1d.forward", arguments, &why) &&
                !instance_open(placed, call, gpu, FOR_TIMING, &why),
            why.start);
}

/* ---- First calls ---- */

static void note_origin(void *origins, const kiln_field *fields, int32_t count) {
    const kiln_value origin = kiln_field_named(fields, count, "origin");
    if (origin.kind == KILN_STRING)
        text_add(origins, "%s%s", ((text *)origins)->length ? " " : "", origin.as.string);
}

/* In seconds, until the result is ready. */
static double time_first_call(engine on, text *origins) {
    const kiln_frame frame = {.size = sizeof frame, .trace = note_origin, .tracer = origins};
    sample call;
    instance placed;
    place(on, LARGE, &call, &placed);
    const double start = os_seconds();
    check(kiln->call(call.op, placed.args, call.param_count, &frame));
    check(kiln->synchronize(on.runtime, gpu, NULL));
    const double seconds = os_seconds() - start;
    instance_close(&placed);
    sample_close(&call);
    return seconds;
}

static void measure_first_calls(engine first) {
    text cold = TEXT_OF(256), warm = TEXT_OF(256);
    const double seconds = time_first_call(first, &cold);
    printf("first call, empty cache, loading NVRTC included: %.3f s, kernel %s", seconds, cold.start);
    conclude(seconds < 0.5 && strstr(cold.start, "compiled"), "under 0.5 s");

    const engine second = open_engine(false);
    printf("first call, warm cache, new runtime with no NVRTC: %.3f s", time_first_call(second, &warm));
    printf(", kernel from %s", warm.start);
    conclude(strstr(warm.start, "disk") && !strstr(warm.start, "compiled"), "nothing compiled");
    kiln->close(second.runtime);
}

/* ---- Warm calls ---- */

static const char empty_kernel[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                                   ".visible .entry empty()\n{\nret;\n}\n";

typedef cu_result (*launch_fn)(cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                               unsigned, cu_stream, void **, void **);

typedef struct race {
    cuda_api cuda;
    launch_fn launch;
    cu_context context;
    cu_function empty;
    instance placed;
    kiln_frame frame;
} race;

static void open_driver(race *track) {
    void *driver = os_library_open_system(DRIVER);
    require(driver, "cannot open " DRIVER);
#define X(name, parameters)                                                                                  \
    track->cuda.name = (cu_result(*) parameters)os_library_function(driver, #name); /* NOLINT: types */
    CUDA_FUNCTIONS(X)
#undef X
    track->launch = (launch_fn)os_library_function(driver, "cuLaunchKernel");
    require(track->launch, "the driver has no cuLaunchKernel");
    int device;
    cu_module module;
    require(!track->cuda.cuDeviceGet(&device, gpu.index) &&
                !track->cuda.cuDevicePrimaryCtxRetain(&track->context, device) &&
                !track->cuda.cuCtxPushCurrent_v2(track->context) &&
                !track->cuda.cuModuleLoadData(&module, empty_kernel) &&
                !track->cuda.cuModuleGetFunction(&track->empty, module, "empty"),
            "cannot load the empty kernel");
}

/* A host that uses CUDA itself has its context current. For any other, Kiln binds it on each call. */
enum { BARE, CONTEXT_CURRENT, NO_CONTEXT, RUNNERS };

/* Microseconds of host time for one launch. */
static double time_batch(const race *track, int runner) {
    const sample *call = track->placed.sample;
    cu_context popped;
    int64_t failures = 0;
    if (runner == NO_CONTEXT)
        track->cuda.cuCtxPopCurrent_v2(&popped);
    const double start = os_seconds();
    for (int i = 0; i < BATCH; i++)
        failures +=
            runner == BARE
                ? track->launch(track->empty, 1, 1, 1, 32, 1, 1, 0, track->frame.stream, NULL, NULL) != 0
                : kiln->call(call->op, track->placed.args, call->param_count, &track->frame) != 0;
    const double microseconds = (os_seconds() - start) * 1e6 / BATCH;
    require(!failures, runner == BARE ? "cuLaunchKernel failed" : kiln->error());
    if (runner == NO_CONTEXT)
        track->cuda.cuCtxPushCurrent_v2(track->context);
    require(!track->cuda.cuStreamSynchronize(track->frame.stream), "a kernel failed");
    return microseconds;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure_warm_calls(engine on) {
    static const char *const titles[] = {"", "context current", "no context current"};
    race track = {.frame.size = sizeof(kiln_frame)};
    double samples[RUNNERS][ROUNDS];
    sample call;
    place(on, TINY, &call, &track.placed);
    check(kiln->create_stream(on.runtime, gpu, &track.frame.stream));
    open_driver(&track);
    for (int round = 0; round < ROUNDS; round++)
        for (int turn = round; turn < round + RUNNERS; turn++)
            samples[turn % RUNNERS][round] = time_batch(&track, turn % RUNNERS);

    for (int runner = 0; runner < RUNNERS; runner++)
        qsort(samples[runner], ROUNDS, sizeof(double), by_value);
    const double bare = samples[BARE][ROUNDS / 2];
    printf("bare cuLaunchKernel of an empty kernel: %.2f us\n", bare);
    for (int runner = CONTEXT_CURRENT; runner < RUNNERS; runner++) {
        const double median = samples[runner][ROUNDS / 2];
        printf("warm call, %s: %.2f us, %+.2f us", titles[runner], median, median - bare);
        conclude(median - bare <= 1, "at most 1 us more");
    }
    check(kiln->destroy_stream(on.runtime, gpu, track.frame.stream));
    instance_close(&track.placed);
    sample_close(&call);
}

int main(int count, char **arguments) {
    os_start_program(&count, &arguments);
    const path here = path_parent(os_library_path((os_function)check).text);
    kiln = kiln_load(path_join(path_parent(here.text).text, KILN_LIBRARY).text);
    require(kiln, "cannot load " KILN_LIBRARY);
    text name = TEXT_OF(64);
    text_add(&name, "overhead-cache-%016" PRIx64, os_random());
    cache = path_join(here.text, name.start);

    const engine first = open_engine(true);
    const kiln_gpu *properties;
    if (kiln->gpu(first.runtime, gpu, &properties)) {
        printf("skipped: %s\n", kiln->error());
        kiln->close(first.runtime);
        return NO_GPU;
    }
    printf("%s\n", properties->name);
    measure_first_calls(first);
    measure_warm_calls(first);
    kiln->clear_cache(first.runtime);
    kiln->close(first.runtime);
    os_remove(cache.text);
    return has_missed;
}
