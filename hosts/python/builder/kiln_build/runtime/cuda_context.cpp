/* PyTorch's streams, devices and handles. */
#include "runtime.h"

#include <kiln_torch/cuda_context.h>

using kiln::ask;

namespace c10::cuda {

DeviceIndex device_count() { return torch::cuda::device_count(); }
DeviceIndex current_device() { return ask(BRIDGE(current_gpu)).integer(); }
void set_device(DeviceIndex device) { ask(BRIDGE(exchange_gpu), device); }
static DeviceIndex or_current(DeviceIndex device) { return device < 0 ? current_device() : device; }

void check(cudaError_t error) {
    if (error == cudaSuccess)
        return;
    cudaGetLastError();
    AT_ERROR("CUDA error: ", cudaGetErrorString(error));
}

template <class... More> static CUDAStream stream_from(py::handle source, DeviceIndex device, More... more) {
    device = or_current(device);
    return {kiln::address_in<CUstream_st>(ask(source, device, more...)), device};
}
CUDAStream getCurrentCUDAStream(DeviceIndex device) { return stream_from(BRIDGE(current_stream), device); }
CUDAStream getDefaultCUDAStream(DeviceIndex device) { return {nullptr, or_current(device)}; }
CUDAStream getStreamFromPool(bool is_high_priority, DeviceIndex device) {
    return stream_from(BRIDGE(pool_stream), device, is_high_priority);
}

static py::object python_stream(CUDAStream stream) {
    return ask(BRIDGE(stream_at), uintptr_t(stream.stream()), stream.device_index());
}

/* Python's set_stream also changes the device. */
void setCurrentCUDAStream(CUDAStream stream) {
    const CUDAGuard keeps_device(stream.device());
    BRIDGE(cuda).attr("set_stream")(python_stream(stream));
}
CUDAStreamGuard::CUDAStreamGuard(CUDAStream stream)
    : With(BRIDGE(cuda).attr("stream")(python_stream(stream))) {}

void *CUDACachingAllocator::raw_alloc(size_t bytes) {
    return kiln::address_in<void>(BRIDGE(cuda).attr("caching_allocator_alloc")(bytes));
}
void CUDACachingAllocator::raw_delete(void *memory) {
    BRIDGE(cuda).attr("caching_allocator_delete")(uintptr_t(memory));
}
void CUDACachingAllocator::emptyCache() { BRIDGE(cuda).attr("empty_cache")(); }

}

void at::Tensor::record_stream(const c10::cuda::CUDAStream &stream) const {
    BRIDGE(Tensor).attr("record_stream")(*this, c10::cuda::python_stream(stream));
}

namespace at::cuda {

cudaDeviceProp *getDeviceProperties(DeviceIndex device) {
    static std::unique_ptr<cudaDeviceProp> known[INT8_MAX + 1];
    device = c10::cuda::or_current(device);
    if (!known[device]) {
        auto properties = std::make_unique<cudaDeviceProp>();
        check(cudaGetDeviceProperties(properties.get(), device));
        known[device] = std::move(properties);
    }
    return known[device].get();
}

cublasHandle_t getCurrentCUDABlasHandle() {
    return kiln::address_in<cublasContext>(ask(BRIDGE(blas_handle)));
}

bool check_device(ArrayRef<Tensor> tensors) {
    return std::all_of(tensors.begin(), tensors.end(),
                       [](const Tensor &each) { return each.device() == Device(kCUDA, current_device()); });
}

bool detail::canUse32BitIndexMath(const Tensor &tensor, int64_t limit) {
    int64_t last = 0;
    for (int64_t axis = 0; tensor.numel() && axis < tensor.dim(); axis++)
        last += (tensor.size(axis) - 1) * tensor.stride(axis);
    return tensor.numel() < limit && last < limit;
}

}

