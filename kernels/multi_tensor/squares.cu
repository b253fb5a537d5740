/* Each block's sum of grad^2; result = scale * grad. */
#include "multi_tensor/sums.cuh"

struct sum_squares : plain_rule {
    scalar scale;
    squares sum;

    DEVICE sum_squares(const settings &options, uint32_t)
        : scale(HAS<RESULT> ? current<scalar>(options.scale) : 0) {}

    DEVICE void operator()(elements &one) {
        sum.add(one.grad);
        one.result = scale * one.grad;
    }

    DEVICE void finish(const table_head &head, const share &ours) {
        sum.finish(head, ours, 0);
    }
};

RULE_KERNEL(multi_tensor_squares, sum_squares)
