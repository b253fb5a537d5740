/* The speed of grid loops at 512^3 on the first GPU: grid REFERENCE_LIBRARY, which grid_reference.cu says how
 * to build. Exits with 1 if a target is missed, and 77 without a GPU. */
#include <kiln/grid.h>
#include <kiln/load.h>

#include "files.h"
#include "grid_reference.h"

#include <stdlib.h>

#ifndef SIZE_OF_CUBE
#define SIZE_OF_CUBE 512
#endif

enum { N = SIZE_OF_CUBE, SIDE = N / 16, NO_GPU = 77 };

/* clang-format off */
KILN_LOOP(fill, kiln_unshared, (out, real, u)(value, int, seed),
    const uint32_t mixed = (uint32_t)(i + 1021 * j + 1042441 * k + seed) * 2654435761u;
    KILN_AT(u, i, j, k, 0) = (real)(mixed >> 16) / 65536;
);

KILN_LOOP(triad, kiln_unshared, (out, real, a)(in, real, b)(in, real, c)(value, real, scale),
    KILN_AT(a, i, j, k, 0) = KILN_AT(b, i, j, k, 0) + scale * KILN_AT(c, i, j, k, 0);
);

KILN_LOOP(axpy, kiln_unshared, (inout, real, y)(in, real, x)(value, real, scale),
    KILN_AT(y, i, j, k, 0) += scale * KILN_AT(x, i, j, k, 0);
);

KILN_LOOP(statistics, kiln_unshared,
    (in, real, u)(sum, real, total)(min, real, lowest)(max, real, highest)(any, int, has_nan),
    const real x = KILN_AT(u, i, j, k, 0);
    KILN_REDUCE(total, x);
    KILN_REDUCE(lowest, x);
    KILN_REDUCE(highest, x);
    KILN_REDUCE(has_nan, isnan(x));
);

KILN_LOOP(stencil, kiln_unshared, (out, real, to)(in, real, u),
    KILN_AT(to, i, j, k, 0) = KILN_AT(u, i - 1, j, k, 0) + KILN_AT(u, i + 1, j, k, 0) +
                              KILN_AT(u, i, j - 1, k, 0) + KILN_AT(u, i, j + 1, k, 0) +
                              KILN_AT(u, i, j, k - 1, 0) + KILN_AT(u, i, j, k + 1, 0) -
                              6 * KILN_AT(u, i, j, k, 0);
);

KILN_LOOP(count_differences, kiln_unshared, (in, real, a)(in, real, b)(sum, int, count),
    KILN_REDUCE(count, KILN_AT(a, i, j, k, 0) != KILN_AT(b, i, j, k, 0));
);
/* clang-format on */

static kiln_grid grid;
static reference_fn reference_copy, reference_stencil;
static bool has_missed;

static void require(bool condition, const char *why) {
    if (!condition) {
        fprintf(stderr, "grid: %s\n", why);
        exit(1);
    }
}

static void check(kiln_status status) {
    require(status == KILN_OK, status ? grid.api->error() : "");
}

/* ---- Timing ---- */

typedef enum task { TRIAD, AXPY, STATISTICS, STENCIL, EXCHANGE } task;

typedef struct job {
    task what;
    const kiln_array *fields; /* three */
} job;

static kiln_status run_job(void *user, void *stream) {
    const job *to_do = user;
    const kiln_array *fields = to_do->fields;
    const kiln_region all = kiln_over(fields, 0);
    kiln_grid on = grid;
    on.frame.stream = stream;
    switch (to_do->what) {
    case TRIAD:
        return triad(&on, fields, fields + 1, fields + 2, 3, all);
    case AXPY:
        return axpy(&on, fields, fields + 1, 0.5, all);
    case STATISTICS:
        return statistics(&on, fields + 1, NULL, NULL, NULL, NULL, all);
    case STENCIL:
        return stencil(&on, fields, fields + 1, all);
    default:
        return kiln_field_exchange(&on, fields + 2);
    }
}

