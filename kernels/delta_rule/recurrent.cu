/* The rule token by token, in fp32. With S decayed, u = beta (v - S^T k), out = S^T q + (q . k) u, and then
 * S += k u^T. In this order all sums over the key are known at once, so a token needs one barrier.
 *
 * K_KEYS       key_dim, rounded up to 32
 * K_INITIAL    the dtype of the initial state
 * K_VECTORS    the axis along which states move in vectors
 * K_CHANNELS   whether gk or gv is given
 * K_ONE_TOKEN  whether every sequence is known to have one token, which frees the loop's registers
 *
 * A block has a strip of one head's S, and a warp keeps a 32 x 32 square of that in registers. For the
 * vectors of a token, lane i stands for the square's row i and its column i. */
#include "delta_rule/inputs.cuh"

typedef element<K_DTYPE> T;

constexpr int KEY_WARPS = K_KEYS / WARP;

/* A lane has 8 runs of 4 elements. Eight lanes make a line of the square, which is 128 bytes in memory. */
constexpr int RUNS = 8, RUN = 4, VECTOR = K_VECTORS == VECTORS_NONE ? 1 : RUN;
constexpr bool LINES_ARE_ROWS = K_VECTORS != VECTORS_ALONG_KEY;
constexpr int ROWS = LINES_ARE_ROWS ? RUNS : RUN, COLUMNS = LINES_ARE_ROWS ? RUN : RUNS;

struct state {
    float runs[RUNS][RUN];

    DEVICE float &operator()(int i, int j) {
        return LINES_ARE_ROWS ? runs[i][j] : runs[j][i];
    }
};

/* Where the lane's row or column `i` lies in the square. */
DEVICE int place_of(bool is_line, int i) {
    return is_line ? threadIdx.x / 8 + 4 * i : threadIdx.x % 8 * RUN + i;
}
DEVICE int row_place(int i) {
    return place_of(LINES_ARE_ROWS, i);
}
DEVICE int column_place(int j) {
    return place_of(!LINES_ARE_ROWS, j);
}

/* The warp's square. */
struct square {
    int32_t sequence, head, key, value;

    DEVICE explicit square(const recurrent_arguments &a) : key(threadIdx.y * WARP) {
        uint32_t index = blockIdx.x;
        value = take_axis(index, a.strips) * STRIP;
        head = take_axis(index, a.in.heads);
        sequence = index;
    }
};

/* Calls move(index, exists, its elements) for each vector of the lane's state. The index counts vectors:
 * given offsets in elements, NVRTC splits the stores. */
template <typename Move>
DEVICE void for_each_vector(const rule_inputs &in, const state_view &view, const square &at, state &S,
                            Move move) {
    const int32_t key = at.key + row_place(0), value = at.value + column_place(0);
    const int32_t rows = view.data ? in.key_dim - key : 0, columns = in.value_dim - value;
    const int64_t corner = offset_of(view, at.sequence, at.head, key, value) / VECTOR;
    UNROLL
    for (int n = 0; n < RUNS * RUN; n += VECTOR) {
        const int run = n / RUN, first = n % RUN;
        const int down = LINES_ARE_ROWS ? 4 * run : first, across = LINES_ARE_ROWS ? first : 4 * run;
        move(corner + down / VECTOR * view.key + across / VECTOR * view.value,
             down < rows && across < columns, &S.runs[run][first]);
    }
}

/* The lane's inputs as they were loaded, so that the loads overlap the token before. */
struct token {
    T q, k, v;
    loaded_number g, beta, gk, gv;
};

DEVICE token load_token(const recurrent_arguments &a, const square &at, const token_range &tokens,
                        int32_t t) {
    const rule_inputs &in = a.in;
    const int32_t key = at.key + threadIdx.x, value = at.value + threadIdx.x,
                  key_head = divide(at.head, in.group);
    const bool exists = t < tokens.count, has_key = exists && key < in.key_dim,
               has_value = exists && value < in.value_dim;
    const T *q = (const T *)in.q.data + offset_of(in.q, tokens, t, key_head, key),
            *k = (const T *)in.k.data + offset_of(in.k, tokens, t, key_head, key),
            *v = (const T *)in.v.data + offset_of(in.v, tokens, t, at.head, value);
    return {has_key ? *q : T{},
            has_key ? *k : T{},
            has_value ? *v : T{},
            load_number(in.g, offset_of(in.g, tokens, t, at.head), exists),
            load_number(in.beta, offset_of(in.beta, tokens, t, at.head, value), has_value),
            load_number(a.gk, offset_of(a.gk, tokens, t, at.head, key), K_CHANNELS && has_key),
            load_number(a.gv, offset_of(a.gv, tokens, t, at.head, value), K_CHANNELS && has_value)};
}

/* One warp's sums over its keys, with q and k as they are stored. */
struct alignas(16) key_sums {
    float qq, kk, qk, unused;
    float Sq[STRIP], Sk[STRIP];
};

