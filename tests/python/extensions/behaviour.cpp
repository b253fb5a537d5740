/* Host code that is built twice: by Kiln, and by g++ against PyTorch's own headers. The same tests run on
 * both. */
#include <ATen/AccumulateType.h>
#include <ATen/Dispatch_v2.h>
#include <ATen/OpMathType.h>
#include <ATen/TensorUtils.h>
#include <pybind11/functional.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>
#include <torch/nn/functional/activation.h>
#include <torch/nn/functional/normalization.h>
#include <torch/nn/functional/padding.h>
#include <torch/nn/functional/upsampling.h>
#include <torch/nn/functional/vision.h>

namespace F = torch::nn::functional;
using at::Tensor;
using cfloat = c10::complex<float>;
using namespace at::indexing;
using namespace py::literals;

/* ---- Expressions. Each gives its value as text, or the kind of its failure. ---- */

static std::string shown(const Tensor &tensor) {
    if (!tensor.defined())
        return "undefined";
    const Tensor flat = tensor.detach().to(at::kDouble).contiguous().view({-1});
    return c10::str(tensor.scalar_type(), tensor.sizes(), tensor.strides(), tensor.requires_grad(),
                    at::ArrayRef<double>(flat.data_ptr<double>(), flat.numel()));
}
template <class T> static std::string shown(const T &value) { return c10::str(value); }
template <class A, class B> static std::string shown(const std::tuple<A, B> &pair) {
    return shown(std::get<0>(pair)) + shown(std::get<1>(pair));
}
static std::string shown(const std::vector<Tensor> &all) { return c10::str(all.size()) + shown(all.back()); }

template <class T> static at::ScalarType type_of(const T &) { return c10::CppTypeToScalarType<T>::value; }
template <class T> static std::string typed(const T &value) {
    return c10::str(type_of(value), " ", std::setprecision(17), double(value));
}
template <class T> static std::string limits() {
    using L = std::numeric_limits<T>;
    return c10::str(+L::min().x, " ", +L::max().x, " ", +L::lowest().x, " ", +L::epsilon().x, " ",
                    +L::denorm_min().x, " ", int(L::digits), bool(L::has_infinity));
}

