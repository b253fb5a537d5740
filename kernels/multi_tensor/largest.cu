/* Each block's largest |grad|. */
#include "multi_tensor/sums.cuh"

struct find_largest : plain_rule {
    float largest = 0;

    DEVICE find_largest(const settings &, uint32_t) {}

    DEVICE void operator()(elements &one) {
        largest = max_of()(largest, fabsf(one.grad));
    }

    DEVICE void finish(const table_head &head, const share &ours) {
        largest = block_reduce<K_THREADS>(largest, max_of());
        if (threadIdx.x == 0)
            publish(head, ours, 0, largest);
    }
};

RULE_KERNEL(multi_tensor_largest, find_largest)
