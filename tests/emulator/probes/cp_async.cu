#include "probe.cuh"

#include "kiln/ptx/cp_async.cuh"

using namespace kiln;

/* Three groups, one of each size, with some copies not wanted. Each is read once it alone is sure to be
 * there. */
KERNEL(THREADS) run(PROBE_PARAMETERS) {
    __shared__ uint4 large[THREADS];
    __shared__ uint2 medium[THREADS];
    __shared__ uint32_t small[THREADS];
    probe mine(inputs, exact, approximate);
    const uint32_t own = threadIdx.x, other = THREADS - 1 - own;
    cp_async<16>(&large[own], mine.words, own % 3);
    cp_async_commit_group();
    cp_async<8>(&medium[own], mine.words + 6, own % 5);
    cp_async_commit_group();
    cp_async<4>(&small[own], mine.words + 9, own % 7);
    cp_async_commit_group();
    cp_async_commit_group();

    cp_async_wait_group<3>();
    __syncthreads();
    mine.record(large[other].x);
    mine.record(large[other].w);
    cp_async_wait_group<2>();
    mine.record(medium[own].y);
    cp_async_wait_group<0>();
    mine.record(small[own]);
}
