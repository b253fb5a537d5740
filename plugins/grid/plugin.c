#include "program.h"

static const kiln_schema ops[] = {
    KILN_SCHEMA("grid.for", "Runs a body for each cell of a box, or of many", PARAMS_OF(LOOP_PARAMS)),
    KILN_SCHEMA("grid.reduce", "grid.for, with reductions", PARAMS_OF(REDUCE_PARAMS),
                .describe = describe_results),
    KILN_SCHEMA("grid.layout",
                "Plans a field: its memory, and the exchange of its ghost cells. Runs on the CPU",
                PARAMS_OF(LAYOUT_PARAMS), .describe = describe_layout),
    KILN_SCHEMA("grid.exchange", "Fills the ghost cells of a field from its boxes and boundary conditions",
                PARAMS_OF(EXCHANGE_PARAMS)),
    KILN_SCHEMA("grid.copy", "Copies between two fields of one domain, and waits", PARAMS_OF(COPY_PARAMS)),
    KILN_SCHEMA("grid.solve", "Solves a alpha u - b div(beta grad u) = f by multigrid, and waits",
                PARAMS_OF(SOLVE_PARAMS)),
    KILN_SCHEMA("grid.write_plotfile", "Writes a field in AMReX's format, and waits",
                PARAMS_OF(WRITE_PARAMS)),
    KILN_SCHEMA("grid.read_plotfile", "Reads a field from that format, and waits", PARAMS_OF(READ_PARAMS)),
    KILN_SCHEMA("grid.set_global", "Writes a global of a shared text, and waits", PARAMS_OF(SET_PARAMS)),
    KILN_SCHEMA("grid.get_global", "Reads a global of a shared text, and waits", PARAMS_OF(GET_PARAMS)),
    {0}};

/* A provider of loops has a `user` if its op has results. */
#define HAS_RESULTS .user = (void *)"results"

static const kiln_provider providers[] = {
    KILN_PROVIDER("grid.for", "grid.cpu", KILN_CPU, cpu_loop),
    KILN_PROVIDER("grid.for", "grid.cuda", KILN_CUDA, cuda_loop, loop_tuning),
    KILN_PROVIDER("grid.reduce", "grid.cpu", KILN_CPU, cpu_loop, HAS_RESULTS),
    KILN_PROVIDER("grid.reduce", "grid.cuda", KILN_CUDA, cuda_loop, reduce_tuning, HAS_RESULTS),
    KILN_PROVIDER("grid.layout", "grid.cpu", KILN_CPU, make_layout),
    KILN_PROVIDER("grid.exchange", "grid.cpu", KILN_CPU, run_exchange),
    KILN_PROVIDER("grid.exchange", "grid.cuda", KILN_CUDA, run_exchange),
    KILN_PROVIDER("grid.copy", "grid.cpu", KILN_CPU, run_copy),
    KILN_PROVIDER("grid.copy", "grid.cuda", KILN_CUDA, run_copy),
    KILN_PROVIDER("grid.solve", "grid.cpu", KILN_CPU, run_solve),
    KILN_PROVIDER("grid.solve", "grid.cuda", KILN_CUDA, run_solve),
    KILN_PROVIDER("grid.write_plotfile", "grid.cpu", KILN_CPU, write_plotfile),
    KILN_PROVIDER("grid.write_plotfile", "grid.cuda", KILN_CUDA, write_plotfile),
    KILN_PROVIDER("grid.read_plotfile", "grid.cpu", KILN_CPU, read_plotfile),
    KILN_PROVIDER("grid.read_plotfile", "grid.cuda", KILN_CUDA, read_plotfile),
    KILN_PROVIDER("grid.set_global", "grid.cpu", KILN_CPU, set_global),
    KILN_PROVIDER("grid.set_global", "grid.cuda", KILN_CUDA, set_global),
    KILN_PROVIDER("grid.get_global", "grid.cpu", KILN_CPU, get_global),
    KILN_PROVIDER("grid.get_global", "grid.cuda", KILN_CUDA, get_global),
    {0}};

const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin =
        KILN_PLUGIN("grid", ops, providers, grid_cases, start_programs, stop_programs);
    (void)host;
    return &plugin;
}
