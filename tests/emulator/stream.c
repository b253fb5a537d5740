#include "stream.h"

typedef struct node {
    struct node *next;
    cu_result (*run)(void *job);
    void *job;
} node;

/* It is its own executable form. */
struct CUgraph_st {
    node *first, **end;
    int users;
};

struct CUstream_st {
    cu_graph capture;
};

struct CUevent_st {
    double seconds;
};

static OS_THREAD_LOCAL int captures;
static OS_THREAD_LOCAL cu_enum capture_mode;

cu_result enqueue(cu_stream stream, cu_result (*run)(void *job), void *job) {
    if (stream && stream->capture) {
        node *added = *stream->capture->end = duplicate(&(node){NULL, run, job}, sizeof(node));
        stream->capture->end = &added->next;
        return CUDA_OK;
    }
    const cu_result result = run ? run(job) : CUDA_OK;
    free(job);
    return result;
}

cu_result forbid_in_capture(void) {
    return captures && capture_mode != CAPTURE_RELAXED
               ? refuse(FORBIDDEN_IN_CAPTURE, "that is not allowed while a stream is being captured")
               : CUDA_OK;
}

SUCCEEDS(cuStreamCreate, (cu_stream * stream, unsigned flags), *stream = zeroed(sizeof **stream))
SUCCEEDS(cuStreamDestroy_v2, (cu_stream stream), free(stream))

cu_result cuStreamSynchronize(cu_stream stream) {
    return stream && stream->capture ? refuse(FORBIDDEN_IN_CAPTURE, "the stream is being captured") : CUDA_OK;
}

cu_result cuThreadExchangeStreamCaptureMode(cu_enum *mode) {
    const cu_enum earlier = capture_mode;
    capture_mode = *mode;
    *mode = earlier;
    return CUDA_OK;
}

cu_result cuStreamBeginCapture_v2(cu_stream stream, cu_enum mode) {
    if (!stream || stream->capture)
        return refuse(FORBIDDEN_IN_CAPTURE, "that stream cannot be captured");
    stream->capture = zeroed(sizeof *stream->capture);
    stream->capture->end = &stream->capture->first;
    stream->capture->users = 1;
    captures++;
    return CUDA_OK;
}

SUCCEEDS(cuStreamEndCapture, (cu_stream stream, cu_graph *graph), *graph = stream->capture,
         stream->capture = NULL, captures--)
SUCCEEDS(cuGraphInstantiateWithFlags, (cu_graph_exec * replay, cu_graph graph, cu_u64 flags),
         *replay = (cu_graph_exec)graph, graph->users++)

cu_result cuGraphLaunch(cu_graph_exec replay, cu_stream stream) {
    cu_result result = CUDA_OK;
    for (const node *each = ((cu_graph)replay)->first; each && !result; each = each->next)
        result = each->run ? each->run(each->job) : CUDA_OK;
    return result;
}

cu_result cuGraphDestroy(cu_graph graph) {
    if (--graph->users)
        return CUDA_OK;
    for (node *each = graph->first, *next; each; each = next) {
        next = each->next;
        free(each->job);
        free(each);
    }
    free(graph);
    return CUDA_OK;
}

cu_result cuGraphExecDestroy(cu_graph_exec replay) {
    return cuGraphDestroy((cu_graph)replay);
}

SUCCEEDS(cuEventCreate, (cu_event * event, unsigned flags), *event = zeroed(sizeof **event))
SUCCEEDS(cuEventRecord, (cu_event event, cu_stream stream), event->seconds = os_seconds())
SUCCEEDS(cuEventElapsedTime, (float *milliseconds, cu_event start, cu_event end),
         *milliseconds = (float)((end->seconds - start->seconds) * 1e3))
SUCCEEDS(cuEventDestroy_v2, (cu_event event), free(event))
