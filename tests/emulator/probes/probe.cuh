/* A probe calls every wrapper of one PTX header, and records what each gives. test_twins.py runs it on the
 * GPU and on the emulator, with the same inputs, and compares the records. */
#pragma once

#include "kiln/prelude.cuh"

/* The grid has two blocks. */
constexpr int THREADS = 128, INPUT_WORDS = 16, MAX_RECORDS = 256;

#define PROBE_PARAMETERS const int32_t *inputs, int32_t *exact, float *approximate

/* A thread's own inputs and records. */
struct probe {
    const uint32_t *words; /* random bits; as floats, they include zeros, infinities, NaN and ties */
    int32_t *next_exact;
    float *next_approximate;

    DEVICE probe(PROBE_PARAMETERS) {
        const int thread = blockIdx.x * THREADS + threadIdx.x;
        words = (const uint32_t *)inputs + thread * INPUT_WORDS;
        next_exact = exact + thread * MAX_RECORDS;
        next_approximate = approximate + thread * MAX_RECORDS;
    }

    DEVICE float any_float(int i) const {
        return __uint_as_float(words[i]);
    }
    /* From -8 to 7, so that products and sums are exact in every dtype and in any order. */
    DEVICE float small_integer(int i) const {
        return (int)(words[i / 4 % INPUT_WORDS] >> i % 4 * 4 & 15) - 8;
    }

    DEVICE void record(uint32_t bits) {
        *next_exact++ = bits;
    }
    /* All NaNs count as one. */
    DEVICE void record(float value) {
        record(value == value ? __float_as_uint(value) : 0x7fffffffu);
    }
    /* For an instruction that is right to 2 units in the last place. */
    DEVICE void record_approximate(float value) {
        *next_approximate++ = value;
    }
};
