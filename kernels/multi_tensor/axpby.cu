/* result = scale * grad + other_scale * param, or without a second list, scale * grad. */
#include "multi_tensor/traverse.cuh"

struct axpby : plain_rule {
    static constexpr bool WRITES_PARAM = false;
    scalar a, b;
    bool grads_finite = true, params_finite = true;

    DEVICE axpby(const settings &options, uint32_t)
        : a(current<scalar>(options.scale)), b(HAS<PARAM> ? current<scalar>(options.other_scale) : 0) {}

    DEVICE void operator()(elements &one) {
        grads_finite &= is_finite(one.grad);
        params_finite &= is_finite(one.param);
        one.result = HAS<PARAM> ? a * one.grad + b * one.param : a * one.grad;
    }

    DEVICE void finish(const table_head &head, const share &) {
        const settings &options = head.options;
        if (options.overflow &&
            ((options.checks_grad && !grads_finite) || (options.checks_param && !params_finite)))
            *options.overflow = 1;
    }
};

RULE_KERNEL(multi_tensor_axpby, axpby)
