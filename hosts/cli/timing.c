#include "timing.h"

#include "output.h"

#include <math.h>

enum { MAX_COPIES = 256, MAX_PIECES = 64 };

/* A graph moves about this many times the L2 cache, which makes the cost of starting it negligible. */
static const double CACHES_PER_GRAPH = 64;

static int32_t copies_for(double traffic, double cache) {
    if (traffic >= 16 * cache)
        return 1;
    return (int32_t)fmin(MAX_COPIES, 1 + ceil(2 * cache / traffic));
}

/* Windows would page the excess out to the host, and not refuse it. A tenth is left for code and libraries.
 */
static double usable_bytes(engine kiln) {
    const table memory = report_of(kiln, "memory");
    return memory.count ? 0.9 * (double)integer_of(memory.rows[0], "free_bytes") : INFINITY;
}

kiln_status rotation_open(rotation *turns, engine kiln, const kiln_case *subject, kiln_device device,
                          int32_t reserved, text *why) {
    *turns = (rotation){0};
    KILN_TRY(sample_of_case(&turns->call, kiln, subject, why));
    turns->bytes = subject->bytes > 0 ? subject->bytes : sample_traffic(&turns->call);

    const kiln_gpu *gpu = gpu_of(kiln, device);
    const double cache = gpu ? (double)gpu->l2_bytes : 0, traffic = fmax(turns->bytes, 1);
    const double usable = usable_bytes(kiln);
    double held = 1; /* a call may touch only a little of its tensors, as with a pool of states */
    for (int32_t i = 0; i < turns->call.operand_count; i++)
        held += (double)turns->call.operands[i]->extent.bytes;
    if ((turns->lacks_memory = (1 + reserved) * held > usable))
        return explain(why, KILN_UNSUPPORTED, "it needs %s of the GPU's memory, and %s can be had",
                       size_text((1 + reserved) * held), size_text(usable));
    const int32_t copies = (int32_t)fmin(copies_for(traffic, cache), fmax(1, floor(usable / 4 / held)));
    const double wanted = fmin(MAX_COPIES, fmax(1, CACHES_PER_GRAPH * cache / traffic));
    turns->calls = copies * (int32_t)ceil(wanted / copies);
    turns->spare_bytes = usable - (copies + reserved) * held;

    turns->copies = lasting((size_t)copies, sizeof(instance));
    KILN_TRY(instance_open(&turns->copies[turns->copy_count++], &turns->call, device, FOR_TIMING, why));
    while (turns->copy_count < copies)
        KILN_TRY(instance_clone(&turns->copies[turns->copy_count++], &turns->copies[0], why));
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
    int32_t calls;
    struct piece {
        void *memory;
        uint64_t bytes;
        bool is_lent;
    } pieces[MAX_PIECES];
    int32_t piece_count;
    uint64_t allocated_bytes, lent_bytes, max_bytes;
} measurement;

static void *acquire_scratch(void *user, uint64_t size) {
    measurement *run = user;
    const engine kiln = run->turns->call.kiln;
    struct piece *piece = run->pieces, *end = piece + run->piece_count;
    while (piece < end && (piece->is_lent || piece->bytes != size))
        piece++;
    if (piece == end) {
        run->allocated_bytes += size;
        run->turns->lacks_memory = (double)run->allocated_bytes > run->turns->spare_bytes;
        if (run->turns->lacks_memory || run->piece_count == MAX_PIECES ||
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
    const measurement *run = user;
    const rotation *turns = run->turns;
    const kiln_frame frame = {
        .stream = stream, .allocate = acquire_scratch, .release = release_scratch, .allocator = user};
    text ignored = TEXT_OF(8);
    for (int32_t i = 0; i < run->calls; i++)
        KILN_TRY(instance_call(&turns->copies[i % turns->copy_count], &frame, &ignored));
    return KILN_OK;
}

static void release_pieces(const measurement *run) {
    const engine kiln = run->turns->call.kiln;
    for (int32_t i = 0; i < run->piece_count; i++)
        kiln.api->release(kiln.runtime, run->turns->copies[0].device, run->pieces[i].memory);
}

kiln_status rotation_call(rotation *turns, text *why) {
    const engine kiln = turns->call.kiln;
    measurement run = {.turns = turns, .calls = 1};
    kiln_status status = queue_calls(&run, NULL);
    if (!status)
        status = kiln.api->synchronize(kiln.runtime, turns->copies[0].device, NULL);
    relay(kiln, status, why);
    release_pieces(&run);
    return status;
}

kiln_status rotation_time(rotation *turns, timing *measured, text *why) {
    const engine kiln = turns->call.kiln;
    measurement run = {.turns = turns, .calls = turns->calls};
    double total = 0;
    const kiln_status status =
        relay(kiln, kiln.api->measure(kiln.runtime, turns->copies[0].device, queue_calls, &run, &total), why);
    release_pieces(&run);
    *measured = (timing){total / turns->calls, (int64_t)run.max_bytes};
    return status;
}
