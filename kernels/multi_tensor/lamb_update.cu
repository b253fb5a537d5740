/* result = Adam's update for scale * grad / max(1, grad_norm / max_grad_norm). Where the pass has sums, they
 * are those of param^2 and result^2. */
#include "multi_tensor/averages.cuh"
#include "multi_tensor/sums.cuh"

struct lamb_update : plain_rule {
    static constexpr bool WRITES_PARAM = false;
    adam_moments moments;
    scalar scale;
    squares params, updates;

    DEVICE lamb_update(const settings &options, uint32_t item) : moments(options) {
        const scalar norm = current<scalar>(options.grad_norm),
                     limit = current<scalar>(options.max_grad_norm);
        scale = current<scalar>(options.scale) * (norm > limit ? limit / norm : 1);
        if (options.decays.data)
            moments.late_decay = entry(options.decays, item);
    }

    DEVICE void operator()(elements &one) {
        /* The norm is that of the update as it is stored. */
        one.result = as_stored<RESULT>(moments.add(one, scale * one.grad));
        params.add(one.param);
        updates.add(one.result);
    }

    DEVICE void finish(const table_head &head, const share &ours) {
        if (head.sums.ranges) {
            params.finish(head, ours, 0);
            updates.finish(head, ours, 1);
        }
    }
};

RULE_KERNEL(multi_tensor_lamb_update, lamb_update)
