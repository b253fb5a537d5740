/* The functions of the CUDA runtime that take a kernel or a device variable. Kiln compiles a kernel at its
 * first use, and the driver launches it. The runtime's other functions are PyTorch's own. */
#include "runtime.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <forward_list>

namespace kiln {

/* A source file's device side. The builder put its description where clang expects a fat binary. */
struct Unit {
    const char *description;
    PyObject *python;

    py::handle open() {
        uint32_t size;
        memcpy(&size, description, sizeof size);
        return python
                   ? python
                   : python = ask(BRIDGE(Unit), py::bytes(description + sizeof size, size)).release().ptr();
    }
};

/* Each kernel has a module, and so a copy of each variable, of its own. The true value is at `home`. */
struct Variable {
    CUdeviceptr home, copy;
    size_t bytes;
    bool is_written;
};

struct Loaded {
    CUcontext context;
    CUfunction function;
    std::vector<Variable> variables;
};

struct Symbol {
    Unit *unit;
    const char *name;
    std::forward_list<Loaded> loaded;
};

/* By the address that stands for a kernel or a variable on the host. */
static std::unordered_map<const void *, Symbol> &symbols() {
    static auto &all = *new std::unordered_map<const void *, Symbol>;
    return all;
}

static thread_local cudaError_t last_error;

/* The driver numbers its errors as the runtime does. */
static cudaError_t noted(int error) { return error ? last_error = cudaError_t(error) : cudaSuccess; }

void throw_unchecked_launch_error() {
    if (const cudaError_t error = std::exchange(last_error, cudaSuccess))
        AT_ERROR("CUDA error: ", cudaGetErrorString(error));
}

static int current_gpu(CUcontext &context) {
    int device = 0;
    if (!cuCtxGetCurrent(&context) && context && !cuCtxGetDevice(&device))
        return device;
    cudaError_t error = cudaGetDevice(&device);
    error = error ? error : cudaSetDevice(device);
    TORCH_CHECK(!error && !cuCtxGetCurrent(&context), "CUDA error: ", cudaGetErrorString(error));
    return device;
}

static Symbol &symbol_at(const void *address) {
    const auto found = symbols().find(address);
    TORCH_CHECK(found != symbols().end(),
                "CUDA error: that address is no kernel or device variable of this extension");
    return found->second;
}

static const Loaded &load(const void *kernel) {
    Symbol &symbol = symbol_at(kernel);
    CUcontext context = nullptr;
    const int gpu = current_gpu(context);
    for (const Loaded &each : symbol.loaded)
        if (each.context == context)
            return each;
    const Value found = ask(symbol.unit->open().attr("kernel").get(), symbol.name, gpu);
    Loaded made = {context, address_in<CUfunc_st>(found.item(0))};
    for (const auto &[home, copy, bytes, is_written] :
         found.item(1).cast<std::vector<std::tuple<CUdeviceptr, CUdeviceptr, size_t, bool>>>())
        made.variables.push_back({home, copy, bytes, is_written});
    return symbol.loaded.emplace_front(made);
}

static std::pair<char *, size_t> locate(const void *variable) {
    const Symbol &symbol = symbol_at(variable);
    CUcontext context;
    const Value found = ask(symbol.unit->open().attr("variable").get(), symbol.name, current_gpu(context));
    return {address_in<char>(found.item(0)), found.item(1).integer()};
}

static cudaError_t launch(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                          cudaStream_t stream, void *attributes = nullptr, unsigned attribute_count = 0) {
    if (!grid.x || !grid.y || !grid.z || !block.x || !block.y || !block.z || shared_bytes > INT32_MAX)
        return noted(cudaErrorInvalidConfiguration);
    const Loaded &ready = load(kernel);
    const CUlaunchConfig config = {grid.x,
                                   grid.y,
                                   grid.z,
                                   block.x,
                                   block.y,
                                   block.z,
                                   unsigned(shared_bytes),
                                   stream,
                                   static_cast<CUlaunchAttribute *>(attributes),
                                   attribute_count};
    CUresult result = CUDA_SUCCESS;
    for (const Variable &each : ready.variables)
        result = result ? result : cuMemcpyAsync(each.copy, each.home, each.bytes, stream);
    result = result ? result : cuLaunchKernelEx(&config, ready.function, arguments, nullptr);
    for (const Variable &each : ready.variables)
        if (each.is_written)
            result = result ? result : cuMemcpyAsync(each.home, each.copy, each.bytes, stream);
    return noted(result);
}

/* A launch's arguments may launch kernels too, so there can be several. */
struct Pending {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
};
static thread_local std::vector<Pending> pending;
static thread_local std::vector<void *> pending_arguments;

static char *inside(const void *variable, size_t offset, size_t count) {
    const auto [address, bytes] = locate(variable);
    return offset <= bytes && count <= bytes - offset ? address + offset : nullptr;
}

}

using kiln::load, kiln::noted;

