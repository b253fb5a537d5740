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
#define COMMUNICATOR_PARAM(P)                                                                                \
    P(CALLBACK, communicator, KILN_OPTIONAL,                                                                 \
      .doc = "For several ranks: gives the kiln_communicator of its `user`")
#define LAYOUT_PARAM(P, name, flags, doc) P(TENSOR, name, KILN_ON_HOST | (flags), "i64", NULL, doc)
#define SPACING_PARAM(P) OPTION(P, BYTES, spacing, "A cell's three sides, as doubles; else ones", NULL)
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
    P(TENSOR, results, KILN_OUT, "f64", NULL, "One for each reduction")                                      \
    COMMUNICATOR_PARAM(P)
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
      "A row for each box of this rank: its corners with the ghosts, first element, and j and k strides")    \
    P(TENSOR, elements, KILN_OUT | KILN_ON_HOST, "i64", "", "Of each component of the data")                 \
    OPTION(P, INTS, nodal, "For each axis, 1 if the values lie on the cells' edges", NULL)                   \
    OPTION(P, INTS, owners, "The rank of each box; else they are dealt out", NULL)                           \
    COMMUNICATOR_PARAM(P)
DEFINE_ARGS(layout_args, LAYOUT_PARAMS)

#define EXCHANGE_PARAMS(P)                                                                                   \
    P(TENSOR, data, KILN_INOUT, NUMBERS, NULL, "A field's: (components, elements)")                          \
    P(TENSOR, layout, KILN_ON_HOST, "i64", "words", "From grid.layout")                                      \
    P(TENSOR, table, KILN_OPTIONAL, "i64", "words", "Its copy on a GPU")                                     \
    COMMUNICATOR_PARAM(P)                                                                                    \
    OPTION(P, BYTES, boundaries, "A kiln_boundary for each component; else walls are left alone", NULL)      \
    SPACING_PARAM(P)                                                                                         \
    P(TENSOR, wall_values, KILN_OPTIONAL, "=data", "=data",                                                  \
      "A field whose ghost cells are added to the walls' values")                                            \
    LAYOUT_PARAM(P, wall_layout, KILN_OPTIONAL, "Its layout")
DEFINE_ARGS(exchange_args, EXCHANGE_PARAMS)

#define COPY_PARAMS(P)                                                                                       \
    P(TENSOR, to, KILN_INOUT, NUMBERS, NULL, "A field's data")                                               \
    LAYOUT_PARAM(P, to_layout, 0, "Its layout")                                                              \
    P(TENSOR, source, 0, "=to", NULL, "The data of a field on the same domain")                              \
    LAYOUT_PARAM(P, source_layout, 0, "Its layout")                                                          \
    COMMUNICATOR_PARAM(P)
DEFINE_ARGS(copy_args, COPY_PARAMS)

/* A field and its layout; or with no layout, an array whose axes are (j, i) or (k, j, i). */
#define OPERAND_PARAMS(P, name, flags, dtypes, doc)                                                          \
    P(TENSOR, name, flags, dtypes, NULL, doc)                                                                \
    LAYOUT_PARAM(P, name##_layout, KILN_OPTIONAL, "Its layout, if it is a field's data")
#define SOLVE_PARAMS(P)                                                                                      \
    OPERAND_PARAMS(P, u, KILN_INOUT | KILN_IN_PLACE, "f32 f64",                                              \
                   "The guess, then the solution: a field, or an array (j, i) or (k, j, i)")                 \
    OPERAND_PARAMS(P, f, 0, "=u", "The right-hand side")                                                     \
    OPERAND_PARAMS(P, alpha, KILN_OPTIONAL, "=u", "In the cells; else ones")                                 \
    OPERAND_PARAMS(P, beta_i, KILN_OPTIONAL, "=u", "On the faces between cells along i; else ones")          \
    OPERAND_PARAMS(P, beta_j, KILN_OPTIONAL, "=u", "The same along j")                                       \
    OPERAND_PARAMS(P, beta_k, KILN_OPTIONAL, "=u", "The same along k")                                       \
    OPERAND_PARAMS(P, wall_values, KILN_OPTIONAL, "=u",                                                      \
                   "Its layer of cells around the domain is added to the walls' values")                     \
    OPTION(P, FLOAT, a, "Multiplies alpha u", "0")                                                           \
    OPTION(P, FLOAT, b, "Multiplies -div(beta grad u)", "1")                                                 \
    SPACING_PARAM(P)                                                                                         \
    OPTION(P, BYTES, boundary, "A kiln_boundary; else u is zero on every wall", NULL)                        \
    OPTION(P, FLOAT, tolerance, "The largest residual to reach, as a share of the first", "0")               \
    OPTION(P, FLOAT, absolute_tolerance, "Or as a number. With neither, it goes as far as rounding allows",  \
           "0")                                                                                              \
    OPTION(P, INT, max_iterations, "After these, it fails", "200")                                           \
    P(TENSOR, report, KILN_OUT | KILN_OPTIONAL | KILN_ON_HOST, "f64", "4",                                   \
      "The iterations, the last and first residuals, and the mean that was removed from f")                  \
    COMMUNICATOR_PARAM(P)
DEFINE_ARGS(solve_args, SOLVE_PARAMS)

#define WRITE_PARAMS(P)                                                                                      \
    P(STRING, folder, 0, NULL, NULL, "The plotfile's")                                                       \
    P(TENSOR, data, 0, "f32 f64", NULL, "A field's")                                                         \
    LAYOUT_PARAM(P, layout, 0, "Its layout")                                                                 \
    P(STRING, names, 0, NULL, NULL, "One for each component, separated by blanks")                           \
    OPTION(P, FLOAT, time, "Of the simulation", "0")                                                         \
    OPTION(P, INT, step, "Its number", "0")                                                                  \
    OPTION(P, BYTES, origin, "The domain's low corner, as three doubles; else zeros", NULL)                  \
    SPACING_PARAM(P)                                                                                         \
    COMMUNICATOR_PARAM(P)
DEFINE_ARGS(write_args, WRITE_PARAMS)

#define READ_PARAMS(P)                                                                                       \
    P(STRING, folder, 0, NULL, NULL, "The plotfile's")                                                       \
    P(TENSOR, data, KILN_INOUT | KILN_OPTIONAL, "f32 f64", NULL,                                             \
      "A field's; else only the headers are read")                                                           \
    LAYOUT_PARAM(P, layout, KILN_OPTIONAL, "Its layout")                                                     \
    OPTION(P, STRING, names, "The components to read, separated by blanks; else all", NULL)                  \
    P(TENSOR, reals, KILN_OUT | KILN_ON_HOST, "f64", "7", "The time, the origin and the spacing")            \
    P(TENSOR, integers, KILN_OUT | KILN_ON_HOST, "i64", "13",                                                \
      "The step, dimensions, components, bytes of an element, nodal axes, and the domain's corners")         \
    COMMUNICATOR_PARAM(P)
DEFINE_ARGS(read_args, READ_PARAMS)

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
