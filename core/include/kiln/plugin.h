/* Kiln's interface for plugins.
 *
 * A plugin is a shared library with one export, kiln_plugin_entry, which returns a description of its
 * ops, providers and cases. It never links the core: every call brings the host table with it. Several
 * runtimes may load one plugin, so it keeps nothing in writable globals.
 *
 * Descriptors, and all that they point to, stay valid and unchanged until the runtime closes. Arrays of
 * them end with {0}. NULL stands for an empty array, except in a schema's `params`. */
#ifndef KILN_PLUGIN_H
#define KILN_PLUGIN_H

#include "kiln.h"

#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(_WIN32)
#define KILN_EXPORT __declspec(dllexport)
#else
#define KILN_EXPORT __attribute__((visibility("default")))
#endif

#if defined(__GNUC__) && !defined(_WIN32)
#define KILN_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))
#else
#define KILN_PRINTF(position)
#endif

/* These fill in a descriptor's size: KILN_TUNING("threads", 128, "64 128 256", "..."). C++20 needs a
 * designator on every member. */
#define KILN_DESCRIBE(type, ...)                                                                             \
    { .size = sizeof(type), __VA_ARGS__ }
#define KILN_PARAM(...) KILN_DESCRIBE(kiln_param, __VA_ARGS__)
#define KILN_SCHEMA(...) KILN_DESCRIBE(kiln_schema, __VA_ARGS__)
#define KILN_CASE(...) KILN_DESCRIBE(kiln_case, __VA_ARGS__)
#define KILN_TUNING(...) KILN_DESCRIBE(kiln_tuning, __VA_ARGS__)
#define KILN_PROVIDER(...) KILN_DESCRIBE(kiln_provider, __VA_ARGS__)
#define KILN_RESOURCE(...) KILN_DESCRIBE(kiln_resource, __VA_ARGS__)
#define KILN_PLUGIN(...) KILN_DESCRIBE(kiln_plugin, .abi = KILN_ABI, __VA_ARGS__)
#define KILN_LAUNCH(...) KILN_DESCRIBE(kiln_launch, __VA_ARGS__)
#define KILN_KERNEL(...) KILN_DESCRIBE(kiln_kernel, __VA_ARGS__)
#define KILN_PART(...) KILN_DESCRIBE(kiln_part, __VA_ARGS__)

#define KILN_MAX_TUNING 16
#define KILN_MAX_CONSTANTS 32

typedef struct kiln_host kiln_host;

/* One call in progress. It belongs to the calling thread, on which the device's context is current, and
 * lasts until the function that received it returns. */
typedef struct kiln_call {
    uint32_t size;
    const kiln_host *host;
    kiln_runtime *runtime;
    /* One per parameter, checked against the schema, with fallbacks filled in and numbers of the declared
     * kind. An omitted argument is KILN_NONE with all bits zero, so its `as.tensor` is NULL. */
    const kiln_value *args;
    const kiln_frame *frame; /* never NULL; its device is set, except for `describe` */
    const kiln_gpu *gpu;     /* NULL on the CPU, and in a schema's functions */
    const int32_t *tuning;   /* the values of the provider's keys, in their order */
    void *user;              /* the provider's, or in a schema's functions the schema's */
    void *state;             /* what the plugin's `start` made */
} kiln_call;

/* ---- Providers ---- */

/* A number that users and `kiln tune` may set. Every candidate must give the right answer. */
typedef struct kiln_tuning {
    uint32_t size;
    const char *key;
    int32_t fallback;
    const char *candidates; /* every value allowed, such as "64 128 256" */
    const char *doc;
} kiln_tuning;

/* An implementation of an op, from this plugin or any other, on one type of device. Its functions may
 * run on many threads at once. */
typedef struct kiln_provider {
    uint32_t size;
    const char *op, *name;
    int32_t device_type;
    /* A CUDA provider also runs for KILN_PREPARE, where it must reach the device only through `launch`,
     * `scratch`, `zero` and `invoke`. A CPU provider does not run then. */
    kiln_status (*run)(const kiln_call *call);
    const kiln_tuning *tuning;
    /* Optional: NULL to take the call, or else the reason, in text that outlives the call. */
    const char *(*decline)(const kiln_call *call);
    int32_t priority; /* the highest is asked first, then the first added; bundled providers have 0 */
    /* How many of the op's parameters it knows. It is not offered a call that sets a later one. The
     * plugin that declares the op may leave this 0, for all. */
    int32_t param_count;
    void *user;
} kiln_provider;