extern "C" {

void *__cudaRegisterFatBinary(const char *const *wrapper) { return new kiln::Unit{wrapper[1]}; }
void __cudaRegisterFatBinaryEnd(void *) {}
void __cudaUnregisterFatBinary(void *) {}
int __cudaRegisterFunction(kiln::Unit *unit, const void *stub, const char *name) {
    return kiln::symbols().insert({stub, {unit, name}}), 0;
}
void __cudaRegisterVar(kiln::Unit *unit, const void *shadow, const char *name) {
    kiln::symbols().insert({shadow, {unit, name}});
}

cudaError_t cudaConfigureCall(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
    return kiln::pending.push_back({grid, block, shared_bytes, stream}), cudaSuccess;
}

cudaError_t cudaSetupArgument(void *argument, size_t, size_t) {
    return kiln::pending_arguments.push_back(argument), cudaSuccess;
}

cudaError_t cudaLaunch(const void *kernel) {
    const kiln::Pending shape = kiln::pending.back();
    const std::vector<void *> arguments = kiln::pending_arguments;
    kiln::pending.pop_back();
    kiln::pending_arguments.clear();
    return cudaLaunchKernel(kernel, shape.grid, shape.block, const_cast<void **>(arguments.data()),
                            shape.shared_bytes, shape.stream);
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                             cudaStream_t stream) {
    return kiln::launch(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                                        size_t shared_bytes, cudaStream_t stream) {
    CUlaunchAttribute cooperative = {CU_LAUNCH_ATTRIBUTE_COOPERATIVE};
    cooperative.value.cooperative = 1;
    return kiln::launch(kernel, grid, block, arguments, shared_bytes, stream, &cooperative, 1);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel, void **arguments) {
    static_assert(sizeof(cudaLaunchAttribute) == sizeof(CUlaunchAttribute));
    return kiln::launch(kernel, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes,
                        config->stream, config->attrs, config->numAttrs);
}

cudaError_t kiln_cudaGetLastError(), kiln_cudaPeekAtLastError();

cudaError_t cudaGetLastError() {
    const cudaError_t theirs = kiln_cudaGetLastError();
    return kiln::last_error ? std::exchange(kiln::last_error, cudaSuccess) : theirs;
}
cudaError_t cudaPeekAtLastError() { return kiln::last_error ? kiln::last_error : kiln_cudaPeekAtLastError(); }

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int value) {
    return noted(cuFuncSetAttribute(load(kernel).function, CUfunction_attribute(attribute), value));
}

cudaError_t cudaFuncSetCacheConfig(const void *kernel, cudaFuncCache preference) {
    return noted(cuFuncSetCacheConfig(load(kernel).function, CUfunc_cache(preference)));
}

/* The size of a bank has been fixed since Maxwell. */
cudaError_t cudaFuncSetSharedMemConfig(const void *, cudaSharedMemConfig) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *into, const void *kernel) {
    const CUfunction function = load(kernel).function;
    CUresult result = CUDA_SUCCESS;
    const auto read = [&](auto &member, CUfunction_attribute attribute) {
        int value = 0;
        result = result ? result : cuFuncGetAttribute(&value, attribute, function);
        member = value;
    };
    *into = {};
    /* clang-format off */
#define READ(member, attribute) read(into->member, CU_FUNC_ATTRIBUTE_##attribute);
    READ(sharedSizeBytes, SHARED_SIZE_BYTES) READ(constSizeBytes, CONST_SIZE_BYTES) READ(localSizeBytes, LOCAL_SIZE_BYTES)
    READ(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK) READ(numRegs, NUM_REGS) READ(ptxVersion, PTX_VERSION)
    READ(binaryVersion, BINARY_VERSION) READ(maxDynamicSharedSizeBytes, MAX_DYNAMIC_SHARED_SIZE_BYTES)
    READ(preferredShmemCarveout, PREFERRED_SHARED_MEMORY_CARVEOUT)
#undef READ
        /* clang-format on */
        return noted(result);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *kernel, int threads,
                                                          size_t shared_bytes) {
    return noted(
        cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, load(kernel).function, threads, shared_bytes));
}

/* The one flag is about a cache that GPUs since Pascal no longer turn off. */
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_bytes);
}

cudaError_t cudaGetSymbolAddress(void **address, const void *variable) {
    return *address = kiln::locate(variable).first, cudaSuccess;
}
cudaError_t cudaGetSymbolSize(size_t *bytes, const void *variable) {
    return *bytes = kiln::locate(variable).second, cudaSuccess;
}

cudaError_t cudaMemcpyToSymbol(const void *variable, const void *from, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
    char *to = kiln::inside(variable, offset, bytes);
    return to ? cudaMemcpy(to, from, bytes, kind) : noted(cudaErrorInvalidValue);
}

cudaError_t cudaMemcpyToSymbolAsync(const void *variable, const void *from, size_t bytes, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
    char *to = kiln::inside(variable, offset, bytes);
    return to ? cudaMemcpyAsync(to, from, bytes, kind, stream) : noted(cudaErrorInvalidValue);
}

cudaError_t cudaMemcpyFromSymbol(void *to, const void *variable, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
    const char *from = kiln::inside(variable, offset, bytes);
    return from ? cudaMemcpy(to, from, bytes, kind) : noted(cudaErrorInvalidValue);
}

cudaError_t cudaMemcpyFromSymbolAsync(void *to, const void *variable, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t stream) {
    const char *from = kiln::inside(variable, offset, bytes);
    return from ? cudaMemcpyAsync(to, from, bytes, kind, stream) : noted(cudaErrorInvalidValue);
}
}
