/* Times kiln_solve on the Dirichlet Poisson problem in fp64, to a residual of 1e-10 of the first.
 *
 *     grid_solver [CELLS BOX]...
 *
 * The right-hand side is s(1) + s(2) / 4, where s(m) = sin(2 pi m x) sin(2 pi m y) sin(2 pi m z) on the unit
 * cube. */
#include "grid_bench.h"

enum { RUNS = 5 };

/* clang-format off */
KILN_SHARE(modes,
    static const double tau = 6.283185307179586;
    static inline double mode(int m, int i, int j, int k, int n) {
        return sin(tau * m * (i + 0.5) / n) * sin(tau * m * (j + 0.5) / n) * sin(tau * m * (k + 0.5) / n);
    }
);

KILN_LOOP(pose, modes, (out, double, u)(out, double, f)(value, int, n),
    KILN_AT(u, i, j, k, 0) = 0;
    KILN_AT(f, i, j, k, 0) = mode(1, i, j, k, n) + mode(2, i, j, k, n) / 4;
);

KILN_LOOP(compare, modes, (in, double, u)(value, int, n)(max, double, error),
    const double exact = (mode(1, i, j, k, n) + mode(2, i, j, k, n) / 16) / (3 * tau * tau);
    KILN_REDUCE(error, fabs(KILN_AT(u, i, j, k, 0) - exact));
);
/* clang-format on */

static void time_solves(int n, int side) {
    kiln_solver solver = {.b = 1, .spacing = {1.0 / n, 1.0 / n, 1.0 / n}, .tolerance = 1e-10};
    kiln_array u = cube_field(n, side, false, 1), f = cube_field(n, side, false, 0);
    double seconds[1 + RUNS], error = 0;
    for (int wall = 0; wall < 6; wall++)
        solver.boundary.kinds[wall / 2][wall % 2] = KILN_DIRICHLET;
    for (int run = 0; run <= RUNS; run++) {
        check(pose(&grid, &u, &f, n, kiln_over(&u, 0)));
        const double start = idle_seconds();
        check(kiln_solve(&grid, &solver, &u, &f));
        seconds[run] = idle_seconds() - start;
    }
    check(compare(&grid, &u, n, &error, kiln_over(&u, 0)));
    const double words = (double)(u.shape[1] + f.shape[1] + u.layout_length + f.layout_length) +
                         (double)solver.workspace_bytes / 8;
    printf("%5d  %4d  %9.2f  %8.2f  %10d  %8.1e  %8.2e  %6.2f\n", n, side, 1e3 * median_of(seconds + 1, RUNS),
           1e3 * seconds[0], solver.iterations, solver.residual / solver.first_residual, error,
           words / n / n / n);
    fflush(stdout);
    kiln_solver_release(&grid, &solver);
    kiln_field_destroy(&grid, &u);
    kiln_field_destroy(&grid, &f);
}

int main(int argc, char **argv) {
    static const int usual[][2] = {{512, 512}, {512, 128}, {128, 128}};
    os_start_program(&argc, &argv);
    require(argc % 2, "usage: grid_solver [CELLS BOX]...");
    open_grid();
    printf("cells   box  median ms  first ms  iterations  residual     error  fields\n");
    for (int n = 0; argc == 1 && n < COUNT_OF(usual); n++)
        time_solves(usual[n][0], usual[n][1]);
    for (int n = 1; n < argc; n += 2)
        time_solves(size_in(argv[n]), size_in(argv[n + 1]));
    close_grid();
    return 0;
}
