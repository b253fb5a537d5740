#include "program.h"

#define NUMBERS "f32 f64 i32 i64"
#define OPTION(name, kind, doc, fallback)                                                                    \
    KILN_PARAM(name, kind, KILN_OPTIONAL, NULL, NULL, doc, NULL, fallback)
#define SHARED_PARAMS                                                                                        \
    OPTION("shared", KILN_STRING, "Constants, types, functions and globals for the body", NULL),             \
        OPTION("shared_file", KILN_STRING, "Where that text is from", NULL),                                 \
        OPTION("shared_line", KILN_INT, "Its first line there", "1")
#define CORNER_PARAMS(of)                                                                                    \
    KILN_PARAM("lo", KILN_INTS, 0, NULL, NULL, "The first cell of " of ": i, and perhaps j and k"),          \
        KILN_PARAM("hi", KILN_INTS, 0, NULL, NULL, "Its last cell")

#define LOOP_PARAMS                                                                                          \
    OPTION("name", KILN_STRING, "For messages. With no body, one of: triad, stencil, statistics",            \
           "unnamed"),                                                                                       \
        OPTION("captures", KILN_STRING, "Such as \"out real y, in real x, value real a\"", NULL),            \
        OPTION("body", KILN_STRING, "Statements to run for the cell (i, j, k)", NULL),                       \
        OPTION("file", KILN_STRING, "Where the body is from", NULL),                                         \
        OPTION("line", KILN_INT, "Its first line there", "1"), SHARED_PARAMS,                                \
        OPTION("function", KILN_CALLBACK, "The body for the CPU: a kiln_host_loop", NULL),                   \
        CORNER_PARAMS("the region"),                                                                         \
        KILN_PARAM("over", KILN_TENSOR, KILN_OPTIONAL | KILN_ON_HOST, "i64", "words",                        \
                   "A layout: visit each of its boxes, as far as it lies in the region"),                    \
        KILN_PARAM("over_table", KILN_TENSOR, KILN_OPTIONAL, "i64", "words", "Its copy on a GPU"),           \
        OPTION("ghosts", KILN_INT, "Layers of ghost cells to visit with each of those boxes", "0"),          \
        KILN_PARAM("inputs", KILN_TENSORS, KILN_OPTIONAL, NUMBERS, NULL,                                     \
                   "The `in` arrays: a view's last axes of (component, k, j, i), or a field's data"),        \
        KILN_PARAM("outputs", KILN_TENSORS, KILN_OPTIONAL | KILN_INOUT | KILN_IN_PLACE, NUMBERS, NULL,       \
                   "The `out` and `inout` arrays"),                                                          \
        OPTION("corners", KILN_INTS, "The first (i, j, k) of each input, then of each output; else zeros",   \
               NULL),                                                                                        \
        KILN_PARAM("layouts", KILN_TENSORS, KILN_OPTIONAL | KILN_ON_HOST, "i64", NULL,                       \
                   "For each of the same, a field's layout, or for a view an empty tensor"),                 \
        KILN_PARAM("tables", KILN_TENSORS, KILN_OPTIONAL, "i64", "=layouts", "Their copies on a GPU"),       \
        OPTION("reals", KILN_BYTES, "The floating values, as doubles", NULL),                                \
        OPTION("integers", KILN_INTS, "The integer values", NULL)

static const kiln_param loop_params[] = {LOOP_PARAMS, {0}};
static const kiln_param reduce_params[] = {
    LOOP_PARAMS, KILN_PARAM("results", KILN_TENSOR, KILN_OUT, "f64", NULL, "One for each reduction"), {0}};

