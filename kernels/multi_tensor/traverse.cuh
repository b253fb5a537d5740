/* The traversal that every rule shares.
 *
 * A launch's parameter holds a table of tensors. Each tensor has at least one block, and each block owns
 * `span` consecutive elements of one tensor in every list. Its threads take adjacent 16-byte vectors, or
 * adjacent elements where a tensor is not aligned, and load K_DEPTH of them from each list before they
 * compute. A rule sees one element of each list at a time. */
#pragma once

#include "multi_tensor/numbers.cuh"

struct table {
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
struct share {
    const uint64_t *record;
    char *addresses[LISTS]; /* of the share's first element; if the item is strided, of the item's */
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
    DEVICE void finish(const table_head &, const share &) {}
};

template <int LIST = 0> DEVICE void find_addresses(share &ours) {
    if constexpr (LIST < LISTS) {
        if constexpr (HAS<LIST>)
            ours.addresses[LIST] = (char *)ours.record[RECORD_ADDRESSES + POSITION<LIST>] +
                                   (K_STRIDED ? 0 : ours.start * sizeof(stored<LIST>));
        find_addresses<LIST + 1>(ours);
    }
}

DEVICE share find_share(const table &tensors) {
    const table_head &head = tensors.head;
    const uint32_t guide = blockIdx.x >> head.guide_shift;
    uint32_t low = head.guide[guide], high = head.guide[guide + 1];
    while (low < high) {
        const uint32_t middle = (low + high + 1) / 2;
        if ((uint32_t)tensors.words[middle * head.record_words] <= blockIdx.x)
            low = middle;
        else
            high = middle - 1;
    }
    share ours;
    ours.record = &tensors.words[low * head.record_words];
    const uint32_t first = (uint32_t)ours.record[RECORD_BLOCK_AND_ITEM];
    ours.item = ours.record[RECORD_BLOCK_AND_ITEM] >> 32;
    ours.start = (int64_t)(blockIdx.x - first) * head.span;
    const int64_t left = (int64_t)ours.record[RECORD_SIZE] - ours.start;
    ours.length = left < head.span ? (uint32_t)left : head.span;
    ours.axes = head.axes;
    ours.block = head.earlier_blocks + blockIdx.x;
    /* Only the item's last block knows the count. */
    ours.range = {head.earlier_blocks + first, left <= head.span ? blockIdx.x - first + 1 : 0};
    find_addresses(ours);
    return ours;
}

/* Where element `index` of a share lies in each of the lists present. */
struct place {
    int64_t offsets[POSITION<LISTS>];

    DEVICE void find(const share &ours, int64_t index) {
        uint64_t rest = ours.start + index;
        UNROLL
        for (int list = 0; list < POSITION<LISTS>; list++)
            offsets[list] = K_STRIDED ? 0 : index;
        const uint64_t *shape = ours.record + RECORD_ADDRESSES + POSITION<LISTS>;
        ROLLED
        for (uint32_t axis = 0; K_STRIDED && axis < ours.axes; axis++) {
            const uint64_t outer = rest < shape[axis] ? 0 : rest / shape[axis];
            const int64_t position = rest - outer * shape[axis];
            UNROLL
            for (int list = 0; list < POSITION<LISTS>; list++)
                offsets[list] += position * (int64_t)shape[(list + 1) * ours.axes + axis];
            rest = outer;
        }
    }

    template <int LIST> DEVICE stored<LIST> *in(const share &ours) const {
        return (stored<LIST> *)ours.addresses[LIST] + offsets[POSITION<LIST>];
    }
};

/* N consecutive elements of one list. */
template <int LIST, int N> struct piece {
    packed<stored<LIST>, N> loaded;
    real<stored<LIST>> changed[N];

    DEVICE void fetch(const share &ours, const place &at) {
        if constexpr (HAS<LIST>)
            loaded = load<N>(at.in<LIST>(ours));
    }
    DEVICE scalar operator[](int i) const {
        return HAS<LIST> ? item(loaded, i) : 0;
    }
    DEVICE void put(const share &ours, const place &at) const {
        if constexpr (HAS<LIST>)
            store(at.in<LIST>(ours), pack<stored<LIST>, N>(changed));
    }
};

template <int N> struct pieces {
    place at;
    piece<GRAD, N> grad;
    piece<PARAM, N> param;
    piece<FIRST, N> first;
    piece<SECOND, N> second;
    piece<COPY, N> copy;
    piece<RESULT, N> result;

    DEVICE void fetch(const share &ours, int64_t index) {
        at.find(ours, index);
        grad.fetch(ours, at);
        param.fetch(ours, at);
        first.fetch(ours, at);
        second.fetch(ours, at);
    }

    template <typename Rule> DEVICE void apply(const share &ours, Rule &rule) {
        if constexpr (Rule::COPIES_BITS)
            store(at.in<RESULT>(ours), grad.loaded);
        else
            compute(ours, rule);
    }

    template <typename Rule> DEVICE void compute(const share &ours, Rule &rule) {
        UNROLL
        for (int i = 0; i < N; i++) {
            elements one = {grad[i], param[i], first[i], second[i], 0};
            rule(one);
            param.changed[i] = one.param;
            copy.changed[i] = as_stored<PARAM>(one.param);
            first.changed[i] = one.first;
            second.changed[i] = one.second;
            result.changed[i] = one.result;
        }
        if constexpr (Rule::WRITES_PARAM)
            param.put(ours, at);
        first.put(ours, at);
        second.put(ours, at);
        copy.put(ours, at);
        result.put(ours, at);
    }
};

template <int N, int DEPTH, typename Rule>
DEVICE void walk(const share &ours, uint32_t begin, uint32_t end, Rule &rule) {
    constexpr int STEP = K_THREADS * N;
    ROLLED
    for (uint32_t index = begin + threadIdx.x * N; index < end; index += DEPTH * STEP) {
        pieces<N> held[DEPTH];
        UNROLL
        for (int i = 0; i < DEPTH; i++) {
            if (index + i * STEP < end)
                held[i].fetch(ours, (int64_t)index + i * STEP);
        }
        UNROLL
        for (int i = 0; i < DEPTH; i++) {
            if (index + i * STEP < end)
                held[i].apply(ours, rule);
        }
    }
}

template <int LIST = 0> DEVICE bool is_aligned(const share &ours) {
    if constexpr (LIST == LISTS)
        return true;
    else if constexpr (!HAS<LIST>)
        return is_aligned<LIST + 1>(ours);
    else
        return ((uint64_t)ours.addresses[LIST] % (VECTOR * sizeof(stored<LIST>)) == 0) &
               is_aligned<LIST + 1>(ours);
}

template <typename Rule> DEVICE void traverse(const table &tensors) {
    const settings &options = tensors.head.options;
    const share ours = find_share(tensors);
    await_earlier_kernels();
    admit_later_kernels();
    Rule rule(options, ours.item);
    if (current<float>(options.skip) == 0) {
        const uint32_t in_vectors = !K_STRIDED && is_aligned(ours) ? ours.length / VECTOR * VECTOR : 0;
        if constexpr (!K_STRIDED)
            walk<VECTOR, K_DEPTH>(ours, 0, in_vectors, rule);
        walk<1, ELEMENT_DEPTH>(ours, in_vectors, ours.length, rule);
    }
    rule.finish(tensors.head, ours);
}

#define RULE_KERNEL(name, rule)                                                                              \
    KERNEL(K_THREADS) name(const __grid_constant__ table tensors) {                                          \
        traverse<rule>(tensors);                                                                             \
    }
