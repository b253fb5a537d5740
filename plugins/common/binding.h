/* Binds an op's parameters and a kernel's constants by name, from one list each.
 *
 *     #define SCALE_PARAMS(P)                                       \
 *         P(TENSOR, x, 0, FLOATS, "...", "The input")               \
 *         P(FLOAT, gain, 0, .doc = "Multiplies it", .fallback = "1")
 *     DEFINE_ARGS(scale_args, SCALE_PARAMS)
 *
 * PARAMS_OF(SCALE_PARAMS) is then the schema's array, and a provider reads scale_args_of(call).gain.
 *
 *     #define SCALE_CONSTANTS(K) K(DTYPE) K(VECTOR)
 *     typedef CONSTANTS_OF(SCALE_CONSTANTS) scale_constants;
 *
 * NAMES_OF(SCALE_CONSTANTS) is then the kernel's `constants`. A launch sets .K_DTYPE and .K_VECTOR, as the
 * kernel spells them, and passes .values. */
#ifndef KILN_COMMON_BINDING_H
#define KILN_COMMON_BINDING_H

#include <kiln/plugin.h>

#include <stdbool.h>

/* `items` is NULL for an omitted list. */
typedef struct tensor_list {
    const kiln_tensor *items;
    uint32_t count;
} tensor_list;

/* For each kind in a list: the schema's kind, the member's type, and its value. A DEVICE_ number is one with
 * dtypes, which may come as a tensor on the GPU, so it stays a kiln_value. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names */
#define BIND_TENSOR(F, name) F(name, KILN_TENSOR, const kiln_tensor *, next->as.tensor)
#define BIND_TENSORS(F, name)                                                                                \
    F(name, KILN_TENSORS, tensor_list, ((tensor_list){next->as.tensor, next->count}))
#define BIND_BOOL(F, name) F(name, KILN_BOOL, bool, next->as.integer != 0)
#define BIND_INT(F, name) F(name, KILN_INT, int64_t, next->as.integer)
#define BIND_FLOAT(F, name) F(name, KILN_FLOAT, double, next->as.real)
#define BIND_STRING(F, name) F(name, KILN_STRING, const char *, next->as.string)
#define BIND_CALLBACK(F, name) F(name, KILN_CALLBACK, const kiln_callback *, next->as.callback)
#define BIND_INTS(F, name) F(name, KILN_INTS, kiln_value, *next)
#define BIND_BYTES(F, name) F(name, KILN_BYTES, kiln_value, *next)
#define BIND_DEVICE_BOOL(F, name) F(name, KILN_BOOL, kiln_value, *next)
#define BIND_DEVICE_INT(F, name) F(name, KILN_INT, kiln_value, *next)
#define BIND_DEVICE_FLOAT(F, name) F(name, KILN_FLOAT, kiln_value, *next)

#define AS_KIND(name, kind, type, value) kind
#define AS_MEMBER(name, kind, type, value) type name;
#define AS_READ(name, kind, type, value) args.name = value, next++;

#define PARAM_ENTRY(kind, name, ...) KILN_PARAM(#name, BIND_##kind(AS_KIND, name), __VA_ARGS__),
#define PARAM_MEMBER(kind, name, ...) BIND_##kind(AS_MEMBER, name)
#define PARAM_READ(kind, name, ...) BIND_##kind(AS_READ, name)
#define PARAM_BYTE(kind, name, ...) char name;

/* The first initializes an array that needs a name. */
#define PARAM_ARRAY(LIST)                                                                                    \
    {                                                                                                        \
        LIST(PARAM_ENTRY) {                                                                                  \
            0                                                                                                \
        }                                                                                                    \
    }
#define PARAMS_OF(LIST) ((const kiln_param[])PARAM_ARRAY(LIST))

#define DEFINE_ARGS(type, LIST)                                                                              \
    typedef struct type {                                                                                    \
        LIST(PARAM_MEMBER)                                                                                   \
    } type;                                                                                                  \
    struct type##_positions {                                                                                \
        LIST(PARAM_BYTE)                                                                                     \
    };                                                                                                       \
    static inline type type##_of(const kiln_call *call) {                                                    \
        const kiln_value *next = call->args;                                                                 \
        type args;                                                                                           \
        LIST(PARAM_READ)                                                                                     \
        return args;                                                                                         \
    }

/* A parameter's position, as a schema's `describe` receives it. */
#define POSITION_OF(type, name) ((int32_t)offsetof(struct type##_positions, name))

#define CONSTANT_NAME(name) #name " "
#define CONSTANT_MEMBER(name) int32_t K_##name;
#define CONSTANT_ONE(name) +1
/* NOLINTEND(bugprone-macro-parentheses) */

#define NAMES_OF(LIST) LIST(CONSTANT_NAME)

#define CONSTANTS_OF(LIST)                                                                                   \
    union {                                                                                                  \
        struct {                                                                                             \
            LIST(CONSTANT_MEMBER)                                                                            \
        };                                                                                                   \
        int32_t values[0 LIST(CONSTANT_ONE)];                                                                \
    }

#endif
