/* What plugins/source/staging.c passes to copy.cu. */
#ifndef KILN_SOURCE_ARGUMENTS_H
#define KILN_SOURCE_ARGUMENTS_H

enum { COPY_THREADS = 256, COPY_AXES = 16 };

/* A unit is K_BYTES long. The axes run from the innermost out, and their strides count units. */
typedef struct copy_arguments {
    void *strided, *dense;
    int64_t units;
    int64_t shape[COPY_AXES], strides[COPY_AXES];
    int32_t ndim, is_gathering;
} copy_arguments;

#endif
