#include "tiling.h"

#include "common/axes.h"
#include "common/gpu.h"

#include <stdlib.h>

enum { THREADS = 256 };

/* The axes that make up a position, innermost first. There is at least one. */
typedef struct position_axes {
    int32_t count;
    int64_t sizes[MAX_POSITION_AXES];
} position_axes;

/* Sets the views, with neighbouring axes joined wherever every tensor allows. */
static position_axes find_positions(const kiln_tensor *const *tensors, int32_t channel,
                                    activation_view *views) {
    joined_axes joined;
    join_axes(tensors, ACTIVATIONS, order_in_memory(tensors[ACTIVATION_X], channel), &joined);
    const size_t bytes = (size_t)joined.count * sizeof(int64_t);
    position_axes axes = {(int32_t)max64(joined.count, 1), {1}};
    memcpy(axes.sizes, joined.shape, bytes);
    for (int32_t t = 0; t < ACTIVATIONS; t++) {
        views[t] = (activation_view){data_or_null(tensors[t]), stride_or_zero(tensors[t], channel), {0}};
        memcpy(views[t].strides, joined.strides[t], bytes);
    }
    return axes;
}

/* The longest vector that every tensor allows along an axis of `size`: the columns', or the innermost. An
 * image's size may change from call to call, so along the innermost it chooses among just three. */
static int32_t vector_for(const kiln_tensor *const *tensors, const activation_view *views,
                          bool columns_innermost, int64_t size) {
    const uint64_t bytes = (uint64_t)kiln_dtype_bytes(tensors[ACTIVATION_X]->dtype);
    uint64_t bits = 16 / bytes | (uint64_t)size;
    for (int32_t t = 0; t < ACTIVATIONS; t++) {
        if (tensors[t] && (columns_innermost ? views[t].column : views[t].strides[0]) != 1)
            return 1;
        bits |= (uintptr_t)views[t].data / bytes |
                (uint64_t)(columns_innermost ? views[t].strides[0] : views[t].column);
        for (int32_t axis = 1; axis < MAX_POSITION_AXES; axis++)
            bits |= (uint64_t)views[t].strides[axis];
    }
    const int32_t vector = (int32_t)lowest_bit(bits);
    return columns_innermost || (uint64_t)vector * bytes >= 8 ? vector : 1;
}

/* Each column has coefficients of its own, which takes a few positions to pay for. Sums of its own take more,
 * and one block must then combine all those of a channel. */
static bool pays_to_unfold(int64_t image, int64_t positions, bool sums) {
    return sums ? positions >= 32 && image <= 8192 : positions >= 8;
}

/* An image's size may rule out vectors within it. But if the images of neighbouring channels follow one
 * another, they make one long row whose elements can all be columns. Gives the columns of a channel: 1 if
 * nothing changes. */
static int64_t unfold_images(const kiln_call *call, const kiln_tensor *const *tensors, bool sums,
                             activation_view *views, position_axes *axes) {
    const int64_t image = axes->sizes[0], columns = channel_count(call) * image;
    if (image * kiln_dtype_bytes(tensors[ACTIVATION_X]->dtype) % 8 == 0 || columns > MAX_COUNTED ||
        !pays_to_unfold(image, position_count(call) / image, sums))
        return 1;
    activation_view unfolded[ACTIVATIONS] = {0};
    for (int32_t t = 0; t < ACTIVATIONS; t++) {
        if (tensors[t] && views[t].column != image)
            return 1;
        unfolded[t] = (activation_view){views[t].data, views[t].strides[0], {0}};
        memcpy(unfolded[t].strides, views[t].strides + 1, (MAX_POSITION_AXES - 1) * sizeof(int64_t));
    }
    if (vector_for(tensors, unfolded, true, channel_count(call)) == 1)
        return 1;
    memcpy(views, unfolded, sizeof unfolded);
    memmove(axes->sizes, axes->sizes + 1, (size_t)--axes->count * sizeof(int64_t));
    return image;
}

