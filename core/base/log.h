/* Warnings and notes, which go to the host's callback. */
#ifndef KILN_CORE_LOG_H
#define KILN_CORE_LOG_H

#include "os.h"

PRINTF_FORMAT(3) void log_message(kiln_runtime *runtime, int32_t level, const char *format, ...);
/* For a lock under which log_message may be called. The messages are deferred until it is released, because
 * the host's callback may need a lock of its own (Python's, say) whose holder is waiting for ours. */
void lock_and_defer_log(os_mutex *mutex);
void unlock_and_flush_log(os_mutex *mutex);
/* os_run_threads, whose messages the calling thread sends afterwards. A host may call Kiln with a lock held
 * that its callback takes, and one with a single thread expects no other. */
void run_threads_and_defer_log(int32_t count, void (*work)(void *user, int32_t index), void *user);

#endif
