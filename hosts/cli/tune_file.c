/* The settings that `kiln tune` starts from, and its own file. */
#include "ini_file.h"
#include "tune.h"
#include "tuned.h"

path tuned_file(const kiln_gpu *gpu) {
    text name = TEXT_OF(256);
    text_add_tuned_name(&name, gpu ? gpu->name : NULL);
    return path_join(tuned_folder().text, name.start);
}

static bool sets(const tuning *tuner, row line, const knob *wanted) {
    const char *key = string_of(line, "key"), *model = string_of(line, "tuned"),
               *dot = strrchr(wanted->key, '.');
    return (strcmp(key, wanted->key) == 0 || (dot && strcmp(key, dot + 1) == 0)) &&
           has_word(wanted->candidates, string_of(line, "value")) &&
           (!model[0] || strcmp(model, path_name(tuned_file(tuner->gpu).text)) == 0);
}

/* The report has no line that a later layer overrides, so one for the architecture wins. */
row line_for_knob(const tuning *tuner, table settings, const knob *wanted) {
    const char *sections[] = {tuner->op, tuner->section};
    row found = {0};
    for (int32_t i = 0; i < COUNT_OF(sections); i++) {
        const table lines = rows_where(settings, "section", sections[i]);
        for (int32_t j = 0; j < lines.count; j++)
            if (sets(tuner, lines.rows[j], wanted))
                found = lines.rows[j];
    }
    return found;
}

typedef struct rewrite {
    const char *replaced;
    engine trial; /* a runtime to try lines on */
    text kept;
    const char *section; /* the last in `kept` */
} rewrite;

static void add_line(rewrite *file, const char *section, const char *key, const char *value) {
    if (strcmp(section, file->section) != 0)
        text_add(&file->kept, "\n[%s]\n", section);
    file->section = formatted("%s", section);
    text_add(&file->kept, "%s = %s\n", key, value);
}

/* A line that no longer holds would be warned of at every start, even if its op is never tuned again. */
static kiln_status keep_line(void *user, const ini_line *line) {
    rewrite *file = user;
    if (!strchr(line->section, '.'))
        return KILN_INVALID;
    if (line->key && strcmp(line->section, file->replaced) != 0 &&
        file->trial.api->configure(file->trial.runtime, line->section, line->key, line->value) !=
            KILN_INVALID)
        add_line(file, line->section, line->key, line->value);
    return KILN_OK;
}

/* The file is read afresh and replaced whole, so an interruption loses no op that is settled. */
void save_plan(const tuning *tuner, const plan *winner) {
    static char content[INI_FILE_BYTES];
    const path location = tuned_file(tuner->gpu);
    rewrite file = {.replaced = tuner->section, .kept = {content, sizeof content, 0, false}, .section = ""};
    text why = TEXT_OF(2 * PATH_BYTES);
    text_add(&file.kept,
             "; `kiln tune` rewrites this file. Put your own settings in kiln.ini, which overrides it.\n");
    require_api(open_variant(tuner->given, NULL, &file.trial));
    const rewrite empty = file;
    if (file_exists(location.text) && ini_file_read(location.text, keep_line, &file, &why)) {
        warn("warning: replacing %s, which is damaged", location.text);
        file = empty;
    }
    file.trial.api->close(file.trial.runtime);
    for (int32_t i = 0; i < tuner->knob_count; i++)
        if (strcmp(winner->values[i], tuner->tried.items[0]->values[i]) != 0)
            add_line(&file, tuner->section, tuner->knobs[i].key, winner->values[i]);
    text cause = TEXT_OF(512);
    if (file.kept.cut)
        fail("%s would pass the limit of %d bytes", location.text, INI_FILE_BYTES);
    if (!write_file(location.text, &(bytes){content, file.kept.length}, 1, &cause))
        fail("cannot write %s: %s", location.text, cause.start);
}
