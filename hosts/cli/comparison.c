#include "comparison.h"

#include <inttypes.h>
#include <kiln/plugin.h>
#include <math.h>
#include <stdlib.h>

#include "cli/compare.h"

enum { CHUNK_BYTES = 128 << 10, VECTOR_BYTES = 16 };

/* ---- The kernel, as a plugin that lives in this program ---- */

enum { GOT, EXPECTED, CHUNKS, PARAM_COUNT };

extern const kiln_source cli_sources[];

static kiln_status launch_compare(const kiln_call *call) {
    static const kiln_kernel kernel = KILN_KERNEL("compare", "cli/compare.cu", cli_sources);
    void *data[PARAM_COUNT], *arguments[PARAM_COUNT];
    for (int32_t i = 0; i < PARAM_COUNT; i++) {
        data[i] = kiln_data(call->args[i].as.tensor);
        arguments[i] = (void *)&data[i];
    }
    const int64_t blocks = kiln_elements(call->args[CHUNKS].as.tensor) / (int64_t)sizeof(chunk);
    const kiln_launch shape = KILN_LAUNCH(.grid = {blocks}, .block = {COMPARE_THREADS});
    return call->host->launch(call, &kernel, NULL, &shape, arguments, PARAM_COUNT);
}

static const kiln_param params[] = {KILN_PARAM("got", KILN_TENSOR, 0, "u8"),
                                    KILN_PARAM("expected", KILN_TENSOR, 0, "u8"),
                                    KILN_PARAM("chunks", KILN_TENSOR, KILN_INOUT, "u8"),
                                    {0}};
static const kiln_schema ops[] = {KILN_SCHEMA("comparison.compare", "Counts wrong elements", params), {0}};
static const kiln_provider providers[] = {
    KILN_PROVIDER("comparison.compare", "comparison.cuda", KILN_CUDA, launch_compare), {0}};

void add_comparison_op(engine kiln) {
    static const kiln_plugin plugin = KILN_PLUGIN("comparison", ops, providers);
    require_api(kiln.api->add_plugin(kiln.runtime, &plugin));
}

/* ---- Running it ---- */

static kiln_status copy(const comparison *check, void *to, const void *from, int64_t size, text *why) {
    const engine kiln = check->watched->sample->kiln;
    return relay(kiln, kiln.api->copy(kiln.runtime, check->watched->device, NULL, to, from, (uint64_t)size),
                 why);
}

static kiln_status allocate(const comparison *check, void **memory, int64_t size, text *why) {
    const engine kiln = check->watched->sample->kiln;
    return relay(kiln, kiln.api->allocate(kiln.runtime, check->watched->device, (uint64_t)size, memory), why);
}

/* Compares `got` with the reference, and fetches what the kernel found in each chunk. */
static kiln_status compare(const comparison *check, void *got, text *why) {
    const instance *watched = check->watched;
    const engine kiln = watched->sample->kiln;
    const int64_t table_bytes = check->chunk_count * (int64_t)sizeof(chunk);
    const kiln_tensor tensors[] = {
        {got, watched->device, 1, KILN_U8, &watched->arena_bytes, NULL, 0},
        {check->reference, watched->device, 1, KILN_U8, &watched->arena_bytes, NULL, 0},
        {check->chunks_on_gpu, watched->device, 1, KILN_U8, &table_bytes, NULL, 0}};
    const kiln_value args[] = {kiln_one(&tensors[GOT]), kiln_one(&tensors[EXPECTED]),
                               kiln_one(&tensors[CHUNKS])};
    kiln_op *op;
    KILN_TRY(copy(check, check->chunks_on_gpu, check->chunks, table_bytes, why));
    KILN_TRY(relay(kiln, kiln.api->find_op(kiln.runtime, ops[0].name, &op), why));
    KILN_TRY(relay(kiln, kiln.api->call(op, args, PARAM_COUNT, NULL), why));
    return copy(check, check->chunks, check->chunks_on_gpu, table_bytes, why);
}

/* ---- Chunks, which follow the order of the operands ---- */

static int32_t chunks_of(const operand *tensor) {
    return tensor->is_on_host ? 0 : (int32_t)((tensor->extent.bytes + CHUNK_BYTES - 1) / CHUNK_BYTES);
}

