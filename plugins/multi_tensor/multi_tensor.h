/* Operations over lists of tensors. Each op is one or two passes, which apply a rule to every element. The
 * ops describe their passes once, and cpu.c and cuda.c each run them. */
#ifndef KILN_MULTI_TENSOR_H
#define KILN_MULTI_TENSOR_H

#include "common/binding.h"
#include "common/tensors.h"
#include "multi_tensor/arguments.h"

/* kernels/multi_tensor/ has a file for each, which opens with its formula. */
typedef enum rule {
    COPY_BITS,
    AXPBY,
    SQUARES,
    MAX_ABS,
    SGD,
    ADAM,
    ADAGRAD,
    NOVOGRAD,
    LAMB_UPDATE,
    LAMB_APPLY,
    RULES
} rule;

typedef struct pass {
    rule rule;
    uint32_t count;
    const kiln_tensor *lists[LISTS]; /* NULL where absent */
    settings options;
    int32_t sums;           /* how many the rule keeps */
    finish_arguments norms; /* what to make of them */
} pass;

kiln_status cpu_pass(const kiln_call *call, const pass *work);
kiln_status cuda_pass(const kiln_call *call, const pass *work);

static inline kiln_status run_pass(const kiln_call *call, const pass *work) {
    return call->gpu ? cuda_pass(call, work) : cpu_pass(call, work);
}

void cpu_loss_scale(const loss_scale_arguments *args);
kiln_status cuda_loss_scale(const kiln_call *call, const loss_scale_arguments *args);

enum { TUNE_THREADS, TUNE_LOADS, TUNE_TABLE, TUNE_BLOCKS };
extern const kiln_tuning light_tuning[], norm_tuning[], optimizer_tuning[], normed_optimizer_tuning[];

extern const kiln_case multi_tensor_cases[];
extern const kiln_source multi_tensor_sources[];

#endif
