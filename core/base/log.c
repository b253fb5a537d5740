#include "base/log.h"

#include "base/error.h"
#include "base/runtime.h"

#include <stdlib.h>

typedef struct deferred_message {
    struct deferred_message *next;
    kiln_runtime *runtime;
    int32_t level;
    char text[];
} deferred_message;

static OS_THREAD_LOCAL int32_t locks_held;
static OS_THREAD_LOCAL deferred_message *deferred;

static void defer(kiln_runtime *runtime, int32_t level, const text *message) {
    deferred_message **end = &deferred;
    while (*end)
        end = &(*end)->next;
    *end = calloc(1, sizeof **end + message->length + 1);
    if (!*end)
        return;
    (*end)->runtime = runtime;
    (*end)->level = level;
    memcpy((*end)->text, message->start, message->length);
}

void log_message(kiln_runtime *runtime, int32_t level, const char *format, ...) {
    if (!runtime->message)
        return;
    text message = TEXT_OF(MESSAGE_BYTES);
    va_list values;
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    if (locks_held)
        defer(runtime, level, &message);
    else
        runtime->message(runtime->listener, level, message.start);
}

void lock_and_defer_log(os_mutex *mutex) {
    os_lock(mutex);
    locks_held++;
}

void unlock_and_flush_log(os_mutex *mutex) {
    os_unlock(mutex);
    locks_held--;
    while (!locks_held && deferred) {
        deferred_message *first = deferred;
        deferred = first->next;
        first->runtime->message(first->runtime->listener, first->level, first->text);
        free(first);
    }
}
