/* The PTX of thread-block clusters and their distributed shared memory, from sm_90. */
#pragma once

#include "kiln/prelude.cuh"

#if __CUDA_ARCH__ >= 900
namespace kiln {

/* The address of the same shared variable in the cluster's block `rank`. */
DEVICE uint32_t mapa(const void *shared, uint32_t rank) {
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"((uint32_t)__cvta_generic_to_shared(shared)), "r"(rank));
    return address;
}

/* Stores to another block, and counts the bytes on that block's mbarrier. Both addresses come from mapa. */
DEVICE void st_async(uint32_t to, float value, uint32_t mbarrier) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(to),
                 "f"(value), "r"(mbarrier)
                 : "memory");
}

DEVICE void st_async(uint32_t to, double value, uint32_t mbarrier) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f64 [%0], %1, [%2];" ::"r"(to),
                 "d"(value), "r"(mbarrier)
                 : "memory");
}

/* A phase of the mbarrier ends once `arrivals` threads have arrived and all expected bytes have come. */
DEVICE void mbarrier_init(uint64_t *mbarrier, uint32_t arrivals) {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"((uint32_t)__cvta_generic_to_shared(mbarrier)),
        "r"(arrivals)
        : "memory");
}

DEVICE void fence_mbarrier_init() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void mbarrier_arrive_expect_tx(uint64_t *mbarrier, uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(
                     (uint32_t)__cvta_generic_to_shared(mbarrier)),
                 "r"(bytes)
                 : "memory");
}

/* Whether the phase with this parity has ended. */
DEVICE bool mbarrier_try_wait_parity(const uint64_t *mbarrier, uint32_t parity) {
    uint32_t has_ended;
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(has_ended)
                 : "r"((uint32_t)__cvta_generic_to_shared(mbarrier)), "r"(parity)
                 : "memory");
    return has_ended;
}

DEVICE void barrier_cluster_arrive_relaxed() {
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

DEVICE void barrier_cluster_wait() {
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

} // namespace kiln
#endif
