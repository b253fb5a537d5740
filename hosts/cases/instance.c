/* Gives a sample's tensors memory, and calls the op. Where results are checked, each tensor has an allocation
 * of its exact size. */
#include "cases.h"

#include <inttypes.h>
#include <stdlib.h>

enum { TIMING_BLOCK = 4093, ALIGNMENT = 256 };

static kiln_status lack_memory(int64_t bytes, text *why) {
    return explain(why, KILN_FAILED, "cannot allocate %" PRId64 " bytes of host memory", bytes);
}

static kiln_status allocate(engine kiln, kiln_tensor *tensor, int64_t bytes, text *why) {
    if (tensor->device.type != KILN_CPU)
        return relay(kiln, kiln.api->allocate(kiln.runtime, tensor->device, (uint64_t)bytes, &tensor->data),
                     why);
    /* malloc, unlike an aligned allocator, shows a sanitizer the exact end. */
    tensor->data = malloc((size_t)bytes);
    return tensor->data ? KILN_OK : lack_memory(bytes, why);
}

static void release(engine kiln, const kiln_tensor *tensor) {
    if (tensor->device.type == KILN_CPU)
        free(tensor->data);
    else if (tensor->data)
        kiln.api->release(kiln.runtime, tensor->device, tensor->data);
}

static kiln_status copy(engine kiln, kiln_device device, void *to, const void *from, int64_t bytes,
                        text *why) {
    return relay(kiln, kiln.api->copy(kiln.runtime, device, NULL, to, from, (uint64_t)bytes), why);
}

static kiln_status draw_image(operand *source, text *why) {
    char *image = malloc((size_t)source->extent.bytes);
    if (!image)
        return lack_memory(source->extent.bytes, why);
    const kiln_status status = draw(&source->spec, &source->extent, image, why);
    if (status)
        free(image);
    else
        source->image = image;
    return status;
}

/* Uploads one block, and doubles it on the device. */
static kiln_status tile(engine kiln, const operand *source, const kiln_tensor *tensor, int64_t bytes,
                        text *why) {
    double block[2 * TIMING_BLOCK]; /* room for complex elements */
    int64_t filled = TIMING_BLOCK * kiln_dtype_bytes(tensor->dtype);
    KILN_TRY(draw_block(&source->spec, TIMING_BLOCK, (char *)block, why));
    KILN_TRY(copy(kiln, tensor->device, tensor->data, block, filled, why));
    for (; filled < bytes; filled *= 2)
        KILN_TRY(copy(kiln, tensor->device, (char *)tensor->data + filled, tensor->data,
                      bytes - filled < filled ? bytes - filled : filled, why));
    return KILN_OK;
}

static bool is_made_up(const instance *placed, int32_t index) {
    return placed->purpose == FOR_PREPARING && !placed->sample->operands[index]->is_on_host;
}

static bool is_in_arena(const instance *placed, int32_t index) {
    return placed->purpose == FOR_TIMING && placed->device.type != KILN_CPU &&
           !placed->sample->operands[index]->is_on_host;
}

