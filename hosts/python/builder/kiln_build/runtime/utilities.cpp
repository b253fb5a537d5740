/* Checks of arguments, warnings, settings and guards. */
#include "runtime.h"

using kiln::ask;

void kiln::warn(const std::string &message) { ask(BRIDGE(warn), message); }

kiln::LogLine::~LogLine() noexcept(false) {
    if (severity == LOG_FATAL)
        throw c10::Error(text.str());
    if (severity >= FLAGS_caffe2_log_level)
        fprintf(stderr, "%s\n", text.str().c_str());
}

namespace at {

std::ostream &operator<<(std::ostream &to, const TensorArg &a) {
    return to << "argument #" << a.pos << " '" << a.name << "'";
}

#define EXPECT(condition, ...)                                                                               \
    TORCH_CHECK(condition, "Expected ", __VA_ARGS__, " (while checking arguments for ", caller, ")")

void checkDim(CheckedFrom caller, const TensorArg &a, int64_t dim) {
    EXPECT(a->dim() == dim, dim, "-dimensional tensor, but got ", a->dim(), "-dimensional tensor for ", a);
}
void checkSize(CheckedFrom caller, const TensorArg &a, IntArrayRef sizes) {
    EXPECT(a->sizes() == sizes, "tensor of size ", sizes, ", but got tensor of size ", a->sizes(), " for ",
           a);
}
void checkSize(CheckedFrom caller, const TensorArg &a, int64_t axis, int64_t size) {
    EXPECT(a->size(axis) == size, "tensor to have size ", size, " at dimension ", axis, ", but got size ",
           a->size(axis), " for ", a);
}
void checkContiguous(CheckedFrom caller, const TensorArg &a) {
    EXPECT(a->is_contiguous(), "contiguous tensor, but got non-contiguous tensor for ", a);
}
void checkScalarType(CheckedFrom caller, const TensorArg &a, ScalarType dtype) {
    EXPECT(a->scalar_type() == dtype, "tensor for ", a, " to have scalar type ", dtype, "; but got ",
           a->toString(), " instead");
}
void checkSameGPU(CheckedFrom caller, const TensorArg &a, const TensorArg &b) {
    EXPECT(!a->is_cpu() && a->device() == b->device(), "tensors for ", a, " and ", b,
           " to be on the same GPU, but they are on ", a->device(), " and ", b->device());
}
void checkSameType(CheckedFrom caller, const TensorArg &a, const TensorArg &b) {
    EXPECT(a->options().type_equal(b->options()), "tensor for ", a, " to have the same type as tensor for ",
           b, "; but type ", a->toString(), " does not equal ", b->toString());
}
void checkSameSize(CheckedFrom caller, const TensorArg &a, const TensorArg &b) {
    EXPECT(a->sizes() == b->sizes(), "tensor for ", a, " to have same size as tensor for ", b, "; but ",
           a->sizes(), " does not equal ", b->sizes());
}
void checkDeviceType(CheckedFrom caller, ArrayRef<Tensor> all, DeviceType type) {
    for (const Tensor &each : all)
        EXPECT(!each.defined() || each.device().type() == type, "tensor to have ", type,
               " DeviceType, but got tensor with ", each.device().type(), " DeviceType");
}

void checkAllContiguous(CheckedFrom caller, ArrayRef<TensorArg> all) {
    for (const TensorArg &each : all)
        checkContiguous(caller, each);
}

static void check_all_alike(CheckedFrom caller, ArrayRef<TensorArg> all,
                            void (*check)(CheckedFrom, const TensorArg &, const TensorArg &)) {
    const TensorArg *first = nullptr;
    for (const TensorArg &each : all) {
        if (each->defined() && first)
            check(caller, *first, each);
        else if (each->defined())
            first = &each;
    }
}
void checkAllSameGPU(CheckedFrom caller, ArrayRef<TensorArg> all) {
    check_all_alike(caller, all, checkSameGPU);
}
void checkAllSameType(CheckedFrom caller, ArrayRef<TensorArg> all) {
    check_all_alike(caller, all, checkSameType);
}

bool Context::deterministicAlgorithms() const { return ask(BRIDGE(is_deterministic)).truth(); }
bool Context::allowTF32CuBLAS() const { return ask(BRIDGE(allows_tf32)).truth(); }
void Context::alertNotDeterministic(std::string_view caller) const {
    if (deterministicAlgorithms())
        ask(BRIDGE(alert_not_deterministic), caller);
}
Context &globalContext() {
    static Context only;
    return only;
}

AutoDispatchBelowADInplaceOrView::AutoDispatchBelowADInplaceOrView() : With(ask(BRIDGE(below_autograd))) {}
AutoDispatchBelowAutograd::AutoDispatchBelowAutograd() : With(ask(BRIDGE(below_autograd_alone))) {}

}

namespace c10 {

int64_t maybe_wrap_dim(int64_t axis, int64_t dim, bool wraps_scalar) {
    TORCH_CHECK_INDEX(dim || wraps_scalar, "Dimension specified as ", axis, " but tensor has no dimensions");
    dim = std::max<int64_t>(dim, 1);
    TORCH_CHECK_INDEX(-dim <= axis && axis < dim, "Dimension out of range (expected to be in range of [",
                      -dim, ", ", dim - 1, "], but got ", axis, ")");
    return axis < 0 ? axis + dim : axis;
}

bool GradMode::is_enabled() { return BRIDGE(torch).attr("is_grad_enabled")().cast<bool>(); }
AutoGradMode::AutoGradMode(bool is_enabled) : With(BRIDGE(torch).attr("set_grad_enabled")(is_enabled)) {}
InferenceMode::InferenceMode(bool is_enabled) : With(BRIDGE(torch).attr("inference_mode")(is_enabled)) {}

void OptionalDeviceGuard::reset_device(Device device) {
    if (!device.is_cuda() || !device.has_index())
        return;
    const int replaced = ask(BRIDGE(exchange_gpu), device.index()).integer();
    if (earlier_ < 0)
        earlier_ = replaced;
}

OptionalDeviceGuard::~OptionalDeviceGuard() {
    if (earlier_ >= 0)
        ask(BRIDGE(restore_gpu), earlier_);
}

}

bool torch::cuda::is_available() { return BRIDGE(cuda).attr("is_available")().cast<bool>(); }
size_t torch::cuda::device_count() { return BRIDGE(cuda).attr("device_count")().cast<size_t>(); }
void torch::cuda::synchronize(int64_t device) {
    BRIDGE(cuda).attr("synchronize")(device < 0 ? nullopt : optional(device));
}
