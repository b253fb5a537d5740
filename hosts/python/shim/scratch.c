/* Runs an op without the GIL, since a first call compiles and any launch may wait for room in the queue.
 * Its scratch memory comes from the framework's pool, which knows about streams and graph capture. */
#include "shim.h"

enum { MAX_PIECES = 64 };

typedef struct lender {
    const array_framework *framework;
    holdings *all;
    kiln_device device;
    void *thread;
    bool raised;
    dlpack_managed *pieces[MAX_PIECES];
} lender;

static void ignore_complaint(void *user, const char *kind, const char *message) {
    (void)user, (void)kind, (void)message;
}

static void *lend_through_exchange(lender *self, int64_t bytes) {
    kiln_tensor prototype = {NULL, self->device, 1, KILN_U8, &bytes, NULL, 0};
    for (int32_t i = 0; i < MAX_PIECES; i++) {
        dlpack_managed *piece = NULL;
        if (self->pieces[i])
            continue;
        if (self->framework->exchange->allocate(&prototype, &piece, NULL, ignore_complaint) != 0)
            return NULL;
        self->pieces[i] = piece;
        return kiln_data(&piece->tensor);
    }
    return NULL;
}

/* The array lives until the call returns. */
static void *lend_through_python(lender *self, int64_t bytes) {
    const kiln_layout layout = {KILN_U8, 1, {bytes}, {1}};
    kiln_tensor tensor = {0};
    py.PyEval_RestoreThread(self->thread);
    object *array = hold(self->all, new_array(self->framework, self->device, &layout));
    self->raised = !array || !read_array(self->framework, self->all, array, true, &tensor);
    self->thread = py.PyEval_SaveThread();
    return self->raised ? NULL : kiln_data(&tensor);
}

/* Asking again through Python after a failure raises the framework's own out-of-memory error. */
static void *lend(void *user, uint64_t bytes) {
    lender *self = user;
    if (self->raised || bytes > INT64_MAX)
        return NULL;
    const int64_t length = bytes ? (int64_t)bytes : 1;
    void *memory = self->framework->exchange ? lend_through_exchange(self, length) : NULL;
    return memory ? memory : lend_through_python(self, length);
}

static void take_back(void *user, void *memory) {
    lender *self = user;
    for (int32_t i = 0; i < MAX_PIECES; i++) {
        dlpack_managed *piece = self->pieces[i];
        if (piece && kiln_data(&piece->tensor) == memory) {
            self->pieces[i] = NULL;
            piece->deleter(piece);
            return;
        }
    }
}

bool run_op(const call_plan *plan, holdings *all, const kiln_value *values, const kiln_frame *frame) {
    lender self = {.framework = &plan->framework, .all = all, .device = frame->device};
    kiln_frame lending = *frame;
    if (plan->framework.pools_scratch && frame->device.type == KILN_CUDA) {
        lending.allocate = lend;
        lending.release = take_back;
        lending.allocator = &self;
    }
    self.thread = py.PyEval_SaveThread();
    const kiln_status status = shim.api->call(plan->op, values, plan->param_count, &lending);
    py.PyEval_RestoreThread(self.thread);
    return !self.raised && succeeded(status);
}
