#include "ops/configure.h"

#include "base/log.h"
#include "base/report.h"
#include "base/runtime.h"
#include "ops/route.h"

kiln_status settings_configure(kiln_runtime *runtime, const char *section, const char *key,
                               const char *value) {
    setting *line;
    KILN_TRY(settings_parse_change(runtime, section, key, value, &line));
    lock_and_defer_log(&runtime->lock);
    const kiln_status status =
        !setting_is_for_op(line) || !value ? KILN_OK : route_check_setting(runtime, line);
    if (status == KILN_OK) {
        for (setting **at = &runtime->settings; *at;) {
            if ((*at)->layer == LAYER_HOST && is_same_key(*at, line) &&
                (!value || route_replaces(runtime, line, *at)))
                *at = (*at)->next;
            else
                at = &(*at)->next;
        }
        if (value)
            settings_append(runtime, line);
        route_forget(runtime);
    }
    unlock_and_flush_log(&runtime->lock);
    return status;
}

/* "KEY" also covers "PROVIDER.KEY". */
static bool covers_key(const setting *later, const setting *earlier) {
    const char *dot = strrchr(earlier->key, '.');
    return strcmp(later->key, earlier->key) == 0 || (dot && strcmp(later->key, dot + 1) == 0);
}

static bool is_in_effect(const kiln_runtime *runtime, const setting *line) {
    for (const setting *later = line->next; later && !setting_repeats(line); later = later->next) {
        const bool covers = (later->architecture == line->architecture || !later->architecture) &&
                            (!later->model || later->model == line->model) && setting_overrides(later, line);
        if (covers && strcmp(later->section, line->section) == 0 && covers_key(later, line) &&
            route_replaces(runtime, later, line))
            return false;
    }
    return true;
}

kiln_status settings_report(kiln_runtime *runtime, kiln_row_fn row, void *user) {
    for (const setting *line = runtime->settings; line; line = line->next) {
        text section = TEXT_OF(128);
        text_add(&section, "%s", line->section);
        if (line->architecture)
            text_add(&section, " @ sm_%d", line->architecture);
        if (is_in_effect(runtime, line))
            SEND_ROW(row, user, {"tuned", kiln_string(line->model)}, {"section", kiln_string(section.start)},
                     {"key", kiln_string(line->key)}, {"value", kiln_string(line->value)},
                     {"origin", kiln_string(line->origin)});
    }
    return KILN_OK;
}
