#pragma once

#include "kiln/prelude.cuh"

#if __CUDA_ARCH__ >= 900
namespace kiln {
namespace twin {

/* An address in a cluster has the block's rank above its offset. */
constexpr int RANK_SHIFT = 24;

template <typename T> DEVICE T &remote(uint32_t address) {
    return *(T *)emulator_remote_shared(__cvta_shared_to_generic(address % (1 << RANK_SHIFT)),
                                        address >> RANK_SHIFT);
}

struct mbarrier {
    int64_t is_poison : 1, parity : 1, arrivals : 20, pending_arrivals : 20, pending_bytes : 22;

    DEVICE void count(int arrived, int bytes) {
        if (is_poison)
            emulator_fault("it uses an mbarrier before mbarrier.init");
        pending_arrivals -= arrived;
        pending_bytes += bytes;
        if (!pending_arrivals && !pending_bytes) {
            parity = ~parity;
            pending_arrivals = arrivals;
        }
    }
};

template <typename T> DEVICE void store_and_count(uint32_t to, T value, uint32_t counter) {
    remote<T>(to) = value;
    remote<mbarrier>(counter).count(0, -(int)sizeof(T));
}

} // namespace twin

DEVICE uint32_t mapa(const void *shared, uint32_t rank) {
    return rank << twin::RANK_SHIFT | __cvta_generic_to_shared(shared);
}

DEVICE void st_async(uint32_t to, float value, uint32_t mbarrier) {
    twin::store_and_count(to, value, mbarrier);
}

DEVICE void st_async(uint32_t to, double value, uint32_t mbarrier) {
    twin::store_and_count(to, value, mbarrier);
}

DEVICE void mbarrier_init(uint64_t *mbarrier, uint32_t arrivals) {
    *(twin::mbarrier *)mbarrier = {0, 0, arrivals, arrivals, 0};
}

DEVICE void fence_mbarrier_init() {}

DEVICE void mbarrier_arrive_expect_tx(uint64_t *mbarrier, uint32_t bytes) {
    ((twin::mbarrier *)mbarrier)->count(1, bytes);
}

DEVICE bool mbarrier_try_wait_parity(const uint64_t *mbarrier, uint32_t parity) {
    const bool has_ended = (((const twin::mbarrier *)mbarrier)->parity & 1) != parity;
    if (!has_ended)
        emulator_yield();
    return has_ended;
}

DEVICE void barrier_cluster_arrive_relaxed() {
    emulator_cluster_arrive();
}

DEVICE void barrier_cluster_wait() {
    emulator_cluster_wait();
}

} // namespace kiln
#endif