static std::map<std::string, std::string> expressions(Tensor x, Tensor n, Tensor image) {
    std::map<std::string, std::string> all;
    const auto note = [&](const char *text, const std::function<std::string()> &evaluate) {
        try {
            all[text] = evaluate();
        } catch (const std::exception &) {
            all[text] = "fails";
        }
    };
#define SHOW(...) note(#__VA_ARGS__, [&] { return shown(__VA_ARGS__); });
    const Tensor none, last = image.contiguous(at::MemoryFormat::ChannelsLast);
    const at::Half h = 0.3f;
    const at::BFloat16 b = 0.3f;
    /* clang-format off */
    SHOW(x + 1) SHOW(n + 0.5) SHOW(2.5 - n) SHOW(7 / x) SHOW(7 / n) SHOW(n / 2) SHOW(n % 4) SHOW(-x) SHOW(1 < x) SHOW(x == n)
    SHOW(n & 1) SHOW(~n) SHOW(x * true) SHOW(x.add(n, 2)) SHOW(at::div(n, 2, "floor")) SHOW(x.pow(2)) SHOW(at::pow(2, x))
    SHOW(x.sum()) SHOW(x.sum(1)) SHOW(x.sum({1, 0}, true)) SHOW(n.sum(at::kDouble)) SHOW(x.mean(0)) SHOW(x.std(0)) SHOW(x.var(false))
    SHOW(x.max()) SHOW(x.max(1)) SHOW(at::max(x, n)) SHOW(x.sort(-1, true)) SHOW(x.topk(2)) SHOW(x.argmax()) SHOW(x.norm(2, {1}))
    SHOW(x.clamp(1)) SHOW(x.clamp(c10::nullopt, 2)) SHOW(n.cumsum(0)) SHOW(at::where(x > 1, x, n)) SHOW(x.split(2, 1)) SHOW(x.unbind())
    SHOW(x.view({3, -1})) SHOW(x.t().reshape({-1})) SHOW(x.t().view({-1})) SHOW(x.t().contiguous()) SHOW(x.t().clone()) SHOW(x.unsqueeze(0).squeeze())
    SHOW(x.slice(1, 1)) SHOW(x.slice(1, 1).storage_offset()) SHOW(x.narrow(0, 1, 1)) SHOW(x.expand({2, 2, 3})) SHOW(at::cat({x, x}, 1))
    SHOW(at::mm(x, x.t())) SHOW(at::einsum("ij,kj", {x, x})) SHOW(at::max_pool2d(image, 2)) SHOW(x.equal(x)) SHOW(x.view(at::kInt).dtype())
    SHOW(F::pad(x, F::PadFuncOptions({1, 0}).value(7))) SHOW(F::pad(image, F::PadFuncOptions({1, 1, 0, 1}).mode(torch::kReflect))) SHOW(F::normalize(x))
    SHOW(F::softmax(x, 1)) SHOW(F::interpolate(image, F::InterpolateFuncOptions().size(std::vector<int64_t>{3, 3}).mode(torch::kBilinear).align_corners(true)))
    SHOW(F::grid_sample(image, x.view({1, 3, 1, 2}).expand({2, 3, 1, 2}), F::GridSampleFuncOptions().padding_mode(torch::kBorder).align_corners(false)))
    SHOW(x[1]) SHOW(x[-1][2]) SHOW(x[2]) SHOW(x[n[0][1]]) SHOW(x.index({Slice(), Slice(1, None)})) SHOW(x.index({"...", None, 0})) SHOW(x.index({x > 1}))
    SHOW(x.clone().index_put_({0, Slice(0, 3, 2)}, 9)) SHOW([&] { Tensor y = x.clone(); y[0] = 5; y[1][1] = x[0][1]; y *= 2; return y; }())
    SHOW([&] { Tensor y = x.clone(), alias = y; y.resize_({1, 4}).t_(); return c10::str(alias.sizes(), alias.strides(), alias.numel()); }())
    SHOW([&] { Tensor out = at::empty({0}, x.options()); at::mul_out(out, x, x); return out; }())
    SHOW(x.to(at::kHalf)) SHOW(x.to(n)) SHOW(x.to(n.dtype())) SHOW(x.to(n.options())) SHOW(x.to(at::kCPU).is_same(x)) SHOW(x.type_as(n)) SHOW(x.contiguous().is_same(x))
    SHOW(at::zeros({2, 0, 3}, n.options())) SHOW(at::zeros({}, x.options())) SHOW(at::zeros(3)) SHOW(at::zeros({-1}, x.options())) SHOW(at::zeros({2}, at::kBool))
    SHOW(torch::zeros({2}, torch::dtype(torch::kFloat64).requires_grad(true))) SHOW(at::ones({2}, at::requires_grad())) SHOW(at::full({2}, 3)) SHOW(at::full({2}, 3.5))
    SHOW(at::zeros_like(x.t())) SHOW(at::zeros_like(last)) SHOW(at::zeros_like(x, at::kInt)) SHOW(at::zeros_like(x.slice(1, 0, 1))) SHOW(at::zeros_like(x.view({2, 1, 3})))
    SHOW(at::empty_like(last, at::MemoryFormat::Contiguous).strides()) SHOW(at::empty(image.sizes(), x.options().memory_format(at::MemoryFormat::ChannelsLast)).strides())
    SHOW(at::arange(4)) SHOW(at::arange(0, 1, 0.25)) SHOW(x.new_zeros({2})) SHOW(at::eye(2)) SHOW(at::empty({2}, at::kMeta).device())
    SHOW(torch::tensor({1, 2})) SHOW(torch::tensor({{1.5, 2.0}, {3.0, 4.1}})) SHOW(torch::tensor(std::vector<int>{1, 2})) SHOW(torch::tensor(2.5f)) SHOW(torch::tensor({1, 2}, at::kDouble))
    SHOW(torch::tensor(std::vector<uint8_t>{1, 2})) SHOW(torch::tensor(std::vector<int>{})) SHOW(torch::tensor({h, h})) SHOW(torch::tensor({true, false}))
    SHOW(AT_DISPATCH_V2(n.scalar_type(), "f", AT_WRAP([&] { return std::pair<int, int>(sizeof(scalar_t), 0).first; }), AT_EXPAND(AT_ALL_TYPES), at::kHalf))
    SHOW([&] { const c10::InferenceMode mode; return at::zeros({1}, at::kFloat).set_requires_grad(true) * 2; }())
    SHOW([&] { const at::AutoDispatchBelowAutograd below; return py::cast(x.clone().add_(1)).attr("_version").cast<int>(); }())
    SHOW(at::from_blob(x.data_ptr(), {2, 2}, {1, 3}, x.options())) SHOW(torch::from_blob(n.data_ptr(), {3}, at::kLong))
    SHOW(x.size(-1)) SHOW(x.size(2)) SHOW(x.sum().size(0)) SHOW(x.stride(-2)) SHOW(x.nbytes()) SHOW(+x.get_device()) SHOW(x.device()) SHOW(x.dtype()) SHOW(n.dtype().itemsize())
    SHOW(x.sizes() == at::IntArrayRef({2, 3})) SHOW(x.sizes().slice(1)) SHOW(x.toString()) SHOW(x.options().dtype() == at::kFloat) SHOW(at::TensorOptions().dtype())
    SHOW(x.t().is_contiguous()) SHOW(x.t().is_non_overlapping_and_dense()) SHOW(x.slice(1, 1).is_non_overlapping_and_dense()) SHOW(x.t().slice(0, 0, 0).is_contiguous())
    SHOW(last.is_contiguous()) SHOW(last.is_contiguous(at::MemoryFormat::ChannelsLast)) SHOW(last.suggest_memory_format()) SHOW(image.suggest_memory_format())
    SHOW(x.data_ptr<double>()) SHOW(x.slice(0, 1, 1).data_ptr()) SHOW(x.accessor<float, 2>()[1][2]) SHOW(x.accessor<float, 1>()[0]) SHOW(n.packed_accessor32<int64_t, 2>()[1][0])
    SHOW(none.numel()) SHOW(none.dim()) SHOW(none.is_cuda()) SHOW(none.data_ptr()) SHOW(none.device()) SHOW(none.requires_grad()) SHOW(none + 1) SHOW(x.grad())
    SHOW(x.sum().item<int>()) SHOW(x.item<float>()) SHOW((n.sum() * 100).item<int8_t>()) SHOW(+at::Scalar(-1).toByte()) SHOW(at::Scalar(1e40).toFloat()) SHOW(at::Scalar(NAN).toInt())
    SHOW(at::Scalar(0.5).toBool()) SHOW(at::Scalar(true).type()) SHOW(at::Scalar(h).type()) SHOW(at::Scalar(70000).toHalf()) SHOW((-at::Scalar(2)).toLong())
    SHOW(typed(h * h)) SHOW(typed(h + 2049)) SHOW(typed(h / 3.f)) SHOW(typed(2.0 - h)) SHOW(typed(b * b + b)) SHOW(typed(257 * b)) SHOW(typed(-b)) SHOW(h < 0.3f) SHOW(b > b * b)
    SHOW(limits<at::Half>()) SHOW(limits<at::BFloat16>()) SHOW(limits<at::Float8_e4m3fn>()) SHOW(limits<at::Float8_e5m2>())
    SHOW(typed(at::acc_type<float, false>())) SHOW(typed(at::acc_type<at::Half, true>())) SHOW(typed(at::acc_type<int, true>())) SHOW(typed(at::opmath_type<at::BFloat16>()))
    SHOW((cfloat(1, 2) / cfloat(3, 4)).real()) SHOW((cfloat(1, 2) / cfloat(-4, 3)).imag()) SHOW((1.0f / cfloat(1e30, 1e30)).imag())
    SHOW((cfloat(1, 2) / cfloat()).real()) SHOW(std::exp(cfloat(1, 2)).real()) SHOW(std::exp(cfloat(1e9, 0)).imag()) SHOW(std::log(cfloat(-1, 2)).imag())
    SHOW(at::zeros({2}, at::CPU(at::kInt))) SHOW(at::zeros_like(x, x.dtype() = at::kDouble)) SHOW(torch::autograd::any_variable_requires_grad({x, {}}))
    SHOW((cfloat(1, 2) * cfloat(3, 4)).imag()) SHOW(at::promote_types(at::kHalf, at::kBFloat16)) SHOW(at::result_type(n, 0.5))
    SHOW(at::Device("cuda:1")) SHOW(at::Device("cuda:x")) SHOW(at::Device(at::kCUDA) == at::Device(at::kCUDA, 0)) SHOW(c10::maybe_wrap_dim(int64_t(-1), int64_t(0)))
    SHOW((at::checkAllSameType("f", {{x, "x", 1}, {n, "n", 2}}), 0)) SHOW((at::checkAllSameGPU("f", {{x, "x", 1}, {x, "x", 2}}), 0))
        /* clang-format on */
        return all;
}

