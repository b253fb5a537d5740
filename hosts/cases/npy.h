/* NumPy's .npy files. Like Kiln as a whole, this assumes a little-endian machine. */
#ifndef KILN_CASES_NPY_H
#define KILN_CASES_NPY_H

#include "files.h"
#include "tensor_spec.h"

/* A tensor without gaps. The caller frees `data`, which is NULL if it has no elements. */
typedef struct array {
    kiln_layout layout;
    char *data;
} array;

/* Fortran order is kept, as strides. */
bool npy_read(const char *file, array *loaded, text *why);
/* Floating dtypes round to nearest even. The others refuse a value that they cannot hold. */
bool array_convert(array *values, kiln_dtype dtype, text *why);
/* Writes a host tensor in C order, all of it or nothing. bf16 and fp8 become float32. */
bool npy_write(const char *file, const kiln_tensor *tensor, text *why);

#endif
