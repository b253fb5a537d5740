/* A whole host: conv1d CORE_LIBRARY INI_FILE. It links nothing of Kiln's, and nothing of CUDA's. */
#include <kiln/load.h>

#include <stdio.h>
#include <stdlib.h>

static const kiln_api *kiln;

static void check(kiln_status status) {
    if (status != KILN_OK) {
        fprintf(stderr, "%s\n", kiln->error());
        exit(1);
    }
}

int main(int argc, char **argv) {
    if (argc != 3 || (kiln = kiln_load(argv[1])) == NULL) {
        fprintf(stderr, "usage: conv1d FULL/PATH/TO/%s conv1d.ini\n", KILN_LIBRARY);
        return 2;
    }
    kiln_runtime *runtime;
    kiln_device device;
    kiln_op *forward;
    check(kiln->open(&(kiln_options){.size = sizeof(kiln_options), .config = argv[2]}, &runtime));
    check(kiln->default_device(runtime, &device));
    check(kiln->find_op(runtime, "conv1d.forward", &forward));

    /* One channel of four steps, and three taps: out[t] = 100 x[t-2] + 10 x[t-1] + x[t]. */
    float values[][4] = {{1, 2, 3, 4}, {100, 10, 1}, {0}}, *out = values[2];
    const int64_t shapes[][3] = {{1, 1, 4}, {1, 3}, {1, 1, 4}};
    kiln_tensor tensors[3];
    for (int i = 0; i < 3; i++) {
        tensors[i] = (kiln_tensor){NULL, device, i == 1 ? 2 : 3, KILN_F32, shapes[i], NULL, 0};
        check(kiln->allocate(runtime, device, sizeof values[i], &tensors[i].data));
        check(kiln->copy(runtime, device, NULL, tensors[i].data, values[i], sizeof values[i]));
    }

    /* In the order of `kiln list conv1d.forward`. What is left zero is omitted. */
    const kiln_value args[] = {kiln_one(&tensors[0]), kiln_one(&tensors[1]), [6] = kiln_one(&tensors[2])};
    check(kiln->call(forward, args, 7, NULL));
    check(kiln->copy(runtime, device, NULL, out, tensors[2].data, sizeof values[2]));
    for (int i = 0; i < 3; i++)
        check(kiln->release(runtime, device, tensors[i].data));

    const kiln_gpu *gpu;
    const int is_right = out[0] == 1 && out[1] == 12 && out[2] == 123 && out[3] == 234;
    printf("conv1d.forward on %s gave %g %g %g %g, which is %s\n",
           kiln->gpu(runtime, device, &gpu) == KILN_OK ? gpu->name : "the CPU", out[0], out[1], out[2],
           out[3], is_right ? "right" : "WRONG");
    kiln->close(runtime);
    return !is_right;
}
