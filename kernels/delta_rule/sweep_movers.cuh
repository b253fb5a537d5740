/* The copies between global memory and the stages of a sweep, which the upper half of its block makes. */
#pragma once

#include "delta_rule/chunk_step.cuh"

constexpr int MOVERS = SWEEP_THREADS / 2;

/* What a block works on. An entry is a slot of one head. */
struct block_work {
    token_range tokens;
    int32_t head, column;
    int64_t first_entry;
};

/* The next chunk of each tensor. Moving these on takes far fewer instructions than finding them afresh. */
template <pass PASS> struct movers {
    static constexpr int DIRECTION = PASS == REVERSE ? -1 : 1;
    global_tile<const T> q, k, input;
    global_tile<T> output;
    const chunk_record *record;

    DEVICE movers(const rule_inputs &in, const sweep_job &job, const block_work &work, int32_t index) {
        const token_range chunk = chunk_of(work.tokens, index);
        q = tile_of(in.q, chunk, divide(work.head, in.group), in.key_dim);
        k = tile_of(in.k, chunk, divide(work.head, in.group), in.key_dim);
        input = tile_of(job.input, chunk, work.head, in.value_dim, work.column);
        output = tile_of<T>(job.output, chunk, work.head, in.value_dim, work.column);
        /* Both copies of a strip then give a thread the same elements, and need no barrier between them. */
        input.is_aligned = output.is_aligned = input.is_aligned && output.is_aligned;
        record = (const chunk_record *)job.records + work.first_entry + (int64_t)index * in.heads.value;
    }

    /* Gives the tile's strip from `column`, with `rows` tokens. */
    template <typename Tile> static DEVICE Tile part_of(Tile tile, int32_t rows, int32_t column = 0) {
        tile.data += column * (K_ALIGNED ? 1 : tile.column_stride);
        tile.columns -= column;
        tile.rows = rows;
        return tile;
    }
    template <typename Tile> static DEVICE void move_on(Tile &tile) {
        tile.data += DIRECTION * CHUNK * tile.row_stride;
    }

    DEVICE void store_outputs(const stage &from, int32_t rows, int32_t strips) {
        ROLLED
        for (int32_t strip = 0; strip < strips; strip++)
            store_tile<MOVERS>(part_of(output, rows, strip * STRIP), from.strips[strip],
                               threadIdx.x % MOVERS);
        move_on(output);
    }

    DEVICE void load_inputs(stage &to, int32_t rows, int32_t strips, int64_t heads) {
        constexpr int BYTES = sizeof(chunk_record) - (PASS == ERRORS ? sizeof(triangle) : 0);
        const uint32_t mover = threadIdx.x % MOVERS;
        load_tile_async<MOVERS>(to.k, part_of(k, rows), mover);
        if constexpr (PASS != ERRORS)
            load_tile_async<MOVERS>(to.q, part_of(q, rows), mover);
        UNROLL
        for (int first = 0; first < BYTES; first += 16 * MOVERS) {
            const int byte = first + 16 * mover;
            if (first + 16 * MOVERS <= BYTES || byte < BYTES)
                cp_async<16>((char *)&to.record + byte, (const char *)record + byte);
        }
        ROLLED
        for (int32_t strip = 0; strip < strips; strip++)
            load_tile_async<MOVERS>(to.strips[strip], part_of(input, rows, strip * STRIP), mover);
        move_on(q);
        move_on(k);
        move_on(input);
        record += DIRECTION * heads;
    }
};
