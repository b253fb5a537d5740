/* Rotary position embedding: y = x cos + [-x2, x1] sin, where x1 and x2 are the halves of the rotated
 * channels. The backward ops apply its transpose. */
#ifndef KILN_ROPE_H
#define KILN_ROPE_H

#include "common/binding.h"
#include "common/tensors.h"
#include "kiln/divisor.h"
#include "rope/arguments.h"

/* A backward op differs from its forward op only in the names of the first and the last parameter. So the
 * forward op's struct reads both. */

#define TABLE_SHAPE "positions 1 1 rotary"
#define RESULT(P, name, input, shape)                                                                        \
    P(TENSOR, name, KILN_OUT | KILN_IN_PLACE, "=" #input, shape, "The result")

#define SEQUENCE_SHAPE "length batch heads dim"
#define SEQUENCE_PARAMS(P, input, result)                                                                    \
    P(TENSOR, input, 0, FLOATS, SEQUENCE_SHAPE, "Channels past the first `rotary` are copied")               \
    P(TENSOR, freqs, KILN_OPTIONAL, "f32", TABLE_SHAPE, "The angles. Give these, or cos and sin")            \
    P(TENSOR, cos, KILN_OPTIONAL, FLOATS, TABLE_SHAPE, "The angles' cosines")                                \
    P(TENSOR, sin, KILN_OPTIONAL, "=cos", TABLE_SHAPE, "The angles' sines")                                  \
    RESULT(P, result, input, SEQUENCE_SHAPE)
#define SEQUENCE_FORWARD(P) SEQUENCE_PARAMS(P, x, y)
#define SEQUENCE_BACKWARD(P) SEQUENCE_PARAMS(P, dy, dx)
DEFINE_ARGS(sequence_args, SEQUENCE_FORWARD)

#define PACKED_SHAPE "tokens heads dim"
#define PACKED_PARAMS(P, input, result)                                                                      \
    P(TENSOR, input, 0, FLOATS, PACKED_SHAPE, "Sequences, one after another")                                \
    P(TENSOR, cu_seqlens, 0, "i32", "sequences+1",                                                           \
      "Where each sequence starts, then where the last ends. Other tokens are copied")                       \
    P(TENSOR, freqs, 0, "f32", TABLE_SHAPE, "The angles. A position past them gives NaN")                    \
    RESULT(P, result, input, PACKED_SHAPE)
#define PACKED_FORWARD(P) PACKED_PARAMS(P, x, y)
#define PACKED_BACKWARD(P) PACKED_PARAMS(P, dy, dx)
DEFINE_ARGS(packed_args, PACKED_FORWARD)

#define IMAGE_SHAPE "batch height width heads dim"
#define IMAGE_PARAMS(P, input, result)                                                                       \
    P(TENSOR, input, 0, FLOATS, IMAGE_SHAPE, "`dim` is twice `rotary`")                                      \
    P(TENSOR, cos_h, 0, FLOATS, "1 rows 1 rotary", "Cosines for the first half of the channels")             \
    P(TENSOR, sin_h, 0, "=cos_h", "=cos_h", "Sines for the first half")                                      \
    P(TENSOR, cos_w, 0, "=cos_h", "1 columns 1 rotary", "Cosines for the second half")                       \
    P(TENSOR, sin_w, 0, "=cos_h", "=cos_w", "Sines for the second half")                                     \
    RESULT(P, result, input, IMAGE_SHAPE)
#define IMAGE_FORWARD(P) IMAGE_PARAMS(P, x, y)
#define IMAGE_BACKWARD(P) IMAGE_PARAMS(P, dy, dx)
DEFINE_ARGS(image_args, IMAGE_FORWARD)

/* What an op's schema and providers carry as `user`. */
typedef struct rope_form {
    enum { SEQUENCES, PACKED, IMAGE } layout;
    bool backward;
} rope_form;

/* Any op's call, in the terms that all share. */
typedef struct rotation {
    const kiln_tensor *from, *to, *bounds;
    const kiln_tensor *cos[2], *sin[2]; /* by row, then by column. Angles have no `sin` */
    int32_t position_axis;              /* of the tables */
    int32_t first_axis;                 /* x's first axis, among ROPE_AXES */
    int64_t shape[ROPE_AXES], rotary;
    bool backward;
} rotation;

rotation rotation_of(const kiln_call *call);
token_view tokens_of(const rotation *r, const kiln_tensor *tensor);
table_view table_of(const rotation *r, const kiln_tensor *table);

kiln_status cpu_rotate(const kiln_call *call);
kiln_status cuda_rotate(const kiln_call *call);

extern const kiln_tuning rope_tuning[];
extern const kiln_case rope_cases[];
extern const kiln_source rope_sources[];

#endif
