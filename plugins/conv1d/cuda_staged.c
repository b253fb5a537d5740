/* Launches the kernels that go through shared memory; kernels/conv1d/short_rows.cuh and mixed_layout.cuh say
 * how they divide the work. */
#include "launch.h"

#define SHORT_ROWS_CONSTANTS(K) TAP_CONSTANTS(K) K(DFINAL)
typedef CONSTANTS_OF(SHORT_ROWS_CONSTANTS) short_rows_constants;

#define MIXED_LAYOUT_CONSTANTS(K)                                                                            \
    TAP_CONSTANTS(K) K(DFINAL)                                                                               \
    K(CHANNELS)                                                                                              \
    K(SPAN)                                                                                                  \
    K(STEPS)                                                                                                 \
    K(X_ACCESS)                                                                                              \
    K(DOUT_ACCESS)                                                                                           \
    K(DX_ACCESS)                                                                                             \
    K(MIN_BLOCKS)
typedef CONSTANTS_OF(MIXED_LAYOUT_CONSTANTS) mixed_layout_constants;

static const kiln_kernel short_rows_forward = CONV1D_KERNEL("short_rows_forward", TAP_CONSTANTS);
static const kiln_kernel short_rows_backward = CONV1D_KERNEL("short_rows_backward", SHORT_ROWS_CONSTANTS);
static const kiln_kernel mixed_layout_backward =
    CONV1D_KERNEL("mixed_layout_backward", MIXED_LAYOUT_CONSTANTS);

/* With fewer steps to a part, the partial sums would be over 5% of a 16-bit x, at width 4. */
enum { MIN_PART_STEPS = 200 };

/* Blocks that keep a multiprocessor busy. */
enum { BUSY_BLOCKS = 4 };

static int32_t whole_vector(const conv_job *job) {
    return (int32_t)(16 / kiln_dtype_bytes(job->x->dtype));
}

/* How many of its channels' `pieces` a backward block takes, where a piece is a row group or a tile of
 * `steps` steps and `depth` vectors to a thread. A small input gets fewer, to keep the GPU busy. */
static int64_t rounds_for(const conv_job *job, int64_t pieces, int64_t column_blocks, int64_t steps,
                          int32_t depth) {
    const int64_t wanted = max64(job->call->tuning[STAGED_VECTORS] / depth, divide_up(MIN_PART_STEPS, steps));
    const int64_t filling =
        divide_up(pieces * column_blocks, (int64_t)job->call->gpu->multiprocessors * BUSY_BLOCKS);
    return max64(min64(wanted, filling), divide_up(pieces, MAX_PARTS));
}

/* ---- Short rows ---- */

static int32_t group_channels(const conv_job *job, const operands *conv) {
    return (int32_t)min64(SHORT_ROW_DEPTH * THREADS * whole_vector(job) / power_of_two_from(conv->length),
                          THREADS);
}

static bool has_aligned_groups(const operands *conv, const view *tensor, int32_t vector) {
    return tensor->step == 1 && tensor->channel == conv->length && tensor->row % vector == 0 &&
           (uintptr_t)tensor->data % 16 == 0;
}

/* Rows of a warp's worth of vectors, or more, lose little at their ends. */
bool suits_short_rows(const conv_job *job, const operands *conv) {
    const int32_t vector = whole_vector(job);
    return conv->length % vector && conv->length < WARP * vector && conv->dim >= group_channels(job, conv) &&
           (int64_t)conv->dim * conv->length % vector == 0 && has_aligned_groups(conv, &conv->x, vector) &&
           has_aligned_groups(conv, &conv->out, vector) &&
           (!job->dout || has_aligned_groups(conv, &conv->dout, vector));
}

kiln_status launch_short_rows(const conv_job *job, const operands *conv, tap_partials *sums) {
    const int32_t channels = group_channels(job, conv), segments = THREADS / channels;
    const int32_t steps = (int32_t)round_up(divide_up(conv->length, segments), sums ? STEP_GROUP : 1);
    const int64_t column_blocks = divide_up(conv->dim, channels);
    const int64_t rounds =
        sums ? rounds_for(job, conv->batch, column_blocks, conv->length, SHORT_ROW_DEPTH) : 1;
    const int64_t parts = divide_up(conv->batch, rounds);
    if (sums)
        KILN_TRY(acquire_partials(job, parts, sums));
    const short_rows_arguments args = {*conv, sums ? sums->values : NULL, divisor_of(column_blocks), steps,
                                       (int32_t)rounds};
    const short_rows_constants constants = {TAP_VALUES(job), .K_DFINAL = job->dfinal_states != NULL};
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {parts * column_blocks}, {channels, segments});
    return kiln_launch_with(job->call, sums ? &short_rows_backward : &short_rows_forward, constants.values,
                            &shape, &args);
}

