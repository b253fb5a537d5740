/* Rows of named fields, kept and printed in columns. */
#include "output.h"

#include <inttypes.h>

enum { MAX_COLUMNS = 16 };

void table_add(void *user, const kiln_field *fields, int32_t count) {
    table *rows = user;
    kiln_field *copies = lasting((size_t)count, sizeof *copies);
    for (int32_t i = 0; i < count; i++) {
        copies[i] = (kiln_field){formatted("%s", fields[i].name), fields[i].value};
        if (fields[i].value.kind == KILN_STRING)
            copies[i].value.as.string = formatted("%s", fields[i].value.as.string);
        if (fields[i].value.kind == KILN_INTS && fields[i].value.count)
            copies[i].value.as.ints = kept(fields[i].value.as.ints, fields[i].value.count * sizeof(int64_t));
    }
    rows->rows = grown(rows->rows, rows->count, sizeof(row));
    rows->rows[rows->count++] = (row){copies, count};
}

table report_of(engine kiln, const char *topic) {
    table rows = {0};
    require_api(kiln.api->report(kiln.runtime, topic, table_add, &rows));
    return rows;
}

table rows_where(table rows, const char *name, const char *string) {
    table found = {0};
    for (int32_t i = 0; i < rows.count; i++) {
        if (string ? strcmp(string_of(rows.rows[i], name), string) != 0 : !field_of(rows.rows[i], name).kind)
            continue;
        found.rows = grown(found.rows, found.count, sizeof(row));
        found.rows[found.count++] = rows.rows[i];
    }
    return found;
}

kiln_value field_of(row from, const char *name) {
    return kiln_field_named(from.fields, from.count, name);
}

const char *string_of(row from, const char *name) {
    const kiln_value value = field_of(from, name);
    return value.kind == KILN_STRING ? value.as.string : "";
}

int64_t integer_of(row from, const char *name) {
    const kiln_value value = field_of(from, name);
    return value.kind == KILN_INT || value.kind == KILN_BOOL ? value.as.integer : 0;
}

const char *size_text(double size) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    int32_t unit = 0;
    for (; size >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        size /= 1024;
    return formatted("%.*f %s", unit > 0, size, units[unit]);
}

static const char *cell_text(row from, const char *name) {
    const kiln_value value = field_of(from, name);
    text shape = TEXT_OF(512);
    switch (value.kind) {
    case KILN_INTS:
        text_add_shape(&shape, value.as.ints, (int32_t)value.count);
        return formatted("%s", shape.start);
    case KILN_BOOL:
        return value.as.integer ? "yes" : "no";
    case KILN_INT:
        return ends_with(name, "bytes") ? size_text((double)value.as.integer)
                                        : formatted("%" PRId64, value.as.integer);
    case KILN_FLOAT:
        return formatted("%.4g", value.as.real);
    default:
        return string_of(from, name);
    }
}

static int characters_in(const char *string) {
    int count = 0;
    for (; *string; string++)
        count += (*string & 0xc0) != 0x80;
    return count;
}

typedef struct column {
    const char *name, *heading;
    int width;
} column;

/* "spill_bytes" is headed "spill". */
static const char *heading_of(const char *name) {
    return formatted("%.*s", (int)(strlen(name) - (ends_with(name, "_bytes") ? strlen("_bytes") : 0)), name);
}

static void print_line(const column *columns, int32_t count, const row *from) {
    int owed = 2; /* blanks are held back, so that no line ends with them */
    for (int32_t i = 0; i < count; i++) {
        const char *cell = from ? cell_text(*from, columns[i].name) : columns[i].heading;
        if (cell[0]) {
            printf("%*s%s", owed, "", cell);
            owed = 0;
        }
        owed += columns[i].width - characters_in(cell) + 2;
    }
    printf("\n");
}

void print_table(table rows, const char *names) {
    column columns[MAX_COLUMNS];
    int32_t count = 0;
    for (word name; count < MAX_COLUMNS && next_word(&names, &name);) {
        column next = {formatted("%.*s", name.length, name.start), NULL, 0};
        for (int32_t i = 0; i < rows.count; i++) {
            const int width = characters_in(cell_text(rows.rows[i], next.name));
            next.width = width > next.width ? width : next.width;
        }
        if (!next.width)
            continue;
        next.heading = heading_of(next.name);
        if (characters_in(next.heading) > next.width)
            next.width = characters_in(next.heading);
        columns[count++] = next;
    }
    if (!rows.count)
        printf("  none\n");
    for (int32_t i = -1; rows.count && i < rows.count; i++)
        print_line(columns, count, i < 0 ? NULL : &rows.rows[i]);
}
