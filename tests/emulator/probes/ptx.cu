#include "probe.cuh"

DEVICE void probe_arithmetic(probe &mine, float a, float b) {
    mine.record(f16_bits_to_float(__float_as_uint(a) >> 16));
    mine.record((uint32_t)float_to_f16_bits(a));
    mine.record((uint32_t)float_to_bf16_bits(a));
    mine.record(floats_to_f16_bits(a, b));
    mine.record(floats_to_bf16_bits(a, b));
    mine.record(least_or_nan(a, b));
    mine.record(greatest_or_nan(a, b));
    mine.record_approximate(fast_exp2(a));
    mine.record_approximate(fast_reciprocal(a));
}

KERNEL(THREADS) run(PROBE_PARAMETERS) {
    await_earlier_kernels();
    admit_later_kernels();
    probe mine(inputs, exact, approximate);
    for (int i = 0; i + 1 < INPUT_WORDS; i++)
        probe_arithmetic(mine, mine.any_float(i), mine.any_float(i + 1));
    probe_arithmetic(mine, mine.any_float(0), -mine.any_float(0));

    prefetch_to_l2(mine.words);
    uint4 loaded = load_with_neighbours((const uint4 *)mine.words + 1);
    forget_derived(loaded.x);
    for (uint32_t word : (uint32_t(&)[4])loaded)
        mine.record(word);

    __shared__ uint32_t passed[THREADS];
    passed[threadIdx.x] = mine.words[0];
    sync_group<THREADS / 2>(threadIdx.x / (THREADS / 2));
    mine.record(passed[threadIdx.x ^ WARP]);
}
