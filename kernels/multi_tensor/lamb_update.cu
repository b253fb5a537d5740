/* result = Adam's update for scale * grad / max(1, grad_norm / max_grad_norm). Where the pass has sums, they
 * are those of param^2 and result^2.
 * traverse.cuh has the constants, and says who owns which elements. */
#include "multi_tensor/averages.cuh"
#include "multi_tensor/sums.cuh"

struct lamb_update : plain_rule {
    static constexpr bool WRITES_PARAM = false;
    adam_moments moments;
    scalar scale;
    squares params, updates;

    DEVICE lamb_update(const settings &options, uint32_t item) : moments(options) {
        const scalar norm = load_number<scalar>(options.grad_norm),
                     limit = load_number<scalar>(options.max_grad_norm);
        scale = load_number<scalar>(options.scale) * (norm > limit ? limit / norm : 1);
        if (options.decays.data)
            moments.late_decay = entry(options.decays, item);
    }

    DEVICE void operator()(elements &x) {
        /* The norm is that of the update as it is stored. */
        x.result = as_stored<RESULT>(moments.add(x, scale * x.grad));
        params.add(x.param);
        updates.add(x.result);
    }

    DEVICE void finish(const table_head &head, const chunk &mine) {
        if (head.sums.ranges) {
            params.finish(head, mine, 0);
            updates.finish(head, mine, 1);
        }
    }
};

RULE_KERNEL(multi_tensor_lamb_update, lamb_update)
