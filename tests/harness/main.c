/* Runs the suites under CUnit, and counts what passed, failed and was skipped. */
#include "fixtures.h"

static const char usage[] =
    "usage: kiln-tests [--verbose] [--device cpu|cuda] [--max-skipped N] [--config FILE] [--cache FOLDER]\n"
    "                  [--without SUITE] [SUITE | SUITE/TEST]...\n";

kiln_device test_device;

static struct {
    int passed, failed, skipped;
    int devices; /* ON_CPU and ON_GPU: which runs are wanted */
    bool is_verbose, is_skipping;
    const char *gpu_name; /* once a test has needed it */
    path skip_reason;
} tally = {.devices = ON_CPU | ON_GPU};

void test_skip(const char *reason) {
    tally.is_skipping = true;
    tally.skip_reason = path_of(reason);
}

bool is_emulated(void) {
    return test_device.type == KILN_CUDA && starts_with(tally.gpu_name, "emulated");
}

static void run_test(CU_pSuite registered, const test *subject, kiln_device device) {
    text name = TEXT_OF(256);
    text_add(&name, "%s", subject->name);
    if (device.type != KILN_CPU)
        text_add(&name, " (%s)", device.type ? tally.gpu_name : "GPU");
    tally.is_skipping = false;
    test_device = device;
    if (!device.type) {
        test_skip("no GPU");
    } else {
        CU_pTest added = CU_add_test(registered, name.start, subject->run);
        const bool has_failed = !added || CU_run_test(registered, added) || CU_get_number_of_failures();
        if (has_failed) {
            tally.failed++;
            printf("FAILED  %s/%s\n", registered->pName, name.start);
            for (CU_pFailureRecord failure = CU_get_failure_list(); failure; failure = failure->pNext)
                printf("  %s:%u: %s\n", failure->strFileName, failure->uiLineNumber, failure->strCondition);
            fflush(stdout);
        }
        fixtures_reset();
        if (has_failed)
            return;
    }
    ++*(tally.is_skipping ? &tally.skipped : &tally.passed);
    if (tally.is_skipping && (tally.is_verbose || device.type))
        printf("skipped %s/%s: %s\n", registered->pName, name.start, tally.skip_reason.text);
    else if (tally.is_verbose)
        printf("passed  %s/%s\n", registered->pName, name.start);
    fflush(stdout);
}

static bool names(const char *filter, const suite *group, const test *subject) {
    return take(&filter, group->name) &&
           (!*filter || (take(&filter, "/") && strcmp(filter, subject->name) == 0));
}

static bool names_any(const char *filter) {
    for (const suite *group = all_suites; group->name; group++)
        for (const test *subject = group->tests; subject->name; subject++)
            if (names(filter, group, subject))
                return true;
    return false;
}

/* Of type 0 if there is none. Asked only when needed, since it starts the driver. */
static kiln_device gpu_device(void) {
    kiln_device device;
    const kiln_gpu *gpu;
    if (api->default_device(shared_engine().runtime, &device) != KILN_OK || device.type != KILN_CUDA ||
        api->gpu(shared_engine().runtime, device, &gpu) != KILN_OK)
        return (kiln_device){0};
    tally.gpu_name = gpu->name;
    return device;
}

static void run_suite(const suite *group, char **filters, int filter_count) {
    CU_pSuite registered = CU_add_suite(group->name, NULL, NULL);
    for (const test *subject = group->tests; subject->name; subject++) {
        bool is_wanted = filter_count == 0;
        for (int i = 0; i < filter_count; i++)
            is_wanted |= names(filters[i], group, subject);
        if (is_wanted && subject->devices & tally.devices & ON_CPU)
            run_test(registered, subject, CPU_DEVICE);
        if (is_wanted && subject->devices & tally.devices & ON_GPU)
            run_test(registered, subject, gpu_device());
    }
}

int main(int count, char **arguments) {
    os_start_program(&count, &arguments);
    const char *config = NULL, *cache = NULL, *left_out = "";
    int filter_count = 0;
    int64_t max_skipped = INT64_MAX;
    for (int i = 1; i < count; i++) {
        const char *value = i + 1 < count ? arguments[i + 1] : "";
        if (strcmp(arguments[i], "--verbose") == 0) {
            tally.is_verbose = true;
        } else if (strcmp(arguments[i], "--config") == 0 && i + 1 < count) {
            config = arguments[++i];
        } else if (strcmp(arguments[i], "--cache") == 0 && i + 1 < count) {
            cache = arguments[++i];
        } else if (strcmp(arguments[i], "--without") == 0 && names_any(value)) {
            left_out = arguments[++i];
        } else if (strcmp(arguments[i], "--device") == 0 &&
                   (strcmp(value, "cpu") == 0 || strcmp(value, "cuda") == 0)) {
            tally.devices = strcmp(arguments[++i], "cpu") == 0 ? ON_CPU : ON_GPU;
        } else if (strcmp(arguments[i], "--max-skipped") == 0 &&
                   word_to_integer(whole(value), &max_skipped)) {
            i++;
        } else if (names_any(arguments[i])) {
            arguments[filter_count++] = arguments[i];
        } else {
            fprintf(stderr, "kiln-tests: no test or option is named %s\n%s", arguments[i], usage);
            return 2;
        }
    }

    const bool is_ready = fixtures_open(config, cache) && CU_initialize_registry() == CUE_SUCCESS;
    for (const suite *group = all_suites; is_ready && group->name; group++)
        if (strcmp(group->name, left_out) != 0)
            run_suite(group, arguments, filter_count);
    CU_cleanup_registry();
    printf("%d passed, %d failed, %d skipped%s%s\n", tally.passed, tally.failed, tally.skipped,
           tally.gpu_name ? " with " : "", tally.gpu_name ? tally.gpu_name : "");
    fixtures_close();
    if (tally.skipped > max_skipped)
        fprintf(stderr, "kiln-tests: at most %d may be skipped\n", (int)max_skipped);
    return !is_ready || tally.failed || tally.skipped > max_skipped;
}
