/* The traversal that every rule shares. A rule sees one element of each list at a time.
 *
 * K_GRAD, K_PARAM, K_FIRST, K_SECOND, K_COPY, K_RESULT  each list's dtype, or 0 if it is absent
 * K_WIDEST   the bytes of the widest of them
 * K_STRIDED  the tensors are not all dense and alike
 * K_THREADS  threads in a block
 * K_DEPTH    vectors that a thread loads from each list before it computes
 * K_WORDS    the size of the table
 *
 * A launch's parameter holds a table of tensors. Each tensor has at least one block, and each block owns a
 * chunk of consecutive elements of one tensor in every list. Its threads take adjacent 16-byte vectors, or
 * adjacent elements where a tensor is not aligned. */
#pragma once

#include "multi_tensor/numbers.cuh"

struct tensor_table {
    table_head head;
    uint64_t words[K_WORDS];
};

constexpr int DTYPES[LISTS] = {K_GRAD, K_PARAM, K_FIRST, K_SECOND, K_COPY, K_RESULT};
template <int LIST> constexpr bool HAS = DTYPES[LIST] != 0;
template <int LIST> using stored = element<HAS<LIST> ? DTYPES[LIST] : 0x11002>;
/* How many of the lists before LIST are present. */
template <int LIST> constexpr int POSITION = POSITION<LIST - 1> + HAS<LIST - 1>;
template <> constexpr int POSITION<0> = 0;

constexpr int VECTOR = 16 / K_WIDEST;
constexpr int ELEMENT_DEPTH = K_STRIDED     ? 1
                              : K_DEPTH < 4 ? 2 * K_DEPTH
                                            : 8; /* where vectors cannot be used */
using scalar = either<K_WIDEST == 8, double, float>;

template <int LIST> DEVICE scalar as_stored(scalar value) {
    return widen(narrow<stored<LIST>>(value));
}

/* No decay means none for an infinite parameter too, where the product would be NaN. */
DEVICE scalar with_decay(scalar value, scalar decay, scalar param) {
    return decay == 0 ? value : value + decay * param;
}

/* An absent list reads as zero. */
struct elements {
    scalar grad, param, first, second, result;
};

/* The part of one item that a block owns. */
struct chunk {
    const uint64_t *record;
    char *addresses[LISTS]; /* of the chunk's first element; if the item is strided, of the item's */
    int64_t start;
    uint32_t length, item, axes;
    block_range range; /* of the whole item, counted from the start of the pass */
    uint32_t block;
};

/* Rules derive from this, and hide what they change. */
struct plain_rule {
    static constexpr bool WRITES_PARAM = true;
    static constexpr bool COPIES_BITS = false; /* from GRAD to RESULT. Such a rule sees no elements */
    /* All threads call it, after their last element. */
    DEVICE void finish(const table_head &, const chunk &) {}
};

template <int LIST = 0> DEVICE void find_addresses(chunk &mine) {
    if constexpr (LIST < LISTS) {
        if constexpr (HAS<LIST>)
            mine.addresses[LIST] = (char *)mine.record[RECORD_ADDRESSES + POSITION<LIST>] +
                                   (K_STRIDED ? 0 : mine.start * sizeof(stored<LIST>));
        find_addresses<LIST + 1>(mine);
    }
}

DEVICE chunk find_chunk(const tensor_table &tensors) {
    const table_head &head = tensors.head;
    const uint32_t slot = blockIdx.x >> head.index_shift;
    uint32_t low = head.index[slot], high = head.index[slot + 1];
    while (low < high) {
        const uint32_t middle = (low + high + 1) / 2;
        if ((uint32_t)tensors.words[middle * head.record_words] <= blockIdx.x)
            low = middle;
        else
            high = middle - 1;
    }
    chunk mine;
    mine.record = &tensors.words[low * head.record_words];
    const uint32_t first = (uint32_t)mine.record[RECORD_BLOCK_AND_ITEM];
    mine.item = mine.record[RECORD_BLOCK_AND_ITEM] >> 32;
    mine.start = (int64_t)(blockIdx.x - first) * head.chunk_size;
    const int64_t left = (int64_t)mine.record[RECORD_SIZE] - mine.start;
    mine.length = left < head.chunk_size ? (uint32_t)left : head.chunk_size;
    mine.axes = head.axes;
    mine.block = head.earlier_blocks + blockIdx.x;
    /* Only the item's last block knows the count. */
    mine.range = {head.earlier_blocks + first, left <= head.chunk_size ? blockIdx.x - first + 1 : 0};
    find_addresses(mine);
    return mine;
}

/* Where element `index` of a chunk lies in each of the lists present. */
struct element_offsets {
    int64_t offsets[POSITION<LISTS>];

