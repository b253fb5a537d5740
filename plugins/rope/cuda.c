#include "rope.h"

enum { HEADS, THREADS };

const kiln_tuning rope_tuning[] = {
    KILN_TUNING("heads", 1, "1 2 4", "Heads that a thread rotates with one reading of the tables"),
    KILN_TUNING("threads", 128, "128 256", "Threads in a block"),
    {0}};

#define ROTATE_CONSTANTS(K)                                                                                  \
    K(DTYPE)                                                                                                 \
    K(TABLE)                                                                                                 \
    K(VECTOR)                                                                                                \
    K(HEADS)                                                                                                 \
    K(THREADS)                                                                                               \
    K(ANGLES)                                                                                                \
    K(PACKED)                                                                                                \
    K(IMAGE)
typedef CONSTANTS_OF(ROTATE_CONSTANTS) rotate_constants;

static const kiln_kernel kernel =
    KILN_KERNEL("rope_rotate", "rope/rotate.cu", rope_sources, NAMES_OF(ROTATE_CONSTANTS));

static int32_t vector_for(const rotation *r) {
    const kiln_tensor *tensors[] = {r->from, r->to, r->cos[0], r->sin[0], r->cos[1], r->sin[1]};
    const int64_t sizes = 16 / kiln_dtype_bytes(r->from->dtype) | r->rotary / 2 | r->shape[CHANNEL];
    int32_t vector = (int32_t)lowest_bit((uint64_t)sizes);
    for (int32_t i = 0; i < 6; i++)
        if (tensors[i])
            vector = vector_along(tensors[i], tensors[i]->ndim - 1, vector);
    return vector;
}

kiln_status cuda_rotate(const kiln_call *call) {
    const rotation r = rotation_of(call);
    if (kiln_elements(r.from) == 0)
        return KILN_OK;
    const int32_t vector = vector_for(&r), threads = call->tuning[THREADS];
    /* Narrow vectors take more heads, to keep enough bytes in flight. */
    const int32_t heads = vector * kiln_dtype_bytes(r.from->dtype) < 16 ? 4 : call->tuning[HEADS];
    const int64_t slots = divide_up(r.shape[CHANNEL], 2 * vector), groups = divide_up(r.shape[HEAD], heads);
    rope_arguments arguments = {.from = tokens_of(&r, r.from),
                                .to = tokens_of(&r, r.to),
                                .cos = {table_of(&r, r.cos[0]), table_of(&r, r.cos[1])},
                                .sin = {table_of(&r, r.sin[0]), table_of(&r, r.sin[1])},
                                .bounds = data_or_null(r.bounds),
                                .bounds_stride = stride_or_zero(r.bounds, 0),
                                .slots = divisor_of(slots),
                                .groups = divisor_of(groups),
                                .columns = divisor_of(r.shape[COLUMN]),
                                .rows = divisor_of(r.shape[ROW]),
                                .heads = (int32_t)r.shape[HEAD],
                                .dim = (int32_t)r.shape[CHANNEL],
                                .half = (int32_t)(r.rotary / 2),
                                .sequences = r.bounds ? (int32_t)r.bounds->shape[0] - 1 : 0,
                                .positions = (int32_t)min64(r.cos[0]->shape[r.position_axis], INT32_MAX),
                                .backward = r.backward};
    const rotate_constants constants = {.K_DTYPE = (int32_t)r.from->dtype,
                                        .K_TABLE = (int32_t)r.cos[0]->dtype,
                                        .K_VECTOR = vector,
                                        .K_HEADS = heads,
                                        .K_THREADS = threads,
                                        .K_ANGLES = r.sin[0] == NULL,
                                        .K_PACKED = r.bounds != NULL,
                                        .K_IMAGE = r.cos[1] != NULL};

    /* One launch numbers its threads in 31 bits. */
    const int64_t tokens = r.shape[OUTER] * r.shape[ROW] * r.shape[COLUMN],
                  max_tokens = INT32_MAX / (slots * groups);
    for (int64_t first = 0; first < tokens; first += max_tokens) {
        arguments.first_token = (uint32_t)first;
        arguments.threads = (uint32_t)(min64(tokens - first, max_tokens) * slots * groups);
        const kiln_launch shape =
            KILN_LAUNCH(KILN_LAUNCH_EARLY, {divide_up(arguments.threads, threads)}, {threads});
        KILN_TRY(kiln_launch_with(call, &kernel, constants.values, &shape, &arguments));
    }
    return KILN_OK;
}
