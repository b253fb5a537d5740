/* `kiln new` */
#include "output.h"

/* hosts/cli/templates/, and the public headers. */
extern const kiln_source template_sources[], header_sources[];

/* Stands for the plugin's name, in the templates and in their file names. */
#define PLACEHOLDER "my_plugin"
enum { LONGEST_NAME = 32 };

static void check_name(engine kiln, const char *name) {
    if (!is_lower_name(whole(name), "_") || strlen(name) > LONGEST_NAME)
        fail("a plugin's name is a lower-case letter, then letters, digits and _, %d at most; \"%s\" is not",
             LONGEST_NAME, name);
    bool is_taken = rows_where(report_of(kiln, "plugins"), "name", name).count > 0;
    const kiln_op *op;
    for (int32_t i = 0; (op = kiln.api->op_at(kiln.runtime, i)) != NULL; i++)
        is_taken |= names_op(name, kiln.api->schema(op)->name);
    if (is_taken)
        fail("a plugin or a family of ops is named %s already", name);
}

static char *with_name(const char *pattern, const char *name) {
    const size_t room = strlen(pattern) * (1 + LONGEST_NAME / strlen(PLACEHOLDER)) + 1;
    text made = {lasting(room, 1), room, 0, false};
    for (const char *at; (at = strstr(pattern, PLACEHOLDER)) != NULL; pattern = at + strlen(PLACEHOLDER))
        text_add(&made, "%.*s%s", (int)(at - pattern), pattern, name);
    text_add(&made, "%s", pattern);
    return made.start;
}

static void write_into(const char *folder, const char *name, const char *content, table *written) {
    const path file = path_join(folder, name);
    text why = TEXT_OF(256);
    if (!make_folders(path_parent(file.text).text, OS_USUAL))
        fail("cannot make a folder for %s: %s", formatted("%s/%s", folder, name), os_error().text);
    if (!write_file(file.text, &(bytes){(char *)content, strlen(content)}, 1, &why))
        fail("cannot write %s: %s", file.text, why.start);
    ADD_ROW(written, {"file", kiln_string(name)});
}

static void print_next_steps(const char *folder, const char *name, bool is_source) {
    printf("Wrote the plugin %s. In the folder %s:\n", name, folder);
    if (!is_source && OS_SEPARATOR[0] == '/')
        printf("  cc -O2 -shared -fPIC -Iinclude %s.c -o %s.so\n", name, name);
    else if (!is_source)
        printf("  cl /O2 /LD /std:c11 /Iinclude %s.c      (or: gcc -O2 -shared -Iinclude %s.c -o %s.dll)\n",
               name, name, name);
    printf("  kiln selftest %s --set plugins.path=.\n", name);
}

int run_new(const options *given) {
    if (given->words.count != 1)
        fail_usage("expected `kiln new NAME`, or `kiln new --source NAME`");
    char *folder = formatted("%s", given->words.items[0]);
    while (folder[0] && !path_name(folder)[0])
        folder[strlen(folder) - 1] = '\0';
    const char *name = path_name(folder);
    if (file_exists(folder))
        fail("%s exists already", folder);
    check_name(open_session(given), name);

    table written = {0};
    for (const kiln_source *each = template_sources; each->name; each++) {
        const char *file = each->name;
        if (take(&file, given->source ? "source/" : "compiled/"))
            write_into(folder, with_name(file, name), with_name(each->text, name), &written);
    }
    for (const kiln_source *each = header_sources; each->name && !given->source; each++)
        write_into(folder, formatted("include/%s", each->name), each->text, &written);

    if (given->json) {
        json_open(NULL, '{');
        json_value("name", kiln_string(name));
        json_value("folder", kiln_string(folder));
        json_table("files", written);
        json_close('}');
    } else {
        print_next_steps(folder, name, given->source);
    }
    return 0;
}
