/* Inline helpers over the types of kiln.h, which includes this file. */
#ifndef KILN_VALUES_H
#define KILN_VALUES_H

#include "kiln.h"

#include <string.h>

/* ---- Dtypes ---- */

static inline int64_t kiln_dtype_bytes(kiln_dtype dtype) {
    return (dtype >> 8 & 0xff) / 8;
}

/* The dtypes in turn, with their names; 0 past the end. */
static inline kiln_dtype kiln_dtype_at(int32_t index, const char **name) {
    static const struct {
        kiln_dtype dtype;
        const char *name;
    } all[] = {{KILN_F32, "f32"},       {KILN_F16, "f16"}, {KILN_BF16, "bf16"}, {KILN_F64, "f64"},
               {KILN_I32, "i32"},       {KILN_I64, "i64"}, {KILN_I16, "i16"},   {KILN_I8, "i8"},
               {KILN_U8, "u8"},         {KILN_B8, "bool"}, {KILN_U32, "u32"},   {KILN_F8E4M3, "f8e4m3"},
               {KILN_F8E5M2, "f8e5m2"}, {KILN_C64, "c64"}, {KILN_C128, "c128"}};
    if ((uint32_t)index >= sizeof all / sizeof *all)
        return 0;
    *name = all[index].name;
    return all[index].dtype;
}

/* NULL for a dtype that Kiln does not know. */
static inline const char *kiln_dtype_name(kiln_dtype dtype) {
    const char *name = NULL;
    kiln_dtype known;
    for (int32_t i = 0; (known = kiln_dtype_at(i, &name)) != 0; i++)
        if (known == dtype)
            return name;
    return NULL;
}

/* The dtype that the first `length` bytes of `text` name, or 0. */
static inline kiln_dtype kiln_dtype_named(const char *text, size_t length) {
    const char *name = NULL;
    kiln_dtype known;
    for (int32_t i = 0; (known = kiln_dtype_at(i, &name)) != 0; i++)
        if (strlen(name) == length && memcmp(name, text, length) == 0)
            return known;
    return 0;
}

/* ---- Tensors ---- */

/* The address of element (0, 0, ...). */
static inline void *kiln_data(const kiln_tensor *tensor) {
    return (void *)((uintptr_t)tensor->data + (uintptr_t)tensor->byte_offset);
}

static inline int64_t kiln_elements(const kiln_tensor *tensor) {
    uint64_t count = 1;
    for (int32_t axis = 0; axis < tensor->ndim; axis++)
        count *= (uint64_t)tensor->shape[axis];
    return (int64_t)count;
}

static inline int64_t kiln_stride(const kiln_tensor *tensor, int32_t axis) {
    uint64_t stride = 1;
    if (tensor->strides)
        return tensor->strides[axis];
    while (++axis < tensor->ndim)
        stride *= (uint64_t)tensor->shape[axis];
    return (int64_t)stride;
}

/* How many elements from kiln_data the element lies that is number `index` in row-major order. */
static inline int64_t kiln_offset(const kiln_tensor *tensor, int64_t index) {
    int64_t offset = 0;
    if (!tensor->strides)
        return index;
    for (int32_t axis = tensor->ndim - 1; axis >= 0 && index; axis--) {
        offset += index % tensor->shape[axis] * tensor->strides[axis];
        index /= tensor->shape[axis];
    }
    return offset;
}

/* A view of `data` that borrows the layout's shape and strides. */
static inline kiln_tensor kiln_view(const kiln_layout *layout, kiln_device device, void *data) {
    kiln_tensor tensor = {data, device, layout->ndim, layout->dtype, layout->shape, layout->strides, 0};
    return tensor;
}

/* ---- Arguments ---- */

static inline kiln_value kiln_tagged(int32_t kind, uint32_t count, int64_t integer) {
    kiln_value value = {kind, count, {integer}};
    return value;
}

static inline kiln_value kiln_none(void) {
    return kiln_tagged(KILN_NONE, 0, 0);
}

static inline kiln_value kiln_bool(int truth) {
    return kiln_tagged(KILN_BOOL, 0, truth != 0);
}

static inline kiln_value kiln_int(int64_t integer) {
    return kiln_tagged(KILN_INT, 0, integer);
}

static inline kiln_value kiln_float(double real) {
    kiln_value value = kiln_tagged(KILN_FLOAT, 0, 0);
    value.as.real = real;
    return value;
}

/* NULL gives an omitted argument, here and in kiln_one. */
static inline kiln_value kiln_string(const char *string) {
    kiln_value value = kiln_tagged(string ? KILN_STRING : KILN_NONE, 0, 0);
    value.as.string = string;
    return value;
}

static inline kiln_value kiln_one(const kiln_tensor *tensor) {
    kiln_value value = kiln_tagged(tensor ? KILN_TENSOR : KILN_NONE, 0, 0);
    value.as.tensor = tensor;
    return value;
}

static inline kiln_value kiln_list(const kiln_tensor *tensors, uint32_t count) {
    kiln_value value = kiln_tagged(KILN_TENSORS, count, 0);
    value.as.tensor = tensors;
    return value;
}

static inline kiln_value kiln_ints(const int64_t *ints, uint32_t count) {
    kiln_value value = kiln_tagged(KILN_INTS, count, 0);
    value.as.ints = ints;
    return value;
}

/* How many tensors a value holds at `as.tensor`. */
static inline uint32_t kiln_tensor_count(const kiln_value *value) {
    return value->kind == KILN_TENSORS ? value->count : value->kind == KILN_TENSOR;
}

/* ---- Schemas and rows ---- */

/* NULL if there is no such parameter. The array may come from a release with a larger kiln_param. */
static inline const kiln_param *kiln_param_at(const kiln_schema *schema, int32_t index) {
    const kiln_param *param = schema->params;
    for (; index > 0 && param->size; index--)
        param = (const kiln_param *)((const char *)param + param->size);
    return index == 0 && param->size ? param : NULL;
}

/* The position of a parameter, or -1. */
static inline int32_t kiln_param_named(const kiln_schema *schema, const char *name, size_t length) {
    const kiln_param *param;
    for (int32_t i = 0; (param = kiln_param_at(schema, i)) != NULL; i++)
        if (strlen(param->name) == length && memcmp(param->name, name, length) == 0)
            return i;
    return -1;
}

/* KILN_NONE if the row has no such field. */
static inline kiln_value kiln_field_named(const kiln_field *fields, int32_t count, const char *name) {
    for (int32_t i = 0; i < count; i++)
        if (strcmp(fields[i].name, name) == 0)
            return fields[i].value;
    return kiln_none();
}

#endif
