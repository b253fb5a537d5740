#include "scheduler.h"

#include "fiber.h"
#include "rng.h"

enum { LANES = EMULATOR_LANES, MAX_WARPS = 32, BARRIERS = 16, MAX_IDLE_ROUNDS = 1000 };

typedef struct thread {
    fiber context;
    uint3 index;
    unsigned cluster_arrivals;
    uint32_t mask; /* of the collective that it waits at */
    emulator_combine *combine;
    void *operands;
} thread;

/* Each mask has a bit for each lane. */
typedef struct warp {
    uint32_t live, runnable, polling, at_collective, at_barrier[BARRIERS];
} warp;

typedef struct block {
    uint3 index;
    unsigned live, arrived[BARRIERS];
    warp warps[MAX_WARPS];
    uint64_t *saved_shared; /* its shared memory, while another block of the cluster has the module's */
    thread threads[MAX_WARPS * LANES];
} block;

uint3 threadIdx, blockIdx, blockDim, gridDim;
unsigned emulator_thread, emulator_lane;

static os_mutex lock; /* guards all that follows */
static block blocks[MAX_CLUSTER];
static fiber scheduler;
static struct {
    const launch *shape;
    void **parameters;
    unsigned threads, warps;
    size_t shared_words;
    uint64_t rng;
    unsigned live, cluster_pending, cluster_phase;
    bool has_progressed;
    cu_result result;
    block *block;
    warp *warp;
    thread *thread;
} now;

/* ---- What a kernel calls ---- */

static void suspend(void) {
    fiber_switch(&now.thread->context, &scheduler, NULL);
}

static void set_fault(const char *problem) {
    now.result =
        refuse(LAUNCH_FAILED, "%s, block (%u, %u, %u), thread (%u, %u, %u): %s", now.shape->function->name,
               blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z, problem);
}

void emulator_fault(const char *format, ...) {
    text problem = TEXT_OF(512);
    va_list values;
    va_start(values, format);
    text_add_list(&problem, format, values);
    va_end(values);
    set_fault(problem.start);
    suspend();
}

static void open_barrier_if_full(unsigned barrier, unsigned threads) {
    if (now.block->arrived[barrier] < (threads ? threads : now.block->live))
        return;
    now.block->arrived[barrier] = 0;
    for (warp *each = now.block->warps; each < now.block->warps + now.warps; each++) {
        each->runnable |= each->at_barrier[barrier];
        each->at_barrier[barrier] = 0;
    }
}

void emulator_barrier(unsigned barrier, unsigned threads) {
    if (barrier >= BARRIERS || threads % LANES)
        emulator_fault("there is no barrier %u of %u threads", barrier, threads);
    now.warp->runnable &= ~(1u << emulator_lane);
    now.warp->at_barrier[barrier] |= 1u << emulator_lane;
    now.block->arrived[barrier]++;
    open_barrier_if_full(barrier, threads);
    suspend();
}

static thread *lanes_of_warp(void) {
    return now.thread - emulator_lane;
}

static void combine_if_complete(const thread *waiter) {
    const uint32_t members = waiter->mask & now.warp->live;
    if (members & ~now.warp->at_collective)
        return;
    const thread *lanes = lanes_of_warp();
    void *operands[LANES] = {0};
    for (int lane = 0; lane < LANES; lane++) {
        if (!(members >> lane & 1))
            continue;
        if (lanes[lane].mask != waiter->mask)
            return;
        if (lanes[lane].combine != waiter->combine)
            emulator_fault("lane %d of its warp is at another kind of shuffle, vote or matrix instruction",
                           lane);
        operands[lane] = lanes[lane].operands;
    }
    waiter->combine(operands);
    now.warp->at_collective &= ~members;
    now.warp->runnable |= members;
}

void emulator_collective(unsigned mask, emulator_combine *combine, void *operands) {
    if (!(mask >> emulator_lane & 1))
        emulator_fault("its own lane is not in the mask 0x%08x", mask);
    now.thread->mask = mask;
    now.thread->combine = combine;
    now.thread->operands = operands;
    now.warp->runnable &= ~(1u << emulator_lane);
    now.warp->at_collective |= 1u << emulator_lane;
    combine_if_complete(now.thread);
    suspend();
}

