/* What the delta rule's kernels receive. For C and for CUDA. */
#ifndef KILN_DELTA_RULE_ARGUMENTS_H
#define KILN_DELTA_RULE_ARGUMENTS_H

/* In these views `data` is NULL for an omitted tensor, and the other numbers of 64 bits are strides. */
typedef struct token_view {
    void *data;
    int64_t batch, token, head, channel;
    int32_t dtype;
    int32_t is_aligned; /* as a global_tile has it */
} token_view;

typedef struct state_view {
    void *data;
    int64_t sequence, head, key, value;
    int32_t dtype;
} state_view;

typedef struct vector_view {
    const void *data;
    int64_t stride;
    int32_t dtype;
} vector_view;

typedef struct rule_inputs {
    token_view q, k, v, g, beta;
    vector_view a_log, dt_bias, cu_seqlens;
    int32_t length, sequences, key_dim, value_dim;
    divisor heads, group; /* value heads in all, and for each key head */
    divisor chunks;       /* in a sequence, without cu_seqlens */
    float scale, beta_scale;
    int32_t l2norm, beta_sigmoid;
} rule_inputs;

/* Blocks share out a head's value channels in strips of this many. */
enum { STRIP = 32 };

/* The axis along which the recurrent kernel moves states in vectors of four. */
enum { VECTORS_NONE, VECTORS_ALONG_VALUE, VECTORS_ALONG_KEY };

typedef struct recurrent_arguments {
    rule_inputs in;
    token_view gk, gv, out;
    state_view initial, final;
    divisor strips; /* in a head */
} recurrent_arguments;

enum { MAX_CLEARED = 5, CLEAR_THREADS = 256 };

typedef struct clear_arguments {
    token_view tensors[MAX_CLEARED];
    int32_t heads[MAX_CLEARED], channels[MAX_CLEARED];
    vector_view cu_seqlens;
    int32_t length, sequences;
} clear_arguments;

/* What refine.cu is told of a chunk, and what it answers. */
typedef struct chunk_marks {
    int32_t repeats_keys, is_refined;
} chunk_marks;

/* The scratch arrays below have an entry for each (slot, head). slots.cuh defines slots, and chunks.cuh
 * records. */
typedef struct prepare_arguments {
    rule_inputs in;
    void *forward_records;
    void *reverse_records, *token_factors; /* these and `marks` are NULL in the forward pass */
    chunk_marks *marks;
} prepare_arguments;

/* One pass through time. In reverse, `first` and `last` are the gradients of the final and initial states. */
typedef struct sweep_job {
    token_view input, output;
    state_view first, last;
    const void *records;
    void *states; /* the state as the sweep enters each chunk; NULL in the forward pass */
} sweep_job;

/* A block of the sweep has two warps for each strip that it can take. */
enum { MAX_STRIPS = 4, SWEEP_THREADS = 256 };

typedef struct sweep_arguments {
    rule_inputs in;
    sweep_job forward, reverse;
    int32_t strips;        /* in a block */
    divisor column_blocks; /* in a head */
} sweep_arguments;

/* The key channels that a thread of refine.cu keeps. */
enum { LANE_KEYS = 16, MAX_REFINE_THREADS = STRIP * 256 / LANE_KEYS };

typedef struct refine_arguments {
    rule_inputs in;
    token_view dout, dv;
    state_view initial, dfinal;
    chunk_marks *marks;
    float *dg_shares; /* for each entry, each strip and each token */
    int32_t lanes;    /* that share a value channel; a power of two */
} refine_arguments;

/* The key channels that a warp differentiates. */
enum { WARP_KEYS = 32 };

typedef struct gradient_arguments {
    rule_inputs in;
    token_view dout, errors, dq, dk, dv, dg, dbeta;
    const void *token_factors, *states, *dstates;
    const chunk_marks *marks;
    const float *dg_shares;
    float *group_sums;    /* dq and dk so far, for each (slot, key head); NULL if each has one value head */
    float *gate_partials; /* da_log, then ddt_bias, in a row for each slot; NULL if neither is wanted */
    divisor key_heads;
} gradient_arguments;

/* Sizes in bytes that the host must know. The kernels assert that they match their types. */
#define TRIANGLE_BYTES(chunk, bytes) ((chunk) / 16 * ((chunk) / 16 + 1) / 2 * 256 * (bytes))
#define RECORD_BYTES(chunk, bytes, terms) (((terms) + 1) * TRIANGLE_BYTES(chunk, bytes) + 544)
#define PREPARE_SHARED_BYTES(chunk, bytes, keys)                                                             \
    (2 * (chunk) * ((keys) * (bytes) > 160 ? (keys) * (bytes) : 160) + 512)
#define STAGE_BYTES(chunk, bytes, terms, keys)                                                               \
    ((chunk) * (2 * (keys) + MAX_STRIPS * STRIP) * (bytes) + RECORD_BYTES(chunk, bytes, terms))
#define GRADIENT_SHARED_BYTES(chunk, bytes, keys) ((chunk) * (2 * (keys) * (bytes) + 6 * 128) + 512)

#endif
