/* One Llama-style feed-forward block in bf16, with no CUDA header: feed_forward CORE_LIBRARY [INI_FILE].
 *
 *     h = RMSNorm(x)        out = x + (SiLU(h gate^T) * (h up^T)) down^T
 *
 * It runs on the default device and then on the CPU, and compares the two. The norm and the products are
 * Kiln's ops. The gate between them is this program's own, added as a plugin. */
#include <kiln/elements.h>
#include <kiln/load.h>
#include <kiln/plugin.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 32, MODEL = 256, WIDE = 688, MAX_TENSORS = 16 };

/* ---- The gate, for tensors without gaps ---- */

static const kiln_source sources[] = {
    {"gate.cu", "#include \"kiln/prelude.cuh\"\n"
                "KERNEL(256) gate(const bf16 *gate, const bf16 *up, bf16 *out, int64_t count) {\n"
                "    const int64_t i = blockIdx.x * 256ll + threadIdx.x;\n"
                "    if (i < count)\n"
                "        out[i] = narrow<bf16>(widen(gate[i]) * sigmoid(widen(gate[i])) * widen(up[i]));\n"
                "}\n"},
    {0}};

static kiln_status gate_on_gpu(const kiln_call *call) {
    static const kiln_kernel kernel = KILN_KERNEL("gate", "gate.cu", sources);
    int64_t count = kiln_elements(call->args[0].as.tensor);
    void *data[3], *arguments[] = {&data[0], &data[1], &data[2], &count};
    for (int i = 0; i < 3; i++)
        data[i] = kiln_data(call->args[i].as.tensor);
    const kiln_launch shape = KILN_LAUNCH(.grid = {(count + 255) / 256}, .block = {256});
    return call->host->launch(call, &kernel, NULL, &shape, arguments, 4);
}

static kiln_status gate_on_cpu(const kiln_call *call) {
    const kiln_tensor *gate = call->args[0].as.tensor, *up = call->args[1].as.tensor;
    for (int64_t i = 0; i < kiln_elements(gate); i++)
        kiln_set(call->args[2].as.tensor, i,
                 kiln_get(gate, i) / (1 + exp(-kiln_get(gate, i))) * kiln_get(up, i));
    return KILN_OK;
}

static const kiln_param gate_params[] = {KILN_PARAM("gate", KILN_TENSOR, 0, "bf16"),
                                         KILN_PARAM("up", KILN_TENSOR, 0, "bf16", "=gate"),
                                         KILN_PARAM("out", KILN_TENSOR, KILN_OUT, "bf16", "=gate"),
                                         {0}};
static const kiln_schema ops[] = {KILN_SCHEMA("llama.gate", "SiLU(gate) * up", gate_params), {0}};
static const kiln_provider providers[] = {KILN_PROVIDER("llama.gate", "llama.cuda", KILN_CUDA, gate_on_gpu),
                                          KILN_PROVIDER("llama.gate", "llama.cpu", KILN_CPU, gate_on_cpu),
                                          {0}};
static const kiln_plugin plugin = KILN_PLUGIN("llama", ops, providers);

/* ---- The block ---- */

static const kiln_api *kiln;
static kiln_runtime *runtime;

static void check(kiln_status status) {
    if (status != KILN_OK) {
        fprintf(stderr, "%s\n", kiln->error());
        exit(1);
    }
}

typedef struct model {
    kiln_device device;
    uint32_t random;
    int count;
    kiln_tensor tensors[MAX_TENSORS];
} model;

/* Its values are uniform within `spread` of `mean`, and the same on every device. */
static kiln_value new_tensor(model *all, int32_t ndim, const int64_t *shape, double mean, double spread) {
    static kiln_bf16 values[WIDE * MODEL];
    kiln_tensor *tensor = &all->tensors[all->count++];
    *tensor = (kiln_tensor){NULL, all->device, ndim, KILN_BF16, shape, NULL, 0};
    const int64_t count = kiln_elements(tensor);
    for (int64_t i = 0; i < count; i++) {
        all->random = all->random * 1664525u + 1013904223u;
        values[i] = kiln_to_bf16(mean + spread * (all->random / 2147483648.0 - 1));
    }
    check(kiln->allocate(runtime, all->device, count * sizeof *values, &tensor->data));
    check(kiln->copy(runtime, all->device, NULL, tensor->data, values, count * sizeof *values));
    return kiln_one(tensor);
}

