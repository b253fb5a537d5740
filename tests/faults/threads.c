/* Sixteen threads on one cold runtime, for ThreadSanitizer. It does not see into the fakes. */
#include "faults.h"

enum { THREADS = 16, RUNTIMES = 4, ROUNDS = 12 };

typedef struct crowd {
    host user;
    kiln_plugin plugins[THREADS];
    char names[THREADS][16];
} crowd;

static void disturb(crowd *all, int32_t index, int32_t round) {
    static const char *const topics[] = {"settings", "plugins",   "providers", "tuning",
                                         "devices",  "libraries", "cache"};
    kiln_runtime *runtime = all->user.kiln.runtime;
    kiln_device device;
    ENSURE_OK(api->report(runtime, topics[(index + round) % COUNT_OF(topics)], ignore_row, NULL));
    ENSURE_OK(api->configure(runtime, "conv1d.forward", "provider", round % 2 ? "conv1d.cpu" : NULL));
    ENSURE_OK(api->configure(runtime, "kiln", "cache_size", round % 2 ? "32" : NULL));
    ENSURE_OK(api->default_device(runtime, &device));
    if (round != index % ROUNDS)
        return;
    snprintf(all->names[index], sizeof all->names[index], "late-%d", index);
    all->plugins[index] = (kiln_plugin)KILN_PLUGIN(.name = all->names[index]);
    ENSURE_OK(api->add_plugin(runtime, &all->plugins[index]));
    ENSURE_OK(api->clear_cache(runtime));
}

/* Half of the threads only call, so that no lock of a report or a setting orders what they do. */
static void work(void *user, int32_t index) {
    crowd *all = user;
    const engine kiln = all->user.kiln;
    for (int32_t round = 0; round < ROUNDS; round++) {
        text why = TEXT_OF(4096);
        if (index % 2)
            disturb(all, index, round);
        ENSURE(run_text(kiln, FAKE_GPU, "together.run x=f32[1]", &why) == KILN_OK, why.start);
        ENSURE(launch_variant(kiln, (index + round) % VARIANTS, &why) == KILN_OK, why.start);
        ENSURE(run_text(kiln, FAKE_GPU, "conv1d.backward x=f32[4,8,16] weight=f32[8,4] dout=f32[4,8,16]",
                        &why) == KILN_OK,
               why.start);
        ENSURE(run_text(kiln, FAKE_GPU, "my_plugin.forward x=f32[9]", &why) == KILN_OK, why.start);
        ENSURE(run_text(kiln, FAKE_GPU, "parts.forward x=f32[9]", &why) == KILN_OK, why.start);
        ENSURE(run_text(kiln, FAKE_GPU, "dense.gemm a=f32[8,8] b=f32[8,8]", &why) == KILN_OK, why.start);
        ENSURE(convolve(kiln, &why) == KILN_OK, why.start);
        ENSURE(run_text(kiln, CPU_DEVICE, "conv1d.forward x=f32[1,2,3] weight=f32[7,4]", &why) ==
                   KILN_INVALID,
               why.start);
    }
    host own;
    ENSURE_OK(host_open(&own, "cache"));
    launch_all_variants(own.kiln);
    host_close(&own);
}

void crowd_of_threads(void) {
    static crowd all;
    load_core();
    for (int32_t i = 0; i < RUNTIMES; i++) {
        ENSURE_OK(host_open(&all.user, "cache"));
        os_run_threads(THREADS, work, &all);
        host_close(&all.user);
        ENSURE(!all.user.warnings, all.user.warning);
    }
}
