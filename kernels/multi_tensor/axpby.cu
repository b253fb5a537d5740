/* result = scale * grad + other_scale * param, or without a second list, scale * grad.
 * traverse.cuh has the constants, and says who owns which elements. */
#include "multi_tensor/traverse.cuh"

struct axpby : plain_rule {
    static constexpr bool WRITES_PARAM = false;
    scalar a, b;
    bool grads_finite = true, params_finite = true;

    DEVICE axpby(const settings &options, uint32_t)
        : a(load_number<scalar>(options.scale)),
          b(HAS<PARAM> ? load_number<scalar>(options.other_scale) : 0) {}

    DEVICE void operator()(elements &x) {
        grads_finite &= is_finite(x.grad);
        params_finite &= is_finite(x.param);
        x.result = HAS<PARAM> ? a * x.grad + b * x.param : a * x.grad;
    }

    DEVICE void finish(const table_head &head, const chunk &) {
        const settings &options = head.options;
        if (options.overflow &&
            ((options.checks_grad && !grads_finite) || (options.checks_param && !params_finite)))
            *options.overflow = 1;
    }
};

RULE_KERNEL(multi_tensor_axpby, axpby)
