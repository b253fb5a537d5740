/* The rule token by token, in fp32:  S *= exp(g);  S += k (beta (v - S^T k))^T;  out = S^T q.
 *
 * K_KEYS       key_dim, rounded up so that every lane has as many rows
 * K_COLUMNS    the value channels that a warp owns
 * K_INITIAL    the dtype of the initial state
 * K_VECTORS    the axis along which states move in vectors
 * K_CHANNELS   whether gk or gv is given
 *
 * A warp keeps all rows of its columns of S in registers, each lane in squares of 4 x 4, so that sums over
 * the key need only shuffles. Each warp stages one token in shared memory, and then all of them walk those.
 */
#include "delta_rule/inputs.cuh"

constexpr int ACROSS = K_COLUMNS / 4, DOWN = WARP / ACROSS, SQUARES = K_KEYS / (4 * DOWN);
constexpr int BLOCK_COLUMNS = RECURRENT_WARPS * K_COLUMNS;

typedef element<K_DTYPE> T;
typedef float state_squares[SQUARES][16];

/* A run is the elements of a square that move in one access. */
constexpr bool IS_DOWN = K_VECTORS == VECTORS_ALONG_KEY;
constexpr int RUN = K_VECTORS == VECTORS_NONE ? 1 : 4, RUN_STEP = IS_DOWN ? 4 : 1;

struct alignas(16) staged_token {
    float q[K_KEYS], k[K_KEYS], row_decay[K_CHANNELS ? K_KEYS : 4];
    float v[BLOCK_COLUMNS], beta[BLOCK_COLUMNS], column_decay[BLOCK_COLUMNS];
};

/* What a block works on, and where a lane's squares lie. */
struct place {
    int32_t sequence, head, block_column, column, row;

    DEVICE place(const recurrent_arguments &a) {
        uint32_t index = blockIdx.x;
        block_column = take_axis(index, a.column_blocks) * BLOCK_COLUMNS;
        head = take_axis(index, a.in.heads);
        sequence = index;
        column = threadIdx.x / WARP * K_COLUMNS + threadIdx.x % ACROSS * 4;
        row = threadIdx.x % WARP / ACROSS * 4;
    }
    DEVICE int32_t row_of(int square) const {
        return row + square * 4 * DOWN;
    }
};

/* Calls move(offset, exists, its first element) for each of a lane's runs. */

template <typename Move>
DEVICE void for_each_run(const rule_inputs &in, const state_view &view, const place &at, state_squares &S,
                         Move move) {

    const int32_t left = at.block_column + at.column;
    const int64_t corner =
        at.sequence * view.sequence + at.head * view.head + at.row * view.key + left * view.value;
    UNROLL
    for (int square = 0; square < SQUARES; square++) {
        UNROLL
        for (int n = 0; n < 16; n += RUN) {
            const int i = IS_DOWN ? 0 : n / 4, j = IS_DOWN ? n / 4 : n % 4;
            move(corner + (square * 4 * DOWN + i) * view.key + j * view.value,
                 view.data && at.row_of(square) + i < in.key_dim && left + j < in.value_dim,
                 &S[square][4 * i + j]);
        }
    }
}

DEVICE void stage_token(const recurrent_arguments &a, const place &at, const token_range &tokens, int32_t t,
                        staged_token &to) {
    constexpr int KEY_TURNS = (K_KEYS + WARP - 1) / WARP, VALUE_TURNS = BLOCK_COLUMNS / WARP;
    const rule_inputs &in = a.in;
    const int32_t lane = threadIdx.x % WARP, key_head = divide(at.head, in.group);
    const auto offset = [&](const token_view &view, int32_t head, int32_t channel) {
        return offset_of(view, tokens, t, head) + channel * view.channel;
    };

    const gate g(in, tokens, t, at.head);
    T q[KEY_TURNS] = {}, k[KEY_TURNS] = {}, v[VALUE_TURNS] = {};
    loaded_number gk[KEY_TURNS], gv[VALUE_TURNS], beta[VALUE_TURNS];
    UNROLL
    for (int turn = 0; turn < KEY_TURNS; turn++) {
        const int32_t i = turn * WARP + lane;
        if (i < in.key_dim) {
            q[turn] = ((const T *)in.q.data)[offset(in.q, key_head, i)];
            k[turn] = ((const T *)in.k.data)[offset(in.k, key_head, i)];
        }
        gk[turn] = load_number(a.gk, offset(a.gk, at.head, i), K_CHANNELS && i < in.key_dim);
    }
    UNROLL
    for (int turn = 0; turn < VALUE_TURNS; turn++) {
        const int32_t j = at.block_column + turn * WARP + lane;
        if (j < in.value_dim)
            v[turn] = ((const T *)in.v.data)[offset(in.v, at.head, j)];
        beta[turn] = load_number(in.beta, offset(in.beta, at.head, j), j < in.value_dim);
        gv[turn] = load_number(a.gv, offset(a.gv, at.head, j), K_CHANNELS && j < in.value_dim);
    }

    float q_squares = 0, k_squares = 0;
    UNROLL
    for (int turn = 0; turn < KEY_TURNS; turn++) {
        q_squares += widen(q[turn]) * widen(q[turn]);
        k_squares += widen(k[turn]) * widen(k[turn]);
    }
    const float q_factor = in.scale * norm_factor(in, warp_reduce(q_squares));
    const float k_factor = norm_factor(in, warp_reduce(k_squares)), log_decay = g.log_decay();
    UNROLL
    for (int turn = 0; turn < KEY_TURNS; turn++) {
        const int32_t i = turn * WARP + lane;
        to.q[i] = widen(q[turn]) * q_factor;
        to.k[i] = widen(k[turn]) * k_factor;
        if constexpr (K_CHANNELS)
            to.row_decay[i] = expf(gk[turn].value());
    }
    UNROLL
    for (int turn = 0; turn < VALUE_TURNS; turn++) {
        const int32_t j = turn * WARP + lane;
        to.v[j] = widen(v[turn]);
        to.beta[j] = beta_of(in, beta[turn].value());
        to.column_decay[j] = expf(K_CHANNELS ? log_decay + gv[turn].value() : log_decay);
    }
}

