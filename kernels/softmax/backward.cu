/* dx = scale y (dy - sum dy y), over the visible keys. row.cuh has the constants, and says who owns which
 * elements. */
#include "softmax/row.cuh"

struct gradients {
    packed<T, VECTOR> dy[PIECES], y[PIECES];
};

/* Returns the thread's part of the sum. */
DEVICE float read_gradients(const score_row &row, int32_t start, gradients &g) {
    UNROLL
    for (int piece = 0; piece < PIECES; piece++) {
        g.dy[piece] = row.read(row.input, start, piece);
        g.y[piece] = row.read(row.other, start, piece);
    }
    float sum = 0;
    UNROLL
    for (int piece = 0; piece < PIECES; piece++) {
        UNROLL
        for (int i = 0; i < keys_in(piece); i++) {
            if (!K_CAUSAL || row.sees(start, piece, i))
                sum += item(g.dy[piece], i) * item(g.y[piece], i);
        }
    }
    return sum;
}

/* Widening a pair twice is cheaper than keeping twice the registers. The assembler would keep them unless it
 * believed that the words had changed, and it cannot know that `zero` is 0. */
template <typename Vector> DEVICE void forget_widened(Vector &vector, uint32_t zero) {
    if constexpr (Vector::PAIRED) {
        UNROLL
        for (uint32_t &word : vector.words)
            word ^= zero;
    }
}

DEVICE void write_gradients(const softmax_arguments &a, const score_row &row, int32_t start, gradients &g,
                            float sum) {
    const uint32_t zero = (int32_t)a.rows >> 31; /* signed, so that none of its bits is known */
    UNROLL
    for (int piece = 0; piece < PIECES; piece++) {
        forget_widened(g.dy[piece], zero);
        forget_widened(g.y[piece], zero);
        float dx[VECTOR];
        UNROLL
        for (int i = 0; i < keys_in(piece); i++) {
            dx[i] = a.scale * item(g.y[piece], i) * (item(g.dy[piece], i) - sum);
        }
        row.write(start, piece, dx);
    }
}

KERNEL(MAX_ROW_THREADS, 1) softmax_backward(const softmax_arguments a) {
    const score_row row(a);
    row_reducer row_reduce;
    await_earlier_kernels();
    admit_later_kernels();
    gradients g;
    if constexpr (K_LONG) {
        float sum = 0;
        for (int32_t start = 0; start < row.visible; start += span())
            sum += read_gradients(row, start, g);
        sum = row_reduce(sum);
        for (int32_t start = 0; start < row.keys; start += span()) {
            read_gradients(row, start, g);
            write_gradients(a, row, start, g, sum);
        }
    } else {
        write_gradients(a, row, my_span(), g, row_reduce(read_gradients(row, my_span(), g)));
    }
}