/* Gaps count as elements, and so does the padding that completes a vector: no call changes either. */
static void divide(const instance *watched, int32_t index, double tolerance, chunk *chunks) {
    const operand *tensor = watched->sample->operands[index];
    const kiln_dtype dtype = tensor->spec.layout.dtype;
    chunk like = {.tolerance = tolerance};
    int64_t element_bytes = VECTOR_BYTES;
    if (tensor->is_written && is_floating(dtype)) {
        like.dtype = (int32_t)(dtype == KILN_C64 ? KILN_F32 : dtype == KILN_C128 ? KILN_F64 : dtype);
        like.digits = float_format_of(dtype).digits;
        like.min_exponent = float_format_of(dtype).min_exponent;
        element_bytes = kiln_dtype_bytes((kiln_dtype)like.dtype);
    }
    for (int64_t i = 0; i < chunks_of(tensor); i++) {
        const int64_t left = tensor->extent.bytes - i * CHUNK_BYTES;
        chunks[i] = like;
        chunks[i].offset = (char *)watched->tensors[index].data - watched->arena + i * CHUNK_BYTES;
        chunks[i].count = (int32_t)(((left < CHUNK_BYTES ? left : CHUNK_BYTES) - 1) / element_bytes + 1);
    }
}

/* Where the squares overflow, it stays 0, which allows the least. */
static void set_typical(chunk *chunks, int32_t count) {
    double squares = 0, finite = 0;
    for (int32_t i = 0; i < count; i++) {
        squares += chunks[i].squares;
        finite += chunks[i].finite;
    }
    for (int32_t i = 0; i < count && finite > 0 && isfinite(squares); i++)
        chunks[i].typical = sqrt(squares / finite);
}

static kiln_status check_tensor(const sample *call, const operand *tensor, const chunk *chunks, text *why) {
    int64_t wrong = 0;
    for (int32_t i = 0; i < chunks_of(tensor); i++)
        wrong += chunks[i].wrong;
    if (!wrong)
        return KILN_OK;
    text_add_operand(why, call, tensor);
    if (!tensor->is_written)
        return explain(why, KILN_FAILED, " is an input, but was changed");
    if (!chunks->dtype)
        return explain(why, KILN_FAILED, " differs from the defaults' result");
    return explain(why, KILN_FAILED,
                   " differs from the defaults' result in %" PRId64 " of %" PRId64 " elements", wrong,
                   tensor->extent.elements * (is_complex(tensor->spec.layout.dtype) ? 2 : 1));
}

/* ---- Comparisons ---- */

kiln_status comparison_open(comparison *check, const instance *watched, text *why) {
    *check = (comparison){.watched = watched};
    for (int32_t i = 0; i < watched->tensor_count; i++)
        check->chunk_count += chunks_of(watched->sample->operands[i]);
    if ((check->chunks = calloc((size_t)check->chunk_count + 1, sizeof(chunk))) == NULL)
        return explain(why, KILN_FAILED, "out of memory");
    KILN_TRY(allocate(check, &check->chunks_on_gpu, check->chunk_count * (int64_t)sizeof(chunk), why));
    KILN_TRY(allocate(check, &check->before, watched->arena_bytes, why));
    KILN_TRY(allocate(check, &check->reference, watched->arena_bytes, why));
    return copy(check, check->before, watched->arena, watched->arena_bytes, why);
}

kiln_status comparison_restore(const comparison *check, text *why) {
    return copy(check, check->watched->arena, check->before, check->watched->arena_bytes, why);
}

kiln_status comparison_keep_reference(comparison *check, double tolerance, text *why) {
    const instance *watched = check->watched;
    operand *const *tensors = watched->sample->operands;
    for (int32_t i = 0, first = 0; i < watched->tensor_count; first += chunks_of(tensors[i++]))
        divide(watched, i, tolerance, check->chunks + first);
    KILN_TRY(copy(check, check->reference, watched->arena, watched->arena_bytes, why));
    KILN_TRY(compare(check, check->reference, why));
    for (int32_t i = 0, first = 0; i < watched->tensor_count; first += chunks_of(tensors[i++]))
        set_typical(check->chunks + first, chunks_of(tensors[i]));
    return comparison_restore(check, why);
}

kiln_status comparison_check(comparison *check, text *why) {
    const sample *call = check->watched->sample;
    KILN_TRY(compare(check, check->watched->arena, why));
    KILN_TRY(comparison_restore(check, why));
    for (int32_t i = 0, first = 0; i < call->operand_count; first += chunks_of(call->operands[i++]))
        KILN_TRY(check_tensor(call, call->operands[i], check->chunks + first, why));
    return KILN_OK;
}

void comparison_close(comparison *check) {
    if (!check->watched)
        return;
    const engine kiln = check->watched->sample->kiln;
    void *const allocations[] = {check->before, check->reference, check->chunks_on_gpu};
    for (int32_t i = 0; i < COUNT_OF(allocations); i++)
        kiln.api->release(kiln.runtime, check->watched->device, allocations[i]);
    free(check->chunks);
    *check = (comparison){0};
}
