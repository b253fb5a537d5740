/* Converts a call's values to the types of a kernel's parameters. The driver would take any bytes. */
#include "source.h"

#include "common/tensors.h"

#include <kiln/elements.h>
#include <math.h>

/* DLPack's codes. */
enum { SIGNED_CODE = 0, UNSIGNED_CODE = 1, COMPLEX_CODE = 5 };

typedef struct packing {
    const scope *context;
    const launch *launch;
    const staging *staged;
    bool is_extern_c;
    const argument *value;
    const receiver *receiver;
    char *to;
} packing;

static uint32_t code_of(kiln_dtype dtype) {
    return dtype & 0xff;
}

static bool is_integer(kiln_dtype dtype) {
    return code_of(dtype) <= UNSIGNED_CODE;
}

static void add_dtype(text *to, kiln_dtype dtype) {
    if (is_integer(dtype))
        text_add(to, "%c%d", code_of(dtype) == SIGNED_CODE ? 'i' : 'u', (int)kiln_dtype_bytes(dtype) * 8);
    else
        text_add(to, "%s", kiln_dtype_name(dtype) ? kiln_dtype_name(dtype) : "an unknown type");
}

/* Fails with "parameter 2 of blur must ..., but it is a pointer to f32". */
PRINTF_FORMAT(2) static kiln_status refuse_type(const packing *job, const char *format, ...) {
    static const char *const kinds[] = {"a struct or an array, which takes {...}", "", "a pointer to ",
                                        "an accessor of "};
    text message = TEXT_OF(2048);
    va_list values;
    text_add(&message, "%s: %s must ", job->launch->origin, job->value->title);
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    text_add(&message, ", but it is %s", kinds[job->receiver->kind]);
    if (job->receiver->dtype)
        add_dtype(&message, job->receiver->dtype);
    else if (job->receiver->kind != OTHER_TYPE)
        text_add(&message, "something else");
    return job->context->call->host->fail(job->context->call, KILN_INVALID, message.start);
}

/* ---- Numbers ---- */

/* Little-endian, as every host of a GPU is. */
static void put_integer(char *to, int64_t value, int64_t size) {
    memcpy(to, &value, (size_t)size);
}

static kiln_status pack_real(const packing *job, double real) {
    const kiln_dtype dtype = job->receiver->dtype;
    const kiln_tensor slot = {.data = &(double[2]){0}, .dtype = dtype};
    kiln_set(&slot, 0, real);
    memcpy(job->to, slot.data, (size_t)kiln_dtype_bytes(dtype));
    if (isfinite(real) && !isfinite(kiln_get(&slot, 0)) && !(job->is_extern_c && dtype == KILN_F32))
        return kiln_fail(job->context->call, KILN_UNSUPPORTED, "%s: %s is %s, which cannot hold %g",
                         job->launch->origin, job->value->title, kiln_dtype_name(dtype), real);
    return KILN_OK;
}

static bool is_whole(kiln_dtype dtype) {
    return is_integer(dtype) || dtype == KILN_B8;
}

/* A cast sets the range, whichever sign the kernel gives the bits. So does extern "C" for 64 bits. */
static kiln_status evaluate_in_range(const packing *job, int64_t *value) {
    const kiln_dtype cast = job->value->cast, dtype = cast ? cast
                                                      : job->receiver->kind == NUMBER_TYPE
                                                          ? job->receiver->dtype
                                                          : KILN_I64;
    const int bits = (int)kiln_dtype_bytes(dtype) * 8;
    int64_t min = INT64_MIN, max = INT64_MAX;
    if (dtype == KILN_B8 && !cast) {
        min = 0;
        max = 1;
    } else if (is_integer(dtype) && bits < 64) {
        min = code_of(dtype) == SIGNED_CODE ? -((int64_t)1 << (bits - 1)) : 0;
        max = min + ((int64_t)1 << bits) - 1;
    } else if (code_of(dtype) == UNSIGNED_CODE && !cast && !job->is_extern_c) {
        min = 0;
    }
    return evaluate(job->context, &job->value->value, min, max, value);
}

static kiln_status pack_number(const packing *job) {
    const argument *value = job->value;
    const kiln_dtype cast = value->cast, dtype = job->receiver->dtype;
    const bool is_number = job->receiver->kind == NUMBER_TYPE;
    int64_t integer = 0;
    if (value->kind == INTEGER_ARGUMENT)
        KILN_TRY(evaluate_in_range(job, &integer));
    if (cast && (!is_number ||
                 (is_integer(dtype) && cast != U64_CAST ? dtype & ~(uint32_t)UNSIGNED_CODE : dtype) != cast))
        return refuse_type(job, "be %s",
                           cast == KILN_F32   ? "float"
                           : cast == KILN_F64 ? "double"
                           : cast == KILN_I32 ? "int"
                           : cast == U64_CAST ? "an unsigned 64-bit integer"
                           : cast == KILN_I64 ? "a 64-bit integer"
                                              : "bool");
    if (value->kind != INTEGER_ARGUMENT) {
        const double real =
            value->kind == REAL_LITERAL ? value->real : job->context->call->args[value->param].as.real;
        return is_number && !is_whole(dtype) ? pack_real(job, real)
                                             : refuse_type(job, "be of a floating type, to take a float");
    }
    if (!is_number)
        return refuse_type(job, "be a 64-bit integer or another number, to take %s", value->value.text);
    if (!is_whole(dtype))
        return pack_real(job, (double)integer);
    put_integer(job->to, dtype == KILN_B8 ? integer != 0 : integer, kiln_dtype_bytes(dtype));
    return KILN_OK;
}

