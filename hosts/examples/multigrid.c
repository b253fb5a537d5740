/* Uses the solver for -laplacian(u) = f on the unit cube.
 *
 *     multigrid CORE_LIBRARY [SIZE [BOX [INI_FILE]]]
 *
 * It solves for a known u on SIZE^3 cells and on two coarser grids, in boxes of BOX^3, with Dirichlet and
 * with periodic boundaries, in fp64 and in fp32. It fails unless the error is of second order. */
#include <kiln/grid.h>
#include <kiln/load.h>

#include <stdio.h>
#include <stdlib.h>

/* clang-format off */

/* The manufactured solution is periodic, and its mean is zero. */
KILN_SHARE(problem,
    static const double tau = 6.283185307179586;

    static inline double bump(double x) {
        return exp(sin(tau * x) / 2);
    }
    static inline double solution(double x, double y, double z) {
        return sin(tau * x + 1) * bump(y + 0.1) * bump(z + 0.3);
    }
    /* bump'' / bump / tau^2 */
    static inline double bend(double x) {
        return cos(tau * x) * cos(tau * x) / 4 - sin(tau * x) / 2;
    }
    static inline double source(double x, double y, double z) {
        return tau * tau * (1 - bend(y + 0.1) - bend(z + 0.3)) * solution(x, y, z);
    }
);

/* The solver finds a wall's values in the ghost cells beyond it. */
KILN_LOOP(pose, problem, (out, real, u)(out, real, f)(out, real, on_walls)(value, int, n),
    const double x = fmin(fmax((i + 0.5) / n, 0.0), 1.0), y = fmin(fmax((j + 0.5) / n, 0.0), 1.0),
                 z = fmin(fmax((k + 0.5) / n, 0.0), 1.0);
    KILN_AT(u, i, j, k, 0) = 0;
    KILN_AT(f, i, j, k, 0) = (real)source(x, y, z);
    KILN_AT(on_walls, i, j, k, 0) = (real)solution(x, y, z);
);

/* The fingerprint is a sum of integers, so it shows whether two solutions agree in every bit. */
KILN_LOOP(assess, problem,
    (in, real, u)(value, int, n)(max, double, error)(sum, int64_t, fingerprint),
    const double value = KILN_AT(u, i, j, k, 0);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    KILN_REDUCE(error, fabs(value - solution((i + 0.5) / n, (j + 0.5) / n, (k + 0.5) / n)));
    KILN_REDUCE(fingerprint, (int64_t)((bits + (uint64_t)i + 3 * (uint64_t)j + 7 * (uint64_t)k) % 1000003));
);

/* clang-format on */

static kiln_grid grid;

static void require(bool condition, const char *why) {
    if (!condition) {
        fprintf(stderr, "multigrid: %s\n", why);
        exit(1);
    }
}

static void check(kiln_status status) {
    require(status == KILN_OK, status ? grid.api->error() : "");
}

/* Prints a row of the table, and gives the error. */
static double solve(int n, int side, bool is_periodic, kiln_dtype dtype) {
    kiln_mesh mesh = {
        3, {{0, 0, 0}, {n - 1, n - 1, n - 1}}, {is_periodic, is_periodic, is_periodic}, NULL, 0};
    kiln_array u, f, on_walls, *const fields[] = {&u, &f, &on_walls};
    mesh.count = kiln_box_split(mesh.domain, side, NULL, 0);
    kiln_box *boxes = malloc((size_t)mesh.count * sizeof *boxes);
    require(boxes != NULL, "out of memory");
    kiln_box_split(mesh.domain, side, boxes, mesh.count);
    mesh.boxes = boxes;
    for (int which = 0; which < 3; which++)
        check(kiln_field_create(&grid, fields[which], &mesh, dtype, 1, 1));
    free(boxes);
    check(pose(&grid, &u, &f, &on_walls, n, kiln_over(&u, 1)));

    /* With no tolerance, it goes as far as rounding allows. */
    kiln_solver solver = {.b = 1,
                          .spacing = {1.0 / n, 1.0 / n, 1.0 / n},
                          .wall_values = &on_walls,
                          .tolerance = dtype == KILN_F64 ? 1e-9 : 0};
    for (int wall = 0; wall < 6; wall++)
        solver.boundary.kinds[wall / 2][wall % 2] = is_periodic ? KILN_PERIODIC : KILN_DIRICHLET;
    check(kiln_solve(&grid, &solver, &u, &f));
    kiln_solver_release(&grid, &solver);

    double error = 0, fingerprint = 0;
    check(assess(&grid, &u, n, &error, &fingerprint, kiln_over(&u, 0)));
    printf("%-9s  %-4s  %4d  %10d  %8.1e  %9.3e  %11llx", is_periodic ? "periodic" : "dirichlet",
           kiln_dtype_name(dtype), n, (int)solver.iterations, solver.residual / solver.first_residual, error,
           (unsigned long long)fingerprint);
    for (int which = 0; which < 3; which++)
        kiln_field_destroy(&grid, fields[which]);
    return error;
}

static bool is_of_second_order(int size, int side, bool is_periodic, kiln_dtype dtype) {
    bool is_sound = true;
    double coarser_error = 0;
    for (int shrunk = 4; shrunk >= 1; shrunk /= 2) {
        const double error = solve(size / shrunk, side, is_periodic, dtype),
                     order = log2(coarser_error / error);
        printf(coarser_error ? "  %5.2f\n" : "\n", order);
        fflush(stdout);
        is_sound &= !coarser_error || fabs(order - 2) < 0.2;
        coarser_error = error;
    }
    return is_sound;
}

static int number_in(const char *text) {
    char *end;
    const long long number = strtoll(text, &end, 10);
    return *end || number < 0 || number > 2048 ? 0 : (int)number;
}

int main(int argc, char **argv) {
    const int size = argc > 2 ? number_in(argv[2]) : 64, side = argc > 3 ? number_in(argv[3]) : 32;
    const kiln_api *kiln = argc > 1 && argc < 6 ? kiln_load(argv[1]) : NULL;
    if (!kiln || size < 32 || size % 4 || side < 1) {
        fprintf(stderr,
                "usage: multigrid FULL/PATH/TO/%s [SIZE [BOX [INI_FILE]]]\n"
                "SIZE is a multiple of 4 from 32 to 2048, and BOX from 1 to 2048.\n",
                KILN_LIBRARY);
        return 2;
    }
    kiln_runtime *runtime;
    grid.api = kiln;
    check(kiln->open(&(kiln_options){.size = sizeof(kiln_options), .config = argc > 4 ? argv[4] : NULL},
                     &runtime));
    check(kiln_grid_open(&grid, kiln, runtime, NULL));
    const kiln_gpu *gpu;
    printf("On %s, in boxes of %d^3\n",
           kiln->gpu(runtime, grid.frame.device, &gpu) == KILN_OK ? gpu->name : "the CPU", side);
    printf("boundary   real  size  iterations  residual      error  fingerprint  order\n");
    bool is_sound = true;
    for (int kind = 0; kind < 4; kind++)
        is_sound &= is_of_second_order(size, side, kind / 2, kind % 2 ? KILN_F32 : KILN_F64);
    kiln_grid_close(&grid);
    kiln->close(runtime);
    require(is_sound, "the error is not of second order");
    printf("The error is of second order.\n");
    return 0;
}
