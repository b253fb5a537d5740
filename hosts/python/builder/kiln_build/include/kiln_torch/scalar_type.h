/* Dtypes, and c10::Scalar. */
#pragma once

#include "complex.h"
#include "errors.h"

/* The C++ type, the name, PyTorch's number, and the name in Python. */
#define KILN_SCALAR_TYPES(X)                                                                                 \
    X(uint8_t, Byte, 0, uint8)                                                                               \
    X(int8_t, Char, 1, int8)                                                                                 \
    X(int16_t, Short, 2, int16)                                                                              \
    X(int, Int, 3, int32)                                                                                    \
    X(int64_t, Long, 4, int64)                                                                               \
    X(c10::Half, Half, 5, float16)                                                                           \
    X(float, Float, 6, float32)                                                                              \
    X(double, Double, 7, float64)                                                                            \
    X(c10::complex<c10::Half>, ComplexHalf, 8, complex32)                                                    \
    X(c10::complex<float>, ComplexFloat, 9, complex64)                                                       \
    X(c10::complex<double>, ComplexDouble, 10, complex128)                                                   \
    X(bool, Bool, 11, bool)                                                                                  \
    X(c10::BFloat16, BFloat16, 15, bfloat16)                                                                 \
    X(c10::Float8_e5m2, Float8_e5m2, 23, float8_e5m2)                                                        \
    X(c10::Float8_e4m3fn, Float8_e4m3fn, 24, float8_e4m3fn)                                                  \
    X(uint16_t, UInt16, 27, uint16)                                                                          \
    X(uint32_t, UInt32, 28, uint32)                                                                          \
    X(uint64_t, UInt64, 29, uint64)

namespace c10 {

enum class ScalarType : int8_t {
#define X(T, name, number, python) name = number,
    KILN_SCALAR_TYPES(X)
#undef X
        Undefined = 46
};

/* `long` is int64_t on Linux alone. On Windows it has 32 bits, so reading a tensor as `long` does not
 * compile. */
template <class T> struct CppTypeToScalarType;
namespace impl {
template <ScalarType> struct ScalarTypeToCPPType;
template <ScalarType S> using ScalarTypeToCPPTypeT = typename ScalarTypeToCPPType<S>::type;
}
#define X(T, name, number, python)                                                                           \
    constexpr ScalarType k##name = ScalarType::name;                                                         \
    template <> struct CppTypeToScalarType<T> : std::integral_constant<ScalarType, k##name> {};              \
    template <> struct impl::ScalarTypeToCPPType<k##name> { using type = T; };
KILN_SCALAR_TYPES(X)
#undef X
#ifndef _WIN32
template <> struct CppTypeToScalarType<long long> : CppTypeToScalarType<int64_t> {};
#endif

const char *toString(ScalarType type);
size_t elementSize(ScalarType type);
ScalarType promoteTypes(ScalarType a, ScalarType b);
inline std::ostream &operator<<(std::ostream &to, ScalarType type) { return to << toString(type); }
constexpr bool isIntegralType(ScalarType t, bool with_bool = false) {
    return t <= kLong || (t >= kUInt16 && t <= kUInt64) || (with_bool && t == kBool);
}
constexpr bool isReducedFloatingType(ScalarType t) {
    return t == kHalf || t == kBFloat16 || t == kFloat8_e5m2 || t == kFloat8_e4m3fn;
}
constexpr bool isFloatingType(ScalarType t) {
    return t == kFloat || t == kDouble || isReducedFloatingType(t);
}
constexpr bool isComplexType(ScalarType t) { return t >= kComplexHalf && t <= kComplexDouble; }

class Scalar {
    ScalarType type_;
    int64_t integer_ = 0;
    double real_ = 0, imag_ = 0;

    template <class T> bool overflows() const {
        using limits = std::numeric_limits<T>;
        if (isIntegral(true) &&
            limits::is_integer) { /* an unsigned type takes negative numbers, which wrap */
            const uint64_t size = integer_ < 0 ? -uint64_t(integer_) : integer_;
            return size > uint64_t(limits::max()) + (limits::is_signed && integer_ < 0);
        }
        if (!std::isfinite(real_))
            return std::isnan(real_) ? !limits::has_quiet_NaN : !limits::has_infinity;
        return real_ < double(limits::lowest()) || real_ > double(limits::max()) || imag_ != 0;
    }

