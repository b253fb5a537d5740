/* The two launches that the forward and backward passes share. kernels/delta_rule/chunks.cuh has the
 * formulas. */
#ifndef KILN_DELTA_RULE_CHUNKS_H
#define KILN_DELTA_RULE_CHUNKS_H

#include "launch.h"

/* The first tuning key of both ops. */
enum { TUNED_COLUMNS };
#define COLUMNS_TUNING                                                                                       \
    KILN_TUNING("columns", 0, "0 32 64 128",                                                                 \
                "Value channels in a block of the sweep; 0 chooses by the number of heads")

#define CHUNK_CONSTANTS(K)                                                                                   \
    K(DTYPE)                                                                                                 \
    K(CHUNK)                                                                                                 \
    K(KEYS)                                                                                                  \
    K(ALIGNED)                                                                                               \
    K(TERMS)

#define CHUNK_VALUES(plan)                                                                                   \
    .K_DTYPE = (plan)->in.q.dtype, .K_CHUNK = (plan)->chunk, .K_KEYS = (plan)->keys,                         \
    .K_TERMS = (plan)->terms, .K_ALIGNED = (plan)->is_aligned

typedef struct chunk_plan {
    rule_inputs in;
    int32_t chunk, keys, terms, bytes; /* the last is an element's size */
    int32_t shared_limit;
    bool is_aligned;
    int64_t slots, entries; /* an entry is a slot of one head */
} chunk_plan;

/* No bytes give NULL. */
kiln_status acquire_scratch(const kiln_call *call, int64_t bytes, void **memory);
/* Dense scratch with the shape and dtype of `like`. */
kiln_status acquire_rows(const kiln_call *call, const kiln_tensor *like, token_view *rows);
/* The input itself if its channels are neighbours, and else a copy: each kernel would gather them anew, and
 * the sweep on its serial path. */
kiln_status read_as_rows(const kiln_call *call, const kiln_tensor *input, token_view *rows);
/* The others are the tensors besides q, k and v that move in tiles. */
kiln_status plan_chunks(const kiln_call *call, const rule_args *rule, bool are_others_aligned,
                        chunk_plan *plan);
/* Compiles both kernels at once, and in the backward pass its own two with them. `backward` is else NULL. */
void compile_kernels(const kiln_call *call, const chunk_plan *plan, const kiln_variant *backward);
/* Fills in `arguments`, which then name the records. */
kiln_status launch_prepare(const kiln_call *call, const chunk_plan *plan, bool is_backward,
                           prepare_arguments *arguments);
/* `reverse` is NULL in the forward pass. */
kiln_status launch_sweep(const kiln_call *call, const chunk_plan *plan, const sweep_job *forward,
                         const sweep_job *reverse);

#endif
