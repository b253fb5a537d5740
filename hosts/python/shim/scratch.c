/* Runs an op without the GIL, since a first call compiles and any launch may wait for room in the queue.
 * Its scratch memory comes from the framework's pool, which knows about streams and graph capture. */
#include "shim.h"

enum { MAX_BUFFERS = 64 };

typedef struct scratch_pool {
    const array_framework *framework;
    holdings *all;
    kiln_device device;
    void *thread;
    bool raised;
    dlpack_managed *buffers[MAX_BUFFERS];
} scratch_pool;

static void ignore_complaint(void *user, const char *kind, const char *message) {
    (void)user, (void)kind, (void)message;
}

static void *acquire_through_exchange(scratch_pool *self, int64_t bytes) {
    kiln_tensor prototype = {NULL, self->device, 1, KILN_U8, &bytes, NULL, 0};
    for (int32_t i = 0; i < MAX_BUFFERS; i++) {
        dlpack_managed *buffer = NULL;
        if (self->buffers[i])
            continue;
        if (self->framework->exchange->allocate(&prototype, &buffer, NULL, ignore_complaint) != 0)
            return NULL;
        self->buffers[i] = buffer;
        return kiln_data(&buffer->tensor);
    }
    return NULL;
}

/* The array lives until the call returns. */
static void *acquire_through_python(scratch_pool *self, int64_t bytes) {
    const kiln_layout layout = {KILN_U8, 1, {bytes}, {1}};
    kiln_tensor tensor = {0};
    py.PyEval_RestoreThread(self->thread);
    object *array = hold(self->all, new_array(self->framework, self->device, &layout));
    self->raised = !array || !read_array(self->framework, self->all, array, true, &tensor);
    self->thread = py.PyEval_SaveThread();
    return self->raised ? NULL : kiln_data(&tensor);
}

/* Asking again through Python after a failure raises the framework's own out-of-memory error. */
static void *acquire(void *user, uint64_t bytes) {
    scratch_pool *self = user;
    if (self->raised || bytes > INT64_MAX)
        return NULL;
    const int64_t length = bytes ? (int64_t)bytes : 1;
    void *memory = self->framework->exchange ? acquire_through_exchange(self, length) : NULL;
    return memory ? memory : acquire_through_python(self, length);
}

static void release(void *user, void *memory) {
    scratch_pool *self = user;
    for (int32_t i = 0; i < MAX_BUFFERS; i++) {
        dlpack_managed *buffer = self->buffers[i];
        if (buffer && kiln_data(&buffer->tensor) == memory) {
            self->buffers[i] = NULL;
            buffer->deleter(buffer);
            return;
        }
    }
}

bool run_op(const call_plan *plan, holdings *all, const kiln_value *values, const kiln_frame *frame) {
    scratch_pool self = {.framework = &plan->framework, .all = all, .device = frame->device};
    kiln_frame with_pool = *frame;
    if (plan->framework.pools_scratch && frame->device.type == KILN_CUDA) {
        with_pool.allocate = acquire;
        with_pool.release = release;
        with_pool.allocator = &self;
    }
    self.thread = py.PyEval_SaveThread();
    const kiln_status status = shim.api->call(plan->op, values, plan->param_count, &with_pool);
    py.PyEval_RestoreThread(self.thread);
    return !self.raised && succeeded(status);
}
