/* result = grad, bit for bit and in any dtype.
 * traverse.cuh has the constants, and says who owns which elements. */
#include "multi_tensor/traverse.cuh"

struct copy_bits : plain_rule {
    static constexpr bool COPIES_BITS = true;

    DEVICE copy_bits(const settings &, uint32_t) {}
};

RULE_KERNEL(multi_tensor_copy, copy_bits)
