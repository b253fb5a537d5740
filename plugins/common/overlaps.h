/* Refuses a call in which a written tensor overlaps any other, in any list. The core compares lists only item
 * by item. This sorts all the tensors by address, in linear time. */
#ifndef KILN_COMMON_OVERLAPS_H
#define KILN_COMMON_OVERLAPS_H

#include "sharing.h"

#include <stdlib.h>

/* A call's budget for telling views that interleave from those that overlap. */
enum { OVERLAP_BUDGET = 8192 };

enum { REMEMBERED_CALLS = 256 };

/* The bytes from `low` up to `high` hold a tensor. */
typedef struct span {
    uint64_t low, high;
    int32_t param;
    uint32_t item;
} span;

/* Kept between calls, so that a warm one allocates nothing. Training repeats its calls with the same views,
 * and those are not sorted again. */
typedef struct span_store {
    span *spans;
    size_t room;
    uint64_t accepted[REMEMBERED_CALLS]; /* fingerprints */
} span_store;

static inline kiln_status create_span_store(const kiln_call *call, void **store) {
    *store = calloc(1, sizeof(span_store));
    return *store ? KILN_OK : kiln_fail(call, KILN_FAILED, "out of memory");
}

static inline void destroy_span_store(void *store) {
    free(((span_store *)store)->spans);
    free(store);
}

static inline kiln_status reserve_spans(const kiln_call *call, span_store *store, size_t count) {
    if (store->room < count) {
        free(store->spans);
        store->spans = calloc(count, sizeof(span));
        store->room = store->spans ? count : 0;
    }
    return store->spans ? KILN_OK : kiln_fail(call, KILN_FAILED, "out of memory");
}

static inline uint64_t hash_combine(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 29;
}

/* Of all that the verdict depends on. Each tensor is hashed apart, so that the processor can take several at
 * once. */
static inline uint64_t fingerprint_of(const kiln_call *call, const kiln_param *params) {
    uint64_t all = (uintptr_t)params;
    for (int32_t param = 0; params[param].size; param++) {
        const uint32_t items = kiln_tensor_count(&call->args[param]);
        const kiln_tensor *tensor = tensor_at(call, param);
        all = hash_combine(all, items);
        for (uint32_t item = 0; item < items; item++, tensor++) {
            uint64_t own = hash_combine(hash_combine(tensor->dtype, 0), (uintptr_t)kiln_data(tensor));
            for (int32_t axis = 0; axis < tensor->ndim; axis++)
                own = hash_combine(hash_combine(own, (uint64_t)tensor->shape[axis]),
                                   (uint64_t)kiln_stride(tensor, axis));
            all = hash_combine(all, own);
        }
    }
    return all;
}

/* Gives how many there are. Empty tensors have none. */
static inline size_t find_spans(const kiln_value *value, int32_t param, span *spans) {
    size_t count = 0;
    for (uint32_t item = 0, items = kiln_tensor_count(value); item < items; item++) {
        const kiln_tensor *tensor = &value->as.tensor[item];
        const uint64_t start = (uintptr_t)kiln_data(tensor),
                       bytes = (uint64_t)kiln_dtype_bytes(tensor->dtype);
        uint64_t backward = 0, forward = 1;
        bool is_empty = false;
        for (int32_t axis = 0; axis < tensor->ndim; axis++) {
            const int64_t stride = kiln_stride(tensor, axis);
            const uint64_t reach = (uint64_t)(tensor->shape[axis] - 1) * (uint64_t)stride;
            backward += stride < 0 ? reach : 0;
            forward += stride < 0 ? 0 : reach;
            is_empty |= tensor->shape[axis] == 0;
        }
        if (!is_empty)
            spans[count++] = (span){start + backward * bytes, start + forward * bytes, param, item};
    }
    return count;
}

/* A radix sort by `low`, over the bits that differ. The two arrays may change places. */
static inline void sort_spans(span **spans, span **spare, size_t count) {
    uint64_t differing = 0;
    for (size_t i = 1; i < count; i++)
        differing |= (*spans)[i].low ^ (*spans)[0].low;
    for (int shift = 0; shift < 64 && differing >> shift; shift += 8) {
        while (!(differing >> shift & 1))
            shift++;
        span *from = *spans, *to = *spare;
        size_t places[257] = {0};
        for (size_t i = 0; i < count; i++)
            places[(from[i].low >> shift & 0xff) + 1]++;
        for (int digit = 1; digit < 256; digit++)
            places[digit] += places[digit - 1];
        for (size_t i = 0; i < count; i++)
            to[places[from[i].low >> shift & 0xff]++] = from[i];
        *spans = to;
        *spare = from;
    }
}

