#include "rope.h"

#define TABLE "positions 1 1 rotary"
#define RESULT(name, from, shape)                                                                            \
    KILN_PARAM(name, KILN_TENSOR, KILN_OUT | KILN_IN_PLACE, "=" from, shape, "The result"), {                \
        0                                                                                                    \
    }

#define SEQUENCE_SHAPE "length batch heads dim"
#define SEQUENCE_PARAMS(from, to)                                                                            \
    KILN_PARAM(from, KILN_TENSOR, 0, FLOATS, SEQUENCE_SHAPE, "Channels past the first `rotary` are copied"), \
        KILN_PARAM("freqs", KILN_TENSOR, KILN_OPTIONAL, "f32", TABLE,                                        \
                   "The angles. Give these, or cos and sin"),                                                \
        KILN_PARAM("cos", KILN_TENSOR, KILN_OPTIONAL, FLOATS, TABLE, "The angles' cosines"),                 \
        KILN_PARAM("sin", KILN_TENSOR, KILN_OPTIONAL, "=cos", TABLE, "The angles' sines"),                   \
        RESULT(to, from, SEQUENCE_SHAPE)

#define PACKED_SHAPE "tokens heads dim"
#define PACKED_PARAMS(from, to)                                                                              \
    KILN_PARAM(from, KILN_TENSOR, 0, FLOATS, PACKED_SHAPE, "Sequences, one after another"),                  \
        KILN_PARAM("cu_seqlens", KILN_TENSOR, 0, "i32", "sequences+1",                                       \
                   "Where each sequence starts, then where the last ends. Other tokens are copied"),         \
        KILN_PARAM("freqs", KILN_TENSOR, 0, "f32", TABLE, "The angles. A position past them gives NaN"),     \
        RESULT(to, from, PACKED_SHAPE)

#define IMAGE_SHAPE "batch height width heads dim"
#define IMAGE_PARAMS(from, to)                                                                               \
    KILN_PARAM(from, KILN_TENSOR, 0, FLOATS, IMAGE_SHAPE, "`dim` is twice `rotary`"),                        \
        KILN_PARAM("cos_h", KILN_TENSOR, 0, FLOATS, "1 rows 1 rotary",                                       \
                   "Cosines for the first half of the channels"),                                            \
        KILN_PARAM("sin_h", KILN_TENSOR, 0, "=cos_h", "=cos_h", "Sines for the first half"),                 \
        KILN_PARAM("cos_w", KILN_TENSOR, 0, "=cos_h", "1 columns 1 rotary", "Cosines for the second half"),  \
        KILN_PARAM("sin_w", KILN_TENSOR, 0, "=cos_h", "=cos_w", "Sines for the second half"),                \
        RESULT(to, from, IMAGE_SHAPE)

static const kiln_param forward_params[] = {SEQUENCE_PARAMS("x", "y")};
static const kiln_param backward_params[] = {SEQUENCE_PARAMS("dy", "dx")};
static const kiln_param forward_packed_params[] = {PACKED_PARAMS("x", "y")};
static const kiln_param backward_packed_params[] = {PACKED_PARAMS("dy", "dx")};
static const kiln_param forward_2d_params[] = {IMAGE_PARAMS("x", "y")};
static const kiln_param backward_2d_params[] = {IMAGE_PARAMS("dy", "dx")};

static kiln_status check_positions(const kiln_call *call, const rotation *r, int32_t axis) {
    const int64_t positions = r->cos[axis - ROW]->shape[r->position_axis];
    if (positions < r->shape[axis])
        return kiln_fail(call, KILN_INVALID,
                         "the tables for axis %d hold %" PRId64 " positions, but the input has %" PRId64,
                         axis - r->first_axis, positions, r->shape[axis]);
    return KILN_OK;
}

