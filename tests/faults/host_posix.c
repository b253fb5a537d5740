#define _POSIX_C_SOURCE 200809L /* NOLINT: for alarm */
#include "faults.h"

#include <kiln/elements.h>

#include <unistd.h>

const kiln_api *api;
fake_state *driver;
path built, scratch, nvrtc_file;
static path driver_file, nvjitlink_file, cublas_file;

void give_up(const char *file, int line, const char *condition, const char *detail) {
    fprintf(stderr, "%s:%d: failed: %s\n%s\n", file, line, condition, detail);
    _exit(1);
}

static void *open_library(const char *file) {
    void *library = os_library_open(file);
    ENSURE(library, os_error().text);
    return library;
}

void *load_core(void) {
    void *core = open_library(path_join(built.text, "libkiln.so").text);
    api = ((kiln_get_api_fn)os_library_function(core, "kiln_get_api"))(KILN_ABI);
    return core;
}

static void listen(void *user, int32_t level, const char *message) {
    host *hearing = user;
    os_lock(&hearing->lock);
    if (level == KILN_WARNING && !hearing->warnings++)
        snprintf(hearing->warning, sizeof hearing->warning, "%s", message);
    hearing->compilations += starts_with(message, "compiled ");
    os_unlock(&hearing->lock);
}

kiln_status host_open(host *opened, const char *cache) {
    const path folder = cache ? path_join(scratch.text, cache) : path_of("none");
    const kiln_setting settings[] = {{"kiln", "cache", cache && !cache[0] ? NULL : folder.text},
                                     {"libraries", "driver", driver_file.text},
                                     {"libraries", "nvrtc", nvrtc_file.text},
                                     {"libraries", "nvjitlink", nvjitlink_file.text},
                                     {"libraries", "cublas", cublas_file.text},
                                     {"libraries", "cublaslt", cublas_file.text},
                                     {0}};
    const kiln_options options = {sizeof options, KILN_ISOLATED, "tests/faults/kiln.ini",
                                  settings,       listen,        opened};
    *opened = (host){.kiln = {api, NULL}};
    KILN_TRY(api->open(&options, &opened->kiln.runtime));
    return api->add_plugin(opened->kiln.runtime, &together_plugin);
}

void host_close(host *opened) {
    api->close(opened->kiln.runtime);
}

static kiln_status run_and_check(engine kiln, kiln_device device, const char *call,
                                 void (*check)(const instance *result), text *why) {
    sample parsed;
    instance result;
    kiln_status status = sample_parse(&parsed, kiln, call, NULL, why);
    if (status == KILN_OK) {
        status = sample_run(&parsed, device, NULL, &result, why);
        if (status == KILN_OK && check)
            check(&result);
        instance_close(&result);
    }
    sample_close(&parsed);
    return status;
}

kiln_status run_text(engine kiln, kiln_device device, const char *call, text *why) {
    return run_and_check(kiln, device, call, NULL, why);
}

static void check_sums(const instance *result) {
    const kiln_tensor *out = result->args[kiln_param_named(result->sample->schema, "out", 3)].as.tensor;
    ENSURE(kiln_get(out, 0) == 1 && kiln_get(out, 1) == 3 && kiln_get(out, 2) == 5, "a wrong answer");
}

kiln_status convolve(engine kiln, text *why) {
    return run_and_check(kiln, CPU_DEVICE,
                         "conv1d.forward x=f32[1,1,3]:values(1,2,3) weight=f32[1,2]:values(1)", check_sums,
                         why);
}

kiln_status launch_variant(engine kiln, int32_t variant, text *why) {
    text call = TEXT_OF(128);
    text_add(&call, "conv1d.forward x=%s[1,8,16] weight=f32[8,%d]", variant % 2 ? "f16" : "f32",
             2 + variant / 2);
    return run_text(kiln, FAKE_GPU, call.start, why);
}

void launch_all_variants(engine kiln) {
    text why = TEXT_OF(4096);
    for (int32_t variant = 0; variant < VARIANTS; variant++)
        ENSURE(launch_variant(kiln, variant, &why) == KILN_OK, why.start);
}

void ignore_row(void *user, const kiln_field *fields, int32_t count) {
    (void)user;
    ENSURE(fields && count > 0, "an empty row");
}

typedef struct tally {
    const char *suffix;
    int32_t count;
} tally;

static void count_file(void *user, const char *name) {
    tally *files = user;
    files->count += ends_with(name, files->suffix);
}

int32_t count_files(const char *folder, const char *suffix) {
    tally files = {suffix, 0};
    os_list(path_join(scratch.text, folder).text, count_file, &files);
    return files.count;
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {{"processes", crowd_of_processes},
                     {"full-disk", full_disk},
                     {"shipped-cache", shipped_cache},
                     {"fork", fork_after_cuda},
                     {"reloads", reloads},
                     {"threads", crowd_of_threads},
                     {"allocations", failing_allocations},
                     {"allocations-in-libraries", failing_allocations_in_libraries},
                     {"allocations-in-ops", failing_allocations_in_ops},
                     {"driver-in-ops", failing_driver_in_ops},
                     {"prepared-ops", prepared_ops}};
    ENSURE(count == 5, "usage: faults SCENARIO BUILD FIXTURES EMPTY_FOLDER");
    alarm(300); /* a hang fails */
    built = os_absolute(arguments[2]);
    const path fakes = os_absolute(arguments[3]);
    driver_file = path_join(fakes.text, "fake_driver.so");
    nvrtc_file = path_join(fakes.text, "fake_nvrtc.so");
    nvjitlink_file = path_join(fakes.text, "fake_nvjitlink.so");
    cublas_file = path_join(fakes.text, "fake_cublas.so");
    scratch = os_absolute(arguments[4]);
    driver = ((fake_state_fn)os_library_function(open_library(driver_file.text), "fake_driver_state"))();
    for (int32_t i = 0; i < COUNT_OF(scenarios); i++) {
        if (strcmp(arguments[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            printf("faults: %s passed\n", arguments[1]);
            return 0;
        }
    }
    ENSURE(false, "there is no such scenario");
}