template <class T> static void convert(const Tensor &from, const Tensor &narrowed, const Tensor &widened) {
    for (int64_t i = 0; i < from.numel(); i++)
        widened.data_ptr<float>()[i] = narrowed.data_ptr<T>()[i] = from.data_ptr<float>()[i];
}

static std::pair<Tensor, Tensor> rounded(const Tensor &from, at::ScalarType dtype) {
    const Tensor narrowed = at::empty_like(from, dtype), widened = at::empty_like(from);
    AT_DISPATCH_FLOATING_TYPES_AND4(at::kHalf, at::kBFloat16, at::kFloat8_e5m2, at::kFloat8_e4m3fn, dtype,
                                    "rounded", [&] { convert<scalar_t>(from, narrowed, widened); });
    return {narrowed, widened};
}

/* ---- Classes ---- */

enum class Mode { SUM, PRODUCT = 5 };

struct Named {
    std::string name = "nameless";
    virtual ~Named() = default;
};

struct Extent {
    int width, height;
};

struct Accumulator : Extent, Named {
    static inline int living = 0;
    Tensor total;
    Mode mode;
    Accumulator(Tensor start, Mode how) : Extent{3, 4}, total(start), mode(how) { living++; }
    ~Accumulator() override { living--; }
    Accumulator &add(const Tensor &more) {
        return total = mode == Mode::SUM ? total + more : total * more, *this;
    }
    Accumulator &add(double more) { return add(at::full({}, more)); }
    int64_t count() const { return total.numel(); }
};

