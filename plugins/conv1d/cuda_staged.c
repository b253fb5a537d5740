/* Launches the kernels that go through shared memory; kernels/conv1d/slabs.cuh and tiles.cuh say how they
 * divide the work. */
#include "launch.h"

static const kiln_kernel slabs_forward_kernel = CONV1D_KERNEL("slabs_forward", TAP_NAMES);
static const kiln_kernel slabs_backward_kernel = CONV1D_KERNEL("slabs_backward", TAP_NAMES " DFINAL STEPS");
static const kiln_kernel tiles_backward_kernel = CONV1D_KERNEL(
    "tiles_backward", TAP_NAMES " DFINAL CHANNELS SPAN STEPS X_MOVES DOUT_MOVES DX_MOVES BLOCKS");

/* With fewer steps to a part, the partial sums would be over 5% of a 16-bit x, at width 4. */
enum { FEWEST_PART_STEPS = 200 };

/* Blocks that keep a multiprocessor busy. */
enum { BUSY_BLOCKS = 4 };

static int32_t whole_vector(const kiln_call *call) {
    return (int32_t)(16 / kiln_dtype_bytes(tensor_at(call, X)->dtype));
}

/* How many of its channels' `pieces` a backward block takes, where a piece is a slab or a tile of `steps`
 * steps and `depth` vectors to a thread. A small input gets fewer, to keep the card busy. */
static int64_t rounds_for(const kiln_call *call, int64_t pieces, int64_t column_blocks, int64_t steps,
                          int32_t depth) {
    const int64_t wanted = max64(call->tuning[STAGED_VECTORS] / depth, divide_up(FEWEST_PART_STEPS, steps));
    const int64_t filling =
        divide_up(pieces * column_blocks, (int64_t)call->gpu->multiprocessors * BUSY_BLOCKS);
    return max64(min64(wanted, filling), divide_up(pieces, MAX_PARTS));
}

/* ---- Slabs ---- */

static int32_t slab_channels(const kiln_call *call, const operands *of) {
    return (int32_t)min64(SLAB_DEPTH * THREADS * whole_vector(call) / power_of_two_from(of->length), THREADS);
}

static bool is_made_of_slabs(const operands *of, const view *tensor, int32_t vector) {
    return tensor->step == 1 && tensor->channel == of->length && tensor->row % vector == 0 &&
           (uintptr_t)tensor->data % 16 == 0;
}

/* Rows of a warp's worth of vectors, or more, lose little at their ends. */
bool suits_slabs(const kiln_call *call, const operands *of, bool is_backward) {
    const int32_t vector = whole_vector(call);
    return of->length % vector && of->length < WARP * vector && of->dim >= slab_channels(call, of) &&
           (int64_t)of->dim * of->length % vector == 0 && is_made_of_slabs(of, &of->x, vector) &&
           is_made_of_slabs(of, &of->out, vector) &&
           (!is_backward || is_made_of_slabs(of, &of->dout, vector));
}

kiln_status launch_slabs(const kiln_call *call, const operands *of, partial_sums *sums) {
    const int32_t channels = slab_channels(call, of), stretches = THREADS / channels;
    /* Backward, each length of stretch is a variant. */
    const int32_t steps = (int32_t)round_up(divide_up(of->length, stretches), sums ? 2 : 1);
    const int64_t column_blocks = divide_up(of->dim, channels);
    const int64_t rounds = sums ? rounds_for(call, of->batch, column_blocks, of->length, SLAB_DEPTH) : 1;
    const int64_t parts = divide_up(of->batch, rounds);
    if (sums)
        KILN_TRY(take_partials(call, of, parts, sums));
    const slabs_args args = {*of, sums ? sums->values : NULL, divisor_of(column_blocks), steps,
                             (int32_t)rounds};
    const int32_t constants[] = {TAP_VALUES(call), sums && tensor_at(call, DFINAL_STATES), steps};
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {parts * column_blocks}, {channels, stretches});
    return kiln_launch_with(call, sums ? &slabs_backward_kernel : &slabs_forward_kernel, constants, &shape,
                            &args);
}

