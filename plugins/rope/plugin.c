#include "rope.h"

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
    const sequence_args args = sequence_args_of(call);
    if (args.freqs ? args.cos || args.sin : !args.cos || !args.sin)
        return kiln_fail(call, KILN_INVALID, "give either freqs, or both cos and sin");
    return check_rotation(call);
}

static const rope_form forms[][2] = {{{SEQUENCES, false}, {SEQUENCES, true}},
                                     {{PACKED, false}, {PACKED, true}},
                                     {{IMAGE, false}, {IMAGE, true}}};
#define FORM(layout, backward) ((void *)&forms[layout][backward])

static const kiln_schema ops[] = {
    KILN_SCHEMA("rope.forward", "Rotary position embedding", PARAMS_OF(SEQUENCE_FORWARD), check_sequences,
                .user = FORM(SEQUENCES, 0)),
    KILN_SCHEMA("rope.backward", "The gradient of rope.forward", PARAMS_OF(SEQUENCE_BACKWARD),
                check_sequences, .user = FORM(SEQUENCES, 1)),
    KILN_SCHEMA("rope.forward_packed", "Rotary embedding whose positions restart with each sequence",
                PARAMS_OF(PACKED_FORWARD), check_rotation, .user = FORM(PACKED, 0)),
    KILN_SCHEMA("rope.backward_packed", "The gradient of rope.forward_packed", PARAMS_OF(PACKED_BACKWARD),
                check_rotation, .user = FORM(PACKED, 1)),
    KILN_SCHEMA("rope.forward_2d", "Rotary embedding of an image, by row and by column",
                PARAMS_OF(IMAGE_FORWARD), check_rotation, .user = FORM(IMAGE, 0)),
    KILN_SCHEMA("rope.backward_2d", "The gradient of rope.forward_2d", PARAMS_OF(IMAGE_BACKWARD),
                check_rotation, .user = FORM(IMAGE, 1)),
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
