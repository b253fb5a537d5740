/* The PTX of copies from global to shared memory that pass through no register. Before sm_80 they are plain
 * loads and stores. A thread waits for all its copies before it exits. */
#pragma once

#include "kiln/prelude.cuh"

namespace kiln {

/* Starts to copy 4, 8 or 16 aligned bytes. If they are not wanted, it reads nothing and writes zeros. */
template <int BYTES> DEVICE void cp_async(void *shared, const void *global, bool is_wanted = true) {
#if __CUDA_ARCH__ >= 800
    const uint32_t address = (uint32_t)__cvta_generic_to_shared(shared), read = is_wanted ? BYTES : 0;
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(global), "r"(read)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(global), "n"(BYTES),
                     "r"(read)
                     : "memory");
#else
    *(access<BYTES> *)shared = is_wanted ? *(const access<BYTES> *)global : access<BYTES>{};
#endif
}

/* Makes a group of this thread's copies since the last group. It may be empty. */
DEVICE void cp_async_commit_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits for all but this thread's latest PENDING groups. Other threads see the bytes after a barrier. */
template <int PENDING> DEVICE void cp_async_wait_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

} // namespace kiln
