/* Tiles a loop's boxes, and launches its kernel. */
#include "boxes.h"
#include "loop.h"

#include <stdlib.h>

enum { THREADS, WIDTH, CELLS_F32, CELLS_F64, CELLS_MANY, PREFETCH, BLOCKS };

/* More than any GPU runs at a time. */
enum { LEAD_TILES = 4096 };

#define TILE_TUNING(width, cells_f32, cells_f64)                                                             \
    KILN_TUNING("threads", 256, "128 256 512", "Threads in a block"),                                        \
        KILN_TUNING("width", width, "32 64 128 256 512", "The most threads of a block along i"),             \
        KILN_TUNING("cells_f32", cells_f32, "1 2 4 8",                                                       \
                    "Cells of a thread in one box, with no 64-bit array"),                                   \
        KILN_TUNING("cells_f64", cells_f64, "1 2 4 8", "The same, with one"),                                \
        KILN_TUNING("cells_many", 8, "1 2 4 8",                                                              \
                    "Cells of a thread in several boxes, whose tables it reads first"),                      \
        KILN_TUNING("prefetch", 1, "0 1", "Whether a thread asks ahead for its cells of `inout` arrays")

const kiln_tuning loop_tuning[] = {TILE_TUNING(64, 4, 2), {0}};
const kiln_tuning reduce_tuning[] = {
    TILE_TUNING(128, 8, 8),
    KILN_TUNING("blocks", 8192, "2048 4096 8192 16384 32768", "The most blocks, and so partial results"),
    {0}};

/* ---- Arrays ---- */

static void find_extent(const kiln_tensor *tensor, uintptr_t *low, uintptr_t *high) {
    const int64_t bytes = kiln_dtype_bytes(tensor->dtype);
    *low = *high = (uintptr_t)kiln_data(tensor);
    for (int32_t axis = 0; axis < tensor->ndim; axis++) {
        const int64_t stride = stride_or_zero(tensor, axis);
        *(stride < 0 ? low : high) += (uintptr_t)stride * (uintptr_t)((tensor->shape[axis] - 1) * bytes);
    }
}

static bool may_overlap(const kiln_tensor *a, const kiln_tensor *b) {
    uintptr_t low[2], high[2];
    find_extent(a, &low[0], &high[0]);
    find_extent(b, &low[1], &high[1]);
    return a->data && b->data && low[0] <= high[1] && low[1] <= high[0];
}

/* A guess that the body reads the cell that it runs on, which only speed depends on. */
static bool is_worth_prefetching(const bound_loop *loop, int32_t number) {
    const bound_capture *array = &loop->captures[number];
    return loop->code->captures[number].kind == KIND_INOUT && array->array.components == 1 &&
           is_same_box(kiln_box_intersect(array->hull, loop->within), loop->within);
}

static int32_t bit_if(bool condition, int32_t bit) {
    return (int32_t)((uint32_t)condition << bit);
}

static loop_constants constants_for(const kiln_call *call, const bound_loop *loop) {
    const layout_head *over = loop->over.head;
    const loop_capture *captures = loop->code->captures;
    loop_constants constants = {.K_REAL = (int32_t)loop->real,
                                .K_THREADS = call->tuning[THREADS],
                                .K_CELLS = call->tuning[CELLS_F32],
                                .K_BOXES = !over                                 ? ONE_BOX
                                           : over->piece_count > over->box_count ? CUT_BOXES
                                                                                 : WHOLE_BOXES};
    for (int32_t n = 0; n < loop->code->capture_count; n++) {
        const bound_capture *array = &loop->captures[n];
        if (!array->tensor)
            continue;
        if (kiln_dtype_bytes(array->tensor->dtype) == 8)
            constants.K_CELLS = call->tuning[CELLS_F64];
        constants.K_FIELDS |= bit_if(array->parts != NULL, n);
        constants.K_STRIDED |= bit_if(array->array.stride_i != 1, n);
        constants.K_PREFETCHED |= bit_if(call->tuning[PREFETCH] && is_worth_prefetching(loop, n), n);
        for (int32_t other = 0; other < n; other++)
            if (loop->captures[other].tensor &&
                (captures[n].kind != KIND_IN || captures[other].kind != KIND_IN))
                constants.K_OVERLAP |= may_overlap(array->tensor, loop->captures[other].tensor);
    }
    constants.K_CELLS = over ? call->tuning[CELLS_MANY] : constants.K_CELLS;
    return constants;
}

/* ---- Tiles ---- */

