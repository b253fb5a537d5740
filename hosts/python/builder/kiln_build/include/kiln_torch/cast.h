/* Conversions between Python's values and C++'s, by pybind11's rules. */
#pragma once

#include "operator.h"

namespace pybind11 {

enum class return_value_policy {
    automatic,
    automatic_reference,
    take_ownership,
    copy,
    move,
    reference,
    reference_internal
};

namespace detail {

/* Overloads are tried without conversions first. The dispatcher also passes an undefined tensor, as None. */
enum Leniency { EXACT, CONVERTING, FROM_DISPATCHER };

/* Who owns a result that is a reference or a pointer. */
struct Ownership {
    return_value_policy policy = return_value_policy::automatic_reference;
    handle parent;
};

bool load_number(handle from, Leniency how, long long &value);
bool load_number(handle from, Leniency how, unsigned long long &value);
bool load_number(handle from, Leniency how, double &value);
bool load_number(handle from, Leniency how, bool &value);
object cast_number(long long value);
object cast_number(unsigned long long value);
inline object cast_number(double value) { return float_(value); }
inline object cast_number(bool value) { return bool_(value); }
bool load_value(handle from, Leniency how, std::string &value);
bool load_value(handle from, Leniency how, at::Tensor &value);
bool load_value(handle from, Leniency how, at::Scalar &value);
bool load_value(handle from, Leniency how, at::ScalarType &value);
bool load_value(handle from, Leniency how, at::Device &value);
bool load_value(handle from, Leniency how, at::MemoryFormat &value);
bool load_value(handle from, Leniency how, at::Generator &value);
bool load_items(handle from, std::vector<object> &items);
[[noreturn]] void cannot_cast(handle from, const std::type_info &to);

/* Instances of bound classes. The result's pointer is to the part of type `type`. */
bool load_instance(handle from, const std::type_info &type, std::shared_ptr<void> &instance);
object known_instance(const void *address, const std::type_info &type);
object new_instance(std::shared_ptr<void> instance, const std::type_info &type, handle parent = {});
handle python_type(const std::type_info &type);

template <class T> using plain = std::remove_cv_t<std::remove_reference_t<T>>;

/* `load` takes a Python value, `get` then gives the argument, and `cast` goes the other way. */
template <class T, class = void> struct caster {
    static constexpr bool is_bound_class = true;
    std::shared_ptr<void> instance;
    bool load(handle from, Leniency) { return load_instance(from, typeid(T), instance); }
    T &get() { return *static_cast<T *>(instance.get()); }
    static object cast(T &&value, Ownership) {
        return new_instance(std::make_shared<T>(std::move(value)), typeid(T));
    }
    static object cast(const T &value, Ownership owner) {
        using policy = return_value_policy;
        if (object known = known_instance(&value, typeid(T)))
            return known;
        if (owner.policy == policy::reference || owner.policy == policy::reference_internal)
            return new_instance({std::shared_ptr<void>(), const_cast<T *>(&value)}, typeid(T),
                                owner.policy == policy::reference ? handle() : owner.parent);
        if constexpr (std::is_copy_constructible_v<T>)
            return cast(T(value), owner);
        throw cast_error("a reference to a class that cannot be copied needs return_value_policy::reference");
    }
};

template <class T, class = void> constexpr bool is_bound = false;
template <class T> constexpr bool is_bound<T, std::enable_if_t<caster<T>::is_bound_class>> = true;

template <class T> struct value_caster {
    T value{};
    T &get() { return value; }
};

template <class T> object to_python(T &&value, Ownership owner = {}) {
    if constexpr (std::is_same_v<plain<T>, accessor>)
        return value.get();
    else
        return caster<std::decay_t<T>>::cast(std::forward<T>(value), owner);
}

/* A parameter of type T, from its caster. What the caster owns is moved. */
template <class T> decltype(auto) argument(caster<plain<T>> &from) {
    if constexpr (std::is_lvalue_reference_v<T> || (is_bound<plain<T>> && !std::is_rvalue_reference_v<T>))
        return from.get();
    else
        return std::move(from.get());
}

template <class T> struct caster<T, std::enable_if_t<std::is_arithmetic_v<T>>> : value_caster<T> {
    using Integer = std::conditional_t<std::is_signed_v<T>, long long, unsigned long long>;
    using Wide = std::conditional_t<std::is_same_v<T, bool>, bool,
                                    std::conditional_t<std::is_integral_v<T>, Integer, double>>;
    bool load(handle from, Leniency how) {
        Wide wide;
        return load_number(from, how, wide) &&
               ((this->value = T(wide)) == wide || std::is_floating_point_v<T>);
    }
    static object cast(T value, Ownership) { return cast_number(Wide(value)); }
};

/* A string of one character. */
template <> struct caster<char> : value_caster<char> {
    bool load(handle from, Leniency how) {
        std::string text;
        return load_value(from, how, text) && text.size() == 1 && (value = text[0], true);
    }
    static object cast(char letter, Ownership) { return builtin("chr")(uint8_t(letter)); }
};

template <class T, class... Others> constexpr bool is_among = (std::is_same_v<T, Others> || ...);
template <class T>
constexpr bool is_atens =
    is_among<T, at::Tensor, at::Scalar, at::ScalarType, at::MemoryFormat, at::Generator>;

template <class T> struct caster<T, std::enable_if_t<is_atens<T>>> : value_caster<T> {
    bool load(handle from, Leniency how) { return load_value(from, how, this->value); }
    static object cast(const T &value, Ownership) { return kiln::Value(value); }
};
template <> struct caster<at::Device> {
    at::Device value = at::kCPU;
    at::Device &get() { return value; }
    bool load(handle from, Leniency how) { return load_value(from, how, value); }
    static object cast(at::Device device, Ownership) { return kiln::Value(device); }
};

template <class T> struct caster<T, std::enable_if_t<std::is_enum_v<T> && !is_atens<T>>> : value_caster<T> {
    bool load(handle from, Leniency) {
        return is_instance(from, python_type(typeid(T))) && (this->value = T(from.cast<long long>()), true);
    }
    static object cast(T value, Ownership) { return python_type(typeid(T))(static_cast<long long>(value)); }
};

template <class T>
struct caster<T, std::enable_if_t<is_among<T, std::string, std::string_view, const char *, char *>>>
    : value_caster<T> {
    std::string text;
    bool load(handle from, Leniency how) {
        if (!load_value(from, how, text))
            return false;
        if constexpr (std::is_pointer_v<T>)
            this->value = text.data();
        else
            this->value = text;
        return true;
    }
    static object cast(std::string_view value, Ownership) { return str(std::string(value)); }
    static object cast(const char *value, Ownership) { return value ? object(str(value)) : none(); }
};

template <class T> struct caster<T, std::enable_if_t<std::is_base_of_v<handle, T>>> {
    std::optional<T> value;
    T &get() { return *value; }
    bool load(handle from, Leniency) {
        if constexpr (!std::is_same_v<T, handle>)
            if (!T::check(from))
                return false;
        return value.emplace(object(from)), true;
    }
    static object cast(handle value, Ownership) { return value; }
};

template <class T> struct caster<T, std::enable_if_t<is_among<T, std::nullopt_t, std::nullptr_t>>> {
    static object cast(T, Ownership) { return none(); }
};

/* ---- Pointers ---- */

template <class T> struct caster<T *, std::enable_if_t<std::is_class_v<T>>> : value_caster<T *> {
    using Plain = std::remove_const_t<T>;
    caster<Plain> target;
    bool load(handle from, Leniency how) {
        return from.is_none() || (target.load(from, how) && (this->value = &target.get()));
    }
    static object cast(T *value, Ownership owner) {
        using policy = return_value_policy;
        if (!value)
            return none();
        if (owner.policy == policy::automatic_reference)
            owner.policy = policy::reference;
        if ((owner.policy != policy::automatic && owner.policy != policy::take_ownership) ||
            known_instance(value, typeid(T)))
            return to_python(*value, owner);
        return to_python(std::shared_ptr<Plain>(const_cast<Plain *>(value)));
    }
};

template <class T> struct caster<std::shared_ptr<T>> : value_caster<std::shared_ptr<T>> {
    bool load(handle from, Leniency) {
        std::shared_ptr<void> instance;
        const bool is_loaded = from.is_none() || load_instance(from, typeid(T), instance);
        this->value = std::static_pointer_cast<T>(instance);
        return is_loaded;
    }
    static object cast(const std::shared_ptr<T> &value, Ownership) {
        if constexpr (std::is_polymorphic_v<T>)
            if (value && python_type(typeid(*value)))
                return new_instance({value, const_cast<void *>(dynamic_cast<const void *>(value.get()))},
                                    typeid(*value));
        return value ? new_instance(std::const_pointer_cast<std::remove_const_t<T>>(value), typeid(T))
                     : none();
    }
};

template <class T> struct caster<std::unique_ptr<T>> {
    static object cast(std::unique_ptr<T> &&value, Ownership) {
        return to_python(std::shared_ptr<T>(std::move(value)));
    }
};

/* ---- Containers. Each keeps its items' casters, since an item may point into one. ---- */

template <class T> struct caster<std::optional<T>> : value_caster<std::optional<T>> {
    caster<std::remove_const_t<T>> item;
    bool load(handle from, Leniency how) {
        return from.is_none() || (item.load(from, how) && (this->value.emplace(argument<T>(item)), true));
    }
    static object cast(const std::optional<T> &value, Ownership) {
        return value ? to_python(*value) : none();
    }
};

template <class Items, class T = typename Items::value_type> struct list_caster {
    std::vector<caster<T>> casters;
    std::vector<T> items;
    bool load(handle from, Leniency how) {
        std::vector<object> given;
        if (!load_items(from, given))
            return false;
        casters.resize(given.size());
        items.reserve(given.size());
        for (size_t i = 0; i < given.size(); i++) {
            if (!casters[i].load(given[i], how))
                return false;
            items.push_back(argument<T>(casters[i]));
        }
        return true;
    }
    static object cast(const Items &value, Ownership) {
        const kiln::Value made(kiln::Value::blank_tuple(value.size()));
        size_t index = 0;
        for (const T &item : value)
            made.fill(index++, to_python(item));
        return list(made);
    }
};
template <class T> struct caster<std::vector<T>> : list_caster<std::vector<T>> {
    std::vector<T> &get() { return this->items; }
};
template <class Items> struct range_caster : list_caster<Items> {
    Items value;
    Items &get() { return value = Items(this->items.begin(), this->items.end()); }
};
template <class T> struct caster<std::list<T>> : range_caster<std::list<T>> {};
template <class T> struct caster<c10::List<T>> : range_caster<c10::List<T>> {};
template <class T> struct caster<at::ArrayRef<T>> : list_caster<at::ArrayRef<T>> {
    at::ArrayRef<T> value;
    at::ArrayRef<T> &get() { return value = this->items; }
};
template <class T, size_t N> struct caster<std::array<T, N>> : list_caster<std::array<T, N>> {
    std::array<T, N> value;
    bool load(handle from, Leniency how) {
        return caster::list_caster::load(from, how) && this->items.size() == N;
    }
    std::array<T, N> &get() { return std::copy_n(this->items.begin(), N, value.begin()), value; }
};

template <class Map> struct map_caster : value_caster<Map> {
    caster<std::vector<std::pair<typename Map::key_type, typename Map::mapped_type>>> items;
    bool load(handle from, Leniency how) {
        if (!dict::check(from) || !items.load(list(from.attr("items")()), how))
            return false;
        return this->value.insert(items.get().begin(), items.get().end()), true;
    }
    static object cast(const Map &value, Ownership) {
        const dict made;
        for (const auto &[key, item] : value)
            made[key] = item;
        return made;
    }
};
template <class K, class V> struct caster<std::map<K, V>> : map_caster<std::map<K, V>> {};
template <class K, class V> struct caster<std::unordered_map<K, V>> : map_caster<std::unordered_map<K, V>> {};

/* One caster for each of several types: a function's parameters, or a tuple's items. */
template <size_t I, class T> struct slot : caster<plain<T>> {};
template <class Indices, class... Ts> struct slots;
template <size_t... I, class... Ts> struct slots<std::index_sequence<I...>, Ts...> : slot<I, Ts>... {
    template <class Source> bool load(const Source *from, const Leniency *how) {
        return (static_cast<slot<I, Ts> &>(*this).load(from[I], how[I]) && ...);
    }
    template <class F> decltype(auto) pass_to(F &&function) {
        return function(argument<Ts>(static_cast<slot<I, Ts> &>(*this))...);
    }
};
template <class... Ts> using casters = slots<std::index_sequence_for<Ts...>, Ts...>;

template <class Tuple, class... Ts> struct tuple_caster {
    std::optional<Tuple> value;
    Tuple &get() { return *value; }
    bool load(handle from, Leniency how) {
        std::vector<object> given;
        casters<Ts...> items;
        if (!load_items(from, given) || given.size() != sizeof...(Ts) ||
            !items.load(given.data(), std::vector<Leniency>(given.size(), how).data()))
            return false;
        return items.pass_to([&](auto &&...each) { value.emplace(each...); }), true;
    }
    static object cast(const Tuple &value, Ownership) {
        return std::apply([](const auto &...each) { return tuple({to_python(each)...}, object::stolen()); },
                          value);
    }
};
template <class... Ts> struct caster<std::tuple<Ts...>> : tuple_caster<std::tuple<Ts...>, Ts...> {};
template <class A, class B> struct caster<std::pair<A, B>> : tuple_caster<std::pair<A, B>, A, B> {};

template <class R, class... Ts>
struct caster<std::function<R(Ts...)>> : value_caster<std::function<R(Ts...)>> {
    bool load(handle from, Leniency) {
        if (function::check(from))
            this->value = [target = object(from)](Ts... each) { return target(each...).template cast<R>(); };
        return this->value || from.is_none();
    }
};

template <class T> arg_v as_argument(T &&value) {
    if constexpr (std::is_same_v<plain<T>, arg_v>)
        return value;
    else
        return {arg(), to_python(std::forward<T>(value))};
}

}

template <class T> T handle::cast() const {
    if constexpr (std::is_base_of_v<object, T>) {
        return T(object(*this));
    } else if constexpr (!std::is_void_v<T>) {
        detail::caster<detail::plain<T>> from;
        if (!from.load(*this, detail::CONVERTING))
            detail::cannot_cast(*this, typeid(T));
        return detail::argument<T>(from);
    }
}
template <class Key> accessor handle::operator[](Key &&key) const {
    return {*this, detail::to_python(key), false};
}
template <class Key> bool handle::contains(Key &&key) const {
    return attr("__contains__")(key).template cast<bool>();
}
template <class... Arguments> object handle::operator()(Arguments &&...arguments) const {
    return detail::call(*this, {detail::as_argument(std::forward<Arguments>(arguments))...});
}
template <class T> void accessor::operator=(T &&value) const {
    set(detail::to_python(std::forward<T>(value)));
}
template <class T> arg_v arg::operator=(T &&value) const {
    return {*this, detail::to_python(std::forward<T>(value))};
}
template <class T, std::enable_if_t<std::is_integral_v<T>, int>>
int_::int_(T value) : object(detail::to_python(+value)) {}

template <class T> T cast(const object &value) { return value.cast<T>(); }
template <class T, std::enable_if_t<!std::is_convertible_v<T, object>, int> = 0>
object cast(T &&value, return_value_policy policy = return_value_policy::automatic_reference,
            handle parent = {}) {
    return detail::to_python(std::forward<T>(value), {policy, parent});
}
template <class... Ts> tuple make_tuple(Ts &&...items) {
    return tuple({detail::to_python(std::forward<Ts>(items))...}, object::stolen());
}
template <class T> bool isinstance(const object &value) {
    if constexpr (std::is_base_of_v<object, T>)
        return T::check(value);
    else
        return detail::is_instance(value, detail::python_type(typeid(T)));
}
template <class... Arguments> void print(Arguments &&...arguments) { detail::builtin("print")(arguments...); }

}
