/* A call's scratch memory: from the host's allocator, or from a stream-ordered pool. */
#ifndef KILN_CORE_SCRATCH_H
#define KILN_CORE_SCRATCH_H

#include "call/call.h"

kiln_status scratch_acquire(const kiln_call *call, uint64_t bytes, void **memory);
void scratch_release_all(active_call *finished);

#endif
