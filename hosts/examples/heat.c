/* The heat equation, du/dt = laplacian(u), on a periodic unit cube of SIZE^3 cells in boxes of BOX^3.
 *
 *     heat CORE_LIBRARY [SIZE [BOX [PICTURE.bmp [INI_FILE]]]]
 *
 * Three hot spots spread. It draws the middle slice, as text and as a picture, and compares the result with
 * the exact solution. */
#include <kiln/grid.h>
#include <kiln/load.h>

#include <stdio.h>
#include <stdlib.h>

/* clang-format off */

KILN_SHARE(spots,
    enum { SPOTS = 3 };
    typedef struct spot {
        double x, y, z, heat;
    } spot;
    KILN_GLOBAL_ARRAY(spot, hot_spots, SPOTS);
    KILN_GLOBAL(double, now);

    /* The heat kernel of a line, with its nearest periodic images. */
    static inline double spread(double distance) {
        double total = 0;
        for (int image = -1; image <= 1; image++)
            total += exp(-(distance + image) * (distance + image) / (4 * now));
        return total / sqrt(4 * 3.141592653589793 * now);
    }
    static inline double exact(int i, int j, int k, int n) {
        double total = 0;
        for (int s = 0; s < SPOTS; s++)
            total += hot_spots[s].heat * spread((i + 0.5) / n - hot_spots[s].x) *
                     spread((j + 0.5) / n - hot_spots[s].y) * spread((k + 0.5) / n - hot_spots[s].z);
        return total;
    }
);

KILN_LOOP(start, spots, (out, double, u)(value, int, n),
    KILN_AT(u, i, j, k, 0) = exact(i, j, k, n);
);

KILN_LOOP(step, kiln_unshared, (out, double, next)(in, double, u)(value, double, rate),
    const double around = KILN_AT(u, i - 1, j, k, 0) + KILN_AT(u, i + 1, j, k, 0) + KILN_AT(u, i, j - 1, k, 0) +
                          KILN_AT(u, i, j + 1, k, 0) + KILN_AT(u, i, j, k - 1, 0) + KILN_AT(u, i, j, k + 1, 0);
    KILN_AT(next, i, j, k, 0) = KILN_AT(u, i, j, k, 0) + rate * (around - 6 * KILN_AT(u, i, j, k, 0));
);

KILN_LOOP(survey, kiln_unshared, (in, double, u)(sum, double, total)(max, double, hottest)(all, int, is_finite),
    KILN_REDUCE(total, KILN_AT(u, i, j, k, 0));
    KILN_REDUCE(hottest, KILN_AT(u, i, j, k, 0));
    KILN_REDUCE(is_finite, isfinite(KILN_AT(u, i, j, k, 0)));
);

KILN_LOOP(compare, spots, (in, double, u)(value, int, n)(max, double, error),
    KILN_REDUCE(error, fabs(KILN_AT(u, i, j, k, 0) - exact(i, j, k, n)));
);

KILN_LOOP(gather, kiln_unshared, (out, double, slice)(in, double, u),
    KILN_AT(slice, i, j, k, 0) = KILN_AT(u, i, j, k, 0);
);

/* clang-format on */

static const double first_time = 0.002, last_time = 0.006;
static kiln_grid grid;

static void require(bool condition, const char *why) {
    if (!condition) {
        fprintf(stderr, "heat: %s\n", why);
        exit(1);
    }
}

static void check(kiln_status status) {
    require(status == KILN_OK, status ? grid.api->error() : "");
}

/* ---- Pictures ---- */

/* The plane k = n / 2, on the host. The caller frees it. */
static double *middle_slice(const kiln_array *u, int n) {
    const kiln_box plane = {{0, 0, n / 2}, {n - 1, n - 1, n / 2}};
    const size_t bytes = (size_t)n * (size_t)n * sizeof(double);
    double *values = malloc(bytes);
    void *memory;
    require(values != NULL, "out of memory");
    check(grid.api->allocate(grid.runtime, grid.frame.device, bytes, &memory));
    const kiln_array slice = kiln_array_view(&grid, memory, KILN_F64, plane, 1);
    check(gather(&grid, &slice, u, kiln_within(kiln_over(u, 0), plane)));
    check(kiln_grid_copy(&grid, values, memory, bytes));
    check(grid.api->release(grid.runtime, grid.frame.device, memory));
    return values;
}

static void print_slice(const double *slice, int n, double hottest) {
    enum { COLUMNS = 48, ROWS = COLUMNS / 2 };
    for (int row = ROWS - 1; row >= 0; row--) {
        for (int column = 0; column < COLUMNS; column++) {
            const int cell = (2 * row + 1) * n / (2 * ROWS) * n + (2 * column + 1) * n / (2 * COLUMNS);
            putchar(" .:-=+*#%@"[(int)(9.99 * slice[cell] / hottest)]);
        }
        putchar('\n');
    }
}

