/* The reference: each row as the definition gives it, in double. */
#include "softmax.h"

#include "common/cpu.h"

#include <math.h>

static line line_of(const kiln_tensor *scores, const kiln_tensor *tensor, int64_t row) {
    line result = {tensor, 0, score_stride(tensor, KEYS)};
    for (int32_t axis = QUERIES; axis >= 0; axis--) {
        result.start += row % score_size(scores, axis) * score_stride(tensor, axis);
        row /= score_size(scores, axis);
    }
    return result;
}

static int64_t visible_keys(const kiln_tensor *scores, bool is_causal, int64_t row) {
    const int64_t queries = score_size(scores, QUERIES), keys = score_size(scores, KEYS);
    return is_causal ? keys - (queries - 1 - row % queries) : keys;
}

static double score(line x, line mask, double scale, int64_t key) {
    return get_along(mask, key) != 0 ? -(double)INFINITY : scale * get_along(x, key);
}

static double weight_of(double score, double top) {
    return score == -(double)INFINITY ? 0 : exp(score - top);
}

kiln_status cpu_forward(const kiln_call *call) {
    const forward_args args = forward_args_of(call);
    const int64_t rows = score_rows(args.x), keys = score_size(args.x, KEYS);
    for (int64_t row = 0; keys && row < rows; row++) {
        const line x = line_of(args.x, args.x, row), mask = line_of(args.x, args.mask, row),
                   y = line_of(args.x, args.y, row);
        const int64_t visible = visible_keys(args.x, args.causal, row);
        double top = -(double)INFINITY, sum = 0;
        for (int64_t key = 0; key < visible; key++)
            top = fmax(top, score(x, mask, args.scale, key));
        for (int64_t key = 0; key < visible; key++)
            sum += weight_of(score(x, mask, args.scale, key), top);
        for (int64_t key = 0; key < keys; key++)
            set_along(y, key,
                      key < visible && sum != 0 ? weight_of(score(x, mask, args.scale, key), top) / sum : 0);
    }
    return KILN_OK;
}

kiln_status cpu_backward(const kiln_call *call) {
    const backward_args args = backward_args_of(call);
    const int64_t rows = score_rows(args.dy), keys = score_size(args.dy, KEYS);
    for (int64_t row = 0; keys && row < rows; row++) {
        const line dy = line_of(args.dy, args.dy, row), y = line_of(args.dy, args.y, row),
                   dx = line_of(args.dy, args.dx, row);
        const int64_t visible = visible_keys(args.dy, args.causal, row);
        double sum = 0;
        for (int64_t key = 0; key < visible; key++)
            sum += get_along(dy, key) * get_along(y, key);
        for (int64_t key = 0; key < keys; key++)
            set_along(dx, key,
                      key < visible ? args.scale * get_along(y, key) * (get_along(dy, key) - sum) : 0);
    }
    return KILN_OK;
}
