/* The list of subcommands, their help, and the choice between them. */
#include "cli.h"

#define FILTERS                                                                                              \
    "A filter is an op (conv1d.forward), a family (conv1d), a case's name, or OP/CASE, where * stands for\n" \
    "any text. `kiln list OP` shows an op's cases."

static const command commands[] = {
    {"doctor", "", "Show the GPUs, libraries, plugins and cache, and what is wrong with them", "", NULL,
     run_doctor},
    {"report", "[FILTER]...", "Write doctor, the self-test and a short benchmark to a file, for a bug report",
     "out jobs", "The file is kiln-report.txt, unless --out names another.\n" FILTERS, run_report},
    {"list", "[OP | FAMILY]...", "List the ops, or show one's parameters, providers, tuning keys and cases",
     "", NULL, run_list},
    {"config", "", "Print the settings in effect, as an INI file", "origin", NULL, run_config},
    {"run", "OP NAME=VALUE... --out FOLDER", "Run an op on .npy files", "out explain",
     "A tensor is FILE.npy, or DTYPE:FILE.npy to convert it, as in x=bf16:x.npy. Repeat a name to give a\n"
     "list. NAME=auto asks for an optional output. Each tensor that the op writes is saved as NAME.npy, or\n"
     "as NAME.0.npy and so on for a list. bf16 is saved as float32, which holds it exactly.",
     run_op},
    {"selftest", "[FILTER]...", "Check the GPU's results against the CPU's",
     "all case cases tolerance jobs verbose", FILTERS, run_selftest},
    {"compile", "[FILTER]...", "Compile the cases' kernels into the cache; needs no GPU",
     "arch benchmarks fail-on-spill case cases jobs verbose", FILTERS, run_compile},
    {"bench", "[FILTER]...", "Time the benchmark cases, as a share of the copy limit",
     "first sweep case cases jobs", FILTERS, run_bench},
    {"tune", "[FILTER]...", "Find the fastest providers and tuning values for this GPU, and keep them",
     "case cases tolerance jobs verbose", FILTERS, run_tune},
    {"new", "NAME", "Write a working plugin into a new folder", "source",
     "By default it is a compiled plugin, with a copy of Kiln's headers.", run_new},
    {"link", "FILE... -o OUT", "Link device code into a cubin or PTX; needs no GPU",
     "arch out lto no-lto ptx compile-only nvrtc nvjitlink verbose",
     "A file is CUDA source, PTX, a cubin, a fatbin, an object, a library or LTO-IR, as its content shows.\n"
     "Machine code must be relocatable. -o stands for --out, and -c for --compile-only.",
     run_link},
    {"cache", "[show | clear]", "Show or delete the compiled kernels on disk", "", NULL, run_cache}};

static void print_overview(void) {
    printf("usage: kiln COMMAND [OPTIONS]\n\n");
    for (int32_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-10s%s\n", commands[i].name, commands[i].summary);
    printf("\nWith the Python package kiln-build:\n"
           "  with      Run a command, with PyTorch's extensions built by Kiln\n"
           "  build     Make the wheel of a PyTorch extension\n");
    printf("\n`kiln COMMAND --help` shows a command's options, and `kiln --version` the version.\n");
}

static void print_help(const command *chosen) {
    printf("usage: kiln %s %s%s[OPTIONS]\n\n%s.\n\n", chosen->name, chosen->operands,
           chosen->operands[0] ? " " : "", chosen->summary);
    if (chosen->details)
        printf("%s\n\n", chosen->details);
    print_options(chosen);
}

static const command *find_command(const char *name) {
    guess search = {.misspelt = name};
    for (int32_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
        guess_offer(&search, commands[i].name);
    }
    if (strcmp(name, "with") == 0 || strcmp(name, "build") == 0)
        fail_usage("that command is `python -m kiln %s`, and needs kiln-build: see docs/installing.md", name);
    if (name[0] == '-')
        fail_usage("options follow the command, as in `kiln list %s ...`", name);
    text hint = TEXT_OF(128);
    text_add_guess(&hint, &search);
    fail_usage("unknown command \"%s\".%s", name, search.best ? hint.start : " `kiln --help` lists them.");
}

static int dispatch(int count, char **arguments) {
    if (count < 2)
        fail_usage("expected a command. `kiln --help` lists them.");
    const char *first = arguments[1];
    if (strcmp(first, "--version") == 0) {
        printf("kiln %s\n", KILN_VERSION);
    } else if (strcmp(first, "help") == 0 || strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0) {
        if (count > 2)
            print_help(find_command(arguments[2]));
        else
            print_overview();
    } else {
        const command *chosen = find_command(first);
        options given;
        if (parse_options(chosen, count - 2, arguments + 2, &given))
            return chosen->run(&given);
        print_help(chosen);
    }
    return 0;
}

int cli_main(int count, char **arguments) {
    const int status = dispatch(count, arguments);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write the output: %s", os_error().text);
    close_session();
    return status;
}