static double time_job(task what, const kiln_array *fields) {
    double microseconds;
    check(grid.api->measure(grid.runtime, grid.frame.device, run_job, &(job){what, fields}, &microseconds));
    return microseconds;
}

typedef struct reference_job {
    reference_fn run;
    reference_call call;
} reference_job;

static kiln_status run_reference(void *user, void *stream) {
    reference_job *to_do = user;
    to_do->call.stream = stream;
    require(to_do->run(&to_do->call) == 0, "the reference did not launch");
    return KILN_OK;
}

static double time_reference(reference_job to_do, int32_t form) {
    double microseconds;
    to_do.call.form = form;
    check(grid.api->measure(grid.runtime, grid.frame.device, run_reference, &to_do, &microseconds));
    return microseconds;
}

/* ---- The rows ---- */

static void make_fields(kiln_array *fields, kiln_dtype dtype, int32_t side, int32_t ghosts) {
    static kiln_box boxes[4096];
    kiln_mesh mesh = {3, {{0, 0, 0}, {N - 1, N - 1, N - 1}}, {true, true, true}, boxes, 0};
    mesh.count = kiln_box_split(mesh.domain, side, boxes, COUNT_OF(boxes));
    for (int32_t n = 0; n < 3; n++) {
        check(kiln_field_create(&grid, &fields[n], &mesh, dtype, 1, ghosts));
        check(fill(&grid, &fields[n], n, kiln_over(&fields[n], ghosts)));
    }
}

static void destroy_fields(kiln_array *fields) {
    for (int32_t n = 0; n < 3; n++)
        kiln_field_destroy(&grid, &fields[n]);
}

static void conclude(bool is_met, const char *target) {
    printf(" (target: %s; %s)\n", target, is_met ? "met" : "MISSED");
    has_missed |= !is_met;
}

/* `one_pass` is the time in which the copy moves the bytes of one array. */
static double report(const char *name, double microseconds, int32_t passes, double one_pass) {
    const double percent = 100 * passes * one_pass / microseconds;
    printf("  %-22s %7.1f us, %5.1f%% of the copy limit", name, microseconds, percent);
    return percent;
}

static double measure_streams(kiln_dtype dtype) {
    const int32_t cell = (int32_t)kiln_dtype_bytes(dtype);
    kiln_array fields[3];
    double one_pass = INFINITY;
    make_fields(fields, dtype, N, 0);
    const reference_job copy = {reference_copy, {fields[0].data, NULL, fields[1].data, 0, cell, N, 0, 0}};
    for (int32_t form = 0; form < REFERENCE_COPIES; form++)
        one_pass = fmin(one_pass, time_reference(copy, form) / 2);
    printf("%s: a copy takes %.1f us\n", kiln_dtype_name(dtype), 2 * one_pass);
    conclude(report("triad", time_job(TRIAD, fields), 3, one_pass) >= 90, "90%");
    conclude(report("sum, min, max and any", time_job(STATISTICS, fields), 1, one_pass) >= 90, "90%");
    report("axpy in place", time_job(AXPY, fields), 3, one_pass);
    printf("\n");
    destroy_fields(fields);
    return one_pass;
}

static void *first_valid_cell(const kiln_array *field) {
    const kiln_array part = kiln_field_part(&grid, field, 0);
    return (char *)part.data + (part.strides[1] + part.strides[2] + 1) * kiln_dtype_bytes(part.dtype);
}

/* The values of `fill` have few bits, so any order of arithmetic gives the same. */
static void require_equal(const kiln_array *a, const kiln_array *b) {
    double differences;
    check(count_differences(&grid, a, b, &differences, kiln_over(a, 0)));
    require(differences == 0, "two forms of the stencil disagree");
}

