/* What the benchmarks of the solver and of scaling share. */
#ifndef KILN_BENCH_GRID_BENCH_H
#define KILN_BENCH_GRID_BENCH_H

#include <kiln/grid.h>
#include <kiln/load.h>

#include "files.h"

#include <stdlib.h>

static kiln_grid grid;

static inline void require(bool condition, const char *why) {
    if (!condition) {
        fprintf(stderr, "%s\n", why);
        exit(1);
    }
}

static inline void check(kiln_status status) {
    require(status == KILN_OK, status ? grid.api->error() : "");
}

/* With the core of this program's build. */
static inline void open_grid(void) {
    const path folder = path_parent(path_parent(os_library_path((os_function)open_grid).text).text);
    kiln_runtime *runtime;
    require((grid.api = kiln_load(path_join(folder.text, KILN_LIBRARY).text)) != NULL,
            "cannot load " KILN_LIBRARY);
    check(grid.api->open(NULL, &runtime));
    check(kiln_grid_open(&grid, grid.api, runtime, NULL));
}

static inline void close_grid(void) {
    kiln_grid_close(&grid);
    grid.api->close(grid.runtime);
}

static inline int size_in(const char *argument) {
    int64_t size = 0;
    require(word_to_integer(whole(argument), &size) && size >= 1 && size <= 4096,
            "a size must be from 1 to 4096");
    return (int)size;
}

/* A field of fp64 on n^3 cells, in boxes of side^3. */
static inline kiln_array cube_field(int n, int side, bool is_periodic, int ghosts) {
    kiln_mesh mesh = {
        3, {{0, 0, 0}, {n - 1, n - 1, n - 1}}, {is_periodic, is_periodic, is_periodic}, NULL, 0};
    kiln_array field;
    mesh.count = kiln_box_split(mesh.domain, side, NULL, 0);
    kiln_box *boxes = calloc((size_t)mesh.count + 1, sizeof *boxes);
    require(boxes != NULL, "out of memory");
    kiln_box_split(mesh.domain, side, boxes, mesh.count);
    mesh.boxes = boxes;
    check(kiln_field_create(&grid, &field, &mesh, KILN_F64, 1, ghosts));
    free(boxes);
    return field;
}

/* The clock, once the device has finished. */
static inline double idle_seconds(void) {
    check(grid.api->synchronize(grid.runtime, grid.frame.device, NULL));
    return os_seconds();
}

static inline int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline double median_of(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

#endif
