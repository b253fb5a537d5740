/* What the kernels of the scan and the update receive, and how the scan divides its shared memory. For C and
 * for CUDA. */
#ifndef KILN_SSM_ARGUMENTS_H
#define KILN_SSM_ARGUMENTS_H

/* ---- The scan ---- */

/* A block holds this many states at a time, and takes any further ones in more passes over each tile. */
enum { MAX_BLOCK_STATES = 16 };

/* How a tensor moves: in aligned vectors along time, or element by element along time or along its rows.
 * OMITTED stands for no tensor. */
enum { OMITTED, VECTORS, ALONG_TIME, ALONG_ROWS };

/* Rows of steps. The rows are channels, or in B and C one group's states. Where several channels share a row
 * of delta, `sharer` steps from one of them to the next. */
typedef struct rows_view {
    void *data;
    int64_t batch, group, row, step, sharer;
} rows_view;

/* States, or a tensor with fewer axes. Its dtype is read at run time. */
typedef struct state_view {
    void *data;
    int64_t sequence, channel, chunk, state;
    int32_t dtype;
} state_view;

typedef struct scan_arguments {
    rows_view u, delta, z, B, C, out, y;
    rows_view dout, du, ddelta, dz;
    state_view A, D, bias, checkpoints, initial_state, last_state, dlast_state, dinitial_state;
    state_view cu_seqlens;
    /* Scratch of (sequences, segments, dim, states), or without the states. */
    float *segment_states, *segment_dt; /* from ssm_summarize */
    float *carries;                     /* between tiles, of states that a block cannot hold */
    float *dA_partials, *dD_partials, *dbias_partials;
    float *dB_partials, *dC_partials; /* (group_blocks, batch, groups, states, length) */
    divisor delta_sharers, groups, group_blocks, segments;
    int32_t batch, dim, length, states, delta_dim, sequences, chunks, group_channels;
} scan_arguments;

/* Bytes between the rows of a tile in shared memory. 16 follow each 128, so that lanes, which read runs of
 * steps, hit different banks; and the count of 16s is odd, so that rows do. */
#define TILE_PITCH(steps, bytes) (((((steps) * (bytes)) + ((steps) * (bytes)-1) / 128 * 16) / 16 | 1) * 16)

/* Whether B and C are staged as floats. If every lane of a warp reads other steps, shared memory's bandwidth
 * is scarcer than the instructions that widen them at each use. */
#define WIDENS_WEIGHTS(lanes) ((lanes) < 32)

/* A table has a row for each channel: a float for each state, and a spare one. The odd pitch, in floats,
 * puts rows in different banks. */
#define TABLE_PITCH(states) (((states) + 1) | 1)
#define TABLE_BYTES(channels, states) (((channels)*TABLE_PITCH(states) + 3) / 4 * 16)

/* Bytes of the backward kernel's running sums of dA, dD and dbias. */
#define RUNNING_SUMS_BYTES(threads, states) ((((threads) + 1) * ((states) + 2) + 3) / 4 * 16)

/* Bytes between the rows in which the backward kernel's threads exchange dB and dC. */
#define EXCHANGE_PITCH(steps, lanes) (8 * (steps) + 4 * (lanes))

/* ---- The update ---- */

enum { UPDATE_THREADS = 128 };

typedef struct update_view {
    void *data;
    int64_t batch, head, channel, state; /* in B and C, `head` steps through the groups */
} update_view;

typedef struct update_arguments {
    update_view state, x, dt, A, B, C, D, z, bias, out, indices;
    divisor head_warps, heads, group_heads;
    int64_t pool;
    uint32_t warps;
    int32_t width, states;
} update_arguments;

#endif