/* ---- Ops ---- */

struct Cube : torch::autograd::Function<Cube> {
    static Tensor forward(torch::autograd::AutogradContext *context, const std::vector<Tensor> &,
                          double scale, const Tensor &x) {
        context->save_for_backward({x});
        context->saved_data["scale"] = scale;
        return scale * x.pow(3);
    }
    static torch::autograd::variable_list backward(torch::autograd::AutogradContext *context,
                                                   torch::autograd::variable_list gradients) {
        TORCH_CHECK(context->needs_input_grad(0));
        return {Tensor(), Tensor(),
                gradients[0] * 3 * context->saved_data["scale"].toDouble() *
                    context->get_saved_variables()[0].pow(2)};
    }
};

static Tensor shifted(const Tensor &x, const std::optional<Tensor> &bias, at::IntArrayRef axes, double scale,
                      at::ScalarType dtype) {
    return ((bias ? x + *bias : x).sum(axes) * scale).to(dtype);
}
static std::tuple<Tensor, int64_t> counted(std::vector<Tensor> all, bool stacks) {
    return {stacks ? at::stack(all) : all[0], all.size()};
}

#define LIBRARY(name, library) TORCH_LIBRARY(name, library)
#define IMPLEMENTATION(name, key, library) TORCH_LIBRARY_IMPL(name, key, library)

