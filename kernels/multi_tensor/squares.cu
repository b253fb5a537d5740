/* Each block's sum of grad^2; result = scale * grad.
 * traverse.cuh has the constants, and says who owns which elements. */
#include "multi_tensor/sums.cuh"

struct sum_squares : plain_rule {
    scalar scale;
    squares sum;

    DEVICE sum_squares(const settings &options, uint32_t)
        : scale(HAS<RESULT> ? load_number<scalar>(options.scale) : 0) {}

    DEVICE void operator()(elements &x) {
        sum.add(x.grad);
        x.result = scale * x.grad;
    }

    DEVICE void finish(const table_head &head, const chunk &mine) {
        sum.finish(head, mine, 0);
    }
};

RULE_KERNEL(multi_tensor_squares, sum_squares)
