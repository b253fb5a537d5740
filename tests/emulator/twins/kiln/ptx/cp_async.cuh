#pragma once

#include "kiln/prelude.cuh"

namespace kiln {
namespace twin {

/* A copy poisons its target when it starts, and fills it only at the wait, so that a kernel fails both if it
 * reads too early and if another warp still needs the old bytes. */
struct pending_copy {
    void *shared;
    uint4 bits;
    unsigned bytes, group;
};

struct copy_queue {
    static constexpr unsigned CAPACITY = 128;
    unsigned started, finished, groups;
    uint3 block;
    pending_copy copies[CAPACITY];
};

inline copy_queue &own_copies() {
    constexpr int MAX_CLUSTER = 8, MAX_THREADS = 1024;
    static copy_queue queues[MAX_CLUSTER][MAX_THREADS];
    copy_queue &queue = queues[blockIdx.x % MAX_CLUSTER][emulator_thread];
    if (queue.started != queue.finished && __builtin_memcmp(&queue.block, &blockIdx, sizeof blockIdx)) {
        queue.finished = queue.started;
        emulator_fault("this thread of an earlier block exited with a cp.async in flight");
    }
    queue.block = blockIdx;
    return queue;
}

} // namespace twin

template <int BYTES> DEVICE void cp_async(void *shared, const void *global, bool is_wanted = true) {
    const access<BYTES> bits = is_wanted ? *(const access<BYTES> *)global : access<BYTES>{};
    *(access<BYTES> *)shared = bits;
#if __CUDA_ARCH__ >= 800
    twin::copy_queue &queue = twin::own_copies();
    if (queue.started - queue.finished == queue.CAPACITY)
        emulator_fault("it has more than %u cp.async in flight", queue.CAPACITY);
    twin::pending_copy &copy = queue.copies[queue.started++ % queue.CAPACITY];
    copy = {shared, {}, BYTES, queue.groups};
    *(access<BYTES> *)&copy.bits = bits;
    memset(shared, 0xff, BYTES);
#endif
}

DEVICE void cp_async_commit_group() {
    twin::own_copies().groups++;
}

template <int PENDING> DEVICE void cp_async_wait_group() {
    for (twin::copy_queue &queue = twin::own_copies(); queue.finished != queue.started; queue.finished++) {
        const twin::pending_copy &copy = queue.copies[queue.finished % queue.CAPACITY];
        if (queue.groups - copy.group <= PENDING)
            break;
        memcpy(copy.shared, &copy.bits, copy.bytes);
    }
}

} // namespace kiln
