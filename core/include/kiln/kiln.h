/* Kiln's interface for hosts.
 *
 * Open the core library (kiln/load.h does that), get its function table from kiln_get_api, open a
 * runtime, find an op once, and call it as often as you like.
 *
 * All text is UTF-8. Unless a comment says otherwise, a function's pointers must not be NULL, apart from
 * `user` and empty arrays, and are needed only until it returns. The library never prints, exits or aborts.
 *
 * A struct that starts with `size` may gain members at its end: set `size` to its sizeof and zero what you
 * do not use. No other struct ever changes. A release ignores members that it does not know and refuses
 * unknown flags, so a new member that must not be ignored comes with a flag. */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_VERSION "0.2.0"
#define KILN_ABI 1

#define KILN_MAX_DIMS 16
#define KILN_MAX_PARAMS 32

/* ---- Results ---- */

typedef int32_t kiln_status;
enum {
    KILN_OK = 0,
    KILN_INVALID = 1,     /* an argument or setting is wrong; nothing was written */
    KILN_UNSUPPORTED = 2, /* the request is sound, but nothing here can serve it */
    KILN_MISSING = 3,     /* an op, file, GPU or library was not found */
    KILN_FAILED = 4       /* the system, the compiler or the driver failed */
};

/* Returns from the calling function unless `expression` gives KILN_OK. */
#define KILN_TRY(expression)                                                                                 \
    do {                                                                                                     \
        kiln_status kiln_tried = (expression);                                                               \
        if (kiln_tried != KILN_OK)                                                                           \
            return kiln_tried;                                                                               \
    } while (0)

/* ---- Tensors ---- */

enum { KILN_CPU = 1, KILN_CUDA = 2 };
typedef struct kiln_device {
    int32_t type, index;
} kiln_device;

/* The bytes of DLPack's DLDataType: the code, then the bits, then one lane. */
typedef uint32_t kiln_dtype;
enum {
    KILN_I8 = 0x10800,
    KILN_I16 = 0x11000,
    KILN_I32 = 0x12000,
    KILN_I64 = 0x14000,
    KILN_U8 = 0x10801,
    KILN_F16 = 0x11002,
    KILN_F32 = 0x12002,
    KILN_F64 = 0x14002,
    KILN_BF16 = 0x11004,
    KILN_B8 = 0x10806, /* a bool in one byte */
    KILN_U32 = 0x12001,
    KILN_F8E4M3 = 0x1080a, /* with NaN but no infinity, as PyTorch's float8_e4m3fn */
    KILN_F8E5M2 = 0x1080c,
    KILN_C64 = 0x14005, /* two floats, the real part first */
    KILN_C128 = 0x18005
};

/* A borrowed view of memory, laid out as DLPack's DLTensor. */
typedef struct kiln_tensor {
    void *data;
    kiln_device device;
    int32_t ndim;
    kiln_dtype dtype;
    const int64_t *shape;
    const int64_t *strides; /* in elements, of any sign; NULL means row-major without gaps */
    uint64_t byte_offset;
} kiln_tensor;

/* What an op wants an output to be. The strides leave no gaps, and are only a preference. */
typedef struct kiln_layout {
    kiln_dtype dtype;
    int32_t ndim;
    int64_t shape[KILN_MAX_DIMS], strides[KILN_MAX_DIMS];
} kiln_layout;

/* ---- Arguments ---- */

enum {
    KILN_NONE = 0, /* an omitted argument */
    KILN_TENSOR = 1,
    KILN_TENSORS = 2,
    KILN_BOOL = 3,
    KILN_INT = 4,
    KILN_FLOAT = 5,
    KILN_INTS = 6,
    KILN_STRING = 7,
    KILN_BYTES = 8,
    KILN_CALLBACK = 9
};

/* A host function. The op that takes one documents its real type. */
typedef struct kiln_callback {
    void (*function)(void);
    void *user;
} kiln_callback;

typedef struct kiln_value {
    int32_t kind;
    uint32_t count; /* of tensors, ints or bytes */
    union {
        int64_t integer; /* KILN_INT and KILN_BOOL */
        double real;
        const kiln_tensor *tensor; /* one, or an array of `count` */
        const int64_t *ints;
        const char *string;
        const void *bytes;
        const kiln_callback *callback;
    } as;
} kiln_value;

/* One row of a report or trace. It is valid only until the function that receives it returns. Rows may
 * gain fields, so find them by name (kiln_field_named). */
typedef struct kiln_field {
    const char *name;
    kiln_value value;
} kiln_field;
typedef void (*kiln_row_fn)(void *user, const kiln_field *fields, int32_t count);

