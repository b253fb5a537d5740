#include "cuda/measure.h"

#include "cuda/context.h"

#include <stdlib.h>

enum { WARM_UPS = 2, SAMPLES = 9 };

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *samples, int count) {
    qsort(samples, (size_t)count, sizeof *samples, by_value);
    return samples[count / 2];
}

/* Slow work gets fewer samples. */
static kiln_status measure_on_cpu(timed_work work, void *user, double *microseconds) {
    double samples[SAMPLES];
    int count = 0;
    for (const double began = os_seconds(); count < SAMPLES && (!count || os_seconds() - began < 1);
         count++) {
        const double started = os_seconds();
        KILN_TRY(work(user, NULL));
        samples[count] = (os_seconds() - started) * 1e6;
    }
    *microseconds = median(samples, count);
    return KILN_OK;
}

typedef struct stopwatch {
    cu_stream stream;
    cu_graph graph;
    cu_graph_exec replay;
    cu_event marks[SAMPLES + 1];
} stopwatch;

static kiln_status capture(const driver *cuda, stopwatch *watch, timed_work work, void *user) {
    KILN_TRY(driver_check(cuda, "cuCtxSynchronize", cuda->api.cuCtxSynchronize()));
    KILN_TRY(CUDA(cuda, cuStreamCreate, &watch->stream, NON_BLOCKING_STREAM));
    KILN_TRY(work(user, watch->stream));
    KILN_TRY(CUDA(cuda, cuStreamSynchronize, watch->stream));
    KILN_TRY(CUDA(cuda, cuStreamBeginCapture_v2, watch->stream, CAPTURE_THIS_THREAD));
    const kiln_status status = work(user, watch->stream);
    const cu_result ended = cuda->api.cuStreamEndCapture(watch->stream, &watch->graph);
    KILN_TRY(status);
    KILN_TRY(driver_check(cuda, "cuStreamEndCapture", ended));
    return CUDA(cuda, cuGraphInstantiateWithFlags, &watch->replay, watch->graph, 0);
}

/* The replays are queued back to back, so the host's launch time stays out of the samples. */
static kiln_status replay(const driver *cuda, stopwatch *watch, double *microseconds) {
    double samples[SAMPLES];
    for (int i = 0; i <= SAMPLES; i++)
        KILN_TRY(CUDA(cuda, cuEventCreate, &watch->marks[i], 0));
    for (int i = 1 - WARM_UPS; i <= SAMPLES; i++) {
        KILN_TRY(CUDA(cuda, cuGraphLaunch, watch->replay, watch->stream));
        if (i >= 0)
            KILN_TRY(CUDA(cuda, cuEventRecord, watch->marks[i], watch->stream));
    }
    KILN_TRY(CUDA(cuda, cuStreamSynchronize, watch->stream));
    for (int i = 0; i < SAMPLES; i++) {
        float milliseconds;
        KILN_TRY(CUDA(cuda, cuEventElapsedTime, &milliseconds, watch->marks[i], watch->marks[i + 1]));
        samples[i] = milliseconds * 1e3;
    }
    *microseconds = median(samples, SAMPLES);
    return KILN_OK;
}

static void dismantle(const cuda_api *api, const stopwatch *watch) {
    for (int i = 0; i <= SAMPLES && watch->marks[i]; i++)
        api->cuEventDestroy_v2(watch->marks[i]);
    if (watch->replay)
        api->cuGraphExecDestroy(watch->replay);
    if (watch->graph)
        api->cuGraphDestroy(watch->graph);
    if (watch->stream)
        api->cuStreamDestroy_v2(watch->stream);
}

kiln_status device_measure(kiln_runtime *runtime, kiln_device device, timed_work work, void *user,
                           double *microseconds) {
    stopwatch watch = {0};
    context_visit entered;
    if (device.type == KILN_CPU)
        return measure_on_cpu(work, user, microseconds);
    KILN_TRY(context_enter(runtime, device, &entered));
    kiln_status status = capture(entered.cuda, &watch, work, user);
    if (status == KILN_OK)
        status = replay(entered.cuda, &watch, microseconds);
    dismantle(&entered.cuda->api, &watch);
    context_leave(&entered);
    return status;
}
