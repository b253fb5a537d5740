/* The shim makes Python functions that call ops, with no Python code between the caller and the core.
 * kiln/_binding.py is its other half. A function here that gives false or NULL has set an exception. */
#ifndef KILN_SHIM_H
#define KILN_SHIM_H

#include "dlpack.h"
#include "python.h"

#include <kiln/kiln.h>

typedef struct shim_state {
    const kiln_api *api;
    object *errors;     /* the exception class of each status */
    object *new_output; /* kiln.NEW */
    object *address_of; /* a ctypes function's address */
    int64_t generation; /* counts the runtimes opened */
    object *traces;     /* a tuple of the lists that collect the trace, or NULL for none */
    object *keyboard_interrupt;
} shim_state;
extern shim_state shim;

/* The attributes of a kiln._frameworks.Framework, which documents them. None is NULL here. */
typedef struct array_framework {
    object *tensor_type, *parameter_type;
    object *export_array, *allocators, *dtypes, *dtype_codes, *current_stream;
    object *mark_written, *mark_own_written;
    const dlpack_exchange *exchange;
    bool pools_scratch;
} array_framework;

/* How one function calls its op in one runtime. It never changes and is never freed. */
typedef struct call_plan {
    int64_t generation;
    kiln_op *op;
    const char *name;
    const kiln_param *params[KILN_MAX_PARAMS];
    int32_t param_count;
    int32_t results[KILN_MAX_PARAMS], result_count; /* -1 returns whichever outputs are present */
    uint32_t lacks_last_axis, is_unversioned;       /* a bit for each parameter */
    int32_t full_ndim; /* a tensor with this many axes has its last one after all; -1 if unknown */
    /* See kiln._binding.Sources. The count is -1 if the arguments are in the schema's order. */
    int32_t argument_count;
    int64_t sources[KILN_MAX_PARAMS], dtype_sources[KILN_MAX_PARAMS];
    uint32_t is_flag;
    bool only_checks; /* the core checks the arguments, and nothing is made or run */
    object *positions, *refuse, *allows_tf32;
    array_framework framework;
} call_plan;

/* The memory and the references that one call needs until it returns. */
typedef struct holdings {
    struct held *objects, *blocks;
    bool has_capsules;  /* some array came through DLPack's Python protocol */
    bool has_last_axis; /* a tensor that might have lacked its last axis came with it */
    size_t used;
    int64_t space[512];
} holdings;

/* holdings.c */
void holdings_start(holdings *all);
void holdings_end(holdings *all);
void *hold_memory(holdings *all, size_t bytes);
/* Takes over a new reference, or passes NULL on. */
object *hold(holdings *all, object *value);

/* arrays.c */
static inline bool is_plain_tensor(const array_framework *framework, object *value) {
    object *type = type_of(value);
    return type == framework->tensor_type || type == framework->parameter_type;
}
bool read_array(const array_framework *framework, holdings *all, object *array, bool written,
                kiln_tensor *tensor);
/* The dtype that stands for one of the framework's. */
bool find_dtype(const array_framework *framework, object *theirs, kiln_dtype *dtype);
object *new_array(const array_framework *framework, kiln_device device, const kiln_layout *layout);
bool find_stream(const array_framework *framework, kiln_device device, void **stream);

/* arguments.c. A list at `argument` is replaced by a tuple, which no other thread can change. */
bool read_argument(const call_plan *plan, holdings *all, int32_t index, object **argument, kiln_value *value);

/* scratch.c. Runs the op without the GIL, with scratch memory from the framework's pool. */
bool run_op(const call_plan *plan, holdings *all, const kiln_value *values, const kiln_frame *frame);

/* callbacks.c. The first is a kiln_row_fn whose `user` is a list, and the last gives log(level, bytes). */
void append_to_list(void *rows, const kiln_field *fields, int32_t count);
void append_to_traces(void *user, const kiln_field *fields, int32_t count);
void pass_to_log(void *log, int32_t level, const char *text);

/* call.c */
object *call_op(const call_plan *plan, object *const *args, ptrdiff_t count, object *keywords);

/* route.c. `find_route` gives -1 for an exception, and does not look for meta tensors, which ops refuse.
 * Python sees FORWARD_AD as AUTOGRAD. */
enum { DIRECT, AUTOGRAD, DISPATCHER, FORWARD_AD };
int find_route(object *const *tensors, ptrdiff_t count, bool with_autograd);
/* The truth of an attribute of the first tensor that is not None. */
int ask_first(object *const *tensors, ptrdiff_t count, object *attribute);
object *new_route(object *self, object *const *args, ptrdiff_t count);

static inline bool is_written(const kiln_param *param) {
    return (param->flags & (KILN_OUT | KILN_INOUT)) != 0;
}

static inline object *error_class(kiln_status status) {
    return py.PyTuple_GetItem(shim.errors, status <= KILN_FAILED && status > 0 ? status : KILN_FAILED);
}

static inline bool reject(const char *reason) {
    py.PyErr_Format(error_class(KILN_INVALID), "%s", reason);
    return false;
}

static inline bool succeeded(kiln_status status) {
    if (status != KILN_OK)
        py.PyErr_Format(error_class(status), "%s", shim.api->error());
    return status == KILN_OK;
}

#endif
