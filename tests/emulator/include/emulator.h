/* What an emulated kernel and the emulator's library know of each other. For C and C++, with no system
 * header, since the prelude defines the integer types itself. */
#ifndef KILN_EMULATOR_H
#define KILN_EMULATOR_H

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum { EMULATOR_LANES = 32, EMULATOR_MAX_PARAMETERS = 256 };

/* A module exports one as emulated_NAME for each of its kernels. */
typedef struct emulated_kernel {
    void (*run)(void **parameters);
    unsigned max_threads; /* from __launch_bounds__ */
    unsigned cluster;     /* from __cluster_dims__, or 1 */
    unsigned parameter_count;
    unsigned short parameter_bytes[EMULATOR_MAX_PARAMETERS];
} emulated_kernel;

typedef struct uint3 {
    unsigned x, y, z;
} uint3;

/* These describe the running thread. One thread runs at a time, until it calls a function that waits. */
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
extern unsigned emulator_thread, emulator_lane;

/* Ends the launch with an error, and never returns. */
void emulator_fault(const char *format, ...);

/* bar.sync. With `threads` at 0, it waits for every thread of the block that has not exited. */
void emulator_barrier(unsigned barrier, unsigned threads);

/* Waits for the lanes of `mask`, and then calls `combine` once with the `operands` of each. A lane that is
 * not in the mask, or has exited, has NULL. Shuffles, votes and mma.sync are all made of this. */
typedef void emulator_combine(void *const *operands_by_lane);
void emulator_collective(unsigned mask, emulator_combine *combine, void *operands);

/* Lets the other warps run, for a thread that polls. */
void emulator_yield(void);

void emulator_cluster_arrive(void);
void emulator_cluster_wait(void);
/* Where the cluster's block `rank` keeps what this block has at `shared`, until this thread next waits. */
void *emulator_remote_shared(void *shared, unsigned rank);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
