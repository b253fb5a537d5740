/* pybind11's modules, functions, classes and enums. */
#pragma once

#include "cast.h"

namespace pybind11 {

struct is_operator {};
struct kw_only {};
struct pos_only {};
struct module_local {};
struct dynamic_attr {};
struct arithmetic {};
template <class... Guards> struct call_guard {
    static_assert((detail::is_among<Guards, gil_scoped_release, gil_scoped_acquire> && ...),
                  "Kiln's call_guard takes only the guards of the GIL");
};
template <size_t NURSE, size_t PATIENT> struct keep_alive {};
template <class... Parameters> struct init {};

constexpr std::true_type const_;
template <class... Ts> struct overload_chooser {
    template <class R> constexpr auto operator()(R (*chosen)(Ts...)) const { return chosen; }
    template <class R, class C> constexpr auto operator()(R (C::*chosen)(Ts...)) const { return chosen; }
    template <class R, class C> constexpr auto operator()(R (C::*chosen)(Ts...) const, std::true_type) const {
        return chosen;
    }
};
template <class... Ts> constexpr overload_chooser<Ts...> overload_cast;

namespace detail {

constexpr size_t MAX_PARAMETERS = 128;

/* One overload of a bound function. */
struct Overload {
    /* Null if the arguments do not fit. */
    object (*invoke)(const Overload &self, PyObject *const *arguments, const Leniency *how);
    std::shared_ptr<void> callable;
    const std::type_info *signature;
    size_t count;
    std::vector<arg_v> parameters;
    std::string doc;
    return_value_policy policy = return_value_policy::automatic;
    Leniency leniency = CONVERTING;
    bool is_operator = false;
    size_t max_positional = MAX_PARAMETERS;
    std::vector<std::pair<size_t, size_t>> kept_alive;