/* ---- Schemas and cases ---- */

/* A written tensor must share no element with itself or with another argument. Views that interleave
 * are fine. The core refuses the overlaps that it can see from addresses and extents. */
enum {
    KILN_OUT = 1,      /* written in full, never read */
    KILN_INOUT = 2,    /* read and written */
    KILN_OPTIONAL = 4, /* may be omitted; an optional output is computed only if it is passed */
    KILN_IN_PLACE = 8, /* a written tensor that may be the very same view as one that is only read */
    KILN_ON_HOST = 16  /* a tensor in host memory; all others are on the call's device */
};

typedef struct kiln_param {
    uint32_t size;
    const char *name;
    int32_t kind;
    uint32_t flags;
    /* The dtypes allowed, such as "f32 f16" or "=weight f32"; "=NAME" is that of an earlier parameter,
     * and is passed over if that is omitted. An output is described with the first. NULL allows any.
     * The items of a list may differ. A number with dtypes may also be passed as a tensor of one
     * element: providers receive one on the GPU as KILN_TENSOR, and one on the CPU as its value. */
    const char *dtypes;
    /* "=NAME" for the shape of an earlier parameter, or the axes, such as "batch dim width-1". An axis is
     * a number, or a symbol with an optional +N or -N. An integer parameter sets the symbol of its name.
     * A leading "..." stands for any axes, the same wherever it appears. NULL allows any shape.
     * Between two lists, "=NAME" pairs the items. */
    const char *shape;
    const char *doc;
    /* An output's preferred axis order, outermost first, such as "0 2 1", or "=NAME" to follow another
     * tensor. NULL follows the tensor named in `shape`, and is otherwise row-major. */
    const char *order;
    const char *fallback; /* what an omitted number, bool or string stands for; implies KILN_OPTIONAL */
    /* Optional, for hosts that reason about sizes that they do not know yet: the axes as a source plugin's
     * formulas, such as "batch, length / 16". The core does not read it. */
    const char *axes;
} kiln_param;

struct kiln_call;
typedef struct kiln_schema {
    uint32_t size;
    const char *name; /* "family.op", in lower case */
    const char *doc;
    const kiln_param *params; /* ends with {0}; index it with kiln_param_at */
    /* For plugins, both optional: rules and output layouts that the text above cannot state. `describe`
     * receives what the text gives, and amends it; `item` counts through a list, and KILN_MISSING ends it.
     * Outputs with no `shape` are checked against it. Neither function may read a tensor's elements. Both
     * must expect outputs to be absent, and may run on many threads at once. */
    kiln_status (*check)(const struct kiln_call *call);
    kiln_status (*describe)(const struct kiln_call *call, int32_t param, uint32_t item, kiln_layout *layout);
    void *user;
} kiln_schema;

enum {
    KILN_BENCHMARK = 1,
    KILN_FLOAT_ATOMICS = 2 /* sums come in any order, so two runs need only agree within the tolerance */
};

/* A sample call, for self-tests, warming caches, benchmarks and tuning. */
typedef struct kiln_case {
    uint32_t size;
    const char *op, *name;
    const char *arguments; /* such as "x=bf16[2,8,5] weight=f32[8,4] silu=1"; see docs/cases.md */
    double tolerance;      /* relative error allowed beyond the rounding of each output; 0 means exact */
    uint32_t flags;
    double bytes; /* the least memory traffic; 0 means each tensor once, or twice if KILN_INOUT */
    double flops;
    /* What the results are compared with. With neither, it is the op's CPU provider. */
    const char *expected;  /* the written tensors, as in "out=out.npy" */
    const char *reference; /* another op, which gets the same arguments and any that follow its name */
    const char *folder;    /* where relative file names start; NULL is the working directory */
    const char *origin;    /* such as "FILE:LINE", for messages */
} kiln_case;

/* ---- Calls ---- */

enum {
    KILN_ALLOW_TF32 = 1,
    KILN_PREPARE = 2 /* compile what the call needs, and touch no tensor: their data may be NULL */
};

/* Where and how a call runs. A NULL frame means all zeros. */
typedef struct kiln_frame {
    uint32_t size;
    uint32_t flags;
    kiln_device device; /* if zero, that of the first tensor, or else the configured one */
    void *stream;       /* a CUstream; NULL is the default stream */
    /* Scratch memory on the GPU, aligned to 256 bytes; NULL reports failure. `release` comes before the
     * call returns, while its kernels may still be queued, so only later work on `stream` may reuse the
     * memory. Without `allocate`, Kiln uses a stream-ordered pool of its own. */
    void *(*allocate)(void *user, uint64_t bytes);
    void (*release)(void *user, void *memory);
    void *allocator;
    int32_t architecture; /* with KILN_PREPARE: 120 for sm_120, with no GPU needed; 0 for `device` */
    const char *provider; /* overrides the configuration */
    /* Receives a row for each provider asked and each kernel launched; docs/hosting.md lists their
     * fields. Like `allocate` and `release`, it runs on the calling thread. */
    kiln_row_fn trace;
    void *tracer;
} kiln_frame;

