/* TORCH_LIBRARY and the dispatcher, through torch.library. */
#pragma once

#include "module.h"

namespace c10 {

/* clang-format off */
#define KILN_DISPATCH_KEYS(X) \
    X(CPU) X(CUDA) X(Meta) X(Autograd) X(AutogradCPU) X(AutogradCUDA) X(AutocastCPU) X(AutocastCUDA) \
    X(BackendSelect) X(CompositeImplicitAutograd) X(CompositeExplicitAutograd)
/* clang-format on */
struct DispatchKey {
    const char *name;
#define X(key) static const DispatchKey key;
    KILN_DISPATCH_KEYS(X)
#undef X
    static const DispatchKey Autocast, CatchAll;
    constexpr explicit DispatchKey(const char *title) : name(title) {}
    constexpr DispatchKey(DeviceType type)
        : name(type == kCPU    ? "CPU"
               : type == kCUDA ? "CUDA"
               : type == kMeta ? "Meta"
                               : "?") {}
};
#define X(key) inline constexpr DispatchKey DispatchKey::key{#key};
KILN_DISPATCH_KEYS(X)
#undef X
inline constexpr DispatchKey DispatchKey::Autocast = AutocastCUDA,
                             DispatchKey::CatchAll = CompositeImplicitAutograd;

template <class Signature> struct TypedOperatorHandle;
template <class R, class... Ts> struct TypedOperatorHandle<R(Ts...)> {
    pybind11::object function;
    R call(Ts... each) const { return function(each...).template cast<R>(); }
};
struct OperatorHandle {
    pybind11::object function;
    template <class Signature> TypedOperatorHandle<Signature> typed() const { return {function}; }
};
struct Dispatcher {
    static Dispatcher singleton() { return {}; }
    OperatorHandle findSchemaOrThrow(const char *name, const char *overload) const;
};

}

namespace at {
/* Tags tell PyTorch's tools about an op. */
struct Tag {
    const char *name;
    static const Tag pt2_compliant_tag, needs_fixed_stride_order, nondeterministic_seeded;
};
inline constexpr Tag Tag::pt2_compliant_tag{"pt2_compliant_tag"},
    Tag::needs_fixed_stride_order{"needs_fixed_stride_order"},
    Tag::nondeterministic_seeded{"nondeterministic_seeded"};
}

namespace kiln {

/* Runs once the library has loaded. Definitions come before the kernels that implement them. */
bool at_start(bool is_definition, std::function<void()> work);

/* How a schema spells a C++ type, or null. */
template <class T> constexpr const char *schema_word = nullptr;
#define X(T, word) template <> inline constexpr const char *schema_word<T> = word;
/* clang-format off */
X(at::Tensor, "Tensor") X(int64_t, "int") X(double, "float") X(bool, "bool") X(at::Scalar, "Scalar") X(std::string, "str")
X(std::string_view, "str") X(at::ScalarType, "ScalarType") X(at::Device, "Device")
/* clang-format on */
#undef X

        template <class T>
        struct schema_type {
    static std::string name() { return schema_word<T> ? schema_word<T> : "(a type that no schema has)"; }
};
template <class T> struct schema_type<std::optional<T>> {
    static std::string name() { return schema_type<T>::name() + "?"; }
};
template <class T> struct schema_type<std::vector<T>> {
    static std::string name() { return schema_type<T>::name() + "[]"; }
};
template <class T> struct schema_type<at::ArrayRef<T>> : schema_type<std::vector<T>> {};
template <class T> struct schema_type<c10::List<T>> : schema_type<std::vector<T>> {};
template <class... Ts> struct schema_type<std::tuple<Ts...>> {
    static std::string name() {
        std::string all;
        int index = 0;
        ((all += (index ? ", " : "") + schema_type<std::decay_t<Ts>>::name() + " _" + std::to_string(index),
          index++),
         ...);
        return "(" + all + ")";
    }
};
template <> struct schema_type<void> : schema_type<std::tuple<>> {};

template <class R, class... Ts> std::string schema_of(R (*)(Ts...)) {
    return schema_type<std::tuple<Ts...>>::name() + " -> " + schema_type<std::decay_t<R>>::name();
}

}

namespace torch {

struct CppFunction {
    pybind11::detail::Overload overload;
    std::string schema;
    optional<DispatchKey> key;
    template <class F>
    CppFunction(F callable, optional<DispatchKey> only = {})
        : overload(pybind11::detail::overload_of(callable)),
          schema(kiln::schema_of(typename pybind11::detail::signature_of<F>::pointer())), key(only) {}
};
template <class F> CppFunction dispatch(DispatchKey key, F callable) { return {callable, key}; }

class Library {
    pybind11::object python_;
    DispatchKey key_;

  public:
    Library(const char *space, DispatchKey key = DispatchKey::CatchAll);
    Library &def(const std::string &schema, std::initializer_list<Tag> tags = {});
    Library &def(const std::string &name_or_schema, const CppFunction &kernel);
    Library &impl(const std::string &name, const CppFunction &kernel);
    template <class F> Library &impl(const std::string &name, DispatchKey key, F callable) {
        return impl(name, dispatch(key, callable));
    }
    Library &set_python_module(const char *, const char * = "") { return *this; }
};

struct RegisterOperators {
    RegisterOperators() = default;
    RegisterOperators(const std::string &name, const CppFunction &kernel) { op(name, kernel); }
    RegisterOperators &op(const std::string &name, const CppFunction &kernel);
};

}

#define TORCH_FN(...) (__VA_ARGS__)
#define TORCH_SELECTIVE_NAME(name) name
#define TORCH_SELECTIVE_SCHEMA(schema) schema
#define KILN_LIBRARY(fill, space, key, is_definition, variable)                                              \
    static void fill(::torch::Library &);                                                                    \
    static const bool C10_CONCATENATE(fill, _is_queued) = ::kiln::at_start(is_definition, [] {               \
        ::torch::Library library(#space, ::c10::DispatchKey::key);                                           \
        fill(library);                                                                                       \
    });                                                                                                      \
    void fill(::torch::Library &variable)
#define TORCH_LIBRARY(space, variable)                                                                       \
    KILN_LIBRARY(C10_CONCATENATE(kiln_library_, __COUNTER__), space, CatchAll, true, variable)
#define TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
#define TORCH_LIBRARY_IMPL(space, key, variable)                                                             \
    KILN_LIBRARY(C10_CONCATENATE(kiln_library_, __COUNTER__), space, key, false, variable)
