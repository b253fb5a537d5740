/* `kiln report`: doctor, the self-test and a short benchmark, in one file. */
#include "cli.h"

/* Flushed first, so that the file shows how far things got if a driver ends the program. */
static int run_part(const char *title, int (*run)(const options *given), const options *given) {
    printf("==== kiln %s ====\n", title);
    fflush(stdout);
    const double started = os_seconds();
    const int status = run(given);
    printf("\nTook %.0f s.\n\n", os_seconds() - started);
    return status;
}

int run_report(const options *given) {
    if (given->json)
        fail_usage("a report is text; doctor, selftest and bench each take --json");
    const char *file = given->out ? given->out : "kiln-report.txt";
    const engine kiln = open_session(given);
    if (given->words.count) /* a slip must not cost the last report */
        select_cases(kiln, given, SMALL_CASES);
    FILE *stream = os_open(file, "wb");
    if (!stream || !os_redirect_output(stream))
        fail("cannot write %s: %s", file, os_error().text);
    fclose(stream);
    warn("writing %s. Compiling every kernel for a GPU takes some minutes", file);

    copy_messages_to_output();
    int status = run_part("doctor", run_doctor, given);
    status |= run_part("selftest", run_selftest, given);
    if (default_device(kiln).type != KILN_CPU) {
        options shortened = *given;
        shortened.first_only = true;
        status |= run_part("bench --first", run_bench, &shortened);
    } else {
        printf("No GPU is in use, so nothing was timed.\n");
    }
    if (status)
        warn("the report shows problems");
    return status;
}
