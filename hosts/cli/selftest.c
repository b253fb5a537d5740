/* `kiln selftest` */
#include "output.h"

#include <math.h>

static const char *const result_names[] = {"passed", "failed", "skipped", "unchecked"};

typedef struct selftest {
    const options *given;
    engine kiln;
    kiln_device device;
    selection chosen;
    verdict *verdicts;
    bool runs_benchmarks; /* in this pass */
    os_mutex turn, printing;
} selftest;

/* Failures are printed as they come: after a fault on the GPU, the first is the one that matters. */
static void check_one(void *user, int32_t index) {
    selftest *test = user;
    const kiln_case *subject = &test->chosen.cases[index];
    verdict *found = &test->verdicts[index];
    if (((subject->flags & KILN_BENCHMARK) != 0) != test->runs_benchmarks)
        return;
    *found = check_case(test->kiln, subject, test->device, &test->turn);
    os_lock(&test->printing);
    if (!test->given->json && (found->result != CASE_PASSED || test->given->verbose)) {
        progress_hide();
        printf("%-7s %s%s%s\n", found->result == CASE_FAILED ? "FAILED" : result_names[found->result],
               case_title(subject), found->why[0] ? ": " : "", found->why);
        fflush(stdout);
    }
    progress_step();
    os_unlock(&test->printing);
}

/* A case holds four copies of its tensors on the host. The GPU's memory stands in for the host's. */
static int32_t threads_for_benchmarks(const selftest *test) {
    const kiln_gpu *gpu = gpu_of(test->kiln, test->device);
    double largest = 1;
    for (int32_t i = 0; i < test->chosen.count; i++) {
        const kiln_case *subject = &test->chosen.cases[i];
        text ignored = TEXT_OF(8);
        sample call;
        double size = 0;
        sample_of_case(&call, test->kiln, subject, &ignored);
        for (int32_t j = 0; j < call.operand_count; j++)
            size += (double)call.operands[j]->extent.bytes;
        sample_close(&call);
        largest = fmax(largest, size);
    }
    return (int32_t)fmax(1, fmin(test->given->jobs, (gpu ? (double)gpu->memory_bytes : 4e9) / (4 * largest)));
}

static void print_json(const selftest *test, const int *counts) {
    table rows = {0};
    const bool is_compared = test->device.type != KILN_CPU;
    for (int32_t i = 0; i < test->chosen.count; i++) {
        const kiln_case *subject = &test->chosen.cases[i];
        const verdict *found = &test->verdicts[i];
        ADD_ROW(&rows, {"op", kiln_string(subject->op)}, {"name", kiln_string(subject->name)},
                {"arguments", kiln_string(subject->arguments)},
                {"result", kiln_string(result_names[found->result])},
                {"error",
                 found->is_compared && found->result == CASE_PASSED ? kiln_float(found->error) : kiln_none()},
                {"reason", kiln_string(found->why[0] ? found->why : NULL)});
    }
    json_open(NULL, '{');
    json_value("device", kiln_string(device_name(test->device)));
    json_value("compared", kiln_bool(is_compared));
    for (int32_t i = 0; i < COUNT_OF(result_names); i++)
        json_value(result_names[i], kiln_int(counts[i]));
    json_table("cases", rows);
    json_close('}');
}

int run_selftest(const options *given) {
    selftest test = {.given = given, .kiln = open_session(given)};
    test.chosen = select_cases(test.kiln, given, SMALL_CASES | (given->all ? BENCHMARK_CASES : 0));
    test.device = default_device(test.kiln);
    test.verdicts = lasting((size_t)test.chosen.count, sizeof(verdict));
    const kiln_gpu *gpu = gpu_of(test.kiln, test.device);
    progress_start("Testing", test.chosen.count);
    run_jobs(test.chosen.count, given->jobs, check_one, &test);
    test.runs_benchmarks = true;
    run_jobs(test.chosen.count, threads_for_benchmarks(&test), check_one, &test);

    int counts[COUNT_OF(result_names)] = {0};
    for (int32_t i = 0; i < test.chosen.count; i++)
        counts[test.verdicts[i].result]++;
    if (given->json)
        print_json(&test, counts);
    else
        printf("%d passed, %d failed, %d skipped%s on %s\n", counts[CASE_PASSED], counts[CASE_FAILED],
               counts[CASE_SKIPPED],
               counts[CASE_UNCHECKED] ? formatted(", %d unchecked", counts[CASE_UNCHECKED]) : "",
               gpu ? formatted("%s (%s)", device_name(test.device), gpu->name)
                   : "the CPU alone; no GPU result was checked");
    return counts[CASE_FAILED] ? EXIT_PROBLEM : 0;
}
