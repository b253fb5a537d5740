/* Kiln's own declarations against the headers that they stand in for, and the rules of its ABI. */
#include "probe.h"

#include "cuda/cuda_api.h"
#include "cuda/nvjitlink_api.h"
#include "cuda/nvrtc_api.h"
#include "nvidia_headers.h"

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#define HAS_DLPACK
#endif
#if HAS_NVIDIA_HEADERS
#include <cuda.h>
#include <nvJitLink.h>
#include <nvrtc.h>
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses, bugprone-sizeof-expression): the arguments are types and members */
#define SIZE_OF(type, member) sizeof(((type *)0)->member)
#define CHECK_PLACE(ours, our_member, theirs, their_member)                                                  \
    CHECK(offsetof(ours, our_member) == offsetof(theirs, their_member) &&                                    \
          SIZE_OF(ours, our_member) == SIZE_OF(theirs, their_member))
#define CHECK_ENDS_WITH(type, member) CHECK(offsetof(type, member) + SIZE_OF(type, member) == sizeof(type))

/* A later member could land in padding, where `size` would claim that an older caller had set it. */
static void sized_structs_have_no_tail_padding(void) {
    CHECK_ENDS_WITH(kiln_param, axes);
    CHECK_ENDS_WITH(kiln_schema, user);
    CHECK_ENDS_WITH(kiln_case, origin);
    CHECK_ENDS_WITH(kiln_frame, tracer);
    CHECK_ENDS_WITH(kiln_gpu, name);
    CHECK_ENDS_WITH(kiln_options, listener);
    CHECK_ENDS_WITH(kiln_api, compile_part);
    CHECK_ENDS_WITH(kiln_part, options);
    CHECK_ENDS_WITH(kiln_linker, error_log);
    CHECK_ENDS_WITH(kiln_call, state);
    CHECK_ENDS_WITH(kiln_tuning, doc);
    CHECK_ENDS_WITH(kiln_provider, user);
    CHECK_ENDS_WITH(kiln_plugin, stop);
    CHECK_ENDS_WITH(kiln_kernel, names);
    CHECK_ENDS_WITH(kiln_launch, reserved);
    CHECK_ENDS_WITH(kiln_resource, destroy);
    CHECK_ENDS_WITH(kiln_host, compile);
}

static void unsized_structs_never_grow(void) {
    CHECK(sizeof(kiln_tensor) == 48 && sizeof(kiln_layout) == 264 && sizeof(kiln_value) == 16);
    CHECK(sizeof(kiln_field) == 24 && sizeof(kiln_setting) == 24);
    CHECK(sizeof(kiln_callback) == 16 && sizeof(kiln_source) == 16);
}

static void the_core_knows_one_abi(void) {
    void *core = os_library_open(os_library_path((os_function)api->open).text);
    REQUIRE(core);
    test_defer(os_library_close, core);
    const kiln_get_api_fn get_api = (kiln_get_api_fn)os_library_function(core, "kiln_get_api");
    REQUIRE(get_api);
    CHECK(get_api(KILN_ABI) == api && !get_api(0) && !get_api(KILN_ABI + 1));
    CHECK(api->size == sizeof *api && strcmp(api->version, KILN_VERSION) == 0);
    CHECK(!os_library_function(core, "ini_parse_stream") && !os_library_function(core, "os_lock"));
}

static void a_tensor_is_a_dltensor(void) {
#ifdef HAS_DLPACK
    enum { DLPACK_BOOL = 6 }; /* named only from DLPack 0.8 */
    const struct {
        kiln_dtype ours;
        DLDataType theirs;
    } dtypes[] = {{KILN_I8, {kDLInt, 8, 1}},       {KILN_I16, {kDLInt, 16, 1}},
                  {KILN_I32, {kDLInt, 32, 1}},     {KILN_I64, {kDLInt, 64, 1}},
                  {KILN_U8, {kDLUInt, 8, 1}},      {KILN_F16, {kDLFloat, 16, 1}},
                  {KILN_F32, {kDLFloat, 32, 1}},   {KILN_F64, {kDLFloat, 64, 1}},
                  {KILN_BF16, {kDLBfloat, 16, 1}}, {KILN_B8, {DLPACK_BOOL, 8, 1}}};
    for (int32_t i = 0; i < COUNT_OF(dtypes); i++)
        CHECK(memcmp(&dtypes[i].ours, &dtypes[i].theirs, sizeof(DLDataType)) == 0);
    CHECK(sizeof(kiln_tensor) == sizeof(DLTensor) && (int)KILN_CPU == kDLCPU && (int)KILN_CUDA == kDLCUDA);
    CHECK_PLACE(kiln_tensor, data, DLTensor, data);
    CHECK_PLACE(kiln_tensor, device.type, DLTensor, device.device_type);
    CHECK_PLACE(kiln_tensor, device.index, DLTensor, device.device_id);
    CHECK_PLACE(kiln_tensor, ndim, DLTensor, ndim);
    CHECK_PLACE(kiln_tensor, dtype, DLTensor, dtype);
    CHECK_PLACE(kiln_tensor, shape, DLTensor, shape);
    CHECK_PLACE(kiln_tensor, strides, DLTensor, strides);
    CHECK_PLACE(kiln_tensor, byte_offset, DLTensor, byte_offset);
#else
    test_skip("no dlpack.h");
#endif
}

