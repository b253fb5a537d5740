#include "cases.h"

typedef struct queue {
    os_mutex mutex;
    int32_t next, count;
    void (*job)(void *user, int32_t index);
    void *user;
} queue;

static void drain(void *user, int32_t thread) {
    queue *jobs = user;
    (void)thread;
    for (;;) {
        os_lock(&jobs->mutex);
        const int32_t index = jobs->next++;
        os_unlock(&jobs->mutex);
        if (index >= jobs->count)
            return;
        jobs->job(jobs->user, index);
    }
}

void run_jobs(int32_t count, int32_t threads, void (*job)(void *user, int32_t index), void *user) {
    queue jobs = {.count = count, .job = job, .user = user};
    os_run_threads(threads < count ? threads : count, drain, &jobs);
}
