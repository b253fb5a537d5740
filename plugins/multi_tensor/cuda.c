/* Packs lists into tables, which travel as kernel parameters, so a captured graph keeps its own. */
#include "multi_tensor.h"

#include "common/axes.h"

#define THREADS_KEY KILN_TUNING("threads", 256, "128 256 512", "Threads in a block")
#define LOADS_KEY(loads)                                                                                     \
    KILN_TUNING("loads", loads, "2 4 8 16", "Vectors that a thread loads before it computes")
#define TABLE_KEY KILN_TUNING("table", 32, "4 8 16 32", "The most kilobytes of parameters in a launch")
#define BLOCKS_KEY                                                                                           \
    KILN_TUNING("blocks", 16384, "4096 8192 16384 32768", "About the most blocks that share a sum")

const kiln_tuning light_tuning[] = {THREADS_KEY, LOADS_KEY(4), TABLE_KEY, {0}};
const kiln_tuning norm_tuning[] = {THREADS_KEY, LOADS_KEY(4), TABLE_KEY, BLOCKS_KEY, {0}};
const kiln_tuning optimizer_tuning[] = {THREADS_KEY, LOADS_KEY(8), TABLE_KEY, {0}};
const kiln_tuning normed_optimizer_tuning[] = {THREADS_KEY, LOADS_KEY(8), TABLE_KEY, BLOCKS_KEY, {0}};

#define KERNEL_NAMED(name, constants)                                                                        \
    KILN_KERNEL("multi_tensor_" name, "multi_tensor/" name ".cu", multi_tensor_sources, constants)
#define RULE_CONSTANTS(K)                                                                                    \
    K(GRAD)                                                                                                  \
    K(PARAM)                                                                                                 \
    K(FIRST)                                                                                                 \
    K(SECOND)                                                                                                \
    K(COPY)                                                                                                  \
    K(RESULT)                                                                                                \
    K(WIDEST)                                                                                                \
    K(STRIDED)                                                                                               \
    K(THREADS)                                                                                               \
    K(DEPTH)                                                                                                 \
    K(WORDS)
typedef CONSTANTS_OF(RULE_CONSTANTS) rule_constants;
#define RULE_KERNEL(name) KERNEL_NAMED(name, NAMES_OF(RULE_CONSTANTS))

static const kiln_kernel rule_kernels[RULES] = {[COPY_BITS] = RULE_KERNEL("copy"),
                                                [AXPBY] = RULE_KERNEL("axpby"),
                                                [SQUARES] = RULE_KERNEL("squares"),
                                                [MAX_ABS] = RULE_KERNEL("max_abs"),
                                                [SGD] = RULE_KERNEL("sgd"),
                                                [ADAM] = RULE_KERNEL("adam"),
                                                [ADAGRAD] = RULE_KERNEL("adagrad"),
                                                [NOVOGRAD] = RULE_KERNEL("novograd"),
                                                [LAMB_UPDATE] = RULE_KERNEL("lamb_update"),
                                                [LAMB_APPLY] = RULE_KERNEL("lamb_apply")};
static const kiln_kernel finish_kernel = KERNEL_NAMED("finish", "THREADS");
static const kiln_kernel loss_scale_kernel = KERNEL_NAMED("loss_scale", NULL);

enum { SHORT_TABLE = 4096, LONG_TABLE = 32764, MAX_BLOCKS = 1 << 22, FINISH_THREADS = 256 };

typedef struct tensor_table {
    table_head head;
    uint64_t words[(LONG_TABLE - sizeof(table_head)) / sizeof(uint64_t)];
} tensor_table;

typedef struct packer {
    const kiln_call *call;
    const pass *work;
    const kiln_tensor *present[LISTS];
    int32_t list_count, read_count;
    int64_t min_chunk_size;
    rule_constants constants;
    uint32_t records, blocks; /* waiting in the table */
    tensor_table table;
} packer;

static int32_t words_within(int64_t bytes) {
    return (int32_t)((bytes - (int64_t)sizeof(table_head)) / (int64_t)sizeof(uint64_t));
}

static void write_index(packer *p) {
    table_head *head = &p->table.head;
    uint32_t record = 0;
    head->index_shift = 0;
    while ((p->blocks - 1) >> head->index_shift >= INDEX_ENTRIES)
        head->index_shift++;
    for (uint32_t i = 0; i <= INDEX_ENTRIES; i++) {
        while (record + 1 < p->records &&
               (uint32_t)p->table.words[(record + 1) * head->record_words] <= i << head->index_shift)
            record++;
        head->index[i] = (uint16_t)record;
    }
}

