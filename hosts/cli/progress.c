/* One line that is redrawn with carriage returns alone, which every console understands. */
#include "output.h"

static struct {
    os_mutex mutex;
    const char *activity;
    int32_t done, steps;
    int shown; /* characters */
} progress;

static void erase(void) {
    if (progress.shown > 0)
        fprintf(stderr, "\r%*s\r", progress.shown, "");
    progress.shown = 0;
}

static void redraw(void) {
    erase();
    if (progress.done < progress.steps && os_is_terminal(stderr))
        progress.shown =
            fprintf(stderr, "%s: %d of %d", progress.activity, (int)progress.done, (int)progress.steps);
    fflush(stderr);
}

void progress_start(const char *activity, int32_t steps) {
    os_lock(&progress.mutex);
    progress.activity = activity;
    progress.done = 0;
    progress.steps = steps;
    redraw();
    os_unlock(&progress.mutex);
}

void progress_step(void) {
    os_lock(&progress.mutex);
    progress.done++;
    redraw();
    os_unlock(&progress.mutex);
}

void progress_hide(void) {
    os_lock(&progress.mutex);
    erase();
    os_unlock(&progress.mutex);
}