typedef struct kiln_plugin {
    uint32_t size;
    uint32_t abi; /* KILN_ABI */
    const char *name;
    const kiln_schema *ops;
    const kiln_provider *providers;
    const kiln_case *cases;
    /* Optional, once per runtime. If `start` fails, nothing of the plugin is added, and `stop` is not called.
     * Other plugins' ops may not exist yet: find those in a resource. `start` may add further plugins, which
     * then count as earlier than this one, and stay even if it fails.
     * Closing destroys the resources, then stops the plugins, last first, then unloads them. */
    kiln_status (*start)(const kiln_host *host, kiln_runtime *runtime, void **state);
    void (*stop)(void *state);
} kiln_plugin;

/* A plugin that needs a later, larger host table checks host->size here, and may return NULL. */
typedef const kiln_plugin *(*kiln_plugin_entry_fn)(const kiln_host *host);
KILN_EXPORT const kiln_plugin *kiln_plugin_entry(const kiln_host *host);

/* ---- Kernels ---- */

/* A kernel, which is extern "C" unless it has `names`. Each set of values for its constants is a variant,
 * compiled on first use. The runtime knows a kernel by this descriptor's address. So that a cache prepared
 * elsewhere is hit, constants should depend on the GPU's architecture and shared memory, and on nothing else
 * about it. */
typedef struct kiln_kernel {
    uint32_t size;
    const char *entry;
    const char *file;           /* which of `sources` to compile */
    const kiln_source *sources; /* these, the prelude and the headers of docs/headers.md can be included */
    const char *constants;      /* such as "DTYPE WIDTH": the source sees macros K_DTYPE and K_WIDTH */
    const char *const *options; /* more options for NVRTC; ends with NULL */
    /* Optional: more to link with, and then `file` may be NULL. Parts of CUDA source get the kernel's
     * `sources`, constants and `options` in place of their own. Source and LTO-IR are linked with LTO. */
    const kiln_part *parts;
    const char *const *link_options; /* more options for nvJitLink; ends with NULL */
    /* Optional: C++ expressions for the addresses of kernels and variables, such as "ns::blur<float,
     * K_WIDTH>", as they would read at the end of `file`; ends with NULL. The first is the kernel to launch,
     * and `entry` then only names it in messages. */
    const char *const *names;
} kiln_kernel;

/* What `launch` takes to choose the code. */
typedef struct kiln_variant {
    const kiln_kernel *kernel; /* NULL for none */
    const int32_t *constants;
} kiln_variant;

enum {
    /* The kernel calls await_earlier_kernels() before it touches global memory, so a GPU that can do so
     * may start it while the stream's previous kernel finishes. It does not if the kernel is linked, or loads
     * through the read-only cache (const __restrict__, __ldg): such loads can pass the wait. */
    KILN_LAUNCH_EARLY = 1
};

typedef struct kiln_launch {
    uint32_t size;
    uint32_t flags;
    int64_t grid[3];      /* 0 in y or z means 1; 0 in x launches nothing */
    int32_t block[3];     /* 0 means 1 */
    int32_t shared_bytes; /* dynamic shared memory, up to the GPU's shared_per_block */
    int32_t cluster;      /* blocks per cluster along x, from sm_90; 0 for none */
    int32_t reserved;     /* must be 0 */
} kiln_launch;

/* Something that a plugin keeps between calls, such as a library handle. An instance belongs to one CUDA
 * context, or to the calls that have none, and is lent to one call at a time. Work that an earlier call
 * queued may still be running, on any stream. The runtime knows a type by this descriptor's address. */
typedef struct kiln_resource {
    uint32_t size;
    kiln_status (*create)(const kiln_call *call, void **resource);
    /* Optional. It runs as the runtime closes, with the context current, unless `close` leaves that alone. */
    void (*destroy)(void *resource);
} kiln_resource;

/* Any thread may call these. Those that take a call belong to that call's thread. Once warm, those that
 * launch, acquire, clear or copy on a GPU do no string work and allocate nothing on the heap. */
struct kiln_host {
    uint32_t size;
    const kiln_api *api;

    /* Sets the thread's error message, under the op's name unless `call` is NULL. `message` may be what
     * api->error() gave. Returns `status`. */
    kiln_status (*fail)(const kiln_call *call, kiln_status status, const char *message);
    void (*message)(kiln_runtime *runtime, int32_t level, const char *text);

