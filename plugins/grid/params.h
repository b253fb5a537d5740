/* The parameters of the grid ops. */
#ifndef KILN_GRID_PARAMS_H
#define KILN_GRID_PARAMS_H

#include "common/binding.h"

#define NUMBERS "f32 f64 i32 i64"
#define OPTION(P, kind, name, doc, fallback) P(kind, name, KILN_OPTIONAL, NULL, NULL, doc, NULL, fallback)
#define SHARED_PARAMS(P)                                                                                     \
    OPTION(P, STRING, shared, "Constants, types, functions and globals for the body", NULL)                  \
    OPTION(P, STRING, shared_file, "Where that text is from", NULL)                                          \
    OPTION(P, INT, shared_line, "Its first line there", "1")
#define CORNER_PARAMS(P, box)                                                                                \
    P(INTS, lo, 0, NULL, NULL, "The first cell of " box ": i, and perhaps j and k")                          \
    P(INTS, hi, 0, NULL, NULL, "Its last cell")

#define LOOP_PARAMS(P)                                                                                       \
    OPTION(P, STRING, name, "For messages. With no body, one of: triad, stencil, statistics", "unnamed")     \
    OPTION(P, STRING, captures, "Such as \"out real y, in real x, value real a\"", NULL)                     \
    OPTION(P, STRING, body, "Statements to run for the cell (i, j, k)", NULL)                                \
    OPTION(P, STRING, file, "Where the body is from", NULL)                                                  \
    OPTION(P, INT, line, "Its first line there", "1")                                                        \
    SHARED_PARAMS(P)                                                                                         \
    P(CALLBACK, function, KILN_OPTIONAL, .doc = "The body for the CPU: a kiln_host_loop")                    \
    CORNER_PARAMS(P, "the region")                                                                           \
    P(TENSOR, over, KILN_OPTIONAL | KILN_ON_HOST, "i64", "words",                                            \
      "A layout: visit each of its boxes, as far as it lies in the region")                                  \
    P(TENSOR, over_table, KILN_OPTIONAL, "i64", "words", "Its copy on a GPU")                                \
    OPTION(P, INT, ghosts, "Layers of ghost cells to visit with each of those boxes", "0")                   \
    P(TENSORS, inputs, KILN_OPTIONAL, NUMBERS, NULL,                                                         \
      "The `in` arrays: a view's last axes of (component, k, j, i), or a field's data")                      \
    P(TENSORS, outputs, KILN_OPTIONAL | KILN_INOUT | KILN_IN_PLACE, NUMBERS, NULL,                           \
      "The `out` and `inout` arrays")                                                                        \
    OPTION(P, INTS, corners, "The first (i, j, k) of each input, then of each output; else zeros", NULL)     \
    P(TENSORS, layouts, KILN_OPTIONAL | KILN_ON_HOST, "i64", NULL,                                           \
      "For each of the same, a field's layout, or for a view an empty tensor")                               \
    P(TENSORS, tables, KILN_OPTIONAL, "i64", "=layouts", "Their copies on a GPU")                            \
    OPTION(P, BYTES, reals, "The floating values, as doubles", NULL)                                         \
    OPTION(P, INTS, integers, "The integer values", NULL)
/* Reads the calls of grid.reduce too. */
DEFINE_ARGS(loop_args, LOOP_PARAMS)

#define REDUCE_PARAMS(P)                                                                                     \
    LOOP_PARAMS(P)                                                                                           \
    P(TENSOR, results, KILN_OUT, "f64", NULL, "One for each reduction")
DEFINE_ARGS(reduce_args, REDUCE_PARAMS)

#define LAYOUT_PARAMS(P)                                                                                     \
    P(INTS, boxes, 0, NULL, NULL, "The first and the last (i, j, k) of each")                                \
    CORNER_PARAMS(P, "the domain")                                                                           \
    OPTION(P, INTS, periodic, "For each axis, 1 if it wraps around", NULL)                                   \
    OPTION(P, INT, dimensions, "The axes that have ghost cells", "3")                                        \
    OPTION(P, INT, ghosts, "Layers of them around each box", "0")                                            \
    OPTION(P, STRING, dtype, "The field's: one of " NUMBERS, "f64")                                          \
    OPTION(P, INT, components, "The field's", "1")                                                           \
    P(TENSOR, layout, KILN_OUT | KILN_ON_HOST, "i64", NULL, "Opaque, and for this release alone")            \
    P(TENSOR, parts, KILN_OUT | KILN_ON_HOST, "i64", NULL,                                                   \
      "A row for each box: its corners with the ghost cells, first element, and strides along j and k")      \
    P(TENSOR, elements, KILN_OUT | KILN_ON_HOST, "i64", "", "Of each component of the data")
DEFINE_ARGS(layout_args, LAYOUT_PARAMS)

#define EXCHANGE_PARAMS(P)                                                                                   \
    P(TENSOR, data, KILN_INOUT, NUMBERS, NULL, "A field's: (components, elements)")                          \
    P(TENSOR, layout, KILN_ON_HOST, "i64", "words", "From grid.layout")                                      \
    P(TENSOR, table, KILN_OPTIONAL, "i64", "words", "Its copy on a GPU")
DEFINE_ARGS(exchange_args, EXCHANGE_PARAMS)

#define GLOBAL_PARAMS(P, value_flags, variable_flags)                                                        \
    P(STRING, name, 0, NULL, NULL, "As KILN_GLOBAL has it")                                                  \
    SHARED_PARAMS(P)                                                                                         \
    P(TENSOR, value, KILN_OPTIONAL | (value_flags), NULL, NULL,                                              \
      "As many bytes as the global has. Give this, or host_value")                                           \
    P(TENSOR, host_value, KILN_OPTIONAL | KILN_ON_HOST | (value_flags), NULL, NULL,                          \
      "The same in host memory")                                                                             \
    P(TENSOR, variable, KILN_OPTIONAL | KILN_ON_HOST | (variable_flags), "u8", "bytes",                      \
      "The global that host functions use, for the CPU")
#define SET_PARAMS(P) GLOBAL_PARAMS(P, 0, KILN_INOUT | KILN_IN_PLACE)
#define GET_PARAMS(P) GLOBAL_PARAMS(P, KILN_INOUT | KILN_IN_PLACE, 0)
/* Reads the calls of both. */
DEFINE_ARGS(global_args, SET_PARAMS)

#endif
