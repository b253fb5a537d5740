/* The reference: each pair as the definition gives it, in double. */
#include "rope.h"

#include "common/cpu.h"

#include <math.h>

/* One token of a tensor: where it starts, and the strides within it. */
typedef struct token {
    const kiln_tensor *tensor;
    int64_t start, head, channel;
} token;

static token token_of(const rotation *r, const kiln_tensor *tensor, int64_t index) {
    const token_view view = tokens_of(r, tensor);
    token result = {tensor, 0, view.strides[HEAD], view.strides[CHANNEL]};
    for (int32_t axis = COLUMN; axis >= OUTER; axis--) {
        result.start += index % r->shape[axis] * view.strides[axis];
        index /= r->shape[axis];
    }
    return result;
}

static double get(token from, int64_t head, int64_t channel) {
    return kiln_get(from.tensor, from.start + head * from.head + channel * from.channel);
}

static void set(token to, int64_t head, int64_t channel, double value) {
    kiln_set(to.tensor, to.start + head * to.head + channel * to.channel, value);
}

static double entry(const rotation *r, const kiln_tensor *table, int64_t position, int64_t channel) {
    const table_view view = table_of(r, table);
    return position < table->shape[r->position_axis]
               ? kiln_get(table, position * view.position + channel * view.channel)
               : (double)NAN;
}

/* Rotates the channels that table 0 (by row) or 1 (by column) covers. */
static void rotate(const rotation *r, token from, token to, int32_t table, int64_t position) {
    const int64_t half = r->rotary / 2;
    for (int64_t pair = 0; pair < half; pair++) {
        double cosine[2], sine[2];
        for (int32_t side = 0; side < 2; side++) {
            const double value = entry(r, r->cos[table], position, pair + side * half);
            cosine[side] = r->sin[table] ? value : cos(value);
            sine[side] = r->sin[table] ? entry(r, r->sin[table], position, pair + side * half) : sin(value);
        }
        const int64_t channel = table * r->rotary + pair;
        for (int64_t head = 0; head < r->shape[HEAD]; head++) {
            const double x1 = get(from, head, channel), x2 = get(from, head, channel + half);
            set(to, head, channel, x1 * cosine[0] + x2 * (r->backward ? sine[1] : -sine[0]));
            set(to, head, channel + half, x2 * cosine[1] + x1 * (r->backward ? -sine[0] : sine[1]));
        }
    }
}

static int64_t bound(const rotation *r, int64_t index) {
    return (int64_t)get_element(r->bounds, index);
}

kiln_status cpu_rotate(const kiln_call *call) {
    const rotation r = rotation_of(call);
    const int64_t tokens = has_elements(r.to) ? r.shape[OUTER] * r.shape[ROW] * r.shape[COLUMN] : 0;
    int64_t begun = 0; /* how many bounds lie at or before the token */
    for (int64_t index = 0; index < tokens; index++) {
        const token from = token_of(&r, r.from, index), to = token_of(&r, r.to, index);
        int64_t position = index / r.shape[COLUMN] % r.shape[ROW], rotated = 0;
        if (r.bounds) {
            while (begun < r.bounds->shape[0] && bound(&r, begun) <= index)
                begun++;
            position = begun == 0 || begun == r.bounds->shape[0] ? -1 : index - bound(&r, begun - 1);
        }
        for (int32_t table = 0; table < 2 && r.cos[table] && position >= 0; table++, rotated += r.rotary)
            rotate(&r, from, to, table, table ? index % r.shape[COLUMN] : position);
        for (int64_t head = 0; head < r.shape[HEAD]; head++)
            for (int64_t channel = rotated; channel < r.shape[CHANNEL]; channel++)
                set(to, head, channel, get(from, head, channel));
    }
    return KILN_OK;
}
