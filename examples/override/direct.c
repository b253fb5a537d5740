/* A provider of its own for another plugin's op, conv1d.forward. The last line of kiln.ini chooses it.
 *
 *     cc -O2 -shared -fPIC -I KILN_HEADERS direct.c -o direct.so
 */
#include <kiln/plugin.h>

/* As `kiln list conv1d.forward` shows them. */
enum { X, WEIGHT, BIAS, SEQ_IDX, INITIAL_STATES, SILU, RESULT, FINAL_STATES, PARAM_COUNT };

/* The one text declares the kernel's parameter for both compilers. */
#define FOR_BOTH(...)                                                                                        \
    __VA_ARGS__;                                                                                             \
    static const char shared_text[] = #__VA_ARGS__ ";"
FOR_BOTH(typedef struct view {
    void *data;
    int64_t shape[3], strides[3];
} view);

static const kiln_source sources[] = {
    {"view.h", shared_text},
    {"direct.cu",
     "#include \"kiln/prelude.cuh\"\n"
     "#include \"view.h\"\n"
     "template <int DTYPE> DEVICE element<DTYPE> &at(const view &of, int64_t i, int64_t j, int64_t k) {\n"
     "    return ((element<DTYPE> *)of.data)[i * of.strides[0] + j * of.strides[1] + k * of.strides[2]];\n"
     "}\n"
     "/* A thread owns one output. */\n"
     "KERNEL(256) direct_forward(view x, view weight, view bias, view out, int64_t count) {\n"
     "    const int64_t index = blockIdx.x * 256LL + threadIdx.x;\n"
     "    if (index >= count)\n"
     "        return;\n"
     "    const int64_t step = index % x.shape[2], row = index / x.shape[2];\n"
     "    const int64_t channel = row % x.shape[1], batch = row / x.shape[1], width = weight.shape[1];\n"
     "    float sum = bias.data ? widen(at<K_WEIGHT>(bias, channel, 0, 0)) : 0;\n"
     "    for (int64_t back = 0; back < width && back <= step; back++)\n"
     "        sum += widen(at<K_WEIGHT>(weight, channel, width - 1 - back, 0)) *\n"
     "               widen(at<K_X>(x, batch, channel, step - back));\n"
     "    at<K_X>(out, batch, channel, step) = narrow<element<K_X>>(K_SILU ? sum * sigmoid(sum) : sum);\n"
     "}\n"},
    {0}};

static const kiln_kernel kernel = KILN_KERNEL("direct_forward", "direct.cu", sources, "X WEIGHT SILU");

static view view_of(const kiln_tensor *tensor) {
    view made = {0};
    for (int32_t axis = 0; tensor && axis < tensor->ndim; axis++) {
        made.data = kiln_data(tensor);
        made.shape[axis] = tensor->shape[axis];
        made.strides[axis] = kiln_stride(tensor, axis);
    }
    return made;
}

static kiln_status find_forward(const kiln_call *call, void **op) {
    return call->host->api->find_op(call->runtime, "conv1d.forward", (kiln_op **)op);
}

/* Declining would be an error once the configuration asks for this provider, so it passes the call on. */
static kiln_status pass_on(const kiln_call *call) {
    static const kiln_resource found_once = KILN_RESOURCE(find_forward);
    void *op;
    KILN_TRY(call->host->resource(call, &found_once, &op));
    return call->host->invoke(call, op, call->args, PARAM_COUNT, "conv1d.cuda");
}

static kiln_status run(const kiln_call *call) {
    const kiln_value *args = call->args;
    if (args[SEQ_IDX].kind || args[INITIAL_STATES].kind || args[FINAL_STATES].kind)
        return pass_on(call);
    view x = view_of(args[X].as.tensor), weight = view_of(args[WEIGHT].as.tensor);
    view bias = view_of(args[BIAS].as.tensor), out = view_of(args[RESULT].as.tensor);
    int64_t count = kiln_elements(args[X].as.tensor);
    void *arguments[] = {&x, &weight, &bias, &out, &count};
    const int32_t constants[] = {(int32_t)args[X].as.tensor->dtype, (int32_t)args[WEIGHT].as.tensor->dtype,
                                 (int32_t)args[SILU].as.integer};
    const kiln_launch shape = KILN_LAUNCH(.grid = {(count + 255) / 256}, .block = {256});
    return call->host->launch(call, &kernel, constants, &shape, arguments, 5);
}

/* A priority below the bundled provider's keeps it out of the way until it is asked for. */
static const kiln_provider providers[] = {KILN_PROVIDER("conv1d.forward", "direct.cuda", KILN_CUDA, run,
                                                        .priority = -1, .param_count = PARAM_COUNT),
                                          {0}};

KILN_EXPORT const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("direct", .providers = providers);
    (void)host;
    return &plugin;
}
