/* Rotary position embedding: y = x cos + [-x2, x1] sin, where x1 and x2 are the halves of the rotated
 * channels. The backward ops apply its transpose. */
#ifndef KILN_ROPE_H
#define KILN_ROPE_H

#include "common/tensors.h"
#include "kiln/divisor.h"
#include "rope/arguments.h"

/* Positions in the schemas. The result is the last parameter. */
enum { X };
enum { FREQS = X + 1, COS, SIN, SEQUENCE_Y };
enum { CU_SEQLENS = X + 1, PACKED_FREQS, PACKED_Y };
enum { COS_H = X + 1, SIN_H, COS_W, SIN_W, IMAGE_Y };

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