typedef struct kiln_gpu {
    uint32_t size;
    int32_t architecture; /* 90 for sm_90 */
    int32_t multiprocessors, threads_per_multiprocessor;
    int32_t shared_per_block, shared_per_multiprocessor; /* bytes */
    int64_t l2_bytes, memory_bytes;
    const char *name;
} kiln_gpu;

/* ---- Linking device code ---- */

/* A file of device source. Arrays of these end with {0}. */
typedef struct kiln_source {
    const char *name, *text;
} kiln_source;

/* Formats. The first six have nvJitLink's numbers. */
enum {
    KILN_CUBIN = 1,
    KILN_PTX = 2,
    KILN_LTOIR = 3,
    KILN_FATBIN = 4,
    KILN_OBJECT = 5,  /* a host object file with device code in it */
    KILN_ARCHIVE = 6, /* a static library of those */
    KILN_CUDA_SOURCE = 100
};

/* One input of a link, of at most 2 GiB. Machine code must be relocatable, as `nvcc -rdc=true` makes it. */
typedef struct kiln_part {
    uint32_t size;
    int32_t format;   /* 0 to judge by the content */
    const char *name; /* for messages */
    const void *data;
    uint64_t bytes; /* 0 for text that ends with a NUL */
    /* For CUDA source: what it can include by name beside "kiln/prelude.cuh", and more options for NVRTC,
     * which end with NULL. */
    const kiln_source *sources;
    const char *const *options;
} kiln_part;

/* A link in progress, for one thread at a time. The core fills it in, and all that it points to lasts until
 * `close_linker`. */
typedef struct kiln_linker {
    uint32_t size;
    int32_t version; /* nvJitLink's: 12080 is 12.8. It is 0 for a release that does not tell */
    void *handle;    /* the nvJitLinkHandle */
    /* What `link` or `compile_part` last made. The bytes of PTX do not count the NUL that follows them. */
    const void *code;
    uint64_t bytes;
    int32_t format, reserved;
    /* All that NVRTC and nvJitLink had said when `link` or `compile_part` last returned, or a call failed. */
    const char *info_log, *error_log;
} kiln_linker;

/* ---- The runtime ---- */

typedef struct kiln_runtime kiln_runtime;
typedef struct kiln_op kiln_op;
struct kiln_plugin;

/* One line of configuration, as an INI file would give it. */
typedef struct kiln_setting {
    const char *section, *key, *value;
} kiln_setting;

enum { KILN_WARNING = 1, KILN_INFO = 2 };
enum { KILN_ISOLATED = 1 /* ignore the user's config folder, KILN_CONFIG and KILN_CACHE */ };

/* `open` copies these, and keeps no pointer but `listener`. */
typedef struct kiln_options {
    uint32_t size;
    uint32_t flags;
    const char *config;           /* an INI file */
    const kiln_setting *settings; /* these override every file; ends with {0} */
    /* Called on whichever thread has something to say. It must not call Kiln. */
    void (*message)(void *user, int32_t level, const char *text);
    void *listener;
} kiln_options;

/* Any thread may call any function at any time, except `close`. Ops, schemas, cases and GPU properties
 * stay valid until then. Each function leaves the thread's CUDA context as it found it. */