/* Over the lanes that have the same columns. */
DEVICE float sum_down(float value) {
    UNROLL
    for (int distance = LINES_ARE_ROWS ? 8 : 1; distance < (LINES_ARE_ROWS ? WARP : 8); distance *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

DEVICE void share_sums(key_sums &to, state &S, float q, float k, const float (&k_rows)[ROWS]) {
    const float qq = warp_reduce(q * q), kk = warp_reduce(k * k), qk = warp_reduce(q * k);
    float Sq[COLUMNS] = {}, Sk[COLUMNS] = {};
    UNROLL
    for (int i = 0; i < ROWS; i++) {
        const float q_row = __shfl_sync(ALL_LANES, q, row_place(i));
        UNROLL
        for (int j = 0; j < COLUMNS; j++) {
            Sq[j] += S(i, j) * q_row;
            Sk[j] += S(i, j) * k_rows[i];
        }
    }
    UNROLL
    for (int j = 0; j < COLUMNS; j++) {
        Sq[j] = sum_down(Sq[j]);
        Sk[j] = sum_down(Sk[j]);
    }
    UNROLL
    for (int j = 0; j < COLUMNS && row_place(0) == 0; j++) {
        to.Sq[column_place(j)] = Sq[j];
        to.Sk[column_place(j)] = Sk[j];
    }
    if (threadIdx.x == 0)
        store(&to.qq, packed<float, 4>{{qq, kk, qk}});
}

/* Takes S past one token, and returns the lane's column of out. */
DEVICE float advance(state &S, const rule_inputs &in, const gate &head_gate, const token &x,
                     key_sums (&sums)[KEY_WARPS]) {
    const float decay = expf(head_gate.log_decay(x.g.value()) + (K_CHANNELS ? x.gv.value() : 0)),
                row_decay = K_CHANNELS ? expf(x.gk.value()) : 1;
    float k_rows[ROWS];
    UNROLL
    for (int i = 0; i < ROWS; i++) {
        k_rows[i] = __shfl_sync(ALL_LANES, widen(x.k), row_place(i));
        const float factor = K_CHANNELS ? __shfl_sync(ALL_LANES, row_decay, row_place(i)) : 1;
        UNROLL
        for (int j = 0; j < COLUMNS; j++)
            S(i, j) *= factor;
    }
    share_sums(sums[threadIdx.y], S, widen(x.q), widen(x.k), k_rows);
    __syncthreads();

    float qq = 0, kk = 0, qk = 0, Sq = 0, Sk = 0;
    UNROLL
    for (const key_sums &share : sums) {
        qq += share.qq;
        kk += share.kk;
        qk += share.qk;
        Sq += share.Sq[threadIdx.x];
        Sk += share.Sk[threadIdx.x];
    }
    const float k_factor = norm_factor(in, kk);
    const float u = beta_of(in, x.beta.value()) * (widen(x.v) - decay * k_factor * Sk) * k_factor;
    UNROLL
    for (int j = 0; j < COLUMNS; j++) {
        const float u_column = __shfl_sync(ALL_LANES, u, column_place(j));
        const float column_decay = K_CHANNELS ? __shfl_sync(ALL_LANES, decay, column_place(j)) : decay;
        UNROLL
        for (int i = 0; i < ROWS; i++)
            S(i, j) = S(i, j) * column_decay + k_rows[i] * u_column;
    }
    return in.scale * norm_factor(in, qq) * (decay * Sq + qk * u);
}

KERNEL(K_KEYS, 1) delta_rule_recurrent(const __grid_constant__ recurrent_arguments a) {
    __shared__ key_sums sums[2][KEY_WARPS]; /* tokens alternate between the two */
    const square at(a);
    await_earlier_kernels();
    admit_later_kernels();

    state S;
    for_each_vector(a.in, a.initial, at, S, [&](int64_t index, bool exists, float *elements) {
        packed<element<K_INITIAL>, VECTOR> vector = {};
        if (exists)
            vector = ((const decltype(vector) *)a.initial.data)[index];
        UNROLL
        for (int e = 0; e < VECTOR; e++)
            elements[e] = item(vector, e);
    });

    const token_range tokens = K_ONE_TOKEN ? token_range{at.sequence, 0, 1} : sequence_at(a.in, at.sequence);
    const int32_t value = at.value + threadIdx.x;
    const gate head_gate(a.in, at.head);
    token next = load_token(a, at, tokens, 0);
    ROLLED
    for (int32_t t = 0; t < tokens.count; t++) {
        const token current = next;
        if (t + 1 < tokens.count)
            next = load_token(a, at, tokens, t + 1);
        const float out = advance(S, a.in, head_gate, current, sums[t % 2]);
        if (at.key == 0 && value < a.in.value_dim)
            ((T *)a.out.data)[offset_of(a.out, tokens, t, at.head, value)] = narrow<T>(out);
    }

    for_each_vector(a.in, a.final, at, S, [&](int64_t index, bool exists, float *elements) {
        packed<float, VECTOR> vector;
        UNROLL
        for (int e = 0; e < VECTOR; e++)
            vector.words[e] = elements[e];
        if (exists)
            ((decltype(vector) *)a.final.data)[index] = vector;
    });
}