typedef struct overlap_search {
    const kiln_call *call;
    const kiln_param *params;
    int64_t budget;
} overlap_search;

static inline const kiln_tensor *tensor_in(const overlap_search *search, const span *range) {
    return &tensor_at(search->call, range->param)[range->item];
}

static inline bool is_written_span(const overlap_search *search, const span *range) {
    return search->params[range->param].flags & (KILN_OUT | KILN_INOUT);
}

static inline bool is_in_place(const overlap_search *search, const span *written, const span *other) {
    const kiln_param *ours = &search->params[written->param], *theirs = &search->params[other->param];
    return ours->flags & KILN_IN_PLACE && !is_written_span(search, other) && ours->kind == theirs->kind &&
           written->item == other->item && is_same_view(tensor_in(search, written), tensor_in(search, other));
}

static inline kiln_status refuse_spans(const overlap_search *search, const span *written, const span *other) {
    char names[2][64];
    for (int i = 0; i < 2; i++) {
        const span *range = i ? other : written;
        const kiln_param *param = &search->params[range->param];
        if (param->kind == KILN_TENSORS)
            snprintf(names[i], sizeof *names, "%s[%" PRIu32 "]", param->name, range->item);
        else
            snprintf(names[i], sizeof *names, "%s", param->name);
    }
    const bool is_repeat =
        written->param == other->param && written->low == other->low && written->high == other->high;
    return kiln_fail(search->call, KILN_INVALID, "%s is written, so it must not overlap %s%s", names[0],
                     names[1], is_repeat ? ". List each tensor once, tied weights too" : "");
}

/* Compares `first` with the spans that start within it. It is written, or else they all are. */
static inline kiln_status check_later_spans(overlap_search *search, const span *first, const span *later,
                                            const span *end) {
    for (; later < end && later->low < first->high; later++) {
        const span *written = is_written_span(search, later) ? later : first,
                   *other = written == first ? later : first;
        const kiln_tensor *tensor = tensor_in(search, first);
        if (is_in_place(search, written, other))
            continue;
        if (later->low == first->low || is_dense(tensor))
            return refuse_spans(search, written, other);
        if (--search->budget < 0)
            break;
        if (share_a_byte(tensor, tensor_in(search, later), (int64_t)(later->high - 1 - first->low),
                         &search->budget))
            return refuse_spans(search, written, other);
    }
    return KILN_OK;
}

/* Tensors that are only read may repeat any number of times, so they are compared with the written alone. */
static inline kiln_status check_spans(overlap_search *search, span *spans, span *spare, size_t count) {
    sort_spans(&spans, &spare, count);
    span *written = spare + count; /* those past the span at hand */
    for (size_t i = count; i-- > 0;) {
        const bool is_written = is_written_span(search, &spans[i]);
        if (i + 1 < count && spans[i + 1].low < spans[i].high)
            KILN_TRY(check_later_spans(search, &spans[i], is_written ? &spans[i + 1] : written,
                                       (is_written ? spans : spare) + count));
        if (is_written)
            *--written = spans[i];
    }
    return KILN_OK;
}

/* For a schema's `check`. Lists that may work in place must have paired shapes. */
static inline kiln_status check_overlaps(const kiln_call *call, const kiln_param *params) {
    static const kiln_resource type = KILN_RESOURCE(create_span_store, destroy_span_store);
    size_t room = 0, count = 0;
    for (int32_t param = 0; params[param].size; param++)
        room += kiln_tensor_count(&call->args[param]);
    /* A call that is only described has no device, and like a prepared one, perhaps no addresses. */
    if (room < 2 || !call->frame->device.type || is_preparing(call))
        return KILN_OK;
    void *resource;
    KILN_TRY(call->host->resource(call, &type, &resource));
    span_store *store = resource;
    const uint64_t fingerprint = fingerprint_of(call, params);
    uint64_t *accepted = &store->accepted[fingerprint % REMEMBERED_CALLS];
    if (*accepted == fingerprint)
        return KILN_OK;
    KILN_TRY(reserve_spans(call, store, 2 * room));
    for (int32_t param = 0; params[param].size; param++)
        count += find_spans(&call->args[param], param, store->spans + count);
    KILN_TRY(check_spans(&(overlap_search){call, params, OVERLAP_BUDGET}, store->spans, store->spans + room,
                         count));
    *accepted = fingerprint;
    return KILN_OK;
}

#endif
