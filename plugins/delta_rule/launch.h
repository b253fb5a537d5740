/* What the CUDA providers share. */
#ifndef KILN_DELTA_RULE_LAUNCH_H
#define KILN_DELTA_RULE_LAUNCH_H

#include "delta_rule.h"

#include "common/gpu.h"
#include "kiln/divisor.h"

#include "delta_rule/arguments.h"

#define RULE_KERNEL(name, constants)                                                                         \
    KILN_KERNEL("delta_rule_" name, "delta_rule/" name ".cu", delta_rule_sources, constants)

token_view token_view_of(const kiln_tensor *tensor);
state_view state_view_of(const rule_args *rule, const kiln_tensor *state);
rule_inputs inputs_of(const rule_args *rule);

/* Zeroes the tokens that cu_seqlens leaves out, in up to MAX_CLEARED tensors, of which any may be NULL. */
kiln_status clear_unused_tokens(const kiln_call *call, const rule_args *rule,
                                const kiln_tensor *const *tensors, int32_t count);
/* The recurrent kernel, for a call of delta_rule.forward or delta_rule.recurrent. */
kiln_status launch_recurrent(const kiln_call *call, const kiln_tensor *gk, const kiln_tensor *gv);

#endif
