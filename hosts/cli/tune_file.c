/* The settings that `kiln tune` starts from, and its own file. */
#include "ini_file.h"
#include "tune.h"
#include "tuned.h"

path tuned_file(const kiln_gpu *gpu) {
    text name = TEXT_OF(256);
    text_add_tuned_name(&name, gpu ? gpu->name : NULL);
    return path_join(tuned_folder().text, name.start);
}

static bool sets(const tuning *of, row line, const knob *wanted) {
    const char *key = string_of(line, "key"), *model = string_of(line, "tuned"),
               *dot = strrchr(wanted->key, '.');
    return (strcmp(key, wanted->key) == 0 || (dot && strcmp(key, dot + 1) == 0)) &&
           has_word(wanted->candidates, string_of(line, "value")) &&
           (!model[0] || strcmp(model, path_name(tuned_file(of->gpu).text)) == 0);
}

/* The report has no line that a later layer overrides, so one for the architecture wins. */
row line_for_knob(const tuning *of, table settings, const knob *wanted) {
    const char *sections[] = {of->op, of->section};
    row found = {0};
    for (int32_t i = 0; i < COUNT_OF(sections); i++) {
        const table lines = rows_where(settings, "section", sections[i]);
        for (int32_t j = 0; j < lines.count; j++)
            if (sets(of, lines.rows[j], wanted))
                found = lines.rows[j];
    }
    return found;
}

typedef struct rewrite {
    const char *replaced;
    text kept;
} rewrite;

static kiln_status keep_line(void *user, const ini_line *line) {
    rewrite *file = user;
    if (strcmp(line->section, file->replaced) == 0)
        return KILN_OK;
    if (line->key)
        text_add(&file->kept, "%s = %s\n", line->key, line->value);
    else
        text_add(&file->kept, "\n[%s]\n", line->section);
    return strchr(line->section, '.') ? KILN_OK : KILN_INVALID;
}

/* The file is read afresh and replaced whole, so an interruption loses only the op in hand. */
void save_plan(const tuning *of, const plan *winner) {
    static char content[INI_FILE_BYTES];
    const path location = tuned_file(of->gpu);
    rewrite file = {of->section, {content, sizeof content, 0, false}};
    text why = TEXT_OF(2 * PATH_BYTES);
    text_add(&file.kept,
             "; `kiln tune` rewrites this file. Put your own settings in kiln.ini, which overrides it.\n");
    const text heading = file.kept;
    if (file_exists(location.text) && ini_file_read(location.text, keep_line, &file, &why)) {
        warn("warning: replacing %s, which is damaged", location.text);
        file.kept = heading;
    }
    for (int32_t i = 0, written = 0; i < of->knob_count; i++) {
        if (strcmp(winner->values[i], of->tried.items[0]->values[i]) == 0)
            continue;
        if (!written++)
            text_add(&file.kept, "\n[%s]\n", of->section);
        text_add(&file.kept, "%s = %s\n", of->knobs[i].key, winner->values[i]);
    }
    text cause = TEXT_OF(512);
    if (file.kept.cut)
        fail("%s would pass the limit of %d bytes", location.text, INI_FILE_BYTES);
    if (!write_file(location.text, &(bytes){content, file.kept.length}, 1, &cause))
        fail("cannot write %s: %s", location.text, cause.start);
}