typedef struct kiln_api {
    uint32_t size;
    const char *version;

    /* Why this thread's last call failed. Read it at once: even a call that succeeds may replace it, unless
     * that call only releases, destroys or closes something. */
    const char *(*error)(void);

    /* Reads the configuration and loads the plugins; touches neither the driver nor NVRTC. A plugin that
     * does not load is a warning, and a wrong setting an error. `options` may be NULL. */
    kiln_status (*open)(const kiln_options *options, kiln_runtime **runtime);
    /* Waits for queued work. No other thread may be using the runtime, and graphs captured from it must
     * not run again. A context that the host created is left alone unless it is current. NULL is allowed. */
    void (*close)(kiln_runtime *runtime);
    /* Changes one setting for later calls. A NULL value withdraws the host's setting. Plugin folders,
     * libraries, and the keys of [kiln] but device, cache, cache_size and fallback are for `open` alone. Each
     * change keeps a little memory until `close`, so choose a provider for one call through its frame. */
    kiln_status (*configure)(kiln_runtime *runtime, const char *section, const char *key, const char *value);
    /* Adds a plugin that lives in the host, or in another plugin, and lasts until `close`; see plugin.h. */
    kiln_status (*add_plugin)(kiln_runtime *runtime, const struct kiln_plugin *plugin);

    kiln_status (*find_op)(kiln_runtime *runtime, const char *name, kiln_op **op);
    /* These two count from 0, and give NULL past the end. */
    kiln_op *(*op_at)(kiln_runtime *runtime, int32_t index);
    const kiln_case *(*case_at)(kiln_runtime *runtime, int32_t index);
    const kiln_schema *(*schema)(const kiln_op *op);

    /* The layout of output `param` for these arguments, in which outputs may be omitted. For a list,
     * `item` counts from 0, and KILN_MISSING marks the end. */
    kiln_status (*describe)(kiln_op *op, const kiln_value *args, int32_t count, int32_t param, uint32_t item,
                            kiln_layout *layout);
    /* Runs an op. Arguments follow the schema's order, and trailing optional ones may be left off. GPU
     * work is queued on the frame's stream, and can be captured in a CUDA graph. It needs the tensors' data
     * until it has run. */
    kiln_status (*call)(kiln_op *op, const kiln_value *args, int32_t count, const kiln_frame *frame);

    /* The configured device: by default the first GPU, or the CPU if there is none. */
    kiln_status (*default_device)(kiln_runtime *runtime, kiln_device *device);
    kiln_status (*gpu)(kiln_runtime *runtime, kiln_device device, const kiln_gpu **gpu);

    /* Memory and streams. They serve the CPU too, where a stream is NULL. `release` waits for queued work.
     * Zero bytes give NULL, which may be released. `close` frees neither memory nor streams. */
    kiln_status (*allocate)(kiln_runtime *runtime, kiln_device device, uint64_t bytes, void **memory);
    kiln_status (*release)(kiln_runtime *runtime, kiln_device device, void *memory);
    /* Copies to, from or within `device` after the stream's earlier work, and waits for the result. */
    kiln_status (*copy)(kiln_runtime *runtime, kiln_device device, void *stream, void *to, const void *from,
                        uint64_t bytes);
    kiln_status (*create_stream)(kiln_runtime *runtime, kiln_device device, void **stream);
    kiln_status (*destroy_stream)(kiln_runtime *runtime, kiln_device device, void *stream);
    kiln_status (*synchronize)(kiln_runtime *runtime, kiln_device device, void *stream);
    /* The median time of what `work` queues on the stream it is given. On a GPU, `work` runs once to warm
     * up and once into a CUDA graph, whose replays are timed. */
    kiln_status (*measure)(kiln_runtime *runtime, kiln_device device,
                           kiln_status (*work)(void *user, void *stream), void *user, double *microseconds);

    /* Sends rows to `row`, which must not call Kiln. The topics are "settings", "plugins", "providers",
     * "tuning", "devices", "memory", "libraries" and "cache"; docs/hosting.md lists their fields. */
    kiln_status (*report)(kiln_runtime *runtime, const char *topic, kiln_row_fn row, void *user);
    /* Deletes the compiled kernels on disk. */
    kiln_status (*clear_cache)(kiln_runtime *runtime);

    /* Linking, which needs nvJitLink but no GPU. `options` are nvJitLink's, such as "-arch=sm_90" (required),
     * "-lto" and "-ptx", and end with NULL. Close a linker before its runtime. */
    kiln_status (*open_linker)(kiln_runtime *runtime, const char *const *options, kiln_linker **linker);
    void (*close_linker)(kiln_linker *linker); /* NULL is allowed */
    /* Copies the part. CUDA source is compiled at once: to LTO-IR under "-lto". */
    kiln_status (*add_part)(kiln_linker *linker, const kiln_part *part);
    /* Makes a cubin, or PTX under "-ptx". No part can be added afterwards. */
    kiln_status (*link)(kiln_linker *linker);
    /* Turns CUDA source into a part for a later link: KILN_LTOIR, KILN_PTX or KILN_CUBIN. It adds nothing. */
    kiln_status (*compile_part)(kiln_linker *linker, const kiln_part *part, int32_t format);
} kiln_api;

/* The core's one export, "kiln_get_api". It gives NULL for an ABI that it does not know. */
typedef const kiln_api *(*kiln_get_api_fn)(uint32_t abi);

#ifdef __cplusplus
}
#endif

#include "values.h"

#endif
