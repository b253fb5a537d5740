/* pybind11's references to Python objects. */
#pragma once

#include "errors.h"

typedef struct _object PyObject;

namespace pybind11 {

using ssize_t = std::ptrdiff_t;
using size_t = std::size_t;
class object;
class accessor;
class iterator;

class handle {
  protected:
    PyObject *pointer_ = nullptr;

  public:
    handle() = default;
    handle(PyObject *pointer) : pointer_(pointer) {}
    PyObject *ptr() const { return pointer_; }
    explicit operator bool() const { return pointer_; }
    const handle &inc_ref() const;
    const handle &dec_ref() const;
    bool is(handle other) const { return pointer_ == other.pointer_; }
    bool is_none() const;
    accessor attr(const char *name) const;
    accessor doc() const;
    template <class Key> accessor operator[](Key &&key) const;
    template <class Key> bool contains(Key &&key) const;
    template <class... Arguments> object operator()(Arguments &&...arguments) const;
    template <class T> T cast() const;
    iterator begin() const;
    iterator end() const;
};

class object : public handle {
  public:
    struct stolen {};
    object() = default;
    object(handle borrowed) : handle(borrowed) { inc_ref(); }
    object(handle owned, stolen) : handle(owned) {}
    object(const object &other) : handle(other) { inc_ref(); }
    object(object &&other) noexcept : handle(other.release()) {}
    ~object() { dec_ref(); }
    object &operator=(object other) {
        std::swap(pointer_, other.pointer_);
        return *this;
    }
    handle release() { return std::exchange(pointer_, nullptr); }
    static bool check(handle) { return true; }
};

/* An attribute or an item. It is read when it is used, so it can also be assigned to. */
class accessor {
    object owner_, key_;
    bool is_attribute_;
    void set(handle value) const;

  public:
    accessor(object owner, object key, bool is_attribute)
        : owner_(std::move(owner)), key_(std::move(key)), is_attribute_(is_attribute) {}
    accessor(const accessor &) = default;
    object get() const;
    template <class T, std::enable_if_t<std::is_base_of_v<object, T>, int> = 0> operator T() const {
        return T(get());
    }
    void operator=(const accessor &value) const { set(value.get()); }
    template <class T> void operator=(T &&value) const;
    template <class T> T cast() const { return get().cast<T>(); }
    template <class... Arguments> object operator()(Arguments &&...arguments) const {
        return get()(std::forward<Arguments>(arguments)...);
    }
    template <class Key> accessor operator[](Key &&key) const { return get()[std::forward<Key>(key)]; }
    accessor attr(const char *name) const { return get().attr(name); }
    bool is_none() const { return get().is_none(); }
    iterator begin() const;
    iterator end() const;
};

class iterator {
    object source_, current_;

  public:
    iterator() = default;
    explicit iterator(handle iterable);
    iterator &operator++();
    handle operator*() const { return current_; }
    bool operator!=(const iterator &other) const { return !current_.is(other.current_); }
};

/* A Python exception on its way through C++. ATen's arrive so too, which is why it is a c10::Error. */
class error_already_set : public c10::Error {
    object exception_;
    explicit error_already_set(object exception);

