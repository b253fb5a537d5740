#include "runtime.h"

#include <stdlib.h>

typedef struct waiting_message {
    struct waiting_message *next;
    kiln_runtime *runtime;
    int32_t level;
    char text[];
} waiting_message;

static OS_THREAD_LOCAL char last_error[MESSAGE_BYTES];
static OS_THREAD_LOCAL uint32_t errors_set;
static OS_THREAD_LOCAL int32_t locks_held;
static OS_THREAD_LOCAL waiting_message *waiting;

void error_set(const char *format, ...) {
    text message = TEXT_OF(MESSAGE_BYTES);
    va_list values;
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    memcpy(last_error, message.start, message.length + 1);
    errors_set++;
}

const char *error_text(void) {
    return last_error;
}

uint32_t error_count(void) {
    return errors_set;
}

kiln_status error_explained(kiln_status status, uint32_t count_before) {
    return status != KILN_OK && errors_set == count_before ? FAIL(status, "the plugin gave no reason")
                                                           : status;
}

static void postpone(kiln_runtime *runtime, int32_t level, const text *message) {
    waiting_message **end = &waiting;
    while (*end)
        end = &(*end)->next;
    *end = calloc(1, sizeof **end + message->length + 1);
    if (!*end)
        return;
    (*end)->runtime = runtime;
    (*end)->level = level;
    memcpy((*end)->text, message->start, message->length);
}

void tell(kiln_runtime *runtime, int32_t level, const char *format, ...) {
    if (!runtime->message)
        return;
    text message = TEXT_OF(MESSAGE_BYTES);
    va_list values;
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    if (locks_held)
        postpone(runtime, level, &message);
    else
        runtime->message(runtime->listener, level, message.start);
}

void lock_and_hush(os_mutex *mutex) {
    os_lock(mutex);
    locks_held++;
}

void unlock_and_tell(os_mutex *mutex) {
    os_unlock(mutex);
    locks_held--;
    while (!locks_held && waiting) {
        waiting_message *first = waiting;
        waiting = first->next;
        first->runtime->message(first->runtime->listener, first->level, first->text);
        free(first);
    }
}