void emulator_yield(void) {
    now.warp->polling |= 1u << emulator_lane;
    suspend();
}

void emulator_cluster_arrive(void) {
    now.thread->cluster_arrivals++;
    if (--now.cluster_pending == 0) {
        now.cluster_phase++;
        now.cluster_pending = now.live;
    }
}

void emulator_cluster_wait(void) {
    while (now.cluster_phase < now.thread->cluster_arrivals)
        emulator_yield();
}

void *emulator_remote_shared(void *shared, unsigned rank) {
    if (rank >= now.shape->cluster || !blocks[rank].live)
        emulator_fault("it reaches into block %u of its cluster, which has exited or does not exist", rank);
    const ptrdiff_t offset = (char *)shared - now.shape->function->module->shared;
    return &blocks[rank] == now.block ? shared : (char *)blocks[rank].saved_shared + offset;
}

/* A thread that has exited counts as present at every barrier and collective. */
static void exit_thread(void) {
    now.warp->live &= ~(1u << emulator_lane);
    now.warp->runnable &= now.warp->live;
    now.block->live--;
    now.live--;
    if (now.block->arrived[0])
        open_barrier_if_full(0, 0);
    for (int lane = 0; now.warp->at_collective && lane < LANES; lane++)
        if (now.warp->at_collective >> lane & 1)
            combine_if_complete(&lanes_of_warp()[lane]);
    if (now.thread->cluster_arrivals == now.cluster_phase)
        emulator_cluster_arrive();
}

/* A fiber serves the same thread of every block in turn. */
static void run_thread(void) {
    for (;;) {
        now.shape->function->kernel->run(now.parameters);
        exit_thread();
        suspend();
    }
}

/* ---- Shared memory. The loops are volatile, as memset and memcpy would report the padding in it. ---- */

static uint64_t *module_shared(void) {
    return (uint64_t *)now.shape->function->module->shared;
}

static void poison_shared(volatile uint64_t *shared) {
    for (size_t i = 0; i < now.shared_words; i++)
        shared[i] = UINT64_MAX;
}

static void copy_shared(volatile uint64_t *to, const uint64_t *from) {
    for (size_t i = 0; i < now.shared_words; i++)
        to[i] = from[i];
}

/* ---- Turns ---- */

/* Visits 0 to count - 1, each once: from a random start, by a random step. */
typedef struct order {
    uint64_t count, at, step;
} order;

