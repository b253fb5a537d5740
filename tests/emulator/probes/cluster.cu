#include "probe.cuh"

#include "kiln/ptx/cluster.cuh"

#if __CUDA_ARCH__ >= 900
using namespace kiln;

/* The two blocks swap a float and a double for each thread, over two phases of one mbarrier. */
KERNEL(THREADS) __cluster_dims__(2, 1, 1) run(PROBE_PARAMETERS) {
    __shared__ uint64_t is_full;
    __shared__ float floats[THREADS];
    __shared__ double doubles[THREADS];
    probe mine(inputs, exact, approximate);
    const uint32_t other = 1 - blockIdx.x;
    if (threadIdx.x == 0) {
        mbarrier_init(&is_full, THREADS);
        fence_mbarrier_init();
    }
    for (uint32_t phase = 0; phase < 2; phase++) {
        __syncthreads();
        barrier_cluster_arrive_relaxed();
        barrier_cluster_wait();
        mine.record((uint32_t)mbarrier_try_wait_parity(&is_full, 1 - phase));
        __syncthreads();
        st_async(mapa(&floats[threadIdx.x], other), mine.any_float(phase), mapa(&is_full, other));
        st_async(mapa(&doubles[threadIdx.x], other), (double)mine.small_integer(phase),
                 mapa(&is_full, other));
        mbarrier_arrive_expect_tx(&is_full, sizeof(float) + sizeof(double));
        while (!mbarrier_try_wait_parity(&is_full, phase)) {
        }
        mine.record(floats[threadIdx.x]);
        mine.record((float)doubles[threadIdx.x]);
    }
}
#else
KERNEL(THREADS) run(PROBE_PARAMETERS) {
    probe(inputs, exact, approximate).record(1u);
}
#endif