/* ---- Mixed layouts ---- */

enum { TILE_DEPTH = 4, TILE_SHARED_BYTES = 28 << 10, MIN_TILED_STEPS = 16 };

static int32_t tile_span(const conv_job *job, int32_t channels) {
    return TILE_DEPTH * THREADS * whole_vector(job) / channels;
}

/* The span also holds the steps before and after a tile. What remains is cut to whole sectors. */
static int64_t tile_steps(const conv_job *job, int32_t channels) {
    const int64_t past = width_of(job) - 1, sector = 2 * whole_vector(job);
    return (tile_span(job, channels) - round_up(past, whole_vector(job)) - past) / sector * sector;
}

/* A tile has few channels and many steps. Neighbouring blocks read the next channels at the same time, but
 * the next steps are read much later, so it is their runs that must be long. Short rows get a wider tile. */
static int32_t tile_channels(const conv_job *job, const operands *conv) {
    const bool is_short = conv->length <= tile_steps(job, 2 * WARP) && has_many_rows(job->x);
    return is_short && conv->dim >= 2 * WARP ? 2 * WARP : WARP;
}

/* As mixed_layout.cuh takes it. 0 for a tensor that lies along neither axis. The length chooses the piece
 * along the steps, and so just four variants: whole vectors, pairs, single elements, and those in the wider
 * tile. */
static int32_t access_of(const conv_job *job, const operands *conv, const kiln_tensor *tensor,
                         const view *seen) {
    const int32_t axis = seen->step == 1 ? 2 : 1, whole = whole_vector(job);
    const int32_t piece =
        vector_along(tensor, axis, (int32_t)lowest_bit((uint64_t)(tensor->shape[axis] | whole)));
    if (axis == 1)
        return kiln_stride(tensor, axis) == 1 ? -piece : 0;
    return tile_channels(job, conv) > WARP ? 1 : piece == whole ? whole : (int32_t)min64(piece, 2);
}

bool suits_mixed_layout(const conv_job *job, const operands *conv) {
    const bool along_steps = conv->x.step == 1;
    return ((conv->dout.step == 1) != along_steps || (conv->out.step == 1) != along_steps) &&
           (conv->length >= MIN_TILED_STEPS || !has_many_rows(job->x)) && conv->dim >= WARP &&
           access_of(job, conv, job->x, &conv->x) && access_of(job, conv, job->dout, &conv->dout) &&
           access_of(job, conv, job->out, &conv->out);
}

kiln_status launch_mixed_layout(const conv_job *job, const operands *conv, tap_partials *sums) {
    const int32_t channels = tile_channels(job, conv);
    const int64_t steps = tile_steps(job, channels);
    const int64_t row_tiles = divide_up(conv->length, steps), column_blocks = divide_up(conv->dim, channels);
    const int64_t rounds = rounds_for(job, conv->batch * row_tiles, column_blocks, steps, TILE_DEPTH);
    const int64_t parts = divide_up(conv->batch * row_tiles, rounds);
    KILN_TRY(acquire_partials(job, parts, sums));
    const mixed_layout_arguments args = {*conv, sums->values, divisor_of(column_blocks),
                                         divisor_of(row_tiles), (int32_t)rounds};
    /* Where shared memory holds fewer blocks, each may as well have more registers. */
    const int64_t blocks =
        clamped(job->call->gpu->shared_per_multiprocessor / TILE_SHARED_BYTES, 1, BUSY_BLOCKS);
    const mixed_layout_constants constants = {TAP_VALUES(job),
                                              .K_DFINAL = job->dfinal_states != NULL,
                                              .K_CHANNELS = channels,
                                              .K_SPAN = tile_span(job, channels),
                                              .K_STEPS = (int32_t)steps,
                                              .K_X_ACCESS = access_of(job, conv, job->x, &conv->x),
                                              .K_DOUT_ACCESS = access_of(job, conv, job->dout, &conv->dout),
                                              .K_DX_ACCESS = access_of(job, conv, job->out, &conv->out),
                                              .K_MIN_BLOCKS = (int32_t)blocks};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {parts * column_blocks}, {channels, THREADS / channels});
    return kiln_launch_with(job->call, &mixed_layout_backward, constants.values, &shape, &args);
}