#if HAS_NVIDIA_HEADERS
static void check_driver_structs(void) {
    CHECK(sizeof(cu_launch_attribute) == sizeof(CUlaunchAttribute));
    CHECK_PLACE(cu_launch_attribute, id, CUlaunchAttribute, id);
    CHECK_PLACE(cu_launch_attribute, value, CUlaunchAttribute, value);
    CHECK_PLACE(cu_launch_attribute, value[0], CUlaunchAttribute,
                value.programmaticStreamSerializationAllowed);
    CHECK_PLACE(cu_launch_attribute, value[2], CUlaunchAttribute, value.clusterDim.z);
    CHECK(sizeof(cu_launch_config) == sizeof(CUlaunchConfig));
    CHECK_PLACE(cu_launch_config, grid[0], CUlaunchConfig, gridDimX);
    CHECK_PLACE(cu_launch_config, block[0], CUlaunchConfig, blockDimX);
    CHECK_PLACE(cu_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes);
    CHECK_PLACE(cu_launch_config, stream, CUlaunchConfig, hStream);
    CHECK_PLACE(cu_launch_config, attributes, CUlaunchConfig, attrs);
    CHECK_PLACE(cu_launch_config, attribute_count, CUlaunchConfig, numAttrs);
    CHECK(sizeof(cu_pool_properties) == sizeof(CUmemPoolProps));
    CHECK_PLACE(cu_pool_properties, allocation_type, CUmemPoolProps, allocType);
    CHECK_PLACE(cu_pool_properties, handle_types, CUmemPoolProps, handleTypes);
    CHECK_PLACE(cu_pool_properties, location_type, CUmemPoolProps, location.type);
    CHECK_PLACE(cu_pool_properties, location, CUmemPoolProps, location.id);
    CHECK_PLACE(cu_pool_properties, security, CUmemPoolProps, win32SecurityAttributes);
}

/* The Toolkit renames a function by a macro when its meaning changes. CUDA 12.8 did so for
 * cuEventElapsedTime, whose first form older drivers need, and which has the same type. */
static void check_function(const char *name, const char *expanded, bool has_same_type) {
    if (!has_same_type || (strcmp(name, expanded) != 0 && strcmp(name, "cuEventElapsedTime") != 0))
        FAIL_TEST("%s differs from the Toolkit's %s", name, expanded);
}

#define EXPANDED(name) #name
#define CHECK_CONSTANT(ours, theirs, value) CHECK((int)(ours) == (int)(theirs));
#define CHECK_DRIVER(name, parameters)                                                                       \
    check_function(#name, EXPANDED(name), _Generic(&name, cu_result(*) parameters : true, default : false));
#define CHECK_NVRTC(result, name, parameters)                                                                \
    check_function(#name, EXPANDED(name), _Generic(&name, result(*) parameters : true, default : false));
#endif
/* NOLINTEND(bugprone-macro-parentheses, bugprone-sizeof-expression) */

static void the_driver_and_nvrtc_match_the_toolkit(void) {
#if HAS_NVIDIA_HEADERS
    check_driver_structs();
#define cu_launch_config CUlaunchConfig
#define cu_pool_properties CUmemPoolProps
    CUDA_CONSTANTS(CHECK_CONSTANT)
    CUDA_FUNCTIONS(CHECK_DRIVER)
    NVRTC_FUNCTIONS(CHECK_NVRTC)
    CHECK(_Generic(&nvrtcGetLTOIRSize, nvrtc_measure * : true, default : false));
    CHECK(_Generic(&nvrtcGetLTOIR, nvrtc_fetch * : true, default : false));
#else
    test_skip("no headers of NVIDIA's; `make test` fetches them");
#endif
}

static void nvjitlink_matches_the_toolkit(void) {
#if HAS_NVIDIA_HEADERS
#define CHECK_ERROR(name, number) CHECK(NVJITLINK_ERROR_##name == (number));
    NVJITLINK_FUNCTIONS(CHECK_DRIVER)
    NVJITLINK_ERRORS(CHECK_ERROR)
    CHECK((int)KILN_CUBIN == NVJITLINK_INPUT_CUBIN && (int)KILN_PTX == NVJITLINK_INPUT_PTX);
    CHECK((int)KILN_LTOIR == NVJITLINK_INPUT_LTOIR && (int)KILN_FATBIN == NVJITLINK_INPUT_FATBIN);
    CHECK((int)KILN_OBJECT == NVJITLINK_INPUT_OBJECT && (int)KILN_ARCHIVE == NVJITLINK_INPUT_LIBRARY);
#else
    test_skip("no headers of NVIDIA's; `make test` fetches them");
#endif
}

const test declarations_tests[] = {TEST(sized_structs_have_no_tail_padding),
                                   TEST(unsized_structs_never_grow),
                                   TEST(the_core_knows_one_abi),
                                   TEST(a_tensor_is_a_dltensor),
                                   TEST(the_driver_and_nvrtc_match_the_toolkit),
                                   TEST(nvjitlink_matches_the_toolkit),
                                   {0}};
