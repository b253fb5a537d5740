/* `kiln list` */
#include "output.h"

static const char *kind_name(int32_t kind) {
    static const char *const names[] = {"none",  "tensor", "tensors", "bool",  "int",
                                        "float", "ints",   "string",  "bytes", "callback"};
    return kind >= 0 && kind < COUNT_OF(names) ? names[kind] : "unknown";
}

static table params_of(const kiln_schema *schema) {
    table rows = {0};
    const kiln_param *param;
    for (int32_t i = 0; (param = kiln_param_at(schema, i)) != NULL; i++) {
        const char *direction = param->flags & KILN_OUT ? "out" : param->flags & KILN_INOUT ? "inout" : "in";
        ADD_ROW(&rows, {"name", kiln_string(param->name)}, {"kind", kiln_string(kind_name(param->kind))},
                {"direction", kiln_string(direction)}, {"optional", kiln_bool(param->flags & KILN_OPTIONAL)},
                {"in_place", kiln_bool(param->flags & KILN_IN_PLACE)},
                {"on_host", kiln_bool(param->flags & KILN_ON_HOST)}, {"dtypes", kiln_string(param->dtypes)},
                {"shape", kiln_string(param->shape)}, {"fallback", kiln_string(param->fallback)},
                {"doc", kiln_string(param->doc)});
    }
    return rows;
}

static table cases_of(engine kiln, const char *op) {
    table rows = {0};
    const kiln_case *each;
    for (int32_t i = 0; (each = kiln.api->case_at(kiln.runtime, i)) != NULL; i++)
        if (strcmp(each->op, op) == 0)
            ADD_ROW(&rows, {"name", kiln_string(each->name)},
                    {"benchmark", kiln_bool(each->flags & KILN_BENCHMARK)},
                    {"tolerance", kiln_float(each->tolerance)}, {"arguments", kiln_string(each->arguments)});
    return rows;
}

static void show_op(engine kiln, const kiln_schema *schema, bool as_json) {
    const struct {
        const char *member, *title, *columns;
        table rows;
    } parts[] = {
        {"params", "Parameters", "name kind direction optional dtypes shape fallback doc", params_of(schema)},
        {"providers", "Providers", "name device plugin priority",
         rows_where(report_of(kiln, "providers"), "op", schema->name)},
        {"tuning", "Tuning keys", "key provider fallback candidates doc",
         rows_where(report_of(kiln, "tuning"), "op", schema->name)},
        {"cases", "Cases", "name benchmark arguments", cases_of(kiln, schema->name)}};
    if (as_json) {
        json_open(NULL, '{');
        json_value("name", kiln_string(schema->name));
        json_value("doc", kiln_string(schema->doc));
        for (int32_t i = 0; i < COUNT_OF(parts); i++)
            json_table(parts[i].member, parts[i].rows);
        json_close('}');
        return;
    }
    printf("%s: %s\n", schema->name, schema->doc ? schema->doc : "");
    for (int32_t i = 0; i < COUNT_OF(parts); i++) {
        printf("\n%s\n", parts[i].title);
        print_table(parts[i].rows, parts[i].columns);
    }
}

static void add_summary(table *summaries, table all_providers, const kiln_schema *schema) {
    const table providers = rows_where(all_providers, "op", schema->name);
    text names = TEXT_OF(1024);
    for (int32_t i = 0; i < providers.count; i++)
        text_add(&names, "%s%s", i ? " " : "", string_of(providers.rows[i], "name"));
    ADD_ROW(summaries, {"op", kiln_string(schema->name)}, {"providers", kiln_string(names.start)},
            {"doc", kiln_string(schema->doc)});
}

/* The schema of op `index`, or NULL. */
static const kiln_schema *schema_at(engine kiln, int32_t index) {
    const kiln_op *op = kiln.api->op_at(kiln.runtime, index);
    return op ? kiln.api->schema(op) : NULL;
}

static void require_op(engine kiln, const char *filter) {
    kiln_op *op;
    for (int32_t i = 0; schema_at(kiln, i); i++)
        if (names_op(filter, schema_at(kiln, i)->name))
            return;
    require_api(kiln.api->find_op(kiln.runtime, filter, &op));
}

int run_list(const options *given) {
    const engine kiln = open_session(given);
    const table providers = report_of(kiln, "providers");
    table summaries = {0};
    for (int32_t i = 0; i < given->words.count; i++)
        require_op(kiln, given->words.items[i]);
    if (given->json) {
        json_open(NULL, '{');
        json_open("ops", '[');
    }
    const kiln_schema *schema;
    for (int32_t i = 0, shown = 0; (schema = schema_at(kiln, i)) != NULL; i++) {
        bool is_listed = !given->words.count, is_named = false;
        for (int32_t j = 0; j < given->words.count; j++) {
            is_listed |= names_op(given->words.items[j], schema->name);
            is_named |= strcmp(given->words.items[j], schema->name) == 0;
        }
        if (is_named && !given->json && shown++)
            printf("\n");
        if (is_named || (is_listed && given->json))
            show_op(kiln, schema, given->json);
        else if (is_listed)
            add_summary(&summaries, providers, schema);
    }
    if (given->json) {
        json_close(']');
        json_close('}');
    } else if (summaries.count || !given->words.count) {
        print_table(summaries, "op providers doc");
    }
    return 0;
}