static uint64_t common_divisor(uint64_t a, uint64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

static order random_order(uint64_t count) {
    order chosen = {count, (uint64_t)rng_below(&now.rng, INT32_MAX),
                    (uint64_t)rng_below(&now.rng, 1 << 20) + 1};
    while (common_divisor(chosen.step, count) != 1)
        chosen.step++;
    return chosen;
}

static uint64_t next_in(order *turns) {
    return turns->at = (turns->at + turns->step) % turns->count;
}

static void select_thread(unsigned number) {
    emulator_thread = number;
    emulator_lane = number % LANES;
    now.thread = &now.block->threads[number];
    now.warp = &now.block->warps[number / LANES];
    threadIdx = now.thread->index;
}

static void run_warp(unsigned number) {
    warp *running = &now.block->warps[number];
    const unsigned scramble = (unsigned)rng_below(&now.rng, LANES);
    running->polling = 0;
    for (unsigned turn = 0; running->runnable & ~running->polling && !now.result; turn++) {
        const unsigned lane = (turn ^ scramble) % LANES;
        if (!((running->runnable & ~running->polling) >> lane & 1))
            continue;
        select_thread(number * LANES + lane);
        fiber_switch(&scheduler, &now.thread->context, run_thread);
        now.has_progressed |= !(running->polling >> lane & 1);
    }
}

static void select_block(block *wanted) {
    if (now.shape->cluster > 1 && wanted != now.block) {
        if (now.block)
            copy_shared(now.block->saved_shared, module_shared());
        copy_shared(module_shared(), wanted->saved_shared);
    }
    now.block = wanted;
    blockIdx = wanted->index;
}

static void start_block(block *fresh, uint3 index) {
    fresh->index = index;
    fresh->live = now.threads;
    memset(fresh->arrived, 0, sizeof fresh->arrived);
    for (unsigned number = 0; number < now.warps; number++) {
        const unsigned left = now.threads - number * LANES;
        const uint32_t lanes = left < LANES ? (1u << left) - 1 : UINT32_MAX;
        fresh->warps[number] = (warp){.live = lanes, .runnable = lanes};
    }
    for (unsigned number = 0; number < now.threads; number++)
        fresh->threads[number].cluster_arrivals = 0;
    poison_shared(now.shape->cluster > 1 ? fresh->saved_shared : module_shared());
}

/* It blames a thread at a collective if there is one, since that names a mask. */
static void report_deadlock(void) {
    for (block *each = blocks; each < blocks + now.shape->cluster; each++) {
        for (unsigned number = 0; number < now.threads; number++) {
            select_block(each);
            select_thread(number);
            text problem = TEXT_OF(256);
            if (now.warp->at_collective >> emulator_lane & 1) {
                text_add(&problem, "deadlock: not every lane of the mask 0x%08x comes with that mask",
                         now.thread->mask);
                set_fault(problem.start);
                return;
            }
            if (now.warp->live >> emulator_lane & 1 && !now.result)
                set_fault("deadlock: it waits at a barrier that never opens");
        }
    }
}

static void run_cluster(uint3 first) {
    const unsigned size = now.shape->cluster;
    for (unsigned rank = 0; rank < size; rank++)
        start_block(&blocks[rank], (uint3){first.x + rank, first.y, first.z});
    now.block = NULL;
    now.live = now.cluster_pending = size * now.threads;
    now.cluster_phase = 0;
    for (int idle_rounds = 0; now.live && !now.result;) {
        order ranks = random_order(size);
        now.has_progressed = false;
        for (unsigned i = 0; i < size; i++) {
            order warps = random_order(now.warps);
            select_block(&blocks[next_in(&ranks)]);
            for (unsigned j = 0; j < now.warps; j++)
                run_warp((unsigned)next_in(&warps));
        }
        idle_rounds = now.has_progressed ? 0 : idle_rounds + 1;
        if (idle_rounds == MAX_IDLE_ROUNDS)
            report_deadlock();
    }
}

static void start_grid(const launch *shape, void **parameters) {
    cu_module module = shape->function->module;
    gridDim = shape->grid;
    blockDim = shape->block;
    now.shape = shape;
    now.parameters = parameters;
    now.threads = blockDim.x * blockDim.y * blockDim.z;
    now.warps = (now.threads + LANES - 1) / LANES;
    now.shared_words = ((size_t)(module->dynamic_shared - module->shared) + shape->dynamic_shared + 7) / 8;
    now.rng = the_gpu().seed * 1000003 + shape->function->launches++;
    now.result = CUDA_OK;
    __asan_unpoison_memory_region(module->dynamic_shared, shape->dynamic_shared);
    for (block *each = blocks; each < blocks + shape->cluster; each++) {
        each->saved_shared = zeroed(now.shared_words * 8 + 8);
        for (unsigned number = 0; number < now.threads; number++)
            each->threads[number].index = (uint3){number % blockDim.x, number / blockDim.x % blockDim.y,
                                                  number / blockDim.x / blockDim.y};
    }
}

static void finish_grid(void) {
    __asan_poison_memory_region(now.shape->function->module->dynamic_shared, now.shape->dynamic_shared);
    for (block *each = blocks; each < blocks + now.shape->cluster; each++) {
        free(each->saved_shared);
        for (unsigned number = 0; now.result && number < now.threads; number++)
            fiber_reset(&each->threads[number].context);
    }
}

cu_result run_grid(const launch *shape, void **parameters) {
    const uint64_t across = shape->grid.x / shape->cluster, count = across * shape->grid.y * shape->grid.z;
    os_lock(&lock);
    start_grid(shape, parameters);
    order clusters = random_order(count);
    for (uint64_t i = 0; i < count && !now.result; i++) {
        const uint64_t number = next_in(&clusters), row = number / across;
        run_cluster((uint3){(unsigned)(number % across) * shape->cluster, (unsigned)(row % gridDim.y),
                            (unsigned)(row / gridDim.y)});
    }
    finish_grid();
    const cu_result result = now.result;
    os_unlock(&lock);
    return result;
}