    void add(const char *text) { doc = text; }
    void add(const arg &parameter) { parameters.push_back({parameter, object()}); }
    void add(const arg_v &parameter) { parameters.push_back(parameter); }
    void add(return_value_policy chosen) { policy = chosen; }
    void add(pybind11::is_operator) { is_operator = true; }
    void add(kw_only) { max_positional = parameters.size(); }
    void add(pos_only) {}
    template <class... Guards> void add(call_guard<Guards...>) {}
    template <size_t NURSE, size_t PATIENT> void add(keep_alive<NURSE, PATIENT>) {
        kept_alive.push_back({NURSE, PATIENT});
    }
};

/* The plain function type of anything callable. */
template <class F> struct signature_of {
    template <class R, class C, class... Ts> static auto of(R (C::*)(Ts...)) -> R (*)(Ts...);
    template <class R, class C, class... Ts> static auto of(R (C::*)(Ts...) const) -> R (*)(Ts...);
    using pointer = decltype(of(&F::operator()));
};
template <class F> struct signature_of<F *> { using pointer = F *; };

template <class F, class R, class... Ts> Overload overload_with(F callable, R (*)(Ts...)) {
    static_assert(sizeof...(Ts) <= MAX_PARAMETERS);
    auto invoke = [](const Overload &self, PyObject *const *arguments, const Leniency *how) -> object {
        casters<Ts...> loaded;
        F &target = *static_cast<F *>(self.callable.get());
        if (!loaded.load(arguments, how))
            return {};
        if constexpr (std::is_void_v<R>)
            return loaded.pass_to(target), none();
        else
            return to_python(loaded.pass_to(target), {self.policy, sizeof...(Ts) ? arguments[0] : nullptr});
    };
    return {invoke,
            {new F(std::move(callable)), +[](void *old) { delete static_cast<F *>(old); }},
            &typeid(R(Ts...)),
            sizeof...(Ts)};
}

template <class F, class... Extras> Overload overload_of(F callable, const Extras &...extras) {
    Overload made = overload_with(std::move(callable), typename signature_of<F>::pointer());
    (made.add(extras), ...);
    return made;
}

object new_function(const char *name, Overload overload);
void add_overload(handle scope, const char *name, Overload overload, bool is_method);

struct Base {
    const std::type_info *type;
    void *(*from_derived)(void *);
};
object new_class(handle scope, const char *name, const std::type_info &type, std::vector<Base> bases,
                 bool is_enum);
void attach_instance(handle self, std::shared_ptr<void> instance, const std::type_info &type,
                     handle parent = {});

template <class Factory> struct factory { Factory make; };
template <class Get, class Set> struct pickler {
    Get get;
    Set set;
};

}

template <class Factory> init(Factory) -> init<detail::factory<Factory>>;
template <class Factory> struct init<detail::factory<Factory>> {
    Factory make;
    init(Factory function) : make(function) {}
};
init()->init<>;
template <class Get, class Set> detail::pickler<Get, Set> pickle(Get get, Set set) { return {get, set}; }

struct cpp_function : function {
    template <class F, class... Extras>
    explicit cpp_function(F callable, const Extras &...extras)
        : function(detail::new_function("function", detail::overload_of(std::move(callable), extras...))) {}
};

struct module_ : object {
    module_(const object &module) : object(module) {}
    static module_ import(const char *name);
    module_ def_submodule(const char *name, const char *doc = "");
    template <class F, class... Extras> module_ &def(const char *name, F callable, const Extras &...extras) {
        detail::add_overload(*this, name, detail::overload_of(std::move(callable), extras...), false);
        return *this;
    }
};
using module = module_;

/* Of the options, base classes count. Every instance is held by a shared_ptr, whatever holder is named. */
template <class T, class... Options> class class_ : public object {
    static_assert(!(std::is_base_of_v<T, Options> || ...),
                  "Kiln cannot let Python override virtual functions");

    template <class Option> static void add_base(std::vector<detail::Base> &bases) {
        if constexpr (std::is_base_of_v<Option, T>)
            bases.push_back({&typeid(Option), [](void *derived) -> void * {
                                 return static_cast<Option *>(static_cast<T *>(derived));
                             }});
    }
    static std::vector<detail::Base> bases() {
        std::vector<detail::Base> all;
        (add_base<Options>(all), ...);
        return all;
    }

    template <class F> static F unbound(F callable) { return callable; }
    template <class R, class C, class... Ts> static auto unbound(R (C::*method)(Ts...)) {
        return [method](T &self, Ts... each) -> R { return (self.*method)(std::forward<Ts>(each)...); };
    }
    template <class R, class C, class... Ts> static auto unbound(R (C::*method)(Ts...) const) {
        return [method](const T &self, Ts... each) -> R { return (self.*method)(std::forward<Ts>(each)...); };
    }

    template <class F, class R, class... Ts> static auto constructor(F make, R (*)(Ts...)) {
        return [make](handle self, Ts... each) {
            if constexpr (std::is_same_v<R, T>)
                detail::attach_instance(self, std::shared_ptr<T>(new T(make(std::forward<Ts>(each)...))),
                                        typeid(T));
            else
                detail::attach_instance(self, std::shared_ptr<T>(make(std::forward<Ts>(each)...)), typeid(T));
        };
    }
    template <class F> static auto constructor(F make) {
        return constructor(make, typename detail::signature_of<F>::pointer());
    }

  public:
    template <class... Extras>
    class_(handle scope, const char *name, const Extras &...)
        : object(detail::new_class(scope, name, typeid(T), bases(), false)) {
        static_assert(!(std::is_base_of_v<handle, Extras> || ...),
                      "Kiln needs a base class as an argument of the template");
    }

    template <class F, class... Extras> class_ &def(const char *name, F callable, const Extras &...extras) {
        detail::add_overload(*this, name, detail::overload_of(unbound(std::move(callable)), extras...), true);
        return *this;
    }
    template <class F, class... Extras>
    class_ &def_static(const char *name, F callable, const Extras &...extras) {
        detail::add_overload(*this, name, detail::overload_of(std::move(callable), extras...), false);
        return *this;
    }
    template <class... Ts, class... Extras> class_ &def(init<Ts...>, const Extras &...extras) {
        auto make = [](Ts... each) {
            if constexpr (std::is_constructible_v<T, Ts...>)
                return new T(std::forward<Ts>(each)...);
            else
                return new T{std::forward<Ts>(each)...};
        };
        return def("__init__", constructor(make), extras...);
    }
    template <class F, class... Extras>
    class_ &def(init<detail::factory<F>> factory, const Extras &...extras) {
        return def("__init__", constructor(factory.make), extras...);
    }
    template <class Get, class Set> class_ &def(detail::pickler<Get, Set> state) {
        return def("__getstate__", state.get).def("__setstate__", constructor(state.set));
    }

    template <class Get, class Set, class... Extras>
    class_ &def_property(const char *name, Get get, Set set, const Extras &...extras) {
        object setter = none();
        if constexpr (!std::is_null_pointer_v<Set>)
            setter = cpp_function(unbound(set));
        attr(name) = detail::builtin("property")(
            cpp_function(unbound(get), return_value_policy::reference_internal, extras...), setter);
        return *this;
    }
    template <class Get, class... Extras>
    class_ &def_property_readonly(const char *name, Get get, const Extras &...extras) {
        return def_property(name, get, nullptr, extras...);
    }
    template <class M, class C, class... Extras>
    class_ &def_readonly(const char *name, M C::*member, const Extras &...extras) {
        return def_property_readonly(
            name, [member](const T &self) -> const M & { return self.*member; }, extras...);
    }
    template <class M, class C, class... Extras>
    class_ &def_readwrite(const char *name, M C::*member, const Extras &...extras) {
        return def_property(
            name, [member](const T &self) -> const M & { return self.*member; },
            [member](T &self, const M &value) { self.*member = value; }, extras...);
    }
};

template <class T> class enum_ : public object {
    object scope_;

  public:
    template <class... Extras>
    enum_(handle scope, const char *name, const Extras &...)
        : object(detail::new_class(scope, name, typeid(T), {}, true)), scope_(scope) {}
    enum_ &value(const char *name, T member, const char * = nullptr) {
        return attr("_add")(name, member), *this;
    }
    enum_ &export_values() { return attr("_export")(scope_), *this; }
};

namespace detail {
PyObject *create_module(const char *name, void (*fill)(module_ &));
}

}

namespace torch {
template <class F> F wrap_pybind_function(F callable) { return callable; }
}

#define KILN_MODULE(name, variable)                                                                          \
    static void kiln_fill_##name(::pybind11::module_ &);                                                     \
    extern "C" PyObject *PyInit_##name() {                                                                   \
        return ::pybind11::detail::create_module(#name, kiln_fill_##name);                                   \
    }                                                                                                        \
    void kiln_fill_##name(::pybind11::module_ &variable)
#define PYBIND11_MODULE(name, variable, ...) KILN_MODULE(name, variable)
