/* c10::ArrayRef and its kin. */
#pragma once

#include "errors.h"

namespace c10 {

template <class T> class ArrayRef {
    const T *data_ = nullptr;
    size_t size_ = 0;

  public:
    using value_type = T;
    using iterator = const T *;
    using const_iterator = const T *;

    constexpr ArrayRef() = default;
    constexpr ArrayRef(const T &item) : data_(&item), size_(1) {}
    constexpr ArrayRef(const T *data, size_t size) : data_(data), size_(size) {}
    constexpr ArrayRef(const T *begin, const T *end) : data_(begin), size_(end - begin) {}
    constexpr ArrayRef(const std::initializer_list<T> &items) : data_(items.begin()), size_(items.size()) {}
    template <size_t N> constexpr ArrayRef(const T (&items)[N]) : data_(items), size_(N) {}
    template <class Items, class Pointer = decltype(std::declval<const Items &>().data()),
              std::enable_if_t<std::is_same_v<Pointer, const T *>, int> = 0>
    constexpr ArrayRef(const Items &items) : data_(items.data()), size_(items.size()) {}

    constexpr const T *data() const { return data_; }
    constexpr size_t size() const { return size_; }
    constexpr bool empty() const { return !size_; }
    constexpr const T *begin() const { return data_; }
    constexpr const T *end() const { return data_ + size_; }
    constexpr const T *cbegin() const { return begin(); }
    constexpr const T *cend() const { return end(); }
    constexpr auto rbegin() const { return std::make_reverse_iterator(end()); }
    constexpr auto rend() const { return std::make_reverse_iterator(begin()); }
    constexpr const T &operator[](size_t index) const { return data_[index]; }
    const T &at(size_t index) const {
        TORCH_CHECK(index < size_, "ArrayRef: invalid index Index = ", index, "; Length = ", size_);
        return data_[index];
    }
    const T &front() const { return at(0); }
    const T &back() const { return at(size_ - 1); }
    ArrayRef slice(size_t start) const { return slice(start, size_ - start); }
    ArrayRef slice(size_t start, size_t count) const {
        TORCH_CHECK(start <= size_ && count <= size_ - start, "ArrayRef: invalid slice, N = ", start,
                    "; M = ", count);
        return {data_ + start, count};
    }
    std::vector<T> vec() const { return std::vector<T>(begin(), end()); }
    bool equals(ArrayRef other) const { return std::equal(begin(), end(), other.begin(), other.end()); }

    friend bool operator==(ArrayRef a, ArrayRef b) { return a.equals(b); }
    friend bool operator!=(ArrayRef a, ArrayRef b) { return !a.equals(b); }
    friend std::ostream &operator<<(std::ostream &to, ArrayRef items) {
        to << "[";
        for (size_t i = 0; i < items.size(); i++)
            to << (i ? ", " : "") << items[i];
        return to << "]";
    }
};

/* Empty braces give an absent list here, as they do in PyTorch. */
template <class T> struct OptionalArrayRef : std::optional<ArrayRef<T>> {
    using Base = std::optional<ArrayRef<T>>;
    OptionalArrayRef() = default;
    OptionalArrayRef(std::nullopt_t) {}
    OptionalArrayRef(const Base &items) : Base(items) {}
    OptionalArrayRef(const T &item) : Base(ArrayRef<T>(item)) {}
    OptionalArrayRef(const std::initializer_list<T> &items) : Base(ArrayRef<T>(items)) {}
    template <class Items, class = decltype(std::declval<const Items &>().data())>
    OptionalArrayRef(const Items &items) : Base(ArrayRef<T>(items)) {}
};

using IntArrayRef = ArrayRef<int64_t>;
using IntList = IntArrayRef;
using OptionalIntArrayRef = OptionalArrayRef<int64_t>;
using SymInt = int64_t;
using SymIntArrayRef = IntArrayRef;
template <class T, unsigned N = 0> using SmallVector = std::vector<T>;
using DimVector = std::vector<int64_t>;

template <class T> struct List : std::vector<T> {
    using std::vector<T>::vector;
    explicit List(ArrayRef<T> items) : std::vector<T>(items.vec()) {}
    T get(size_t index) const { return this->at(index); }
    std::vector<T> vec() const { return *this; }
};

template <class T> struct integer_range {
    struct iterator {
        T value;
        constexpr T operator*() const { return value; }
        constexpr void operator++() { ++value; }
        constexpr bool operator!=(iterator end) const { return value < end.value; }
    } first, last;
    constexpr iterator begin() const { return first; }
    constexpr iterator end() const { return last; }
};
template <class T> constexpr integer_range<T> irange(T end) { return {{0}, {end}}; }
template <class S, class T> constexpr integer_range<T> irange(S begin, T end) { return {{T(begin)}, {end}}; }

template <class Iterator> int64_t multiply_integers(Iterator begin, Iterator end) {
    return std::accumulate(begin, end, int64_t(1), std::multiplies<>());
}
template <class Items> int64_t multiply_integers(const Items &items) {
    return multiply_integers(items.begin(), items.end());
}

}