static const kiln_param layout_params[] = {
    KILN_PARAM("boxes", KILN_INTS, 0, NULL, NULL, "The first and the last (i, j, k) of each"),
    CORNER_PARAMS("the domain"),
    OPTION("periodic", KILN_INTS, "For each axis, 1 if it wraps around", NULL),
    OPTION("dimensions", KILN_INT, "The axes that have ghost cells", "3"),
    OPTION("ghosts", KILN_INT, "Layers of them around each box", "0"),
    OPTION("dtype", KILN_STRING, "The field's: one of " NUMBERS, "f64"),
    OPTION("components", KILN_INT, "The field's", "1"),
    KILN_PARAM("layout", KILN_TENSOR, KILN_OUT | KILN_ON_HOST, "i64", NULL,
               "Opaque, and for this release alone"),
    KILN_PARAM(
        "parts", KILN_TENSOR, KILN_OUT | KILN_ON_HOST, "i64", NULL,
        "A row for each box: its corners with the ghost cells, first element, and strides along j and k"),
    KILN_PARAM("elements", KILN_TENSOR, KILN_OUT | KILN_ON_HOST, "i64", "", "Of each component of the data"),
    {0}};

static const kiln_param exchange_params[] = {
    KILN_PARAM("data", KILN_TENSOR, KILN_INOUT, NUMBERS, NULL, "A field's: (components, elements)"),
    KILN_PARAM("layout", KILN_TENSOR, KILN_ON_HOST, "i64", "words", "From grid.layout"),
    KILN_PARAM("table", KILN_TENSOR, KILN_OPTIONAL, "i64", "words", "Its copy on a GPU"),
    {0}};

#define GLOBAL_PARAMS(value_flags, variable_flags)                                                           \
    KILN_PARAM("name", KILN_STRING, 0, NULL, NULL, "As KILN_GLOBAL has it"), SHARED_PARAMS,                  \
        KILN_PARAM("value", KILN_TENSOR, KILN_OPTIONAL | (value_flags), NULL, NULL,                          \
                   "As many bytes as the global has. Give this, or host_value"),                             \
        KILN_PARAM("host_value", KILN_TENSOR, KILN_OPTIONAL | KILN_ON_HOST | (value_flags), NULL, NULL,      \
                   "The same in host memory"),                                                               \
        KILN_PARAM("variable", KILN_TENSOR, KILN_OPTIONAL | KILN_ON_HOST | (variable_flags), "u8", "bytes",  \
                   "The global that host functions use, for the CPU")

static const kiln_param set_params[] = {GLOBAL_PARAMS(0, KILN_INOUT | KILN_IN_PLACE), {0}};
static const kiln_param get_params[] = {GLOBAL_PARAMS(KILN_INOUT | KILN_IN_PLACE, 0), {0}};

static const kiln_schema ops[] = {
    KILN_SCHEMA("grid.for", "Runs a body for each cell of a box, or of many", loop_params),
    KILN_SCHEMA("grid.reduce", "grid.for, with reductions", reduce_params, .describe = describe_results),
    KILN_SCHEMA("grid.layout",
                "Plans a field: its memory, and the exchange of its ghost cells. Runs on the CPU",
                layout_params, .describe = describe_layout),
    KILN_SCHEMA("grid.exchange", "Fills the ghost cells of a field from its boxes", exchange_params),
    KILN_SCHEMA("grid.set_global", "Writes a global of a shared text, and waits", set_params),
    KILN_SCHEMA("grid.get_global", "Reads a global of a shared text, and waits", get_params),
    {0}};

/* A provider of loops has a `user` if its op has results. */
static const kiln_provider providers[] = {
    KILN_PROVIDER("grid.for", "grid.cpu", KILN_CPU, cpu_loop),
    KILN_PROVIDER("grid.for", "grid.cuda", KILN_CUDA, cuda_loop, loop_tuning),
    KILN_PROVIDER("grid.reduce", "grid.cpu", KILN_CPU, cpu_loop, .user = (void *)reduce_params),
    KILN_PROVIDER("grid.reduce", "grid.cuda", KILN_CUDA, cuda_loop, reduce_tuning,
                  .user = (void *)reduce_params),
    KILN_PROVIDER("grid.layout", "grid.cpu", KILN_CPU, make_layout),
    KILN_PROVIDER("grid.exchange", "grid.cpu", KILN_CPU, cpu_exchange),
    KILN_PROVIDER("grid.exchange", "grid.cuda", KILN_CUDA, cuda_exchange),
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