DEVICE float sum_down(float value) {
    UNROLL
    for (int distance = ACROSS; distance < WARP; distance *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

DEVICE void advance(state_squares &S, const staged_token &x, const place &at, float (&out)[4]) {
    const auto decay = load<4>(x.column_decay + at.column), v = load<4>(x.v + at.column),
               beta = load<4>(x.beta + at.column);
    float u[4] = {};
    UNROLL
    for (int square = 0; square < SQUARES; square++) {
        const auto k = load<4>(x.k + at.row_of(square));
        UNROLL
        for (int n = 0; n < 16; n++) {
            float &s = S[square][n];
            s *=
                K_CHANNELS ? item(decay, n % 4) * x.row_decay[at.row_of(square) + n / 4] : item(decay, n % 4);
            u[n % 4] += s * item(k, n / 4);
        }
    }
    UNROLL
    for (int j = 0; j < 4; j++) {
        u[j] = item(beta, j) * (item(v, j) - sum_down(u[j]));
        out[j] = 0;
    }
    UNROLL
    for (int square = 0; square < SQUARES; square++) {
        const auto k = load<4>(x.k + at.row_of(square)), q = load<4>(x.q + at.row_of(square));
        UNROLL
        for (int n = 0; n < 16; n++) {
            float &s = S[square][n];
            s += item(k, n / 4) * u[n % 4];
            out[n % 4] += s * item(q, n / 4);
        }
    }
    UNROLL
    for (int j = 0; j < 4; j++)
        out[j] = sum_down(out[j]);
}

KERNEL(RECURRENT_WARPS *WARP) delta_rule_recurrent(const __grid_constant__ recurrent_arguments a) {
    __shared__ staged_token staged[RECURRENT_WARPS];
    const place at(a);
    const int32_t warp = threadIdx.x / WARP;
    await_earlier_kernels();
    admit_later_kernels();

    state_squares S;
    for_each_run(a.in, a.initial, at, S, [&](int64_t offset, bool exists, float *elements) {
        packed<element<K_INITIAL>, RUN> run = {};
        if (exists)
            run = load<RUN>((const element<K_INITIAL> *)a.initial.data + offset);
        UNROLL
        for (int e = 0; e < RUN; e++)
            elements[e * RUN_STEP] = item(run, e);
    });

    const token_range tokens = sequence_at(a.in, at.sequence);
    ROLLED
    for (int32_t t = 0; t < tokens.count; t++) {
        if (t % RECURRENT_WARPS == 0) {
            if (t > 0)
                __syncthreads();
            if (t + warp < tokens.count)
                stage_token(a, at, tokens, t + warp, staged[warp]);
            __syncthreads();
        }
        float out[4];
        advance(S, staged[t % RECURRENT_WARPS], at, out);
        /* All lanes down a column have its sum. The first four write one column each. */
        const int32_t j = at.row / 4, column = at.block_column + at.column + j;
        if (j < 4 && column < a.in.value_dim)
            ((T *)a.out.data)[offset_of(a.out, tokens, t, at.head) + column * a.out.channel] =
                narrow<T>(j < 2 ? (j == 0 ? out[0] : out[1]) : (j == 2 ? out[2] : out[3]));
    }

    for_each_run(a.in, a.final, at, S, [&](int64_t offset, bool exists, float *elements) {
        packed<float, RUN> run;
        UNROLL
        for (int e = 0; e < RUN; e++)
            run.words[e] = elements[e * RUN_STEP];
        if (exists)
            store((float *)a.final.data + offset, run);
    });
}
