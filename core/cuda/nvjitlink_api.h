/* The part of nvJitLink that Kiln calls. A test compares it with NVIDIA's header. */
#ifndef KILN_CORE_NVJITLINK_API_H
#define KILN_CORE_NVJITLINK_API_H

#include <stddef.h>
#include <stdint.h>

typedef unsigned int nvjitlink_result;
typedef struct nvJitLink *nvjitlink_handle;

#define NVJITLINK_FUNCTIONS(X)                                                                               \
    X(nvJitLinkCreate, (nvjitlink_handle *, uint32_t, const char **))                                        \
    X(nvJitLinkDestroy, (nvjitlink_handle *))                                                                \
    X(nvJitLinkAddData, (nvjitlink_handle, unsigned int, const void *, size_t, const char *))                \
    X(nvJitLinkComplete, (nvjitlink_handle))                                                                 \
    X(nvJitLinkGetLinkedCubinSize, (nvjitlink_handle, size_t *))                                             \
    X(nvJitLinkGetLinkedCubin, (nvjitlink_handle, void *))                                                   \
    X(nvJitLinkGetLinkedPtxSize, (nvjitlink_handle, size_t *))                                               \
    X(nvJitLinkGetLinkedPtx, (nvjitlink_handle, char *))                                                     \
    X(nvJitLinkGetErrorLogSize, (nvjitlink_handle, size_t *))                                                \
    X(nvJitLinkGetErrorLog, (nvjitlink_handle, char *))                                                      \
    X(nvJitLinkGetInfoLogSize, (nvjitlink_handle, size_t *))                                                 \
    X(nvJitLinkGetInfoLog, (nvjitlink_handle, char *))

/* The results from 1 on. The library has no function that names them. */
/* clang-format off */
#define NVJITLINK_ERRORS(X)                                                                                  \
    X(UNRECOGNIZED_OPTION, 1) X(MISSING_ARCH, 2) X(INVALID_INPUT, 3) X(PTX_COMPILE, 4) X(NVVM_COMPILE, 5)    \
    X(INTERNAL, 6) X(THREADPOOL, 7) X(UNRECOGNIZED_INPUT, 8) X(FINALIZE, 9) X(NULL_INPUT, 10)                \
    X(INCOMPATIBLE_OPTIONS, 11) X(INCORRECT_INPUT_TYPE, 12) X(ARCH_MISMATCH, 13) X(OUTDATED_LIBRARY, 14)     \
    X(MISSING_FATBIN, 15) X(UNRECOGNIZED_ARCH, 16) X(UNSUPPORTED_ARCH, 17) X(LTO_NOT_ENABLED, 18)
/* clang-format on */

typedef struct nvjitlink_api {
#define X(name, parameters) nvjitlink_result(*name) parameters; /* NOLINT: these are types */
    NVJITLINK_FUNCTIONS(X)
#undef X
} nvjitlink_api;

#endif
