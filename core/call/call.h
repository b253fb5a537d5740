/* A call in progress: its checks, its choice of provider, and what it holds until it returns. */
#ifndef KILN_CORE_CALL_H
#define KILN_CORE_CALL_H

#include "cuda/context.h"

enum { MAX_SCRATCH = 16, MAX_RESOURCES = 4 };

typedef struct active_call {
    kiln_call call; /* first, so that the provider's pointer leads back here */
    const kiln_op *op;
    context *context; /* NULL on the CPU, and when preparing with no GPU */
    int32_t scratch_count, resource_count;
    void *scratch[MAX_SCRATCH];
    resource *resources[MAX_RESOURCES];
} active_call;

static inline active_call *active(const kiln_call *call) {
    return (active_call *)call;
}

static inline bool is_preparing(const kiln_call *call) {
    return (call->frame->flags & KILN_PREPARE) != 0;
}

/* The version of the driver that will load this call's code, or 0 if unknown. A call that is prepared for an
 * architecture is taken to be for this machine if the driver has started and has such a GPU. */
int32_t call_driver_version(const kiln_call *call);
/* Puts the op's name before the message of a failure. */
kiln_status call_result(const kiln_call *call, kiln_status status);

kiln_status call_op(kiln_op *op, const kiln_value *args, int32_t count, const kiln_frame *frame);
kiln_status call_describe(kiln_op *op, const kiln_value *args, int32_t count, int32_t param, uint32_t item,
                          kiln_layout *layout);

#endif
