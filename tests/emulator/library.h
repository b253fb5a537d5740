/* What the files of the emulator's library share. It stands in for the driver, NVRTC, nvJitLink and cuBLAS at
 * once; docs/emulator.md says how it is used. */
#ifndef KILN_EMULATOR_LIBRARY_H
#define KILN_EMULATOR_LIBRARY_H

#define _GNU_SOURCE /* NOLINT: the C library's name */

#include "cuda/cuda_api.h"
#include "files.h"
#include "include/emulator.h"

#include <kiln/plugin.h>

#include <stdlib.h>

/* NVIDIA's functions have many parameters that mean nothing here. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define DECLARE(name, parameters) KILN_EXPORT cu_result name parameters;
CUDA_FUNCTIONS(DECLARE)
#undef DECLARE

/* Defines a function of NVIDIA's that cannot fail. */
#define SUCCEEDS(name, parameters, ...)                                                                      \
    KILN_EXPORT unsigned name parameters {                                                                   \
        __VA_ARGS__;                                                                                         \
        return 0;                                                                                            \
    }

enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    LAUNCH_FAILED = 719,
    FORBIDDEN_IN_CAPTURE = 900
};

/* Gives `result`, and makes the message what cuGetErrorString tells this thread. */
PRINTF_FORMAT(2) cu_result refuse(cu_result result, const char *format, ...);
/* The emulator stops when the host is out of memory. */
void *zeroed(size_t size);
void *duplicate(const void *data, size_t size);

typedef struct emulated_gpu {
    int architecture, multiprocessors, threads, shared_per_block;
    uint64_t seed;
} emulated_gpu;

/* As tools/emulate has set it. */
emulated_gpu the_gpu(void);

/* NOLINTBEGIN(bugprone-reserved-identifier): tools/emulate loads AddressSanitizer first */
void __asan_poison_memory_region(const volatile void *start, size_t size);
void __asan_unpoison_memory_region(const volatile void *start, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
