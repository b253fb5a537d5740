/* The emulated GPU, its contexts and its memory. */
#include "library.h"

#include "stream.h"

#define MEMORY_BYTES ((size_t)12 << 30)
/* Only the start of a buffer is filled with NaN, so that a huge one takes no memory until it is used. */
#define MAX_POISONED_BYTES ((size_t)256 << 20)
enum { MULTIPROCESSORS = 16, ALLOCATION_ALIGNMENT = 256, MAX_PUSHED = 16 };

static OS_THREAD_LOCAL char last_refusal[1024];

cu_result refuse(cu_result result, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(last_refusal, sizeof last_refusal, format, values);
    va_end(values);
    return result;
}

void *zeroed(size_t size) {
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

void *duplicate(const void *data, size_t size) {
    return memcpy(zeroed(size), data, size);
}

static long variable(const char *name) {
    return strtol(os_environment(name).text, NULL, 10);
}

emulated_gpu the_gpu(void) {
    const int architecture = (int)variable("KILN_EMULATOR_ARCH");
    return (emulated_gpu){architecture, MULTIPROCESSORS, architecture < 80 ? 1024 : 1536,
                          (int)variable("KILN_EMULATOR_SHARED") * 1024,
                          (uint64_t)variable("KILN_EMULATOR_SEED")};
}

static int attribute_value(cu_enum attribute) {
    const emulated_gpu gpu = the_gpu();
    switch (attribute) {
    case GPU_MAJOR:
        return gpu.architecture / 10;
    case GPU_MINOR:
        return gpu.architecture % 10;
    case GPU_MULTIPROCESSORS:
        return gpu.multiprocessors;
    case GPU_THREADS:
        return gpu.threads;
    case GPU_SHARED_PER_BLOCK:
        return gpu.shared_per_block;
    case GPU_SHARED:
        return gpu.shared_per_block + (gpu.architecture < 80 ? 0 : 1024);
    case GPU_L2_BYTES:
        return 4 << 20;
    default:
        return attribute == GPU_HAS_POOLS;
    }
}

SUCCEEDS(cuInit, (unsigned flags), )
SUCCEEDS(cuDriverGetVersion, (int *version), *version = 13000)
SUCCEEDS(cuGetErrorName, (cu_result result, const char **name), *name = "emulated")
SUCCEEDS(cuGetErrorString, (cu_result result, const char **meaning), *meaning = last_refusal)
SUCCEEDS(cuDeviceGetCount, (int *count), *count = 1)
SUCCEEDS(cuDeviceGet, (int *device, int index), *device = index)
SUCCEEDS(cuDeviceGetName, (char *name, int size, int device),
         snprintf(name, (size_t)size, "emulated sm_%d", the_gpu().architecture))
SUCCEEDS(cuDeviceGetAttribute, (int *value, cu_enum attribute, int device),
         *value = attribute_value(attribute))
SUCCEEDS(cuDeviceTotalMem_v2, (size_t * size, int device), *size = MEMORY_BYTES)

/* ---- Contexts. A handle is the context's id. ---- */

#define PRIMARY ((cu_context)1)

static atomic_int primary_users;
static atomic_uintptr_t last_context = 1;
static OS_THREAD_LOCAL cu_context pushed[MAX_PUSHED + 1];
static OS_THREAD_LOCAL int depth;

SUCCEEDS(cuDevicePrimaryCtxGetState, (int device, unsigned *flags, int *active), *flags = 0,
         *active = primary_users > 0)
SUCCEEDS(cuDevicePrimaryCtxRetain, (cu_context * context, int device), *context = PRIMARY, primary_users++)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2, (int device), primary_users--)
SUCCEEDS(cuCtxGetCurrent, (cu_context * context), *context = pushed[depth])
SUCCEEDS(cuCtxGetDevice, (int *device), *device = 0)
SUCCEEDS(cuCtxGetId, (cu_context context, cu_u64 *id), *id = (uintptr_t)context)
SUCCEEDS(cuCtxDestroy_v2, (cu_context context), depth -= pushed[depth] == context)

cu_result cuCtxPushCurrent_v2(cu_context context) {
    if (depth == MAX_PUSHED)
        return refuse(INVALID_VALUE, "a thread may push at most %d contexts", MAX_PUSHED);
    pushed[++depth] = context;
    return CUDA_OK;
}

cu_result cuCtxPopCurrent_v2(cu_context *context) {
    if (!depth)
        return refuse(INVALID_CONTEXT, "no context is current");
    *context = pushed[depth--];
    return CUDA_OK;
}

KILN_EXPORT cu_result cuCtxCreate_v2(cu_context *context, unsigned flags, int device) {
    return cuCtxPushCurrent_v2(*context = (cu_context)++last_context);
}

cu_result cuCtxSynchronize(void) {
    return forbid_in_capture();
}

/* ---- Memory. Each buffer has its exact size, so AddressSanitizer sees the first byte past it. ---- */

static cu_result allocate(cu_address *address, size_t size) {
    void *memory;
    if (!depth)
        return refuse(INVALID_CONTEXT, "no context is current");
    if (size > MEMORY_BYTES || posix_memalign(&memory, ALLOCATION_ALIGNMENT, size))
        return refuse(OUT_OF_MEMORY, "out of memory");
    *address = (uintptr_t)memset(memory, 0xff, size < MAX_POISONED_BYTES ? size : MAX_POISONED_BYTES);
    return CUDA_OK;
}

cu_result cuMemAlloc_v2(cu_address *address, size_t size) {
    const cu_result result = forbid_in_capture();
    return result ? result : allocate(address, size);
}

cu_result cuMemAllocFromPoolAsync(cu_address *address, size_t size, cu_pool pool, cu_stream stream) {
    return allocate(address, size);
}

SUCCEEDS(cuMemGetInfo_v2, (size_t * unused, size_t *total), *unused = *total = MEMORY_BYTES)
SUCCEEDS(cuMemFree_v2, (cu_address address), free((void *)address))
SUCCEEDS(cuMemFreeAsync, (cu_address address, cu_stream stream), enqueue(stream, NULL, (void *)address))
SUCCEEDS(cuMemPoolCreate, (cu_pool * pool, const cu_pool_properties *properties), *pool = zeroed(1))
SUCCEEDS(cuMemPoolDestroy, (cu_pool pool), free(pool))
SUCCEEDS(cuMemPoolSetAttribute, (cu_pool pool, cu_enum attribute, void *value), )

typedef struct transfer {
    cu_address to, from;
    size_t size;
    unsigned char byte; /* to fill with, where there is no `from` */
} transfer;

static cu_result run_transfer(void *user) {
    const transfer *job = user;
    if (job->from)
        memmove((void *)job->to, (void *)job->from, job->size);
    else
        memset((void *)job->to, job->byte, job->size);
    return CUDA_OK;
}

cu_result cuMemcpyAsync(cu_address to, cu_address from, size_t size, cu_stream stream) {
    return enqueue(stream, run_transfer, duplicate(&(transfer){to, from, size, 0}, sizeof(transfer)));
}

cu_result cuMemsetD8Async(cu_address to, unsigned char byte, size_t size, cu_stream stream) {
    return enqueue(stream, run_transfer, duplicate(&(transfer){to, 0, size, byte}, sizeof(transfer)));
}
