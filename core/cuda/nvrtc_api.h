/* The part of NVRTC that Kiln calls. A test compares it with NVIDIA's header. */
#ifndef KILN_CORE_NVRTC_API_H
#define KILN_CORE_NVRTC_API_H

#include <stddef.h>

typedef unsigned int nvrtc_result;
typedef struct _nvrtcProgram *nvrtc_program; /* NOLINT: the Toolkit's tag */
/* The pairs that get a result, such as nvrtcGetLTOIRSize and nvrtcGetLTOIR. */
typedef nvrtc_result nvrtc_measure(nvrtc_program, size_t *), nvrtc_fetch(nvrtc_program, char *);

#define NVRTC_FUNCTIONS(X)                                                                                   \
    X(nvrtc_result, nvrtcVersion, (int *, int *))                                                            \
    X(nvrtc_result, nvrtcGetNumSupportedArchs, (int *))                                                      \
    X(nvrtc_result, nvrtcGetSupportedArchs, (int *))                                                         \
    X(const char *, nvrtcGetErrorString, (nvrtc_result))                                                     \
    X(nvrtc_result, nvrtcCreateProgram,                                                                      \
      (nvrtc_program *, const char *, const char *, int, const char *const *, const char *const *))          \
    X(nvrtc_result, nvrtcDestroyProgram, (nvrtc_program *))                                                  \
    X(nvrtc_result, nvrtcAddNameExpression, (nvrtc_program, const char *))                                   \
    X(nvrtc_result, nvrtcGetLoweredName, (nvrtc_program, const char *, const char **))                       \
    X(nvrtc_result, nvrtcCompileProgram, (nvrtc_program, int, const char *const *))                          \
    X(nvrtc_result, nvrtcGetProgramLogSize, (nvrtc_program, size_t *))                                       \
    X(nvrtc_result, nvrtcGetProgramLog, (nvrtc_program, char *))                                             \
    X(nvrtc_result, nvrtcGetCUBINSize, (nvrtc_program, size_t *))                                            \
    X(nvrtc_result, nvrtcGetCUBIN, (nvrtc_program, char *))                                                  \
    X(nvrtc_result, nvrtcGetPTXSize, (nvrtc_program, size_t *))                                              \
    X(nvrtc_result, nvrtcGetPTX, (nvrtc_program, char *))

typedef struct nvrtc_api {
#define X(result, name, parameters) result(*name) parameters; /* NOLINT: these are types */
    NVRTC_FUNCTIONS(X)
#undef X
} nvrtc_api;

#endif