static kiln_status check_rotation(const kiln_call *call) {
    const rotation r = rotation_of(call);
    const int64_t dim = r.shape[CHANNEL], limit = 2000000000;
    if (r.rotary % 2)
        return kiln_fail(call, KILN_INVALID, "the tables have %" PRId64 " channels, but rotate them in pairs",
                         r.rotary);
    if (r.cos[1] ? dim != 2 * r.rotary : dim < r.rotary)
        return kiln_fail(call, KILN_INVALID,
                         "the tables have %" PRId64 " channels, but must have %s the input's %" PRId64,
                         r.rotary, r.cos[1] ? "half of" : "at most", dim);
    if (!r.bounds)
        KILN_TRY(check_positions(call, &r, ROW));
    if (r.cos[1])
        KILN_TRY(check_positions(call, &r, COLUMN));
    /* The kernel counts in 32 bits. Offsets have 64. */
    if (r.shape[OUTER] * r.shape[ROW] * r.shape[COLUMN] > limit || r.shape[HEAD] * dim > limit / 2 ||
        (r.bounds && r.bounds->shape[0] > limit))
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "the input may have at most 2,000,000,000 tokens or sequences, and 1,000,000,000 "
                         "elements in a token");
    return KILN_OK;
}

static kiln_status check_sequences(const kiln_call *call) {
    const bool has_cos = tensor_at(call, COS) != NULL, has_sin = tensor_at(call, SIN) != NULL;
    if (tensor_at(call, FREQS) ? has_cos || has_sin : !has_cos || !has_sin)
        return kiln_fail(call, KILN_INVALID, "give either freqs, or both cos and sin");
    return check_rotation(call);
}

static const rope_form forms[][2] = {{{SEQUENCES, false}, {SEQUENCES, true}},
                                     {{PACKED, false}, {PACKED, true}},
                                     {{IMAGE, false}, {IMAGE, true}}};
#define FORM(layout, backward) ((void *)&forms[layout][backward])

static const kiln_schema ops[] = {
    KILN_SCHEMA("rope.forward", "Rotary position embedding", forward_params, check_sequences,
                .user = FORM(SEQUENCES, 0)),
    KILN_SCHEMA("rope.backward", "The gradient of rope.forward", backward_params, check_sequences,
                .user = FORM(SEQUENCES, 1)),
    KILN_SCHEMA("rope.forward_packed", "Rotary embedding whose positions restart with each sequence",
                forward_packed_params, check_rotation, .user = FORM(PACKED, 0)),
    KILN_SCHEMA("rope.backward_packed", "The gradient of rope.forward_packed", backward_packed_params,
                check_rotation, .user = FORM(PACKED, 1)),
    KILN_SCHEMA("rope.forward_2d", "Rotary embedding of an image, by row and by column", forward_2d_params,
                check_rotation, .user = FORM(IMAGE, 0)),
    KILN_SCHEMA("rope.backward_2d", "The gradient of rope.forward_2d", backward_2d_params, check_rotation,
                .user = FORM(IMAGE, 1)),
    {0}};

#define PROVIDERS(op, layout, backward)                                                                      \
    KILN_PROVIDER(op, "rope.cpu", KILN_CPU, cpu_rotate, .user = FORM(layout, backward)),                     \
        KILN_PROVIDER(op, "rope.cuda", KILN_CUDA, cuda_rotate, rope_tuning, .user = FORM(layout, backward))

static const kiln_provider providers[] = {PROVIDERS("rope.forward", SEQUENCES, 0),
                                          PROVIDERS("rope.backward", SEQUENCES, 1),
                                          PROVIDERS("rope.forward_packed", PACKED, 0),
                                          PROVIDERS("rope.backward_packed", PACKED, 1),
                                          PROVIDERS("rope.forward_2d", IMAGE, 0),
                                          PROVIDERS("rope.backward_2d", IMAGE, 1),
                                          {0}};

const kiln_plugin *kiln_plugin_entry(const kiln_host *host) {
    static const kiln_plugin plugin = KILN_PLUGIN("rope", ops, providers, rope_cases);
    (void)host;
    return &plugin;
}
