/* A plotfile is read, or refused by name with the field as it was. The input holds its three files, with a
 * tilde between them. It has no checksums, which no fuzzer could guess. */
#include "fuzz.h"

#include "api.h"

#include <kiln/grid.h>
#include <kiln/plugin.h>

enum { MAX_CELLS = 4096, MAX_COMPONENTS = 8, UNTOUCHED = 0xa5 };

const kiln_plugin *kiln_plugin_entry(const kiln_host *host);

static void save_files(const uint8_t *data, const uint8_t *end) {
    static const char *const names[] = {"plot/Header", "plot/Level_0/Cell_H", "plot/Level_0/Cell_D_00000"};
    for (int32_t i = 0; i < COUNT_OF(names); i++) {
        const uint8_t *tilde = memchr(data, '~', (size_t)(end - data));
        save_input(names[i], data, (size_t)((tilde ? tilde : end) - data));
        data = tilde ? tilde + 1 : end;
    }
}

static bool is_read(const kiln_grid *grid, const kiln_array *field, kiln_plot *plot) {
    const kiln_status status = kiln_plotfile_read(grid, "plot", field, plot);
    ENSURE(status == KILN_OK || (status == KILN_INVALID && strstr(grid->api->error(), ": plot")));
    return status == KILN_OK;
}

static bool is_small(const kiln_plot *plot) {
    double cells = 1;
    for (int32_t axis = 0; axis < 3; axis++)
        cells *= (double)kiln_box_length(plot->domain, axis);
    return cells <= MAX_CELLS && plot->components <= MAX_COMPONENTS;
}

static void read_values(const kiln_grid *grid, kiln_plot *plot) {
    const kiln_mesh mesh = {.dimensions = plot->dimensions, .domain = plot->domain};
    kiln_field_options options = {.dtype = plot->dtype, .components = plot->components};
    kiln_array field;
    memcpy(options.nodal, plot->nodal, sizeof options.nodal);
    if (kiln_field_create_with(grid, &field, &mesh, &options) != KILN_OK)
        return;
    const size_t size = (size_t)(field.shape[0] * field.strides[0] * kiln_dtype_bytes(field.dtype));
    const uint8_t *values = memset(field.data, UNTOUCHED, size);
    if (!is_read(grid, &field, plot))
        ENSURE(values[0] == UNTOUCHED && memcmp(values, values + 1, size - 1) == 0);
    kiln_field_destroy(grid, &field);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static kiln_grid grid;
    kiln_plot plot = {0};
    if (!grid.runtime) {
        kiln_runtime *runtime = bare_runtime("none");
        ENSURE(api_table.add_plugin(runtime, kiln_plugin_entry(NULL)) == KILN_OK);
        ENSURE(kiln_grid_open(&grid, &api_table, runtime, NULL) == KILN_OK);
        ENSURE(make_folders("plot/Level_0", OS_USUAL));
    }
    save_files(data, data + size);
    if (is_read(&grid, NULL, &plot) && is_small(&plot))
        read_values(&grid, &plot);
    return 0;
}
