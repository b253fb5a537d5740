/* The hand-written parts of at::Tensor. */
#include "runtime.h"

namespace kiln {

std::atomic<uint64_t> epoch{1};

struct DLTensor {
    char *data;
    int32_t device_type, device_index, dim;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *sizes, *strides;
    uint64_t byte_offset;
};

struct DLPackExchange {
    void *earlier_members[5];
    int (*view)(PyObject *tensor, DLTensor *into);
};

static at::ScalarType dtype_in(const DLTensor &view) {
    static const struct {
        uint8_t code, bits;
        at::ScalarType dtype;
    } usual[] = {{2, 32, at::kFloat}, {2, 16, at::kHalf},  {4, 16, at::kBFloat16},    {0, 32, at::kInt},
                 {0, 64, at::kLong},  {1, 8, at::kByte},   {6, 8, at::kBool},         {2, 64, at::kDouble},
                 {0, 8, at::kChar},   {0, 16, at::kShort}, {5, 64, at::kComplexFloat}};
    for (const auto &each : usual)
        if (each.code == view.code && each.bits == view.bits)
            return each.dtype;
    return at::ScalarType::Undefined;
}

/* The arrays stay where they are unless the axes outgrow them, so an earlier sizes() remains valid. */
static void set_axes(TensorState &state, int64_t dim, const int64_t *sizes, const int64_t *strides) {
    if (dim > state.capacity) {
        if (state.sizes != state.room)
            delete[] state.sizes;
        state.sizes = new int64_t[2 * dim];
        state.strides = state.sizes + (state.capacity = dim);
    }
    std::copy_n(sizes, state.dim = dim, state.sizes);
    std::copy_n(strides, dim, state.strides);
    state.numel = c10::multiply_integers(sizes, sizes + dim);
}

/* PyTorch has DLPack's exchange from 2.10 on. */
static bool read_quickly(TensorState &state) {
    enum { ON_CPU = 1, ON_CUDA = 2 };
    PyObject *const type = type_of(state.object), *const capsule = BRIDGE(EXCHANGE).ptr();
    const bool is_subclass = type != BRIDGE(Tensor).ptr() && type != BRIDGE(Parameter).ptr();
    has_seen_subclass |= is_subclass;
    if (capsule == python.none || is_subclass)
        return false;
    static const auto *exchange =
        static_cast<DLPackExchange *>(python.PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
    DLTensor view;
    if (exchange->view(state.object, &view))
        return python.PyErr_Clear(), false;
    if ((state.dtype = dtype_in(view)) == at::ScalarType::Undefined ||
        (view.device_type != ON_CPU && view.device_type != ON_CUDA))
        return false;
    state.data = view.data + view.byte_offset;
    state.has_data = true;
    state.device =
        view.device_type == ON_CPU ? at::Device(at::kCPU) : at::Device(at::kCUDA, view.device_index);
    state.layout = at::kStrided;
    set_axes(state, view.dim, view.sizes, view.strides);
    return true;
}

static void read_through_python(TensorState &state) {
    const auto plainly = without_torch_function();
    const Value facts = ask(BRIDGE(describe), py::handle(state.object));
    const auto sizes = facts.item(4).cast<std::vector<int64_t>>(),
               strides = facts.item(5).cast<std::vector<int64_t>>();
    state.has_data = !facts.item(0).is_none();
    state.data = state.has_data ? address_in<void>(facts.item(0)) : nullptr;
    state.dtype = facts.item(1).dtype();
    state.device = facts.item(2).cast<std::string>();
    state.layout = at::Layout(facts.item(3).integer());
    set_axes(state, sizes.size(), sizes.data(), strides.data());
}

static bool is_dense_in_order(const at::Tensor &tensor, at::IntArrayRef innermost_first) {
    int64_t span = 1;
    for (const int64_t axis : innermost_first)
        if (tensor.size(axis) != 1 && tensor.stride(axis) != std::exchange(span, span * tensor.size(axis)))
            return false;
    return true;
}

/* A method or a property as PyTorch defines it, whatever a subclass does. */
template <class... Arguments>
static Value member_of(const at::Tensor &tensor, const char *name, const Arguments &...arguments) {
    TORCH_CHECK(tensor.defined(), "cannot call ", name, "() on undefined tensor");
    require_pythons_thread();
    const auto plainly = without_torch_function();
    const py::object member = BRIDGE(Tensor).attr(name);
    return ask(py::function::check(member) ? member : member.attr("__get__").get(), tensor, arguments...);
}

static Value as_subscript(at::ArrayRef<at::indexing::TensorIndex> indices) {
    TORCH_CHECK(!indices.empty(), "Passing an empty index list to Tensor::index() is not valid syntax");
    const Value all(Value::blank_tuple(indices.size()));
    for (size_t i = 0; i < indices.size(); i++)
        all.fill(i, indices[i].value);
    return all;
}

TensorData::TensorData(std::initializer_list<TensorData> rows) : sizes{int64_t(rows.size())} {
    for (const TensorData &row : rows) {
        TORCH_CHECK(row.sizes == rows.begin()->sizes,
                    "Expected all sub-lists to have sizes: ", at::IntArrayRef(rows.begin()->sizes));
        TORCH_CHECK(row.dtype == rows.begin()->dtype,
                    "Expected all elements of the tensor to have the same scalar type");
        values.insert(values.end(), row.values.begin(), row.values.end());
    }
    if (rows.size())
        sizes.insert(sizes.end(), rows.begin()->sizes.begin(), rows.begin()->sizes.end());
    dtype = rows.size() ? rows.begin()->dtype : std::nullopt;
}

}

namespace at {

using kiln::ask, kiln::member_of, kiln::Value;

Tensor Tensor::from_python(PyObject *tensor) {
    Tensor made;
    made.state_ = new kiln::TensorState;
    made.state_->object = py::handle(tensor).inc_ref().ptr();
    made.read_again();
    return made;
}

/* Another thread must not touch Python, so it sees what was last read, and leaks a last reference. */
const kiln::TensorState &Tensor::read_again() const {
    static const kiln::TensorState undefined{.dim = 1, .room = {}};
    if (state_ && kiln::is_pythons_thread()) {
        if (!kiln::read_quickly(*state_))
            kiln::read_through_python(*state_);
        state_->read_at = kiln::epoch;
    }
    return state_ ? *state_ : undefined;
}

void Tensor::release() {
    if (state_->uses.fetch_sub(1, std::memory_order_acq_rel) > 1)
        return;
    if (kiln::is_pythons_thread())
        kiln::python.Py_DecRef(state_->object);
    if (state_->sizes != state_->room)
        delete[] state_->sizes;
    delete state_;
}

void *Tensor::data_ptr() const {
    TORCH_CHECK(state().has_data, "Cannot access data pointer of Tensor that doesn't have storage");
    return numel() ? state().data : nullptr;
}

void *Tensor::data_of_type(ScalarType wanted) const {
    TORCH_CHECK(scalar_type() == wanted, "expected scalar type ", wanted, " but found ", scalar_type());
    return data_ptr();
}

void Tensor::require_axes(size_t count) const {
    TORCH_CHECK(size_t(dim()) == count, "TensorAccessor expected ", count, " dims but tensor has ", dim());
}

size_t Tensor::wrap(int64_t axis) const { return maybe_wrap_dim(axis, dim(), false); }

IntArrayRef Tensor::strides() const {
    TORCH_CHECK(defined() && layout() == kStrided, "strides() called on an undefined or sparse Tensor");
    return {state().strides, size_t(dim())};
}

Device Tensor::device() const {
    TORCH_CHECK(defined(), "tensor does not have a device");
    return state().device;
}

bool Tensor::is_contiguous(MemoryFormat format) const {
    if (format == MemoryFormat::ChannelsLast)
        return dim() == 4 && kiln::is_dense_in_order(*this, {1, 3, 2, 0});
    if (format == MemoryFormat::ChannelsLast3d)
        return dim() == 5 && kiln::is_dense_in_order(*this, {1, 4, 3, 2, 0});
    const kiln::TensorState &now = state();
    for (int64_t axis = now.dim, span = 1; now.numel && axis--; span *= now.sizes[axis])
        if (now.sizes[axis] != 1 && now.strides[axis] != span)
            return false;
    return now.layout == kStrided;
}

bool Tensor::is_non_overlapping_and_dense() const {
    std::vector<int64_t> axes(dim());
    std::iota(axes.begin(), axes.end(), 0);
    std::stable_sort(axes.begin(), axes.end(), [&](int64_t a, int64_t b) { return stride(a) < stride(b); });
    return !numel() || kiln::is_dense_in_order(*this, axes);
}

MemoryFormat Tensor::suggest_memory_format(bool exact_match) const {
    TORCH_CHECK(!exact_match, "Kiln's suggest_memory_format() has no exact match");
    if ((dim() != 4 && dim() != 5) || stride(1) > stride(-1))
        return MemoryFormat::Contiguous;
    return ask(BRIDGE(suggest_memory_format), *this).cast<MemoryFormat>();
}

Tensor Tensor::contiguous(MemoryFormat format) const {
    static kiln::Operator copy = {"contiguous", "memory_format"};
    return is_contiguous(format) ? *this : copy({*this, format}).tensor();
}

int64_t Tensor::storage_offset() const { return member_of(*this, "storage_offset").integer(); }
bool Tensor::requires_grad() const { return defined() && member_of(*this, "requires_grad").cast<bool>(); }
const Tensor &Tensor::set_requires_grad(bool value) const {
    return member_of(*this, "requires_grad_", value), *this;
}
void Tensor::backward() const { backward(nullopt); }
void Tensor::backward(const optional<Tensor> &gradient) const {
    kiln::require_pythons_thread();
    const kiln::Turn left_to_autograds_threads(false);
    member_of(*this, "backward", gradient), kiln::epoch++;
}
Tensor Tensor::conj() const { return member_of(*this, "conj").tensor(); }
bool Tensor::is_leaf() const { return member_of(*this, "is_leaf").cast<bool>(); }
Tensor Tensor::grad() const { return member_of(*this, "grad").tensor(); }
Tensor Tensor::data() const { return member_of(*this, "data").tensor(); }

Tensor Tensor::operator[](const Tensor &index) const {
    TORCH_CHECK_INDEX(index.defined() && !index.dim() && isIntegralType(index.scalar_type()),
                      "Can only index with tensors that are integers of zero dimensions");
    return (*this)[index.item<int64_t>()];
}

using Indices = ArrayRef<indexing::TensorIndex>;
using IndexList = std::initializer_list<indexing::TensorIndex>;

indexing::TensorIndex::TensorIndex(const Slice &slice)
    : value(ask(py::detail::builtin("slice"), slice.start, slice.stop, slice.step)) {}

Tensor Tensor::index(Indices indices) const {
    return member_of(*this, "__getitem__", kiln::as_subscript(indices)).tensor();
}
Tensor &Tensor::index_put_(Indices indices, const Tensor &values) {
    return member_of(*this, "__setitem__", kiln::as_subscript(indices), values), *this;
}
Tensor &Tensor::index_put_(Indices indices, const Scalar &value) {
    return member_of(*this, "__setitem__", kiln::as_subscript(indices), value), *this;
}
Tensor Tensor::index(IndexList indices) const { return index(Indices(indices)); }
Tensor &Tensor::index_put_(IndexList indices, const Tensor &values) {
    return index_put_(Indices(indices), values);
}
Tensor &Tensor::index_put_(IndexList indices, const Scalar &value) {
    return index_put_(Indices(indices), value);
}

std::ostream &operator<<(std::ostream &to, const Tensor &tensor) {
    return to << std::string(py::str(Value(tensor)));
}

Tensor from_blob(void *data, IntArrayRef sizes, optional<IntArrayRef> strides,
                 std::function<void(void *)> deleter, const TensorOptions &options) {
    const py::object owner =
        deleter ? kiln::capsule_of(new std::shared_ptr<void>(data, deleter)) : py::none();
    return kiln::with_grad(ask(BRIDGE(from_blob), uintptr_t(data), sizes, strides,
                               options.dtype().toScalarType(), options.device(), owner)
                               .tensor(),
                           options);
}

}

at::Tensor torch::tensor(const kiln::TensorData &data, const TensorOptions &options) {
    const Tensor flat =
        BRIDGE(torch)
            .attr("tensor")(data.values,
                            py::arg("dtype") = options.has_dtype() ? options.scalar_type_opt() : data.dtype,
                            py::arg("device") = "cpu")
            .cast<Tensor>();
    return kiln::with_grad(flat.view(data.sizes).to(options.device(), flat.scalar_type(), false, true),
                           options);
}
