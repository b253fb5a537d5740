/* The `kiln` command. Each subcommand has a file; what they share is declared here and in output.h. */
#ifndef KILN_CLI_CLI_H
#define KILN_CLI_CLI_H

#include "cases.h"
#include "files.h"

/* The whole program, given UTF-8 arguments. */
int cli_main(int count, char **arguments);

/* ---- failure.c. A failure prints one line and ends the program. ---- */

enum { EXIT_PROBLEM = 1, EXIT_USAGE = 2 };

PRINTF_FORMAT(1) _Noreturn void fail(const char *format, ...);
PRINTF_FORMAT(1) _Noreturn void fail_usage(const char *format, ...);
/* Fails with `why` unless the status is KILN_OK. */
void require(kiln_status status, const char *why);
/* Prints a line to standard error, and goes on. */
PRINTF_FORMAT(1) void warn(const char *format, ...);
/* From now on, all of these print to the standard output too. */
void copy_messages_to_output(void);

/* Zeroed memory, copies and text, which last until the program ends. Any thread may call these. */
void *lasting(size_t count, size_t size);
void *kept(const void *data, size_t size); /* with a NUL after it */
PRINTF_FORMAT(1) char *formatted(const char *format, ...);
const char *lowered(const char *string);
/* Makes room for item `count` of an array that only this function has allocated. */
void *grown(void *items, int32_t count, size_t size);

/* ---- options.c ---- */

typedef struct strings {
    const char **items;
    int32_t count;
} strings;

typedef struct options {
    strings words; /* the arguments that are not options */
    strings sets, cases, case_files, architectures, nvrtc, nvjitlink;
    const char *config, *device, *out;
    int32_t jobs;
    double tolerance;
    bool json, all, benchmarks, origin, explain, sweep, first_only, verbose, fail_on_spill;
    bool source, compile_only, lto, no_lto, ptx;
} options;

typedef struct command {
    const char *name, *operands, *summary;
    const char *options; /* the names of those that it takes beside the common ones */
    const char *details;
    int (*run)(const options *given);
} command;

/* False if they ask for help. */
bool parse_options(const command *chosen, int count, char **arguments, options *given);
void print_options(const command *chosen);
/* Whether `name` is one of the words of `names`. */
bool has_word(const char *names, const char *name);

/* ---- session.c ---- */

/* What --set and --device say, then `last` unless it is NULL; ends with {0}. */
const kiln_setting *settings_of(const options *given, const kiln_setting *last);
/* Loads the core from beside the program, and opens the one runtime that lasts until close_session. */
engine open_session(const options *given);
void close_session(void);
/* Opens a further runtime that differs in one setting, and whose warnings go unheard. */
kiln_status open_variant(const options *given, const kiln_setting *setting, engine *variant);
/* A message about a setting of "host" is about the command line. */
const char *in_callers_words(const char *message);
/* Fails with the core's message unless the status is KILN_OK. */
void require_api(kiln_status status);
kiln_device default_device(engine kiln);
/* NULL for the CPU. */
const kiln_gpu *gpu_of(engine kiln, kiln_device device);
/* "cpu" or "cuda:0". */
const char *device_name(kiln_device device);
/* The default device. It fails for the CPU, unless --device asks for that. */
kiln_device device_to_time(engine kiln, const options *given);
/* That of the default device, for a command that was given no --arch. */
int32_t architecture_in_use(engine kiln);
/* The op's section for this GPU, or for the CPU. It outranks whatever else the command line sets. */
const char *section_for(const char *op, const kiln_gpu *gpu);

/* ---- selection.c ---- */

typedef struct selection {
    kiln_case *cases;
    int32_t count;
} selection;

enum { SMALL_CASES = 1, BENCHMARK_CASES = 2 };

/* The plugins' cases of these sizes that the words name, or all if no word or case is given; then the
 * cases of --case and --cases, which count as benchmarks. */
selection select_cases(engine kiln, const options *given, int sizes);
/* Whether `filter` is the op's name or its family. */
bool names_op(const char *filter, const char *op);
/* Whether the command line chooses all of the op's cases. */
bool is_asked_for(const options *given, const char *op);
/* "conv1d.forward/odd", or the whole text of a case from the command line. */
const char *case_title(const kiln_case *subject);
/* Compiles what a case needs. `frame` may be NULL. */
kiln_status prepare_case(engine kiln, const kiln_case *subject, kiln_device device, const kiln_frame *frame,
                         text *why);

/* ---- The subcommands. Each gives the exit status. ---- */

int run_doctor(const options *given);
int run_report(const options *given);
int run_list(const options *given);
int run_config(const options *given);
int run_op(const options *given);
int run_selftest(const options *given);
int run_compile(const options *given);
int run_bench(const options *given);
int run_tune(const options *given);
int run_cache(const options *given);
int run_new(const options *given);
int run_link(const options *given);

#endif
