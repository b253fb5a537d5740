/* The dense plugin's declarations of cuBLAS and cuBLASLt, against the Toolkit's headers. */
#include "harness.h"

#include "../../plugins/dense/cublas_api.h"
#include "nvidia_headers.h"

#if HAS_NVIDIA_HEADERS
#include <cublasLt.h>
#include <cublas_v2.h>

#define CHECK_MEMBER(member)                                                                                 \
    CHECK(offsetof(lt_suggestion, member) == offsetof(cublasLtMatmulHeuristicResult_t, member))

static void check_structs(void) {
    CHECK(sizeof(lt_algorithm) == sizeof(cublasLtMatmulAlgo_t));
    CHECK(sizeof(lt_suggestion) == sizeof(cublasLtMatmulHeuristicResult_t));
    CHECK_MEMBER(algo);
    CHECK_MEMBER(workspaceSize);
    CHECK_MEMBER(state);
    /* The plugin adds the bias to an epilogue as a bit. */
    CHECK((EPILOGUE_RELU | EPILOGUE_BIAS) == CUBLASLT_EPILOGUE_RELU_BIAS);
    CHECK((EPILOGUE_GELU | EPILOGUE_BIAS) == CUBLASLT_EPILOGUE_GELU_BIAS);
    CHECK((EPILOGUE_GELU_SAVING | EPILOGUE_BIAS) == CUBLASLT_EPILOGUE_GELU_AUX_BIAS);
}

/* The Toolkit's structs have no tags, so ours cannot be the same types. */
#define lt_operation cublasLtMatmulDesc_t
#define lt_layout cublasLtMatrixLayout_t
#define lt_preference cublasLtMatmulPreference_t
#define lt_algorithm cublasLtMatmulAlgo_t
#define lt_suggestion cublasLtMatmulHeuristicResult_t

#define CHECK_CONSTANT(ours, theirs, value) CHECK((int)(ours) == (int)(theirs));
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and a list of types */
#define HAS_TYPE(name, parameters) _Generic(&name, blas_status(*) parameters : true, default : false)
#define CHECK_FUNCTION(name, parameters)                                                                     \
    if (!HAS_TYPE(name, parameters))                                                                         \
        FAIL_TEST("%s differs from the Toolkit's", #name);

static void cublas_matches_the_toolkit(void) {
    check_structs();
    BLAS_CONSTANTS(CHECK_CONSTANT)
    BLAS_FUNCTIONS(CHECK_FUNCTION)
    LT_FUNCTIONS(CHECK_FUNCTION)
}
#else
static void cublas_matches_the_toolkit(void) {
    test_skip("no headers of NVIDIA's; `make test` fetches them");
}
#endif

const test dense_declarations_tests[] = {TEST(cublas_matches_the_toolkit), {0}};