  public:
    Scalar() : Scalar(0) {}
    template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
    Scalar(T value) : type_(std::is_same_v<T, bool> ? kBool : kLong), integer_(value), real_(value) {
        TORCH_CHECK(value < 0 || integer_ >= 0, "Kiln's Scalar cannot hold ", value);
    }
    template <class T, std::enable_if_t<std::numeric_limits<T>::has_quiet_NaN, int> = 0>
    Scalar(T value) : type_(kDouble), real_(value) {}
    template <class T>
    Scalar(complex<T> value) : type_(kComplexDouble), real_(value.real()), imag_(value.imag()) {}

    ScalarType type() const { return type_; }
    bool isFloatingPoint() const { return type_ == kDouble; }
    bool isIntegral(bool with_bool = false) const { return isIntegralType(type_, with_bool); }
    bool isComplex() const { return type_ == kComplexDouble; }
    bool isBoolean() const { return type_ == kBool; }

    template <class T> T to() const {
        constexpr ScalarType wanted = CppTypeToScalarType<T>::value;
        if constexpr (isComplexType(wanted)) {
            return T(real_, imag_);
        } else if constexpr (wanted == kBool) {
            return real_ != 0 || imag_ != 0;
        } else {
            TORCH_CHECK(!overflows<T>(), "value cannot be converted to type ", wanted, " without overflow");
            return isIntegral(true) ? T(integer_) : T(real_);
        }
    }
#define X(T, name, number, python)                                                                           \
    template <class U = T> U to##name() const { return to<U>(); }
    KILN_SCALAR_TYPES(X)
#undef X

    Scalar operator-() const;
};
std::ostream &operator<<(std::ostream &to, const Scalar &value);

}

namespace caffe2 {

class TypeMeta {
    ScalarType type_ = ScalarType::Undefined;

  public:
    static TypeMeta fromScalarType(ScalarType type) {
        TypeMeta made;
        made.type_ = type;
        return made;
    }
    TypeMeta &operator=(ScalarType type) { return type_ = type, *this; }
    template <class T> static TypeMeta Make() { return fromScalarType(CppTypeToScalarType<T>::value); }
    template <class T> bool Match() const { return type_ == CppTypeToScalarType<T>::value; }
    ScalarType toScalarType() const { return type_; }
    size_t itemsize() const { return elementSize(type_); }
    std::string_view name() const;

    friend bool operator==(TypeMeta a, TypeMeta b) { return a.type_ == b.type_; }
    friend bool operator==(TypeMeta a, ScalarType b) { return a.type_ == b; }
    friend bool operator==(ScalarType a, TypeMeta b) { return b == a; }
    friend bool operator!=(TypeMeta a, TypeMeta b) { return !(a == b); }
    friend bool operator!=(TypeMeta a, ScalarType b) { return !(a == b); }
    friend bool operator!=(ScalarType a, TypeMeta b) { return !(a == b); }
    friend std::ostream &operator<<(std::ostream &to, TypeMeta type) { return to << type.name(); }
};

}

namespace c10 {
inline ScalarType typeMetaToScalarType(caffe2::TypeMeta type) { return type.toScalarType(); }
inline caffe2::TypeMeta scalarTypeToTypeMeta(ScalarType type) {
    return caffe2::TypeMeta::fromScalarType(type);
}
ScalarType get_default_dtype_as_scalartype();
inline caffe2::TypeMeta get_default_dtype() {
    return scalarTypeToTypeMeta(get_default_dtype_as_scalartype());
}
}

namespace at {

template <class T> struct OpMathType {
    using type = std::conditional_t<sizeof(T) <= 2 && std::is_class_v<T>, float, T>;
};
template <> struct OpMathType<complex<Half>> { using type = complex<float>; };
template <class T> using opmath_type = typename OpMathType<T>::type;
constexpr ScalarType toOpMathType(ScalarType t) {
    return isReducedFloatingType(t) ? kFloat : t == kComplexHalf ? kComplexFloat : t;
}

/* On the CPU, floats are summed in double. */
template <class T, bool IS_CUDA> struct AccumulateType {
    using type =
        std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, int64_t, opmath_type<T>>;
};
template <> struct AccumulateType<float, false> { using type = double; };
template <> struct AccumulateType<complex<float>, false> { using type = complex<double>; };
template <class T, bool IS_CUDA> using acc_type = typename AccumulateType<T, IS_CUDA>::type;
constexpr ScalarType toAccumulateType(ScalarType t, bool is_cuda) {
    if (!is_cuda && (t == kFloat || t == kComplexFloat))
        return t == kFloat ? kDouble : kComplexDouble;
    return isIntegralType(t) ? kLong : toOpMathType(t);
}

}

namespace torch {
using Dtype = ScalarType;
constexpr Dtype kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong,
                kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble, kU8 = kByte, kI8 = kChar,
                kI16 = kShort, kI32 = kInt, kI64 = kLong, kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;
}