IMPLEMENTATION(TORCH_EXTENSION_NAME, CPU, m) {
    m.impl("shifted", &shifted);
    m.impl("double_", [](Tensor &x) { x.mul_(2); });
}
LIBRARY(TORCH_EXTENSION_NAME, m) {
    m.def("shifted(Tensor x, Tensor? bias=None, int[] axes=[0], *, float scale=2.0, ScalarType dtype=long) "
          "-> Tensor");
    m.def("double_(Tensor(a!) x) -> ()", {at::Tag::pt2_compliant_tag});
    m.def("counted", counted);
    m.def("cube", [](const Tensor &x) { return Cube::apply(std::vector<Tensor>{x, x}, 2.0, x); });
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.attr("LIMIT") = 7;
    m.def("expressions", &expressions);
    m.def("rounded", &rounded, py::call_guard<py::gil_scoped_release>());
    m.def("kind", [](double) { return "double"; }).def("kind", [](int) { return "int"; });
    m.def("kind", [](const std::string &) { return "string"; }).def("kind", [](const std::vector<int> &) {
        return "ints";
    });
    m.def("kind", [](const Tensor &) { return "tensor"; }).def("kind", [](std::optional<at::Device>) {
        return "device";
    });
    m.def(
        "numbers", [](uint8_t small, float real, bool flag) { return std::tuple(small, real, flag); },
        "Three numbers", "small"_a, "real"_a = 0.5, "flag"_a = true);
    m.def("same", [](Tensor x) { return std::vector<Tensor>{x, Tensor()}; });
    m.def("remembered", [](std::optional<Tensor> x) {
        static Tensor *kept = new Tensor;
        *kept = x.value_or(*kept);
        return kept->numel() ? kept->data_ptr<float>()[kept->numel() - 1] : 0;
    });
    m.def("objects",
          [](const py::object &source, const py::dict &more, const std::function<int(int)> &callback) {
              py::list items;
              for (const auto item : source.attr("items"))
                  items.append(callback(item.cast<int>()));
              for (const auto pair : more)
                  items.append(pair.first);
              return py::dict("items"_a = items, "count"_a = py::len(items));
          });
    m.def("fail", [](int how, const Tensor &x) {
        TORCH_CHECK(how != 0, "sizes ", x.sizes(), " of ", x.scalar_type());
        TORCH_CHECK(how != 1);
        TORCH_CHECK_VALUE(how != 2, "a value");
        if (how == 3)
            throw std::out_of_range("a range");
        if (how == 4)
            x.select(0, 99);
        if (how == 5)
            AT_DISPATCH_INTEGRAL_TYPES(x.scalar_type(), "fail", [] {});
        try {
            x.view({99});
        } catch (const c10::Error &) {
            return "caught";
        }
        return "";
    });
    m.def("no_text", []() -> const char * { return nullptr; });
    m.def("threaded", [](const Tensor &x) {
        float last = 0;
        std::thread([&, x] { last = x.accessor<float, 1>()[x.size(0) - 1]; }).join();
        return last;
    });

    py::module_ inner = m.def_submodule("inner");
    py::enum_<Mode>(inner, "Mode").value("SUM", Mode::SUM).value("PRODUCT", Mode::PRODUCT).export_values();
    py::class_<Named, std::shared_ptr<Named>>(m, "Named").def_readwrite("name", &Named::name);
    py::class_<Extent, std::shared_ptr<Extent>>(m, "Extent")
        .def(py::init<int, int>())
        .def_readonly("height", &Extent::height);
    py::class_<Accumulator, Extent, Named, std::shared_ptr<Accumulator>>(m, "Accumulator")
        .def(py::init<Tensor, Mode>(), "start"_a, "mode"_a = Mode::SUM)
        .def(py::init(
            [](int64_t count) { return std::make_shared<Accumulator>(at::zeros({count}), Mode::SUM); }))
        .def("add", py::overload_cast<const Tensor &>(&Accumulator::add))
        .def("add", py::overload_cast<double>(&Accumulator::add))
        .def_readwrite("total", &Accumulator::total)
        .def_readonly("mode", &Accumulator::mode)
        .def_property_readonly("count", &Accumulator::count)
        .def_static("living", [] { return Accumulator::living; });
    m.def("area", [](const Extent *extent) { return extent ? extent->width * extent->height : -1; });
}