    DEVICE void find(const chunk &mine, int64_t index) {
        uint64_t rest = mine.start + index;
        UNROLL
        for (int list = 0; list < POSITION<LISTS>; list++)
            offsets[list] = K_STRIDED ? 0 : index;
        const uint64_t *shape = mine.record + RECORD_ADDRESSES + POSITION<LISTS>;
        ROLLED
        for (uint32_t axis = 0; K_STRIDED && axis < mine.axes; axis++) {
            const uint64_t outer = rest < shape[axis] ? 0 : rest / shape[axis];
            const int64_t position = rest - outer * shape[axis];
            UNROLL
            for (int list = 0; list < POSITION<LISTS>; list++)
                offsets[list] += position * (int64_t)shape[(list + 1) * mine.axes + axis];
            rest = outer;
        }
    }

    template <int LIST> DEVICE stored<LIST> *in(const chunk &mine) const {
        return (stored<LIST> *)mine.addresses[LIST] + offsets[POSITION<LIST>];
    }
};

/* N consecutive elements of one list. */
template <int LIST, int N> struct piece {
    packed<stored<LIST>, N> loaded;
    real<stored<LIST>> changed[N];

    DEVICE void fetch(const chunk &mine, const element_offsets &at) {
        if constexpr (HAS<LIST>)
            loaded = load<N>(at.in<LIST>(mine));
    }
    DEVICE scalar operator[](int i) const {
        return HAS<LIST> ? item(loaded, i) : 0;
    }
    DEVICE void put(const chunk &mine, const element_offsets &at) const {
        if constexpr (HAS<LIST>)
            store(at.in<LIST>(mine), pack<stored<LIST>, N>(changed));
    }
};

template <int N> struct pieces {
    element_offsets at;
    piece<GRAD, N> grad;
    piece<PARAM, N> param;
    piece<FIRST, N> first;
    piece<SECOND, N> second;
    piece<COPY, N> copy;
    piece<RESULT, N> result;

    DEVICE void fetch(const chunk &mine, int64_t index) {
        at.find(mine, index);
        grad.fetch(mine, at);
        param.fetch(mine, at);
        first.fetch(mine, at);
        second.fetch(mine, at);
    }

    template <typename Rule> DEVICE void apply(const chunk &mine, Rule &rule) {
        if constexpr (Rule::COPIES_BITS)
            store(at.in<RESULT>(mine), grad.loaded);
        else
            compute(mine, rule);
    }

    template <typename Rule> DEVICE void compute(const chunk &mine, Rule &rule) {
        UNROLL
        for (int i = 0; i < N; i++) {
            elements x = {grad[i], param[i], first[i], second[i], 0};
            rule(x);
            param.changed[i] = x.param;
            copy.changed[i] = as_stored<PARAM>(x.param);
            first.changed[i] = x.first;
            second.changed[i] = x.second;
            result.changed[i] = x.result;
        }
        if constexpr (Rule::WRITES_PARAM)
            param.put(mine, at);
        first.put(mine, at);
        second.put(mine, at);
        copy.put(mine, at);
        result.put(mine, at);
    }
};

template <int N, int DEPTH, typename Rule>
DEVICE void apply_to_range(const chunk &mine, uint32_t begin, uint32_t end, Rule &rule) {
    constexpr int STEP = K_THREADS * N;
    ROLLED
    for (uint32_t index = begin + threadIdx.x * N; index < end; index += DEPTH * STEP) {
        pieces<N> held[DEPTH];
        UNROLL
        for (int i = 0; i < DEPTH; i++) {
            if (index + i * STEP < end)
                held[i].fetch(mine, (int64_t)index + i * STEP);
        }
        UNROLL
        for (int i = 0; i < DEPTH; i++) {
            if (index + i * STEP < end)
                held[i].apply(mine, rule);
        }
    }
}

template <int LIST = 0> DEVICE bool is_aligned(const chunk &mine) {
    if constexpr (LIST == LISTS)
        return true;
    else if constexpr (!HAS<LIST>)
        return is_aligned<LIST + 1>(mine);
    else
        return ((uint64_t)mine.addresses[LIST] % (VECTOR * sizeof(stored<LIST>)) == 0) &
               is_aligned<LIST + 1>(mine);
}

template <typename Rule> DEVICE void traverse(const tensor_table &tensors) {
    const settings &options = tensors.head.options;
    const chunk mine = find_chunk(tensors);
    await_earlier_kernels();
    admit_later_kernels();
    Rule rule(options, mine.item);
    if (load_number<float>(options.skip) == 0) {
        const uint32_t in_vectors = !K_STRIDED && is_aligned(mine) ? mine.length / VECTOR * VECTOR : 0;
        if constexpr (!K_STRIDED)
            apply_to_range<VECTOR, K_DEPTH>(mine, 0, in_vectors, rule);
        apply_to_range<1, ELEMENT_DEPTH>(mine, in_vectors, mine.length, rule);
    }
    rule.finish(tensors.head, mine);
}

#define RULE_KERNEL(name, rule)                                                                              \
    KERNEL(K_THREADS) name(const __grid_constant__ tensor_table tensors) {                                   \
        traverse<rule>(tensors);                                                                             \
    }