    /* Queues a variant on the call's stream. `arguments` points to each of the kernel's parameters. */
    kiln_status (*launch)(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                          const kiln_launch *shape, void **arguments, int32_t count);
    /* How many such blocks one multiprocessor holds at a time. With no GPU this is an estimate, so the
     * choice of constants must not depend on it. */
    kiln_status (*resident_blocks)(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                                   const kiln_launch *shape, int32_t *blocks);
    /* The device address and size of a variant's global variable; NULL and 0 under KILN_PREPARE. */
    kiln_status (*global)(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                          const char *name, void **address, uint64_t *bytes);
    /* The most bytes that a kernel's parameters may take: 32,764, or 4,096 before CUDA 12.1. */
    int32_t (*parameter_limit)(const kiln_call *call);

    /* Uninitialised memory on the call's device, for this call's work alone; at most 16 pieces. On a GPU
     * it is aligned to 256 bytes. Under KILN_PREPARE it is NULL. */
    kiln_status (*scratch)(const kiln_call *call, uint64_t bytes, void **memory);
    /* Clears memory on the call's device, in stream order. */
    kiln_status (*zero)(const kiln_call *call, void *memory, uint64_t bytes);
    /* Calls another op in this call's frame, with `provider`, or the configured one if that is NULL. */
    kiln_status (*invoke)(const kiln_call *call, kiln_op *op, const kiln_value *args, int32_t count,
                          const char *provider);

    /* An instance of `type` for the rest of this call, created if none is free; at most 4 types. */
    kiln_status (*resource)(const kiln_call *call, const kiln_resource *type, void **resource);
    /* Loads "cublas", "cublasLt" or "nvJitLink" and looks up a function: KILN_MISSING, with advice, if
     * either is absent. This one is slow, so keep the result in a resource. */
    kiln_status (*library_function)(const kiln_call *call, const char *library, const char *name,
                                    void (**function)(void));

    /* Copies within the call's device, in stream order. The two ranges must not overlap. */
    kiln_status (*copy)(const kiln_call *call, void *to, const void *from, uint64_t bytes);
    /* For the `start` of a plugin that loads others: adds the one that `file` describes, unless that file
     * has been seen before. NULL stands for one that could not be read, and the thread's error says why.
     * Like a library that does not load, a failure is a warning and shows in the "plugins" report. */
    void (*add_loaded)(kiln_runtime *runtime, const char *file, const kiln_plugin *plugin);
    /* How many clusters of `shape` the whole GPU holds at a time; without clusters, how many blocks. 0 if the
     * GPU, or this process's share of it, is too small for one. With no GPU this is an estimate, never 0. */
    kiln_status (*resident_clusters)(const kiln_call *call, const kiln_kernel *kernel,
                                     const int32_t *constants, const kiln_launch *shape, int32_t *clusters);
    /* The mangled form of one of a variant's `names`, which `global` takes. It lasts until the runtime
     * closes, at the same address. */
    kiln_status (*lowered_name)(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                                int32_t index, const char **name);
    /* A variant's CUfunction in the call's context, for a launch that `launch` cannot make. It lasts until
     * the runtime closes. NULL under KILN_PREPARE. */
    kiln_status (*function)(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                            void **function);
    /* Compiles the variants that are missing on up to 8 threads, and waits, where `launch` would compile them
     * in turn. It leaves any failure for `launch` to report. Messages reach the host on the call's thread. */
    void (*compile)(const kiln_call *call, const kiln_variant *variants, int32_t count);
};

/* `fail` with a format. */
KILN_PRINTF(3)
static inline kiln_status kiln_fail(const kiln_call *call, kiln_status status, const char *format, ...) {
    char message[512];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    call->host->fail(call, status, message);
    return status;
}

/* `launch` for the usual kernel, whose one parameter is a struct. */
static inline kiln_status kiln_launch_with(const kiln_call *call, const kiln_kernel *kernel,
                                           const int32_t *constants, const kiln_launch *shape,
                                           const void *parameter) {
    void *arguments[] = {(void *)parameter};
    return call->host->launch(call, kernel, constants, shape, arguments, 1);
}

/* `compile`, which only saves time, if the core is new enough to have it. */
static inline void kiln_compile_variants(const kiln_call *call, const kiln_variant *variants, int32_t count) {
    if (call->host->size > offsetof(kiln_host, compile))
        call->host->compile(call, variants, count);
}

#ifdef __cplusplus
}
#endif

#endif