/* A program that calls an op often would find it once, and keep it. */
static void call(const char *name, const kiln_value *args, int32_t count) {
    kiln_op *op;
    check(kiln->find_op(runtime, name, &op));
    check(kiln->call(op, args, count, NULL));
}

static void run_block(kiln_device device, kiln_bf16 result[TOKENS * MODEL]) {
    static const int64_t narrow[] = {TOKENS, MODEL}, wide[] = {TOKENS, WIDE}, widening[] = {WIDE, MODEL};
    static const int64_t narrowing[] = {MODEL, WIDE};
    model all = {.device = device};
    const kiln_value none = kiln_none(), x = new_tensor(&all, 2, narrow, 0, 1);
    const kiln_value scale = new_tensor(&all, 1, &narrow[1], 1, 0.1);
    const kiln_value gate_weight = new_tensor(&all, 2, widening, 0, 0.1);
    const kiln_value up_weight = new_tensor(&all, 2, widening, 0, 0.1);
    const kiln_value down_weight = new_tensor(&all, 2, narrowing, 0, 0.1);
    const kiln_value h = new_tensor(&all, 2, narrow, 0, 0), gate = new_tensor(&all, 2, wide, 0, 0);
    const kiln_value up = new_tensor(&all, 2, wide, 0, 0), gated = new_tensor(&all, 2, wide, 0, 0);

    /* A transpose is a view with its shape and strides swapped. */
    kiln_tensor down_transposed = *down_weight.as.tensor;
    const int64_t turned_strides[] = {1, WIDE};
    down_transposed.shape = widening;
    down_transposed.strides = turned_strides;

    /* In the order of `kiln list OP`. The last product adds to x in place. */
    call("norm.forward", (kiln_value[]){x, scale, none, none, kiln_float(1e-5), kiln_bool(1), none, h}, 8);
    call("dense.linear_forward", (kiln_value[]){h, gate_weight, none, gate}, 4);
    call("dense.linear_forward", (kiln_value[]){h, up_weight, none, up}, 4);
    call("llama.gate", (kiln_value[]){gate, up, gated}, 3);
    call("dense.gemm", (kiln_value[]){gated, kiln_one(&down_transposed), x, none, none, x}, 6);

    check(kiln->copy(runtime, device, NULL, result, x.as.tensor->data, sizeof *result * TOKENS * MODEL));
    while (all.count)
        check(kiln->release(runtime, device, all.tensors[--all.count].data));
}

int main(int argc, char **argv) {
    static kiln_bf16 result[TOKENS * MODEL], reference[TOKENS * MODEL];
    if (argc < 2 || argc > 3 || (kiln = kiln_load(argv[1])) == NULL) {
        fprintf(stderr, "usage: feed_forward FULL/PATH/TO/%s [INI_FILE]\n", KILN_LIBRARY);
        return 2;
    }
    kiln_device device;
    check(kiln->open(&(kiln_options){.size = sizeof(kiln_options), .config = argv[2]}, &runtime));
    check(kiln->add_plugin(runtime, &plugin));
    check(kiln->default_device(runtime, &device));
    run_block(device, result);
    run_block((kiln_device){KILN_CPU, 0}, reference);

    double squared_error = 0, squared_norm = 0;
    for (int i = 0; i < TOKENS * MODEL; i++) {
        squared_error += pow((double)kiln_from_bf16(result[i]) - kiln_from_bf16(reference[i]), 2);
        squared_norm += pow(kiln_from_bf16(reference[i]), 2);
    }
    const double error = sqrt(squared_error / squared_norm);
    const int is_right = error < 1.0 / 256; /* one rounding to bf16 */
    const kiln_gpu *gpu;
    if (kiln->gpu(runtime, device, &gpu) == KILN_OK)
        printf("The block on %s differs from the CPU's by %.1e, which is %s\n", gpu->name, error,
               is_right ? "right" : "WRONG");
    else
        printf("The block ran on the CPU alone, so no GPU result was checked\n");
    kiln->close(runtime);
    return !is_right;
}
