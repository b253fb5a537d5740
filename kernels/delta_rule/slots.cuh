/* Chunks of K_CHUNK tokens are numbered by slots. A packed sequence's first slot follows from its start and
 * its number alone, which leaves some slots empty, and spares the host from reading cu_seqlens. */
#pragma once

#include "delta_rule/inputs.cuh"

constexpr int CHUNK = K_CHUNK;

DEVICE int32_t first_slot(const rule_inputs &in, int32_t sequence, int32_t start) {
    return in.cu_seqlens.data ? start / CHUNK + sequence : sequence * in.chunks.value;
}

DEVICE token_range chunk_of(const token_range &sequence, int32_t index) {
    return {sequence.batch, sequence.start + index * CHUNK, min(sequence.count - index * CHUNK, CHUNK)};
}

/* The count is not positive for an empty slot. */
DEVICE token_range chunk_in_slot(const rule_inputs &in, int32_t slot) {
    int32_t low = in.cu_seqlens.data ? 0 : divide(slot, in.chunks);
    for (int32_t high = in.sequences - 1; in.cu_seqlens.data && low < high;) {
        const int32_t middle = (low + high + 1) / 2;
        if (first_slot(in, middle, bound_at(in.cu_seqlens, middle, in.length)) <= slot)
            low = middle;
        else
            high = middle - 1;
    }
    const token_range sequence = sequence_at(in, low);
    const int32_t index = slot - first_slot(in, low, sequence.start);
    return index < 0 || index > sequence.count / CHUNK ? token_range{} : chunk_of(sequence, index);
}
