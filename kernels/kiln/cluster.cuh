/* Reductions over the blocks of a cluster, from sm_90. */
#pragma once

#include "kiln/ptx/cluster.cuh"

/* Combines up to COUNT numbers from each of BLOCKS blocks, in a fixed order. Each block writes its numbers to
 * the others' shared memory with st.async. Unlike a cluster's barrier, that does not wait for stores to
 * global memory.
 *
 * Every thread of the cluster makes one, and then makes the same calls. The block must pass a barrier
 * between two calls, so that no store overtakes a reader. */
template <int BLOCKS, typename T, int COUNT = 1> struct cluster_reducer;

/* A block on its own has nothing to exchange, on any GPU. */
template <typename T, int COUNT> struct cluster_reducer<1, T, COUNT> {
    template <int N = COUNT, typename Combine = sum_of> DEVICE void reduce(T *, Combine = {}) {}
};

#if __CUDA_ARCH__ >= 900
template <int BLOCKS, typename T, int COUNT> struct cluster_reducer {
  private:
    struct buffer {
        uint64_t is_full; /* an mbarrier */
        T from_block[BLOCKS][COUNT];
    };
    uint32_t round = 0;

    /* Rounds take turns, since a block may be one round ahead of another. */
    DEVICE static buffer &buffer_for(uint32_t round) {
        __shared__ buffer both[2];
        return both[round % 2];
    }

  public:
    DEVICE cluster_reducer() {
        if (threadIdx.x < 2) {
            kiln::mbarrier_init(&buffer_for(threadIdx.x).is_full, 1);
            kiln::fence_mbarrier_init();
        }
        kiln::barrier_cluster_arrive_relaxed();
    }

    /* All of a block's threads bring the same values, and leave with the cluster's. */
    template <int N = COUNT, typename Combine = sum_of> DEVICE void reduce(T *values, Combine combine = {}) {
        buffer &mine = buffer_for(round);
        const uint32_t rank = blockIdx.x % BLOCKS;
        if (round == 0)
            kiln::barrier_cluster_wait();
        if (threadIdx.x == rank) {
            UNROLL
            for (int i = 0; i < N; i++)
                mine.from_block[rank][i] = values[i];
            kiln::mbarrier_arrive_expect_tx(&mine.is_full, (BLOCKS - 1) * N * sizeof(T));
        } else if (threadIdx.x < BLOCKS) {
            UNROLL
            for (int i = 0; i < N; i++)
                kiln::st_async(kiln::mapa(&mine.from_block[rank][i], threadIdx.x), values[i],
                               kiln::mapa(&mine.is_full, threadIdx.x));
        }
        while (!kiln::mbarrier_try_wait_parity(&mine.is_full, round / 2 % 2)) {
        }
        round++;
        UNROLL
        for (int i = 0; i < N; i++) {
            values[i] = mine.from_block[0][i];
            UNROLL
            for (int block = 1; block < BLOCKS; block++)
                values[i] = combine(values[i], mine.from_block[block][i]);
        }
    }
};
#endif