/* ---- Tiles ---- */

enum { TILE_DEPTH = 4, TILE_SHARED_BYTES = 28 << 10, SHORTEST_SPAN = 32, FEWEST_TILED_STEPS = 16 };

/* Few channels and many steps. Neighbouring blocks read the next channels at the same time, but the next
 * steps are read much later, so it is their runs that must be long. */
static int32_t tile_span(const kiln_call *call, const operands *of) {
    const int32_t longest = TILE_DEPTH * THREADS * whole_vector(call) / WARP;
    return (int32_t)power_of_two_from(clamped(of->length + 2 * MAX_WIDTH, SHORTEST_SPAN, longest));
}

static int32_t tile_channels(const kiln_call *call, const operands *of) {
    return TILE_DEPTH * THREADS * whole_vector(call) / tile_span(call, of);
}

/* As tiles.cuh takes it. 0 for a tensor that lies along neither axis. */
static int32_t moves_of(const kiln_call *call, int32_t param) {
    const kiln_tensor *tensor = tensor_at(call, param);
    const int32_t axis = kiln_stride(tensor, 2) == 1 ? 2 : 1;
    const int32_t piece =
        vector_along(tensor, axis, (int32_t)lowest_bit((uint64_t)(tensor->shape[axis] | whole_vector(call))));
    return kiln_stride(tensor, axis) != 1 ? 0 : axis == 2 ? piece : -piece;
}

bool suits_tiles(const kiln_call *call, const operands *of) {
    const bool along_steps = of->x.step == 1;
    return ((of->dout.step == 1) != along_steps || (of->out.step == 1) != along_steps) &&
           of->length >= FEWEST_TILED_STEPS && of->dim >= tile_channels(call, of) && moves_of(call, X) &&
           moves_of(call, DOUT) && moves_of(call, DX);
}

/* The span also holds the steps before and after a tile. What remains is evened out over the row, in whole
 * vectors or, in a long span, whole sectors. */
static int64_t tile_steps(const kiln_call *call, const operands *of, int32_t span) {
    const int64_t past = width_of(call) - 1, unit = max64(span / 8, 8);
    const int64_t room = (span - round_up(past, max64(moves_of(call, X), 1)) - past) / unit * unit;
    return round_up(divide_up(of->length, divide_up(of->length, room)), unit);
}

kiln_status launch_tiles(const kiln_call *call, const operands *of, partial_sums *sums) {
    const int32_t span = tile_span(call, of), channels = tile_channels(call, of);
    const int64_t steps = tile_steps(call, of, span);
    const int64_t row_tiles = divide_up(of->length, steps), column_blocks = divide_up(of->dim, channels);
    const int64_t rounds = rounds_for(call, of->batch * row_tiles, column_blocks, steps, TILE_DEPTH);
    const int64_t parts = divide_up(of->batch * row_tiles, rounds);
    KILN_TRY(take_partials(call, of, parts, sums));
    const tiles_args args = {*of, sums->values, divisor_of(column_blocks), divisor_of(row_tiles),
                             (int32_t)rounds};
    /* Where shared memory holds fewer blocks, each may as well have more registers. */
    const int64_t blocks = clamped(call->gpu->shared_per_multiprocessor / TILE_SHARED_BYTES, 1, BUSY_BLOCKS);
    const int32_t constants[] = {TAP_VALUES(call),
                                 tensor_at(call, DFINAL_STATES) != NULL,
                                 channels,
                                 span,
                                 (int32_t)steps,
                                 moves_of(call, X),
                                 moves_of(call, DOUT),
                                 moves_of(call, DX),
                                 (int32_t)blocks};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {parts * column_blocks}, {channels, THREADS / channels});
    return kiln_launch_with(call, &tiles_backward_kernel, constants, &shape, &args);
}