/* A power of two. Down to a cache line's worth, fewer are better if that leaves fewer idle. */
static int32_t lanes_for(int64_t vectors, int64_t vector_bytes, int64_t width) {
    int64_t lanes = min64(width / vector_bytes, WARP);
    while (lanes / 2 >= vectors ||
           (lanes * vector_bytes > 128 && round_up(vectors, lanes / 2) < round_up(vectors, lanes)))
        lanes /= 2;
    return (int32_t)lanes;
}

static bool have_same_strides(const kiln_tensor *const *tensors, const activation_view *views) {
    for (int32_t t = 1; t < ACTIVATIONS; t++)
        if (tensors[t] && (views[t].column != views[0].column ||
                           memcmp(views[t].strides, views[0].strides, sizeof views->strides) != 0))
            return false;
    return true;
}

kiln_status plan_tiling(const kiln_call *call, const kiln_tensor *const *tensors, bool sums,
                        const kiln_kernel *kernel, tiled_constants *constants, tiling *tiles,
                        kiln_launch *shape) {
    const kiln_dtype dtype = tensors[ACTIVATION_X]->dtype;
    activation_view *views = tiles->tensors;
    position_axes axes = find_positions(tensors, channel_axis(call), views);
    const int64_t per_channel = unfold_images(call, tensors, sums, views, &axes),
                  columns = channel_count(call) * per_channel;
    const bool columns_innermost =
        per_channel > 1 ||
        (columns > 1 && (axes.sizes[0] <= 1 || llabs(views->column) < llabs(views->strides[0])));
    const int32_t vector = vector_for(tensors, views, columns_innermost,
                                      columns_innermost ? channel_count(call) : axes.sizes[0]);
    const int64_t vector_bytes = vector * kiln_dtype_bytes(dtype);
    /* Unfolded images leave few positions for a narrow block to split. Their size chooses no variant. */
    const int32_t lanes =
        per_channel > 1     ? (int32_t)power_of_two_from(min64(channel_count(call) * 8 / vector, WARP))
        : columns_innermost ? lanes_for(columns / vector, vector_bytes, call->tuning[TUNED_WIDTH])
                            : 1;
    const int32_t steps = call->tuning[TUNED_STEPS];
    const int64_t in_position = columns_innermost ? 1 : vector,
                  positions = position_count(call) / per_channel / in_position;
    axes.sizes[0] /= in_position;
    for (int32_t t = 0; t < ACTIVATIONS; t++)
        views[t].strides[0] *= in_position;
    for (int32_t axis = 0; axis < axes.count - 1; axis++)
        tiles->sizes[axis] = divisor_of(axes.sizes[axis]);

    constants->K_DTYPE = (int32_t)dtype;
    constants->K_VECTOR = vector;
    constants->K_COLUMNS_INNERMOST = columns_innermost;
    constants->K_LANES = lanes;
    constants->K_STEPS = steps;
    constants->K_THREADS = THREADS;
    constants->K_AXES = axes.count;
    constants->K_SAME_STRIDES = have_same_strides(tensors, views);

    const int64_t groups = columns_innermost ? divide_up(columns / vector, lanes) : columns,
                  position_threads = THREADS / lanes;
    *shape = (kiln_launch)KILN_LAUNCH(KILN_LAUNCH_EARLY, {groups}, {THREADS});
    int32_t resident = 0;
    KILN_TRY(call->host->resident_blocks(call, kernel, constants->values, shape, &resident));
    /* Short blocks stream best, but a thread must read enough to pay for its start and end. A reduction is
     * cheaper in a block of one channel. */
    const int64_t waves = call->tuning[TUNED_WAVES] * (sums && !columns_innermost ? 4 : 1);
    const int64_t min_block_positions = position_threads * (sums ? 128 : 32) / vector_bytes;
    const int64_t blocks = waves * resident * call->gpu->multiprocessors;
    const int64_t splits = clamped(blocks / groups, 1, MAX_GRID_Y);
    const int64_t block_positions =
        round_up(max64(divide_up(positions, splits), min_block_positions), position_threads * steps);
    shape->grid[1] = max64(divide_up(positions, block_positions), 1);
    tiles->per_channel = divisor_of(per_channel);
    tiles->columns = (uint32_t)columns;
    tiles->positions = (uint32_t)positions;
    tiles->block_positions = (uint32_t)block_positions;
    return KILN_OK;
}
