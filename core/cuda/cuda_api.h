/* The part of the CUDA driver that Kiln calls. A test compares it with NVIDIA's header. */
#ifndef KILN_CORE_CUDA_API_H
#define KILN_CORE_CUDA_API_H

#include <stddef.h>

typedef unsigned int cu_result, cu_enum;
typedef unsigned long long cu_address, cu_u64;
typedef struct CUctx_st *cu_context;
typedef struct CUmod_st *cu_module;
typedef struct CUfunc_st *cu_function;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;
typedef struct CUgraph_st *cu_graph;
typedef struct CUgraphExec_st *cu_graph_exec;
typedef struct CUmemPoolHandle_st *cu_pool;

/* Our name, the Toolkit's name, and the value. */
#define CUDA_CONSTANTS(X)                                                                                    \
    X(CUDA_OK, CUDA_SUCCESS, 0)                                                                              \
    X(CUDA_NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED, 3)                                                   \
    X(CUDA_NO_DEVICE, CUDA_ERROR_NO_DEVICE, 100)                                                             \
    X(CUDA_NOT_FOUND, CUDA_ERROR_NOT_FOUND, 500)                                                             \
    X(CUDA_CONTEXT_IS_DESTROYED, CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)                                       \
    X(CUDA_NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED, 801)                                                     \
    X(CUDA_INVALID_CLUSTER_SIZE, CUDA_ERROR_INVALID_CLUSTER_SIZE, 912)                                       \
    X(GPU_MULTIPROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                     \
    X(GPU_L2_BYTES, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                                                   \
    X(GPU_THREADS, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)                                   \
    X(GPU_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                           \
    X(GPU_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                           \
    X(GPU_SHARED, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 81)                              \
    X(GPU_SHARED_PER_BLOCK, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                       \
    X(GPU_HAS_POOLS, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 115)                                        \
    X(FUNCTION_STATIC_SHARED, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1)                                        \
    X(FUNCTION_DYNAMIC_SHARED, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                           \
    X(LAUNCH_CLUSTER, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)                                              \
    X(LAUNCH_PDL, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                                  \
    X(NON_BLOCKING_STREAM, CU_STREAM_NON_BLOCKING, 1)                                                        \
    X(CAPTURE_THIS_THREAD, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                                           \
    X(CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                    \
    X(POOL_PINNED, CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                                         \
    X(POOL_ON_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE, 1)                                                        \
    X(POOL_KEEPS_BYTES, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 4)

enum {
#define X(ours, theirs, value) ours = (value),
    CUDA_CONSTANTS(X)
#undef X
};

/* CUlaunchAttribute, CUlaunchConfig and CUmemPoolProps. */
typedef struct cu_launch_attribute {
    cu_enum id;
    _Alignas(8) unsigned int value[16];
} cu_launch_attribute;

typedef struct cu_launch_config {
    unsigned int grid[3], block[3], shared_bytes;
    cu_stream stream;
    cu_launch_attribute *attributes;
    unsigned int attribute_count;
} cu_launch_config;

typedef struct cu_pool_properties {
    cu_enum allocation_type, handle_types, location_type;
    int location;
    void *security;
    unsigned char reserved[64];
} cu_pool_properties;

/* A plain name gives a function's oldest form, so the versioned ones are spelt out. */
#define CUDA_FUNCTIONS(X)                                                                                    \
    X(cuInit, (unsigned int))                                                                                \
    X(cuDriverGetVersion, (int *))                                                                           \
    X(cuGetErrorName, (cu_result, const char **))                                                            \
    X(cuGetErrorString, (cu_result, const char **))                                                          \
    X(cuDeviceGetCount, (int *))                                                                             \
    X(cuDeviceGet, (int *, int))                                                                             \
    X(cuDeviceGetName, (char *, int, int))                                                                   \
    X(cuDeviceGetAttribute, (int *, cu_enum, int))                                                           \
    X(cuDeviceTotalMem_v2, (size_t *, int))                                                                  \
    X(cuDevicePrimaryCtxGetState, (int, unsigned int *, int *))                                              \
    X(cuDevicePrimaryCtxRetain, (cu_context *, int))                                                         \
    X(cuDevicePrimaryCtxRelease_v2, (int))                                                                   \
    X(cuCtxGetCurrent, (cu_context *))                                                                       \
    X(cuCtxPushCurrent_v2, (cu_context))                                                                     \
    X(cuCtxPopCurrent_v2, (cu_context *))                                                                    \
    X(cuCtxGetDevice, (int *))                                                                               \
    X(cuCtxGetId, (cu_context, cu_u64 *))                                                                    \
    X(cuCtxSynchronize, (void))                                                                              \
    X(cuModuleLoadData, (cu_module *, const void *))                                                         \
    X(cuModuleUnload, (cu_module))                                                                           \
    X(cuModuleGetFunction, (cu_function *, cu_module, const char *))                                         \
    X(cuModuleGetGlobal_v2, (cu_address *, size_t *, cu_module, const char *))                               \
    X(cuFuncGetAttribute, (int *, cu_enum, cu_function))                                                     \
    X(cuFuncSetAttribute, (cu_function, cu_enum, int))                                                       \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *, cu_function, int, size_t))                        \
    X(cuOccupancyMaxActiveClusters, (int *, cu_function, const cu_launch_config *))                          \
    X(cuLaunchKernelEx, (const cu_launch_config *, cu_function, void **, void **))                           \
    X(cuMemGetInfo_v2, (size_t *, size_t *))                                                                 \
    X(cuMemAlloc_v2, (cu_address *, size_t))                                                                 \
    X(cuMemFree_v2, (cu_address))                                                                            \
    X(cuMemcpyAsync, (cu_address, cu_address, size_t, cu_stream))                                            \
    X(cuMemsetD8Async, (cu_address, unsigned char, size_t, cu_stream))                                       \
    X(cuMemPoolCreate, (cu_pool *, const cu_pool_properties *))                                              \
    X(cuMemPoolDestroy, (cu_pool))                                                                           \
    X(cuMemPoolSetAttribute, (cu_pool, cu_enum, void *))                                                     \
    X(cuMemAllocFromPoolAsync, (cu_address *, size_t, cu_pool, cu_stream))                                   \
    X(cuMemFreeAsync, (cu_address, cu_stream))                                                               \
    X(cuStreamCreate, (cu_stream *, unsigned int))                                                           \
    X(cuStreamDestroy_v2, (cu_stream))                                                                       \
    X(cuStreamSynchronize, (cu_stream))                                                                      \
    X(cuThreadExchangeStreamCaptureMode, (cu_enum *))                                                        \
    X(cuStreamBeginCapture_v2, (cu_stream, cu_enum))                                                         \
    X(cuStreamEndCapture, (cu_stream, cu_graph *))                                                           \
    X(cuGraphInstantiateWithFlags, (cu_graph_exec *, cu_graph, cu_u64))                                      \
    X(cuGraphLaunch, (cu_graph_exec, cu_stream))                                                             \
    X(cuGraphDestroy, (cu_graph))                                                                            \
    X(cuGraphExecDestroy, (cu_graph_exec))                                                                   \
    X(cuEventCreate, (cu_event *, unsigned int))                                                             \
    X(cuEventRecord, (cu_event, cu_stream))                                                                  \
    X(cuEventElapsedTime, (float *, cu_event, cu_event))                                                     \
    X(cuEventDestroy_v2, (cu_event))

typedef struct cuda_api {
#define X(name, parameters) cu_result(*name) parameters; /* NOLINT: these are types */
    CUDA_FUNCTIONS(X)
#undef X
} cuda_api;

#endif
