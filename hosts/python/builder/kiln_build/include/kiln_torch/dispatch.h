/* The macros that choose a C++ type by a dtype. */
#pragma once

#include "tensor.h"

namespace kiln {
inline at::ScalarType dtype_of(at::ScalarType dtype) { return dtype; }
inline at::ScalarType dtype_of(const at::DeprecatedTypeProperties &type) { return type.scalarType(); }
}

/* clang-format off */
#define AT_DISPATCH_SWITCH(TYPE, NAME, ...) [&] { \
        const at::ScalarType _st = ::kiln::dtype_of(TYPE); \
        switch (_st) { \
            __VA_ARGS__ \
        default: \
            ::kiln::fail<::c10::NotImplementedError>("", '"', NAME, "\" not implemented for '", _st, "'"); \
        } \
    }()
#define AT_PRIVATE_CASE_TYPE_USING_HINT(DTYPE, HINT, ...) \
    case DTYPE: { using HINT [[maybe_unused]] = ::c10::impl::ScalarTypeToCPPTypeT<DTYPE>; return __VA_ARGS__(); }
#define AT_DISPATCH_CASE(DTYPE, ...) AT_PRIVATE_CASE_TYPE_USING_HINT(DTYPE, scalar_t, __VA_ARGS__)
#define AT_DISPATCH_INDEX_TYPES(TYPE, NAME, ...) AT_DISPATCH_SWITCH(TYPE, NAME, \
    AT_PRIVATE_CASE_TYPE_USING_HINT(at::kInt, index_t, __VA_ARGS__) AT_PRIVATE_CASE_TYPE_USING_HINT(at::kLong, index_t, __VA_ARGS__))
#define AT_WRAP(...) __VA_ARGS__
#define AT_EXPAND(...) __VA_ARGS__
#define AT_DISPATCH_V2(TYPE, NAME, BODY, ...) AT_DISPATCH_SWITCH(TYPE, NAME, KILN_CASES_0((BODY), __VA_ARGS__))
/* clang-format on */

#include <generated/dispatch.h>