/* The threads along an axis: at most `room`, and no more than its tiles need to be alike. */
static int64_t threads_along(int64_t length, int64_t room) {
    return divide_up(length, divide_up(length, room));
}

/* Sets the axis too. Gives the number of tiles. */
static double plan_tiles(const kiln_call *call, const bound_loop *loop, loop_constants *constants,
                         loop_arguments *arguments) {
    const layout_head *over = loop->over.head;
    int64_t lengths[3], threads[3] = {constants->K_THREADS, 1, 1};
    for (int32_t axis = 0; axis < 3; axis++) {
        arguments->lo[axis] = (int32_t)loop->within.lo[axis];
        arguments->hi[axis] = (int32_t)loop->within.hi[axis];
        arguments->ghosts[axis] = over && axis < over->mesh.dimensions ? loop->ghosts : 0;
        lengths[axis] = kiln_box_length(loop->within, axis);
        if (over)
            lengths[axis] = min64(lengths[axis], over->piece_size[axis] + 2 * arguments->ghosts[axis]);
        constants->K_AXIS = lengths[axis] > 1 ? axis : constants->K_AXIS;
    }
    if (constants->K_AXIS > 0) {
        const int64_t width = min64(call->tuning[WIDTH], constants->K_THREADS);
        /* Rows that take several tiles keep each warp on whole lines of memory. */
        threads[0] = lengths[0] > 2 * width ? width : threads_along(lengths[0], width);
        threads[1] = threads_along(divide_up(lengths[1], constants->K_AXIS == 1 ? constants->K_CELLS : 1),
                                   constants->K_THREADS / threads[0]);
        threads[2] = threads_along(divide_up(lengths[2], constants->K_CELLS),
                                   constants->K_THREADS / (threads[0] * threads[1]));
    }
    arguments->threads_x = divisor_of(threads[0]);
    arguments->threads_y = divisor_of(threads[1]);
    arguments->threads_z = (uint32_t)threads[2];
    double tiles = over ? (double)over->piece_count : 1;
    for (int32_t axis = 0; axis < 3; axis++) {
        arguments->span[axis] =
            (uint32_t)(threads[axis] * (axis == constants->K_AXIS ? constants->K_CELLS : 1));
        arguments->tiles[axis] = divisor_of(divide_up(lengths[axis], arguments->span[axis]));
        tiles *= arguments->tiles[axis].value;
    }
    return tiles;
}

/* ---- Launches ---- */

typedef union kernel_value {
    void *address;
    float f32;
    double f64;
    int32_t i32;
    int64_t i64;
} kernel_value;

static kernel_value value_of(const bound_loop *loop, int32_t number) {
    const bound_capture *bound = &loop->captures[number];
    const int32_t type = loop->code->captures[number].type;
    if (bound->tensor)
        return (kernel_value){.address = kiln_data(bound->tensor)};
    if (type == TYPE_FLOAT || (type == TYPE_REAL && loop->real == KILN_F32))
        return (kernel_value){.f32 = (float)bound->real};
    if (type == TYPE_INT)
        return (kernel_value){.i32 = (int32_t)bound->integer};
    return type == TYPE_INT64 ? (kernel_value){.i64 = bound->integer} : (kernel_value){.f64 = bound->real};
}

/* The kernel's parameters are as source.c writes them. It does without programmatic dependent launch (PDL),
 * since the compiler could move loads from restricted arrays ahead of await_earlier_kernels(). */
static kiln_status launch_body(const kiln_call *call, bound_loop *loop, const loop_constants *constants,
                               loop_arguments *arguments, uint32_t blocks) {
    const program *code = loop->code, *shared = code->key.shared;
    kernel_value values[MAX_CAPTURES];
    void *globals[MAX_GLOBALS], *parameters[1 + 2 * MAX_CAPTURES + MAX_GLOBALS];
    int32_t count = 0;
    parameters[count++] = arguments;
    for (int32_t n = 0; n < code->capture_count; n++) {
        values[n] = value_of(loop, n);
        if (!is_reduction(&code->captures[n]))
            parameters[count++] = &values[n];
        if (is_array(&code->captures[n]))
            parameters[count++] = &loop->captures[n].array;
    }
    for (int32_t n = 0; n < shared->global_count; n++) {
        uint64_t bytes;
        KILN_TRY(call->host->global(call, &shared->kernel, NULL, shared->globals[n], &globals[n], &bytes));
        parameters[count++] = &globals[n];
    }
    const kiln_launch shape = KILN_LAUNCH(.grid = {blocks}, .block = {constants->K_THREADS});
    return call->host->launch(call, &code->kernel, constants->values, &shape, parameters, count);
}