static double time_nvcc(const kiln_array *fields) {
    const kiln_array part = kiln_field_part(&grid, fields, 0);
    const reference_job by_nvcc = {reference_stencil,
                                   {first_valid_cell(fields + 2), NULL, first_valid_cell(fields + 1), 0,
                                    (int32_t)kiln_dtype_bytes(part.dtype), N, (int32_t)part.strides[2],
                                    (int32_t)part.strides[1]}};
    double fastest = INFINITY;
    printf("  nvcc, as a launch macro, then in tiles with 1, 2, 4 and 8 cells a thread:");
    for (int32_t form = 0; form < REFERENCE_STENCILS; form++) {
        const double microseconds = time_reference(by_nvcc, form);
        require_equal(fields, fields + 2);
        printf(" %.1f", microseconds);
        fastest = fmin(fastest, microseconds);
    }
    printf(" us\n");
    return fastest;
}

static void measure_stencils(kiln_dtype dtype, double one_pass) {
    kiln_array whole[3], split[3];
    make_fields(whole, dtype, N, 1);
    make_fields(split, dtype, SIDE, 1);
    const double one = time_job(STENCIL, whole), many = time_job(STENCIL, split);
    require_equal(split, whole);
    conclude(report("7-point stencil", one, 2, one_pass) >= 70, "70%");
    const double speed = time_nvcc(whole) / one;
    printf("  the stencil runs at %.3fx the speed of nvcc's best", speed);
    conclude(speed >= 0.97, "0.97x");
    printf("  in 4,096 boxes it takes %.1f us, %.3fx as long", many, many / one);
    conclude(many <= 1.25 * one, "1.25x");
    printf("  an exchange of ghost cells takes %.1f us, and for 4,096 boxes %.1f us\n",
           time_job(EXCHANGE, whole), time_job(EXCHANGE, split));
    destroy_fields(whole);
    destroy_fields(split);
}

/* A batch is far shorter than the driver's queue, so no launch waits for the GPU. */
static void measure_warm_call(void) {
    enum { ROUNDS = 30, BATCH = 100 };
    const kiln_mesh mesh = {3, {{0, 0, 0}, {7, 7, 7}}, {false}, NULL, 0};
    kiln_array fields[3];
    double fastest = INFINITY;
    for (int32_t n = 0; n < 3; n++)
        check(kiln_field_create(&grid, &fields[n], &mesh, KILN_F32, 1, 0));
    for (int32_t round = 0; round < ROUNDS; round++) {
        const double started = os_seconds();
        for (int32_t n = 0; n < BATCH; n++)
            check(run_job(&(job){TRIAD, fields}, NULL));
        fastest = fmin(fastest, (os_seconds() - started) / BATCH);
        check(grid.api->synchronize(grid.runtime, grid.frame.device, NULL));
    }
    printf("a warm call of the triad takes the host %.2f us\n", fastest * 1e6);
    destroy_fields(fields);
}

int main(int count, char **arguments) {
    static const kiln_device gpu = {KILN_CUDA, 0};
    os_start_program(&count, &arguments);
    require(count == 2, "usage: grid REFERENCE_LIBRARY; see tests/bench/grid_reference.cu");
    const path here = path_parent(os_library_path((os_function)check).text);
    const kiln_api *kiln = grid.api = kiln_load(path_join(path_parent(here.text).text, KILN_LIBRARY).text);
    require(kiln, "cannot load " KILN_LIBRARY);
    kiln_runtime *runtime;
    const kiln_gpu *properties;
    check(kiln->open(NULL, &runtime));
    if (kiln->gpu(runtime, gpu, &properties)) {
        printf("skipped: %s\n", kiln->error());
        kiln->close(runtime);
        return NO_GPU;
    }
    void *library = os_library_open(os_absolute(arguments[1]).text);
    require(library, os_error().text);
    reference_copy = (reference_fn)os_library_function(library, "grid_reference_copy");
    reference_stencil = (reference_fn)os_library_function(library, "grid_reference_stencil");
    require(reference_copy && reference_stencil, "that library is not the reference");
    check(kiln_grid_open(&grid, kiln, runtime, &gpu));
    printf("%s, %d^3 cells\n", properties->name, N);
    measure_stencils(KILN_F32, measure_streams(KILN_F32));
    measure_stencils(KILN_F64, measure_streams(KILN_F64));
    measure_warm_call();
    kiln_grid_close(&grid);
    kiln->close(runtime);
    return has_missed;
}
