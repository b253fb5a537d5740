#include "timing.h"

#include <math.h>

enum { MAX_COPIES = 256, MAX_PIECES = 64 };

/* A graph moves about this many times the L2 cache, which makes the cost of starting it negligible. */
static const double CACHES_PER_GRAPH = 64;

static int32_t copies_for(double traffic, double cache) {
    if (traffic >= 16 * cache)
        return 1;
    return (int32_t)fmin(MAX_COPIES, 1 + ceil(2 * cache / traffic));
}

kiln_status rotation_open(rotation *turns, engine kiln, const kiln_case *subject, kiln_device device,
                          text *why) {
    *turns = (rotation){0};
    KILN_TRY(sample_of_case(&turns->call, kiln, subject, why));
    turns->bytes = subject->bytes > 0 ? subject->bytes : sample_traffic(&turns->call);

    const kiln_gpu *gpu = gpu_of(kiln, device);
    const double cache = gpu ? (double)gpu->l2_bytes : 0, traffic = fmax(turns->bytes, 1);
    double held = 1; /* a call may touch only a little of its tensors, as with a pool of states */
    for (int32_t i = 0; i < turns->call.operand_count; i++)
        held += (double)turns->call.operands[i]->extent.bytes;
    const double room = gpu ? fmax(1, floor((double)gpu->memory_bytes / 4 / held)) : 1;
    const int32_t copies = (int32_t)fmin(copies_for(traffic, cache), room);
    const double wanted = fmin(MAX_COPIES, fmax(1, CACHES_PER_GRAPH * cache / traffic));
    turns->calls = copies * (int32_t)ceil(wanted / copies);

    turns->copies = lasting((size_t)copies, sizeof(instance));
    while (turns->copy_count < copies)
        KILN_TRY(instance_open(&turns->copies[turns->copy_count++], &turns->call, device, FOR_TIMING, why));
    return KILN_OK;
}

void rotation_close(rotation *turns) {
    for (int32_t i = 0; i < turns->copy_count; i++)
        instance_close(&turns->copies[i]);
    sample_close(&turns->call);
}

/* One measurement, with its scratch. Every call asks for the same pieces, so the first call allocates them
 * all and none is allocated while a graph is captured. */
typedef struct measurement {
    rotation *turns;
    struct piece {
        void *memory;
        uint64_t bytes;
        bool is_lent;
    } pieces[MAX_PIECES];
    int32_t piece_count;
    uint64_t lent_bytes, max_bytes;
} measurement;

static void *acquire_scratch(void *user, uint64_t size) {
    measurement *run = user;
    const engine kiln = run->turns->call.kiln;
    struct piece *piece = run->pieces, *end = piece + run->piece_count;
    while (piece < end && (piece->is_lent || piece->bytes != size))
        piece++;
    if (piece == end) {
        if (run->piece_count == MAX_PIECES ||
            kiln.api->allocate(kiln.runtime, run->turns->copies[0].device, size ? size : 1, &piece->memory))
            return NULL;
        piece->bytes = size;
        run->piece_count++;
    }
    piece->is_lent = true;
    run->lent_bytes += size;
    if (run->lent_bytes > run->max_bytes)
        run->max_bytes = run->lent_bytes;
    return piece->memory;
}

static void release_scratch(void *user, void *memory) {
    measurement *run = user;
    for (struct piece *piece = run->pieces; piece < run->pieces + run->piece_count; piece++) {
        if (piece->memory == memory) {
            piece->is_lent = false;
            run->lent_bytes -= piece->bytes;
        }
    }
}

/* A failure leaves its message with the core, where `measure` passes it on. */
static kiln_status queue_calls(void *user, void *stream) {
    const rotation *turns = ((measurement *)user)->turns;
    const kiln_frame frame = {
        .stream = stream, .allocate = acquire_scratch, .release = release_scratch, .allocator = user};
    text ignored = TEXT_OF(8);
    for (int32_t i = 0; i < turns->calls; i++)
        KILN_TRY(instance_call(&turns->copies[i % turns->copy_count], &frame, &ignored));
    return KILN_OK;
}

kiln_status rotation_time(rotation *turns, timing *measured, text *why) {
    const engine kiln = turns->call.kiln;
    const kiln_device device = turns->copies[0].device;
    measurement run = {.turns = turns};
    double total = 0;
    const kiln_status status =
        relay(kiln, kiln.api->measure(kiln.runtime, device, queue_calls, &run, &total), why);
    for (int32_t i = 0; i < run.piece_count; i++)
        kiln.api->release(kiln.runtime, device, run.pieces[i].memory);
    *measured = (timing){total / turns->calls, (int64_t)run.max_bytes};
    return status;
}