/* Every piece has the same number of blocks. */
static void add_blocks_to_boxes(const bound_loop *loop, const double *partials, uint32_t blocks,
                                double *box_totals) {
    const int64_t count = loop->code->reduction_count;
    const field_layout *over = &loop->over;
    for (int64_t box = 0; box < loop->dealt->box_count; box++)
        start_totals(loop, box_totals + box * count);
    for (uint32_t block = 0; block < blocks; block++) {
        const int64_t box =
            over->head ? over->host.pieces[block / (blocks / over->head->piece_count)].box : 0;
        add_to_totals(loop, box_totals + box * count, partials + block, blocks);
    }
}

static kiln_status finish_over_ranks(const kiln_call *call, const bound_loop *loop, const double *partials,
                                     uint32_t blocks) {
    const size_t count = (size_t)loop->code->reduction_count;
    double *fetched = calloc(blocks + (size_t)loop->dealt->box_count + 1, count * sizeof *fetched);
    if (!fetched)
        return out_of_memory(call);
    double *box_totals = fetched + blocks * count;
    kiln_status status = copy_and_wait(call, fetched, partials, blocks * count * sizeof *fetched);
    if (status == KILN_OK) {
        add_blocks_to_boxes(loop, fetched, blocks, box_totals);
        status = reduce_over_ranks(call, loop, box_totals);
    }
    free(fetched);
    return status;
}

static kiln_status finish(const kiln_call *call, const bound_loop *loop, const double *partials,
                          uint32_t blocks) {
    static const kiln_kernel kernel = KILN_KERNEL("grid_finish", "grid/finish.cu", grid_sources);
    if (reduces_over_ranks(call, loop))
        return finish_over_ranks(call, loop, partials, blocks);
    finish_arguments arguments = {
        partials, kiln_data(loop->results), kiln_stride(loop->results, 0), blocks, {0}};
    int32_t count = 0;
    for (int32_t n = 0; n < loop->code->capture_count; n++) {
        if (is_reduction(&loop->code->captures[n])) {
            arguments.kinds[count / 16] |= (uint64_t)loop->code->captures[n].kind << count % 16 * 4;
            count++;
        }
    }
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {count}, {FINISH_THREADS});
    return kiln_launch_with(call, &kernel, NULL, &shape, &arguments);
}

/* Across ranks, a block stays in one piece, and its work does not depend on how many pieces a rank has. */
static uint32_t tiles_per_block(const kiln_call *call, const bound_loop *loop, uint32_t tiles) {
    if (!loop->dealt)
        return (uint32_t)divide_up(tiles, call->tuning[BLOCKS]);
    const int64_t tiles_per_piece = loop->over.head ? tiles / loop->over.head->piece_count : tiles;
    uint32_t count = 8;
    while (tiles_per_piece % count)
        count--;
    return count;
}

kiln_status cuda_loop(const kiln_call *call) {
    bound_loop loop;
    KILN_TRY(bind_loop(call, &loop));
    const int32_t reductions = loop.code->reduction_count;
    if (is_empty(loop.within))
        return reductions ? finish(call, &loop, NULL, 0) : KILN_OK;
    loop_constants constants = constants_for(call, &loop);
    loop_arguments arguments = {.pieces = loop.over.head ? loop.over.device.pieces : NULL};
    const double tiles = plan_tiles(call, &loop, &constants, &arguments);
    if (tiles > INT32_MAX)
        return fail_in(call, loop.code, KILN_UNSUPPORTED, "the region has over 2^31 - 1 tiles of threads");
    arguments.tile_count = (uint32_t)tiles;
    if (loop.over.head) {
        arguments.piece_count = (uint32_t)loop.over.head->piece_count;
        arguments.lead = (uint32_t)divide_up(LEAD_TILES, arguments.tile_count / arguments.piece_count);
    }
    if (!reductions)
        return launch_body(call, &loop, &constants, &arguments, arguments.tile_count);
    arguments.tiles_per_block = tiles_per_block(call, &loop, arguments.tile_count);
    const uint32_t blocks = (uint32_t)divide_up(arguments.tile_count, arguments.tiles_per_block);
    void *partials;
    KILN_TRY(call->host->scratch(call, (uint64_t)reductions * blocks * sizeof(double), &partials));
    arguments.partials = partials;
    KILN_TRY(launch_body(call, &loop, &constants, &arguments, blocks));
    return finish(call, &loop, partials, blocks);
}
