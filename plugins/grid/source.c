/* Writes the CUDA source around users' text. Whatever follows that text uses only names that start with
 * kiln_, since a string may define macros. */
#include "program.h"

#include "includes.h"

#include <stdlib.h>

#define MAIN_FILE "grid/generated.cu"

/* Functions need no __device__. Fused multiplications would round differently from the host's, and from one
 * place in a tile to the next. */
static const char *const options[] = {"--device-as-default-execution-space", "--fmad=false", NULL};

static void add_place(text *to, const kiln_text *source) {
    text_add(to, "#line %d ", source->line);
    text_add_literal(to, source->file);
    text_add(to, "\n");
}

static void add_shared(text *to, const program *shared) {
    text_add(to, "namespace kiln_user {\n");
    add_place(to, &shared->key.text);
    text_add(to, "%s\n\n", shared->key.text.text);
}

static bool names_std(const program *code) {
    const char *source = code->key.text.text;
    return strstr(source, "std::") || strstr(source, "std ::") || strstr(source, "namespace std") ||
           (code->key.shared && names_std(code->key.shared));
}

/* The module of a shared text exists for its globals. */
static void write_globals(text *to, const program *shared) {
    text_add(to, "#include \"grid/globals.cuh\"\n");
    for (int32_t n = 0; n < shared->global_count; n++)
        text_add(to, "#define %s %s\n", global_name(shared, n), shared->globals[n]);
    add_shared(to, shared);
    text_add(to, "}\nextern \"C\" __global__ void %s() {}\n", shared->entry);
}

/* The type of a capture in kernels/grid/loop.cuh. */
static void add_type(text *to, const program *loop, int32_t number) {
    const loop_capture *capture = &loop->captures[number];
    const char *type = capture->type == TYPE_REAL ? "kiln_real" : type_names[capture->type];
    int32_t result = 0;
    for (int32_t n = 0; n < number; n++)
        result += is_reduction(&loop->captures[n]);
    if (is_array(capture))
        text_add(to, "typedef %s%s kiln_type%d; typedef kiln_loop::array<kiln_type%d, %d>",
                 capture->kind == KIND_IN ? "const " : "", type, number, number, number);
    else if (is_reduction(capture))
        text_add(to, "typedef kiln_loop::reduction<%s, %d, %d>", type, capture->kind, result);
    else
        text_add(to, "typedef %s kiln_type%d; typedef kiln_loop::value<%s>", type, number, type);
    text_add(to, " kiln_capture%d;\n", number);
}

static void add_body(text *to, const program *loop) {
    add_place(to, &loop->key.text);
    text_add(to, "struct kiln_body { typedef kiln_real real; typedef kiln_view<const real> kiln_in_real; "
                 "typedef kiln_view<real> kiln_out_real; "
                 "__device__ __forceinline__ void operator()(int i, int j, int k");
    for (int32_t n = 0; n < loop->capture_count; n++) {
        const loop_capture *capture = &loop->captures[n];
        text_add(to,
                 is_array(capture)       ? ", const kiln_view<kiln_type%d> &%s"
                 : is_reduction(capture) ? ", kiln_capture%d &%s"
                                         : ", const kiln_type%d %s",
                 n, capture->name);
    }
    text_add(to, ") const { { %s\n\n", loop->key.text.text);
    add_place(to, &loop->key.text);
    text_add(to, "} } }; }\n");
}

static void add_kernel(text *to, const program *loop) {
    const program *shared = loop->key.shared;
    text_add(to, "extern \"C\" __global__ void __launch_bounds__(K_THREADS) %s(const kiln_arguments kiln_all",
             loop->entry);
    for (int32_t n = 0; n < loop->capture_count; n++) {
        if (is_array(&loop->captures[n]))
            text_add(to, ", kiln_type%d *KILN_APART kiln_%d, const kiln_array kiln_about%d", n, n, n);
        else if (!is_reduction(&loop->captures[n]))
            text_add(to, ", const kiln_type%d kiln_%d", n, n);
    }
    for (int32_t n = 0; n < shared->global_count; n++)
        text_add(to, ", decltype(kiln_user::%s) kiln_address%d", shared->globals[n], n);
    text_add(to, ") {\n");
    for (int32_t n = 0; n < shared->global_count; n++)
        text_add(to, "if (kiln_loop::kiln_is_first()) kiln_user::%s = kiln_address%d;\n", shared->globals[n],
                 n);
    text_add(to, "%skiln_loop::kiln_run<kiln_user::kiln_body, %d>(kiln_all",
             shared->global_count ? "__syncthreads();\n" : "", loop->reduction_count > 0);
    for (int32_t n = 0; n < loop->capture_count; n++)
        text_add(to,
                 is_array(&loop->captures[n])       ? ", kiln_capture%d{{}, kiln_%d, kiln_about%d}"
                 : is_reduction(&loop->captures[n]) ? ", kiln_capture%d{}"
                                                    : ", kiln_capture%d{{}, kiln_%d}",
                 n, n, n);
    text_add(to, ");\n}\n");
}

static void write_loop(text *to, const program *loop) {
    const program *shared = loop->key.shared;
    text_add(to, "#include \"grid/loop.cuh\"\n");
    for (int32_t n = 0; n < loop->capture_count; n++)
        add_type(to, loop, n);
    for (int32_t n = 0; n < shared->global_count; n++)
        text_add(to, "#define %s (*%s)\n", global_name(shared, n), shared->globals[n]);
    add_shared(to, shared);
    add_body(to, loop);
    add_kernel(to, loop);
}

static size_t room_for(const program *code) {
    return code ? strlen(code->key.text.text) + 4 * strlen(code->key.text.file) + room_for(code->key.shared)
                : 32768;
}

kiln_status write_program(const kiln_call *call, program *into) {
    text source = {.capacity = room_for(into)};
    int32_t count = 0;
    if ((source.start = into->source = calloc(1, source.capacity)) == NULL)
        return out_of_memory(call);
    snprintf(into->entry, sizeof into->entry, "loop_%s", into->key.name);
    /* Only then, so that other loops neither read these headers nor depend on NVIDIA's for their cache. */
    if (names_std(into))
        text_add(&source, "#include <algorithm>\n#include <cmath>\n#include <limits>\n");
    (into->key.shared ? write_loop : write_globals)(&source, into);
    for (; grid_sources[count].name && count < MAX_SOURCES - 2; count++)
        into->sources[count] = grid_sources[count];
    into->sources[count] = (kiln_source){MAIN_FILE, into->source};
    into->kernel = (kiln_kernel)KILN_KERNEL(into->entry, MAIN_FILE, into->sources,
                                            into->key.shared ? NAMES_OF(LOOP_CONSTANTS) : NULL, options);
    return source.cut ? fail_in(call, into, KILN_FAILED, "the source outgrew its room") : KILN_OK;
}
