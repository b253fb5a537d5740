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

static OS_THREAD_LOCAL int32_t reasons_to_defer;
static OS_THREAD_LOCAL deferred_message *deferred;

static deferred_message **end_of(deferred_message **list) {
    while (*list)
        list = &(*list)->next;
    return list;
}

static void defer(kiln_runtime *runtime, int32_t level, const text *message) {
    deferred_message **end = end_of(&deferred);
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
    if (reasons_to_defer)
        defer(runtime, level, &message);
    else
        runtime->message(runtime->listener, level, message.start);
}

static void flush(void) {
    while (!reasons_to_defer && deferred) {
        deferred_message *first = deferred;
        deferred = first->next;
        first->runtime->message(first->runtime->listener, first->level, first->text);
        free(first);
    }
}

void lock_and_defer_log(os_mutex *mutex) {
    os_lock(mutex);
    reasons_to_defer++;
}

void unlock_and_flush_log(os_mutex *mutex) {
    os_unlock(mutex);
    reasons_to_defer--;
    flush();
}

typedef struct deferring_job {
    void (*work)(void *user, int32_t index);
    void *user;
    os_mutex lock;
    deferred_message *messages;
} deferring_job;

static void work_and_hand_over(void *user, int32_t index) {
    deferring_job *job = user;
    reasons_to_defer++;
    job->work(job->user, index);
    reasons_to_defer--;
    os_lock(&job->lock);
    *end_of(&job->messages) = deferred;
    os_unlock(&job->lock);
    deferred = NULL;
}

void run_threads_and_defer_log(int32_t count, void (*work)(void *user, int32_t index), void *user) {
    deferring_job job = {.work = work, .user = user};
    os_run_threads(count, work_and_hand_over, &job);
    *end_of(&deferred) = job.messages;
    flush();
}