static kiln_status launch_table(packer *p) {
    if (!p->records)
        return KILN_OK;
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {p->blocks}, {p->constants.K_THREADS});
    write_index(p);
    KILN_TRY(kiln_launch_with(p->call, &rule_kernels[p->work->rule], p->constants.values, &shape, &p->table));
    p->table.head.earlier_blocks += p->blocks;
    p->records = p->blocks = 0;
    return KILN_OK;
}

/* Chooses the variant for items like this one. */
static void start_kind(packer *p, uint32_t item, int32_t axes) {
    const int32_t *tuning = p->call->tuning;
    table_head *head = &p->table.head;
    int64_t widest = 0;
    int32_t dtypes[LISTS];
    for (int32_t list = 0; list < LISTS; list++) {
        dtypes[list] = p->work->lists[list] ? (int32_t)p->work->lists[list][item].dtype : 0;
        widest = max64(widest, kiln_dtype_bytes((kiln_dtype)dtypes[list]));
    }
    /* Arithmetic on doubles needs the registers. */
    const int64_t depth = clamped(tuning[TUNE_LOADS] / p->read_count / (widest == 8 ? 2 : 1), 1, 8);
    head->axes = (uint32_t)axes;
    head->record_words = (uint32_t)(RECORD_ADDRESSES + p->list_count + axes * (p->list_count + 1));
    head->chunk_size =
        (uint32_t)round_up(p->min_chunk_size, tuning[TUNE_THREADS] * depth * (16 / max64(widest, 1)));
    p->constants = (rule_constants){.K_GRAD = dtypes[GRAD],
                                    .K_PARAM = dtypes[PARAM],
                                    .K_FIRST = dtypes[FIRST],
                                    .K_SECOND = dtypes[SECOND],
                                    .K_COPY = dtypes[COPY],
                                    .K_RESULT = dtypes[RESULT],
                                    .K_WIDEST = (int32_t)widest,
                                    .K_STRIDED = axes > 0,
                                    .K_THREADS = tuning[TUNE_THREADS],
                                    .K_DEPTH = (int32_t)depth};
    /* A long table takes longer to launch, however little of it is used. */
    p->constants.K_WORDS = words_within(SHORT_TABLE);
    if ((int64_t)(p->work->count - item) * head->record_words > p->constants.K_WORDS)
        p->constants.K_WORDS =
            words_within(min64(tuning[TUNE_TABLE] * 1024, p->call->host->parameter_limit(p->call)));
}

/* Elements are taken as they lie in the parameter, if there is one. No axes are left if the item's tensors
 * are dense and alike. */
static void lay_out(const packer *p, uint32_t item, joined_axes *layout) {
    const kiln_tensor *tensors[LISTS] = {&p->work->lists[GRAD][item]};
    bool are_row_major = is_row_major(tensors[0]);
    for (int32_t list = 1; list < p->list_count; list++) {
        tensors[list] = &p->present[list][item];
        are_row_major &= is_row_major(tensors[list]);
    }
    layout->count = 0;
    if (are_row_major || !kiln_elements(tensors[0]))
        return;
    const kiln_tensor *leader = &p->work->lists[p->work->lists[PARAM] ? PARAM : GRAD][item];
    join_axes(tensors, p->list_count, order_in_memory(leader, NO_AXIS), layout);
    bool is_one_run = layout->count == 1;
    for (int32_t list = 0; is_one_run && list < p->list_count; list++)
        is_one_run = layout->strides[list][0] == 1;
    if (is_one_run)
        layout->count = 0;
}

static kiln_status add_record(packer *p, uint32_t item, const joined_axes *layout) {
    const table_head *head = &p->table.head;
    const int64_t size = kiln_elements(&p->work->lists[GRAD][item]);
    if ((p->records + 1) * head->record_words > (uint32_t)p->constants.K_WORDS)
        KILN_TRY(launch_table(p));
    uint64_t *word = &p->table.words[p->records++ * head->record_words];
    *word++ = p->blocks | (uint64_t)item << 32;
    *word++ = (uint64_t)size;
    for (int32_t list = 0; list < p->list_count; list++)
        *word++ = (uintptr_t)kiln_data(&p->present[list][item]);
    for (int32_t list = -1; layout->count && list < p->list_count; list++, word += layout->count)
        memcpy(word, list < 0 ? layout->shape : layout->strides[list], (size_t)layout->count * sizeof *word);
    p->blocks += size <= head->chunk_size ? 1 : (uint32_t)divide_up(size, head->chunk_size);
    return KILN_OK;
}

