/* Each block's largest |grad|.
 * traverse.cuh has the constants, and says who owns which elements. */
#include "multi_tensor/sums.cuh"

struct max_abs : plain_rule {
    float max_value = 0;

    DEVICE max_abs(const settings &, uint32_t) {}

    DEVICE void operator()(elements &x) {
        max_value = max_of()(max_value, fabsf(x.grad));
    }

    DEVICE void finish(const table_head &head, const chunk &mine) {
        max_value = block_reduce<K_THREADS>(max_value, max_of());
        if (threadIdx.x == 0)
            store_partial(head, mine, 0, max_value);
    }
};

RULE_KERNEL(multi_tensor_max_abs, max_abs)