/* ---- Tensors ---- */

/* Signs are not told apart. Integers can carry the bits of a bool, a half or an fp8, and two reals make a
 * complex. */
static bool can_view(kiln_dtype elements, kiln_dtype as) {
    const int64_t size = kiln_dtype_bytes(elements);
    if (code_of(elements) == COMPLEX_CODE && as == (size == 8 ? KILN_F32 : KILN_F64))
        return true;
    return elements == as ||
           (is_integer(as) && kiln_dtype_bytes(as) == size && (is_integer(elements) || size <= 2));
}

/* A struct can view any tensor, and so can uint4, the usual type of a wide load. Bytes can hold any vector.
 */
static bool can_point_to(const packing *job, kiln_dtype elements) {
    const receiver *target = job->receiver;
    const bool is_vector = target->bytes > kiln_dtype_bytes(target->dtype);
    const bool is_any_half = job->context->op->has_unread_headers && target->bytes == 2 &&
                             (elements == KILN_F16 || elements == KILN_BF16);
    return !target->dtype || can_view(elements, target->dtype) || (is_any_half && job->is_extern_c) ||
           (is_vector && (elements == KILN_U8 || (is_integer(target->dtype) && target->bytes == 16)));
}

static kiln_status pack_accessor(const packing *job, const kiln_tensor *tensor, const char *name) {
    const receiver *accessor = job->receiver;
    const int64_t max = accessor->bytes == 8 ? INT64_MAX : INT32_MAX;
    kiln_tensor view = *tensor;
    int64_t span = 0;
    view.strides = job->context->op->details[job->value->param].is_strided ? tensor->strides : NULL;
    if (tensor->ndim != accessor->detail || (accessor->bytes != 4 && accessor->bytes != 8))
        return kiln_fail(job->context->call, KILN_INVALID, "%s: %s is an accessor of %d axes, but %s has %d",
                         job->launch->origin, job->value->title, accessor->detail, name, tensor->ndim);
    for (int32_t axis = 0; axis < view.ndim; axis++) {
        const int64_t size = view.shape[axis], stride = kiln_stride(&view, axis);
        span += size > 1 ? (size - 1) * (stride < 0 ? -stride : stride) : 0;
        if (span > max || size > max)
            return kiln_fail(job->context->call, KILN_UNSUPPORTED,
                             "%s: %s has 32-bit indices, and %s is too large for them", job->launch->origin,
                             job->value->title, name);
        put_integer(job->to + 8 + (ptrdiff_t)axis * accessor->bytes, size, accessor->bytes);
        put_integer(job->to + 8 + (ptrdiff_t)(view.ndim + axis) * accessor->bytes, stride, accessor->bytes);
    }
    return KILN_OK;
}

static kiln_status pack_tensor(const packing *job) {
    const receiver *target = job->receiver;
    const kiln_tensor *tensor = tensor_in(job->context, job->value->param);
    const char *name = job->context->op->params[job->value->param].name;
    void *address = job->staged->addresses[job->value->param];
    const kiln_dtype dtype = tensor ? tensor->dtype : 0;
    if (target->kind < POINTER_TYPE ||
        (dtype && !(target->kind == POINTER_TYPE ? can_point_to(job, dtype)
                                                 : !target->dtype || can_view(dtype, target->dtype))))
        return refuse_type(job, "point to the dtype of %s, which is %s", name,
                           dtype ? kiln_dtype_name(dtype) : "omitted");
    memcpy(job->to, (const void *)&address, sizeof address);
    if (!tensor)
        return KILN_OK;
    if (target->kind == ACCESSOR_TYPE)
        return pack_accessor(job, tensor, name);
    if (target->detail > 1 && kiln_elements(tensor) && (uintptr_t)address % (uintptr_t)target->detail)
        return kiln_fail(job->context->call, KILN_UNSUPPORTED,
                         "%s: %s needs an address that is a multiple of %d, which that of %s is not",
                         job->launch->origin, job->value->title, target->detail, name);
    return KILN_OK;
}

kiln_status pack_arguments(const scope *context, launch *wanted, const staging *staged,
                           packed_arguments *packed) {
    const signature *found;
    KILN_TRY(find_signature(context, wanted, &found));
    memset(packed->bytes, 0, (size_t)found->starts[wanted->argument_count]);
    for (int32_t i = 0; i < wanted->argument_count; i++)
        packed->pointers[i] = packed->bytes + found->starts[i];
    for (int32_t i = 0; i < wanted->value_count; i++) {
        const argument *value = wanted->values[i];
        const packing job = {context,
                             wanted,
                             staged,
                             found->is_extern_c,
                             value,
                             &found->receivers[i],
                             packed->bytes + found->starts[value->position] + found->receivers[i].offset};
        if (value->kind != NULL_POINTER)
            KILN_TRY(value->kind == TENSOR_ARGUMENT ? pack_tensor(&job) : pack_number(&job));
        else if (job.receiver->kind < POINTER_TYPE)
            return refuse_type(&job, "be a pointer, to take nullptr");
    }
    return KILN_OK;
}
