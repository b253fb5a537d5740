#include "blas.h"

kiln_status find_function(const kiln_call *call, const char *library, const char *name, void *member) {
    void (*function)(void);
    KILN_TRY(call->host->library_function(call, library, name, &function));
    memcpy(member, &function, sizeof function);
    return KILN_OK;
}

static const char *meaning_of(blas_status status) {
    switch (status) {
    case BLAS_NOT_INITIALIZED:
        return "it could not start; the GPU may be out of memory, or the driver too old for this cuBLAS";
    case BLAS_OUT_OF_MEMORY:
        return "out of memory";
    case BLAS_INVALID_VALUE:
        return "it refused a value";
    case BLAS_ARCH_MISMATCH:
    case BLAS_NOT_SUPPORTED:
        return "it has no kernel for this dtype and size on this GPU";
    case BLAS_EXECUTION_FAILED:
        return "its kernel could not run, perhaps after an earlier fault on this GPU";
    default:
        return "an internal error";
    }
}

kiln_status blas_result(const kiln_call *call, const char *function, blas_status status) {
    const bool is_unsupported = status == BLAS_NOT_SUPPORTED || status == BLAS_ARCH_MISMATCH;
    if (status == BLAS_OK)
        return KILN_OK;
    return kiln_fail(call, is_unsupported ? KILN_UNSUPPORTED : KILN_FAILED, "%s gave status %u: %s", function,
                     status, meaning_of(status));
}
