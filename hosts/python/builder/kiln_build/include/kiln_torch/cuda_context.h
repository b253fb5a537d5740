/* PyTorch's streams, device guards, library handles and checks for CUDA. */
#pragma once

#include "torch.h"

#include <cuda_runtime.h>

typedef struct cublasContext *cublasHandle_t;

namespace c10 {
using DataPtr = std::unique_ptr<void, void (*)(void *)>;
}

namespace c10::cuda {

DeviceIndex device_count();
DeviceIndex current_device();
void set_device(DeviceIndex device);
inline void device_synchronize() { torch::cuda::synchronize(); }
void check(cudaError_t error);
inline cudaError_t GetDevice(DeviceIndex *device) { return *device = current_device(), cudaSuccess; }
inline cudaError_t SetDevice(DeviceIndex device) { return set_device(device), cudaSuccess; }
inline cudaError_t MaybeSetDevice(DeviceIndex device) { return SetDevice(device); }
inline DeviceIndex ExchangeDevice(DeviceIndex device) {
    const DeviceIndex earlier = current_device();
    return set_device(device), earlier;
}

class CUDAStream {
    cudaStream_t stream_;
    DeviceIndex device_;

  public:
    CUDAStream(cudaStream_t stream, DeviceIndex device) : stream_(stream), device_(device) {}
    operator cudaStream_t() const { return stream_; }
    cudaStream_t stream() const { return stream_; }
    DeviceIndex device_index() const { return device_; }
    Device device() const { return {kCUDA, device_}; }
    void synchronize() const { check(cudaStreamSynchronize(stream_)); }
    bool operator==(const CUDAStream &other) const {
        return stream_ == other.stream_ && device_ == other.device_;
    }
    bool operator!=(const CUDAStream &other) const { return !(*this == other); }
};

CUDAStream getCurrentCUDAStream(DeviceIndex device = -1);
CUDAStream getDefaultCUDAStream(DeviceIndex device = -1);
CUDAStream getStreamFromPool(bool is_high_priority = false, DeviceIndex device = -1);
inline CUDAStream getStreamFromExternal(cudaStream_t stream, DeviceIndex device) { return {stream, device}; }
void setCurrentCUDAStream(CUDAStream stream);

struct OptionalCUDAGuard : OptionalDeviceGuard {
    OptionalCUDAGuard() = default;
    explicit OptionalCUDAGuard(optional<Device> device) {
        if (device)
            set_device(*device);
    }
    explicit OptionalCUDAGuard(optional<DeviceIndex> index) {
        if (index)
            set_index(*index);
    }
    void set_index(DeviceIndex index) { reset_device({kCUDA, index}); }
    void set_device(Device device) {
        TORCH_CHECK(device.is_cuda(), "a CUDAGuard needs a CUDA device, not ", device);
        reset_device(device);
    }
};

struct CUDAGuard : OptionalCUDAGuard {
    explicit CUDAGuard(DeviceIndex index) { set_index(index); }
    explicit CUDAGuard(Device device) { set_device(device); }
};

struct CUDAStreamGuard : kiln::With {
    explicit CUDAStreamGuard(CUDAStream stream);
};

namespace CUDACachingAllocator {
void *raw_alloc(size_t bytes);
void raw_delete(void *memory);
void emptyCache();

struct CUDAAllocator {
    DataPtr allocate(size_t bytes) const { return {raw_alloc(bytes), raw_delete}; }
};
inline CUDAAllocator *get() {
    static CUDAAllocator only;
    return &only;
}
}

}

namespace at::cuda {

inline bool is_available() { return torch::cuda::is_available(); }
inline int64_t getNumGPUs() { return device_count(); }
inline int warp_size() { return 32; }
cudaDeviceProp *getDeviceProperties(DeviceIndex device);
inline cudaDeviceProp *getCurrentDeviceProperties() { return getDeviceProperties(current_device()); }
cublasHandle_t getCurrentCUDABlasHandle();
bool check_device(ArrayRef<Tensor> tensors);

/* It is made as it is first recorded. */
class CUDAEvent {
    std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)> event_{nullptr, cudaEventDestroy};
    unsigned flags_;

  public:
    CUDAEvent(unsigned flags = cudaEventDisableTiming) : flags_(flags) {}
    cudaEvent_t event() const { return event_.get(); }
    operator cudaEvent_t() const { return event(); }
    void record(CUDAStream stream = getCurrentCUDAStream()) {
        const CUDAGuard guard(stream.device());
        if (cudaEvent_t made; !event_)
            check(cudaEventCreateWithFlags(&made, flags_)), event_.reset(made);
        check(cudaEventRecord(event(), stream));
    }
    void block(CUDAStream stream) const {
        check(event_ ? cudaStreamWaitEvent(stream, event()) : cudaSuccess);
    }
    void synchronize() const { check(event_ ? cudaEventSynchronize(event()) : cudaSuccess); }
    float elapsed_time(const CUDAEvent &later) const {
        float milliseconds;
        return check(cudaEventElapsedTime(&milliseconds, event(), later)), milliseconds;
    }
};

/* As in thrust::cuda::par(allocator). */
struct ThrustAllocator {
    using value_type = char;
    char *allocate(std::ptrdiff_t bytes) {
        return static_cast<char *>(CUDACachingAllocator::raw_alloc(bytes));
    }
    void deallocate(char *memory, size_t) { CUDACachingAllocator::raw_delete(memory); }
};

namespace detail {
bool canUse32BitIndexMath(const Tensor &tensor, int64_t limit = INT32_MAX);
}

}

#define C10_CUDA_CHECK(...) ::c10::cuda::check(static_cast<cudaError_t>(__VA_ARGS__))
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define TORCH_CUDABLAS_CHECK(...)                                                                            \
    do {                                                                                                     \
        const int kiln_status = (__VA_ARGS__);                                                               \
        TORCH_CHECK(!kiln_status, "CUDA error: cuBLAS status ", kiln_status,                                 \
                    " when calling `" #__VA_ARGS__ "`");                                                     \
    } while (false)