static int64_t padded(int64_t bytes) {
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static bool are_drawn_alike(const operand *a, const operand *b) {
    return a->param == b->param && a->spec.layout.dtype == b->spec.layout.dtype &&
           a->spec.filling == b->spec.filling && a->spec.first == b->spec.first &&
           a->spec.second == b->spec.second && a->spec.values == b->spec.values;
}

/* Fills tensor `*next`, and moves on. A list may have thousands, so like ones in the arena are tiled as one.
 */
static kiln_status fill(const instance *placed, int32_t *next, text *why) {
    const engine kiln = placed->sample->kiln;
    operand *const *sources = placed->sample->operands, *source = sources[*next];
    const kiln_tensor *tensor = &placed->tensors[*next];
    int64_t bytes = source->extent.bytes;
    int32_t end = ++*next;
    if (!bytes || is_made_up(placed, end - 1))
        return KILN_OK;
    if (placed->purpose == FOR_TIMING && can_tile(&source->spec)) {
        while (end < placed->tensor_count && is_in_arena(placed, end) &&
               are_drawn_alike(source, sources[end]))
            bytes = padded(bytes) + sources[end++]->extent.bytes;
        if (bytes > TIMING_BLOCK * kiln_dtype_bytes(tensor->dtype)) {
            *next = end;
            return tile(kiln, source, tensor, bytes, why);
        }
    }
    if (!source->image)
        KILN_TRY(draw_image(source, why));
    return copy(kiln, tensor->device, tensor->data, source->image, source->extent.bytes, why);
}

static kiln_status blame(const instance *placed, int32_t index, kiln_status status, const text *cause,
                         text *why) {
    text_add_operand(why, placed->sample, placed->sample->operands[index]);
    return explain(why, status, ": %s", cause->start);
}

static kiln_status allocate_arena(instance *placed, text *why) {
    kiln_tensor whole_arena = {.device = placed->device};
    for (int32_t i = 0; i < placed->sample->operand_count; i++)
        placed->arena_bytes += is_in_arena(placed, i) ? padded(placed->sample->operands[i]->extent.bytes) : 0;
    if (placed->arena_bytes)
        KILN_TRY(allocate(placed->sample->kiln, &whole_arena, placed->arena_bytes, why));
    placed->arena = whole_arena.data;
    return KILN_OK;
}

static kiln_status open_unfilled(instance *placed, sample *call, kiln_device device, purpose use, text *why) {
    *placed = (instance){.sample = call, .device = device, .purpose = use};
    placed->tensors = calloc((size_t)call->operand_count + 1, sizeof *placed->tensors);
    if (!placed->tensors)
        return explain(why, KILN_FAILED, "out of memory");
    for (int32_t param = 0; param < call->param_count; param++) {
        kiln_value *value = &placed->args[param];
        *value = call->arguments[param].value;
        if (value->kind == KILN_TENSOR || value->kind == KILN_TENSORS)
            value->as.tensor = placed->tensors + call->arguments[param].first;
    }

    KILN_TRY(allocate_arena(placed, why));
    uintptr_t address = use == FOR_PREPARING ? (uintptr_t)1 << 40 : (uintptr_t)placed->arena;
    for (int32_t i = 0; i < call->operand_count; i++) {
        const operand *source = call->operands[i];
        kiln_tensor *tensor = &placed->tensors[placed->tensor_count++];
        *tensor = kiln_view(&source->spec.layout, source->is_on_host ? CPU_DEVICE : device, NULL);
        tensor->byte_offset = (uint64_t)source->extent.origin;
        if (!source->extent.bytes)
            continue;
        if (is_made_up(placed, i) || is_in_arena(placed, i)) {
            tensor->data = (void *)address;
            address += (uintptr_t)padded(source->extent.bytes);
            continue;
        }
        text cause = TEXT_OF(1024);
        const kiln_status status = allocate(call->kiln, tensor, source->extent.bytes, &cause);
        if (status)
            return blame(placed, i, status, &cause, why);
    }
    return KILN_OK;
}

static kiln_status fill_all(const instance *placed, bool skips_arena, text *why) {
    for (int32_t next = 0; next < placed->tensor_count;) {
        const int32_t i = next;
        text cause = TEXT_OF(1024);
        if (skips_arena && is_in_arena(placed, i)) {
            next++;
            continue;
        }
        const kiln_status status = fill(placed, &next, &cause);
        if (status)
            return blame(placed, i, status, &cause, why);
    }
    return KILN_OK;
}

kiln_status instance_open(instance *placed, sample *call, kiln_device device, purpose use, text *why) {
    KILN_TRY(open_unfilled(placed, call, device, use, why));
    return fill_all(placed, false, why);
}

kiln_status instance_clone(instance *placed, const instance *original, text *why) {
    KILN_TRY(open_unfilled(placed, original->sample, original->device, FOR_TIMING, why));
    KILN_TRY(
        copy(placed->sample->kiln, placed->device, placed->arena, original->arena, placed->arena_bytes, why));
    return fill_all(placed, true, why);
}

kiln_status instance_call(const instance *placed, const kiln_frame *frame, text *why) {
    const sample *call = placed->sample;
    kiln_frame whole_frame = frame ? *frame : (kiln_frame){0};
    whole_frame.size = sizeof whole_frame;
    whole_frame.device = placed->device;
    whole_frame.flags |= placed->purpose == FOR_PREPARING ? KILN_PREPARE : 0;
    return relay(call->kiln, call->kiln.api->call(call->op, placed->args, call->param_count, &whole_frame),
                 why);
}

kiln_status instance_fetch(instance *placed, void *stream, text *why) {
    const engine kiln = placed->sample->kiln;
    KILN_TRY(relay(kiln, kiln.api->synchronize(kiln.runtime, placed->device, stream), why));
    for (int32_t i = 0; i < placed->tensor_count; i++) {
        const int64_t bytes = placed->sample->operands[i]->extent.bytes;
        kiln_tensor *tensor = &placed->tensors[i];
        const kiln_tensor there = *tensor;
        tensor->device = CPU_DEVICE;
        if (there.device.type == KILN_CPU || !bytes)
            continue;
        kiln_status status = allocate(kiln, tensor, bytes, why);
        if (!status)
            status = copy(kiln, there.device, tensor->data, there.data, bytes, why);
        release(kiln, &there);
        KILN_TRY(status);
    }
    placed->device = CPU_DEVICE;
    return KILN_OK;
}

void instance_close(instance *placed) {
    for (int32_t i = 0; i < placed->tensor_count; i++)
        if (!is_made_up(placed, i) && !is_in_arena(placed, i))
            release(placed->sample->kiln, &placed->tensors[i]);
    if (placed->arena)
        release(placed->sample->kiln, &(kiln_tensor){.data = placed->arena, .device = placed->device});
    free(placed->tensors);
    *placed = (instance){0};
}

kiln_status sample_run(sample *call, kiln_device device, const kiln_frame *frame, instance *result,
                       text *why) {
    KILN_TRY(instance_open(result, call, device, FOR_RESULTS, why));
    KILN_TRY(instance_call(result, frame, why));
    return instance_fetch(result, frame ? frame->stream : NULL, why);
}

kiln_status sample_prepare(sample *call, kiln_device device, const kiln_frame *frame, text *why) {
    instance made_up;
    kiln_status status = instance_open(&made_up, call, device, FOR_PREPARING, why);
    if (!status)
        status = instance_call(&made_up, frame, why);
    instance_close(&made_up);
    return status;
}
