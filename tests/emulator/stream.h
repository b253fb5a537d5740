/* Streams, graphs and events. Work runs as it is queued, unless its stream is being captured. */
#ifndef KILN_EMULATOR_STREAM_H
#define KILN_EMULATOR_STREAM_H

#include "library.h"

/* Calls run(job), now or at each replay of the graph, and frees `job` after the last. `run` may be NULL. */
cu_result enqueue(cu_stream stream, cu_result (*run)(void *job), void *job);
/* Fails if this thread is capturing, and has not relaxed its capture mode. */
cu_result forbid_in_capture(void);

#endif