/* Items of one kind can share a table. Never 0. */
static uint64_t kind_of(const packer *p, uint32_t item, const joined_axes *layout) {
    uint64_t kind = (uint64_t)layout->count;
    for (int32_t list = 0; list < p->list_count; list++) {
        const kiln_dtype dtype = p->present[list][item].dtype;
        kind = kind << 8 | ((dtype >> 8 | dtype) & 0xff);
    }
    return kind;
}

/* Goes through the items once for each kind: the first item's, then the others in rising order. */
static kiln_status launch_kinds(packer *p) {
    uint64_t first = 0, wanted = 0;
    do {
        uint64_t next = UINT64_MAX;
        bool started = false;
        for (uint32_t item = 0; item < p->work->count; item++) {
            joined_axes layout;
            lay_out(p, item, &layout);
            const uint64_t kind = kind_of(p, item, &layout);
            if (!first)
                first = wanted = kind;
            if (kind == wanted) {
                if (!started)
                    start_kind(p, item, layout.count);
                started = true;
                KILN_TRY(add_record(p, item, &layout));
            } else if (kind != first && kind < next && (wanted == first || kind > wanted)) {
                next = kind;
            }
        }
        KILN_TRY(launch_table(p));
        wanted = next;
    } while (wanted != UINT64_MAX);
    return KILN_OK;
}

static void start_pass(packer *p, const kiln_call *call, const pass *work, int64_t max_blocks) {
    int64_t elements = 0;
    for (uint32_t item = 0; item < work->count; item++)
        elements += kiln_elements(&work->lists[GRAD][item]);
    p->call = call;
    p->work = work;
    p->min_chunk_size = max64(1, divide_up(elements, max_blocks));
    p->list_count = p->read_count = 0;
    for (int32_t list = 0; list < LISTS; list++) {
        if (work->lists[list]) {
            p->present[p->list_count++] = work->lists[list];
            p->read_count += list < COPY;
        }
    }
    p->records = p->blocks = 0;
    p->table.head = (table_head){.options = work->options};
}

/* Each tensor may have one block that is not full. */
static kiln_status acquire_partial_sums(const kiln_call *call, const pass *work, int64_t max_blocks,
                                        partial_sums *sums) {
    const uint64_t each = ((uint64_t)max_blocks + work->count) * sizeof(double);
    const uint64_t values = (uint64_t)work->sums * each;
    void *memory;
    KILN_TRY(call->host->scratch(call, values + work->count * sizeof(block_range), &memory));
    for (int32_t which = 0; which < work->sums; which++)
        sums->values[which] = (double *)((uintptr_t)memory + (uintptr_t)((uint64_t)which * each));
    sums->ranges = (block_range *)((uintptr_t)memory + (uintptr_t)values);
    return KILN_OK;
}

static kiln_status launch_finish(const kiln_call *call, const pass *work, const table_head *head) {
    const int32_t threads = FINISH_THREADS;
    finish_arguments args = work->norms;
    args.sums = head->sums;
    args.blocks = head->earlier_blocks;
    args.is_max = work->rule == MAX_ABS;
    /* Under KILN_PREPARE every address may be NULL, and the kernel must still be compiled. */
    const int64_t blocks = (args.total != NULL) + (args.norms[0].data ? (int64_t)work->count : 0);
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {max64(blocks, is_preparing(call)), work->sums}, {threads});
    return kiln_launch_with(call, &finish_kernel, &threads, &shape, &args);
}

kiln_status cuda_pass(const kiln_call *call, const pass *work) {
    const int64_t max_blocks = work->sums ? call->tuning[TUNE_BLOCKS] : MAX_BLOCKS;
    packer p; /* too large to clear on every call */
    start_pass(&p, call, work, max_blocks);
    if (work->sums)
        KILN_TRY(acquire_partial_sums(call, work, max_blocks, &p.table.head.sums));
    KILN_TRY(launch_kinds(&p));
    return work->sums ? launch_finish(call, work, &p.table.head) : KILN_OK;
}

kiln_status cuda_loss_scale(const kiln_call *call, const loss_scale_arguments *args) {
    const kiln_launch shape = KILN_LAUNCH(KILN_LAUNCH_EARLY, {1}, {1});
    return kiln_launch_with(call, &loss_scale_kernel, NULL, &shape, args);
}
