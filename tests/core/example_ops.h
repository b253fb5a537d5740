/* Ops that use every part of the schema language, and a short way to write their arguments. */
#ifndef KILN_TESTS_EXAMPLE_OPS_H
#define KILN_TESTS_EXAMPLE_OPS_H

#include "probe.h"

/* A row-major tensor on the CPU, with memory of its own if it is small. */
#define TENSOR(dtype, ...)                                                                                   \
    new_tensor(dtype, (const int64_t[]){__VA_ARGS__}, COUNT_OF(((const int64_t[]){__VA_ARGS__})))
#define F32(...) kiln_one(TENSOR(KILN_F32, __VA_ARGS__))
#define STRIDES(...) ((const int64_t[]){__VA_ARGS__})
#define ARGUMENTS(...) (const kiln_value[]){__VA_ARGS__}, COUNT_OF(((const kiln_value[]){__VA_ARGS__}))
#define NONE kiln_none()

kiln_tensor *new_tensor(kiln_dtype dtype, const int64_t *shape, int32_t ndim);
/* One of the ops in example_ops.c, in a fresh runtime. */
kiln_op *example_op(const char *name);
/* The arguments that a provider of those ops last received. */
extern kiln_value received[KILN_MAX_PARAMS];

#endif
