/* ATen's checks of arguments, its global settings and guards, and its loops. */
#pragma once

#include "functions.h"

namespace at {

using CheckedFrom = const char *;

struct TensorArg {
    const Tensor &tensor;
    const char *name;
    int pos;
    TensorArg(const Tensor &subject, const char *title, int position)
        : tensor(subject), name(title), pos(position) {}
    const Tensor *operator->() const { return &tensor; }
    const Tensor &operator*() const { return tensor; }
};
std::ostream &operator<<(std::ostream &to, const TensorArg &argument);

void checkDim(CheckedFrom caller, const TensorArg &a, int64_t dim);
void checkSize(CheckedFrom caller, const TensorArg &a, IntArrayRef sizes);
void checkSize(CheckedFrom caller, const TensorArg &a, int64_t axis, int64_t size);
void checkContiguous(CheckedFrom caller, const TensorArg &a);
void checkScalarType(CheckedFrom caller, const TensorArg &a, ScalarType dtype);
void checkSameGPU(CheckedFrom caller, const TensorArg &a, const TensorArg &b);
void checkSameType(CheckedFrom caller, const TensorArg &a, const TensorArg &b);
void checkSameSize(CheckedFrom caller, const TensorArg &a, const TensorArg &b);
void checkAllContiguous(CheckedFrom caller, ArrayRef<TensorArg> all);
void checkAllSameGPU(CheckedFrom caller, ArrayRef<TensorArg> all);
void checkAllSameType(CheckedFrom caller, ArrayRef<TensorArg> all);
void checkDeviceType(CheckedFrom caller, ArrayRef<Tensor> all, DeviceType type);

struct Context {
    bool deterministicAlgorithms() const;
    bool allowTF32CuBLAS() const;
    void alertNotDeterministic(std::string_view caller) const;
};
Context &globalContext();

/* CPU code runs on the calling thread. */
inline int get_num_threads() { return 1; }
inline int get_thread_num() { return 0; }
template <class Body> void parallel_for(int64_t begin, int64_t end, int64_t, const Body &body) {
    if (begin < end)
        body(begin, end);
}
template <class T, class Body, class Join>
T parallel_reduce(int64_t begin, int64_t end, int64_t, T identity, const Body &body, const Join &) {
    return begin < end ? body(begin, end, identity) : identity;
}
namespace internal {
constexpr int64_t GRAIN_SIZE = 32768;
}

struct AutoDispatchBelowADInplaceOrView : kiln::With {
    AutoDispatchBelowADInplaceOrView();
};
struct AutoDispatchBelowAutograd : kiln::With {
    AutoDispatchBelowAutograd();
};

}

namespace c10 {

int64_t maybe_wrap_dim(int64_t axis, int64_t dim, bool wraps_scalar = true);

struct GradMode {
    static bool is_enabled();
};
struct AutoGradMode : kiln::With {
    explicit AutoGradMode(bool is_enabled);
};
struct NoGradGuard : AutoGradMode {
    NoGradGuard() : AutoGradMode(false) {}
};
struct InferenceMode : kiln::With {
    explicit InferenceMode(bool is_enabled = true);
};

/* Makes a GPU the current one, and restores the earlier one at its end. Other devices need nothing. */
class OptionalDeviceGuard {
    int earlier_ = -1;

  public:
    OptionalDeviceGuard() = default;
    explicit OptionalDeviceGuard(optional<Device> device) {
        if (device)
            reset_device(*device);
    }
    OptionalDeviceGuard(const OptionalDeviceGuard &) = delete;
    ~OptionalDeviceGuard();
    void reset_device(Device device);
};
using DeviceGuard = OptionalDeviceGuard;

}

namespace torch::cuda {
bool is_available();
size_t device_count();
void synchronize(int64_t device = -1);
}