/* The struct's layout changes between releases of CUDA, so PyTorch's runtime cannot fill it in. */
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *into, int device) {
    cudaError_t error = cudaSuccess;
    const auto read = [&](auto &member, cudaDeviceAttr attribute) {
        int value = 0;
        error = error ? error : cudaDeviceGetAttribute(&value, attribute, device);
        member = value;
    };
    *into = {};
    for (int axis = 0; axis < 3; axis++) {
        read(into->maxThreadsDim[axis], cudaDeviceAttr(cudaDevAttrMaxBlockDimX + axis));
        read(into->maxGridSize[axis], cudaDeviceAttr(cudaDevAttrMaxGridDimX + axis));
        read(into->maxTexture3D[axis], cudaDeviceAttr(cudaDevAttrMaxTexture3DWidth + axis));
        read(into->maxTexture2DLayered[axis], cudaDeviceAttr(cudaDevAttrMaxTexture2DLayeredWidth + axis));
        read(into->maxTexture2DLinear[axis], cudaDeviceAttr(cudaDevAttrMaxTexture2DLinearWidth + axis));
        read(into->maxSurface3D[axis], cudaDeviceAttr(cudaDevAttrMaxSurface3DWidth + axis));
    }
    /* clang-format off */
#define READ(member, attribute) read(into->member, cudaDevAttr##attribute);
    READ(major, ComputeCapabilityMajor) READ(minor, ComputeCapabilityMinor) READ(warpSize, WarpSize)
    READ(multiProcessorCount, MultiProcessorCount) READ(maxThreadsPerBlock, MaxThreadsPerBlock)
    READ(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor) READ(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor)
    READ(sharedMemPerBlock, MaxSharedMemoryPerBlock) READ(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin)
    READ(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor) READ(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock)
    READ(regsPerBlock, MaxRegistersPerBlock) READ(regsPerMultiprocessor, MaxRegistersPerMultiprocessor)
    READ(totalConstMem, TotalConstantMemory) READ(l2CacheSize, L2CacheSize) READ(persistingL2CacheMaxSize, MaxPersistingL2CacheSize)
    READ(accessPolicyMaxWindowSize, MaxAccessPolicyWindowSize) READ(memPitch, MaxPitch) READ(memoryBusWidth, GlobalMemoryBusWidth)
    READ(textureAlignment, TextureAlignment) READ(texturePitchAlignment, TexturePitchAlignment) READ(integrated, Integrated)
    READ(canMapHostMemory, CanMapHostMemory) READ(concurrentKernels, ConcurrentKernels) READ(asyncEngineCount, AsyncEngineCount)
    READ(unifiedAddressing, UnifiedAddressing) READ(managedMemory, ManagedMemory) READ(cooperativeLaunch, CooperativeLaunch)
    READ(clusterLaunch, ClusterLaunch) READ(memoryPoolsSupported, MemoryPoolsSupported) READ(ECCEnabled, EccEnabled)
    READ(tccDriver, TccDriver) READ(pciBusID, PciBusId) READ(pciDeviceID, PciDeviceId) READ(pciDomainID, PciDomainId)
    READ(maxTexture1D, MaxTexture1DWidth) READ(maxTexture2D[0], MaxTexture2DWidth) READ(maxTexture2D[1], MaxTexture2DHeight)
    READ(maxSurface1D, MaxSurface1DWidth) READ(maxSurface2D[0], MaxSurface2DWidth) READ(maxSurface2D[1], MaxSurface2DHeight)
    READ(concurrentManagedAccess, ConcurrentManagedAccess) READ(pageableMemoryAccess, PageableMemoryAccess)
    READ(streamPrioritiesSupported, StreamPrioritiesSupported) READ(surfaceAlignment, SurfaceAlignment)
#undef READ
        /* clang-format on */
        if (error) return error;
    const py::object more = BRIDGE(cuda).attr("get_device_properties")(device);
    more.attr("name").cast<std::string>().copy(into->name, sizeof into->name - 1);
    into->totalGlobalMem = more.attr("total_memory").cast<size_t>();
    return cudaSuccess;
}
