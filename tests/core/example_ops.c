#include "example_ops.h"

#define OPTIONAL_OUT (KILN_OUT | KILN_OPTIONAL)

kiln_value received[KILN_MAX_PARAMS];

static const kiln_param shapes_params[] = {
    KILN_PARAM("x", KILN_TENSOR, 0, "f32 f16 bf16", .shape = "... dim"),
    KILN_PARAM("weight", KILN_TENSOR, KILN_OPTIONAL, "=x f32", .shape = "dim width"),
    KILN_PARAM("state", KILN_TENSOR, KILN_OPTIONAL, "=weight", "... width-1 2", .order = "0 2 1"),
    KILN_PARAM("out", KILN_TENSOR, OPTIONAL_OUT | KILN_IN_PLACE, "=x", .shape = "=x"),
    KILN_PARAM("next", KILN_TENSOR, OPTIONAL_OUT, "=state =out", .shape = "=state"),
    {0}};

static const kiln_param numbers_params[] = {
    KILN_PARAM("count", .kind = KILN_INT),
    KILN_PARAM("rate", KILN_FLOAT, .dtypes = "f32 f64", .fallback = "2.5e-1"),
    KILN_PARAM("step", KILN_INT, .dtypes = "i64 f32", .fallback = "-3"),
    KILN_PARAM("flag", KILN_BOOL, .fallback = "true"),
    KILN_PARAM("mode", KILN_STRING, .fallback = "fast"),
    KILN_PARAM("sizes", KILN_INTS, .flags = KILN_OPTIONAL),
    KILN_PARAM("edges", KILN_TENSOR, OPTIONAL_OUT | KILN_ON_HOST, "i32", .shape = "count+1"),
    {0}};

static const kiln_param lists_params[] = {
    KILN_PARAM("grads", KILN_TENSORS, .dtypes = "f32 f16"),
    KILN_PARAM("params", KILN_TENSORS, KILN_INOUT, "=grads", .shape = "=grads"),
    KILN_PARAM("copies", KILN_TENSORS, OPTIONAL_OUT, "=grads", .shape = "=grads"),
    KILN_PARAM("spares", KILN_TENSORS, OPTIONAL_OUT, "=copies", .shape = "=copies"),
    {0}};

/* Cuts x into pieces of two. */
static const kiln_param split_params[] = {KILN_PARAM("x", KILN_TENSOR, .shape = "n"),
                                          KILN_PARAM("pieces", KILN_TENSORS, KILN_OUT, .dtypes = "=x"),
                                          {0}};

static kiln_status check_split(const kiln_call *call) {
    return call->args[0].as.tensor->shape[0] % 2 ? kiln_fail(call, KILN_INVALID, "x must have an even size")
                                                 : KILN_OK;
}

static kiln_status describe_split(const kiln_call *call, int32_t param, uint32_t item, kiln_layout *layout) {
    (void)param;
    layout->ndim = 2;
    layout->shape[0] = 1;
    layout->shape[1] = 2;
    return item < call->args[0].as.tensor->shape[0] / 2 ? KILN_OK : KILN_MISSING;
}

static kiln_status receive(const kiln_call *call) {
    for (int32_t i = 0; kiln_param_at(&(kiln_schema){.params = call->user}, i); i++)
        received[i] = call->args[i];
    return KILN_OK;
}

static const kiln_schema ops[] = {
    KILN_SCHEMA("example.shapes", .params = shapes_params),
    KILN_SCHEMA("example.numbers", .params = numbers_params),
    KILN_SCHEMA("example.lists", .params = lists_params),
    KILN_SCHEMA("example.split", NULL, split_params, check_split, .describe = describe_split),
    {0}};

#define RECEIVER(op, name, device)                                                                           \
    KILN_PROVIDER("example." #op, name, device, receive, .user = (void *)op##_params)
static const kiln_provider providers[] = {
    RECEIVER(shapes, "cpu", KILN_CPU),    RECEIVER(numbers, "cpu", KILN_CPU),
    RECEIVER(numbers, "cuda", KILN_CUDA), RECEIVER(lists, "cpu", KILN_CPU),
    RECEIVER(split, "cpu", KILN_CPU),     {0}};

kiln_op *example_op(const char *name) {
    static const kiln_plugin plugin = KILN_PLUGIN("example", ops, .providers = providers);
    const engine kiln = fresh_engine(SETTINGS({"kiln", "device", "cpu"}));
    REQUIRE_OK(api->add_plugin(kiln.runtime, &plugin));
    return op_named(kiln, name);
}

kiln_tensor *new_tensor(kiln_dtype dtype, const int64_t *shape, int32_t ndim) {
    kiln_tensor *tensor = test_memory(sizeof *tensor);
    const size_t shape_bytes = (size_t)ndim * sizeof *shape;
    *tensor = (kiln_tensor){test_memory(4096), CPU_DEVICE, ndim, dtype,
                            .shape = memcpy(test_memory(shape_bytes), shape, shape_bytes)};
    return tensor;
}