/* Black, through red and yellow, to white. */
static void write_picture(const char *name, const double *slice, int n, double hottest) {
    enum { SIDE = 512, HEADER = 54, BYTES = 3 * SIDE * SIDE };
    const uint32_t header[] = {HEADER + BYTES, 0, HEADER, 40, SIDE, SIDE, 1 | 24 << 16, 0, BYTES, 0, 0, 0, 0};
    FILE *file = fopen(name, "wb");
    require(file != NULL, "cannot create the picture");
    fputs("BM", file);
    for (int byte = 0; byte < HEADER - 2; byte++)
        fputc((int)(header[byte / 4] >> byte % 4 * 8 & 255), file);
    for (int pixel = 0; pixel < SIDE * SIDE; pixel++) {
        const double warmth = 3 * slice[pixel / SIDE * n / SIDE * n + pixel % SIDE * n / SIDE] / hottest;
        for (int channel = 2; channel >= 0; channel--)
            fputc((int)(255 * fmin(fmax(warmth - channel, 0), 1)), file);
    }
    const bool has_failed = ferror(file);
    require(fclose(file) == 0 && !has_failed, "cannot write the picture");
}

/* ---- The simulation ---- */

static void make_fields(kiln_array *fields, int n, int side) {
    kiln_mesh mesh = {3, {{0, 0, 0}, {n - 1, n - 1, n - 1}}, {true, true, true}, NULL, 0};
    mesh.count = kiln_box_split(mesh.domain, side, NULL, 0);
    kiln_box *boxes = malloc((size_t)mesh.count * sizeof *boxes);
    require(boxes != NULL, "out of memory");
    kiln_box_split(mesh.domain, side, boxes, mesh.count);
    mesh.boxes = boxes;
    for (int which = 0; which < 2; which++)
        check(kiln_field_create(&grid, &fields[which], &mesh, KILN_F64, 1, 1));
    free(boxes);
}

/* Gives the field that holds the result. */
static const kiln_array *advance(const kiln_array *fields, int n, double *hottest) {
    enum { REPORTS = 20 };
    const double span = (last_time - first_time) * n * n;
    const int steps = (int)ceil(8 * span); /* stable from 6 span */
    for (int done = 1; done <= steps; done++) {
        const kiln_array *u = &fields[1 - done % 2], *next = &fields[done % 2];
        double total, is_finite;
        check(kiln_field_exchange(&grid, u));
        check(step(&grid, next, u, span / steps, kiln_over(u, 0)));
        if (done * REPORTS / steps == (done - 1) * REPORTS / steps)
            continue;
        check(survey(&grid, next, &total, hottest, &is_finite, kiln_over(next, 0)));
        require(is_finite != 0, "the solution is no longer finite");
        printf("\rstep %d of %d: heat %.9f, hottest %9.5f", done, steps, total / n / n / n, *hottest);
        fflush(stdout);
    }
    putchar('\n');
    return &fields[steps % 2];
}

static int number_in(const char *text) {
    char *end;
    const long long number = strtoll(text, &end, 10);
    return *end || number < 0 || number > 2048 ? 0 : (int)number;
}

int main(int argc, char **argv) {
    const int n = argc > 2 ? number_in(argv[2]) : 64, side = argc > 3 ? number_in(argv[3]) : 32;
    const kiln_api *kiln = argc > 1 && argc < 7 ? kiln_load(argv[1]) : NULL;
    if (!kiln || n < 16 || side < 1) {
        fprintf(stderr,
                "usage: heat FULL/PATH/TO/%s [SIZE [BOX [PICTURE.bmp [INI_FILE]]]]\n"
                "SIZE is from 16 to 2048, and BOX from 1 to 2048.\n",
                KILN_LIBRARY);
        return 2;
    }
    kiln_runtime *runtime;
    kiln_array fields[2];
    grid.api = kiln;
    check(kiln->open(&(kiln_options){.size = sizeof(kiln_options), .config = argc > 5 ? argv[5] : NULL},
                     &runtime));
    check(kiln_grid_open(&grid, kiln, runtime, NULL));
    make_fields(fields, n, side);
    const kiln_gpu *gpu;
    printf("On %s, %d^3 cells in %d boxes\n",
           kiln->gpu(runtime, grid.frame.device, &gpu) == KILN_OK ? gpu->name : "the CPU", n,
           (int)fields->count);

    const spot chosen[SPOTS] = {{0.3, 0.65, 0.5, 0.5}, {0.6, 0.3, 0.5, 0.3}, {0.95, 0.8, 0.5, 0.2}};
    double hottest = 0, error;
    check(KILN_SET_GLOBAL(&grid, spots, hot_spots, chosen, sizeof chosen));
    check(KILN_SET_GLOBAL(&grid, spots, now, &first_time, sizeof first_time));
    check(start(&grid, fields, n, kiln_over(fields, 0)));
    const kiln_array *u = advance(fields, n, &hottest);
    check(KILN_SET_GLOBAL(&grid, spots, now, &last_time, sizeof last_time));
    check(compare(&grid, u, n, &error, kiln_over(u, 0)));

    double *slice = middle_slice(u, n);
    print_slice(slice, n, hottest);
    if (argc > 4)
        write_picture(argv[4], slice, n, hottest);
    free(slice);
    printf("The largest error is %.3e of the peak.\n", error / hottest);
    kiln_field_destroy(&grid, &fields[0]);
    kiln_field_destroy(&grid, &fields[1]);
    kiln_grid_close(&grid);
    kiln->close(runtime);
    return 0;
}