  public:
    error_already_set();
    void restore() const;
};
KILN_EXCEPTION(value_error, c10::Error, "ValueError");
KILN_EXCEPTION(type_error, c10::Error, "TypeError");
KILN_EXCEPTION(index_error, c10::Error, "IndexError");
KILN_EXCEPTION(key_error, c10::Error, "KeyError");
KILN_EXCEPTION(stop_iteration, c10::Error, "StopIteration");
KILN_EXCEPTION(cast_error, c10::Error, "RuntimeError");

struct arg_v;
struct arg {
    const char *name;
    bool converts = true;
    constexpr explicit arg(const char *keyword = nullptr) : name(keyword) {}
    template <class T> arg_v operator=(T &&value) const;
    arg &noconvert(bool refuses = true) { return converts = !refuses, *this; }
    arg &none(bool = true) { return *this; }
};
struct arg_v : arg {
    object value;
};
namespace literals {
constexpr arg operator""_a(const char *name, size_t) { return arg(name); }
}

namespace detail {
/* One of Python's built-in names, and a function of kiln.extension._bridge. */
object builtin(const char *name);
object bridge(const char *name);
bool is_instance(handle value, handle type);
object call(handle function, std::initializer_list<arg_v> arguments);
object convert(const char *type, handle value);
}

size_t len(const object &value);
bool hasattr(const object &owner, const char *name);
inline object getattr(handle owner, const char *name) { return owner.attr(name); }
inline object getattr(handle owner, const char *name, handle otherwise) {
    return hasattr(owner, name) ? getattr(owner, name) : object(otherwise);
}
template <class T> T reinterpret_borrow(handle value) { return T(object(value)); }
template <class T> T reinterpret_steal(handle value) { return T(object(value, object::stolen())); }

/* Made from another object, each converts it as its Python type would. */
#define KILN_PYTHON_TYPE(Name, in_python)                                                                    \
    Name(const object &other) : object(detail::convert(in_python, other)) {}                                 \
    explicit Name(handle other) : Name(object(other)) {}                                                     \
    static bool check(handle value) { return detail::is_instance(value, detail::builtin(in_python)); }

struct none : object {
    none();
    none(const object &other) : object(other) {}
    static bool check(handle value) { return value.is_none(); }
};
struct bool_ : object {
    KILN_PYTHON_TYPE(bool_, "bool")
    bool_(bool value = false);
    operator bool() const;
};
struct int_ : object {
    KILN_PYTHON_TYPE(int_, "int")
    template <class T = int, std::enable_if_t<std::is_integral_v<T>, int> = 0> int_(T value = 0);
    template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0> operator T() const {
        return cast<T>();
    }
};
struct float_ : object {
    KILN_PYTHON_TYPE(float_, "float")
    float_(double value = 0);
    operator double() const;
};
struct str : object {
    KILN_PYTHON_TYPE(str, "str")
    str(const std::string &text);
    str(const char *text = "") : str(std::string(text)) {}
    operator std::string() const;
};
struct bytes : object {
    KILN_PYTHON_TYPE(bytes, "bytes")
    bytes(const char *data, size_t size);
    bytes(const std::string &data = "") : bytes(data.data(), data.size()) {}
    operator std::string() const;
};
struct tuple : object {
    KILN_PYTHON_TYPE(tuple, "tuple")
    explicit tuple(std::initializer_list<object> items, stolen);
    tuple() : tuple({}, stolen()) {}
    size_t size() const { return len(*this); }
};
struct list : object {
    KILN_PYTHON_TYPE(list, "list")
    explicit list(size_t size = 0);
    size_t size() const { return len(*this); }
    bool empty() const { return !size(); }
    template <class T> void append(T &&item) const { attr("append")(std::forward<T>(item)); }
};
struct dict : object {
    KILN_PYTHON_TYPE(dict, "dict")
    template <class... Items, std::enable_if_t<(std::is_same_v<Items, arg_v> && ...), int> = 0>
    dict(const Items &...items) : object(detail::call(detail::builtin("dict"), {items...})) {}
    size_t size() const { return len(*this); }
    bool empty() const { return !size(); }

    struct item_iterator : iterator {
        std::pair<handle, handle> operator*() const;
    };
    item_iterator begin() const { return {iterator(attr("items")())}; }
    item_iterator end() const { return {}; }
};
struct function : object {
    function() = default;
    function(const object &other) : object(other) {}
    static bool check(handle value) { return hasattr(value, "__call__"); }
};
#undef KILN_PYTHON_TYPE

/* Tensors are Python's here, so the GIL stays held. PyTorch's ops and Kiln's compiler still release it. */
struct gil_scoped_release {};
struct gil_scoped_acquire {};

}
