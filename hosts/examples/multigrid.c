/* A geometric multigrid solver for -laplacian(u) = f on the unit cube, with cell-centred unknowns.
 *
 *     multigrid CORE_LIBRARY [SIZE [BOX [INI_FILE]]]
 *
 * It solves for a known u on SIZE^3 cells and on two coarser grids, in boxes of BOX^3, with Dirichlet and
 * with periodic boundaries, in fp64 and in fp32. It fails unless the V-cycles and the errors fall as they
 * should. */
#include <kiln/grid.h>
#include <kiln/load.h>

#include <stdio.h>
#include <stdlib.h>

/* clang-format off */

/* ---- The manufactured solution. It is periodic, and so is f, whose mean must then be zero. ---- */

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

/* The equations are times h^2, and values on Dirichlet walls go into their right-hand side. */
KILN_LOOP(pose, problem, (out, real, rhs)(value, int, n)(value, int, walls),
    const double h = 1.0 / n, x = (i + 0.5) * h, y = (j + 0.5) * h, z = (k + 0.5) * h;
    double value = h * h * source(x, y, z);
    for (int side = 0; side < 2 * walls; side++) {
        value += i == side * (n - 1) ? 2 * solution(side, y, z) : 0;
        value += j == side * (n - 1) ? 2 * solution(x, side, z) : 0;
        value += k == side * (n - 1) ? 2 * solution(x, y, side) : 0;
    }
    KILN_AT(rhs, i, j, k, 0) = (real)value;
);

/* The fingerprint is a sum of integers, so it shows whether two solutions agree in every bit. */
KILN_LOOP(assess, problem,
    (in, real, u)(value, int, n)(min, double, lowest)(max, double, highest)(sum, int64_t, fingerprint),
    const double value = KILN_AT(u, i, j, k, 0);
    const double error = value - solution((i + 0.5) / n, (j + 0.5) / n, (k + 0.5) / n);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    KILN_REDUCE(lowest, error);
    KILN_REDUCE(highest, error);
    KILN_REDUCE(fingerprint, (int64_t)((bits + (uint64_t)i + 3 * (uint64_t)j + 7 * (uint64_t)k) % 1000003));
);

/* ---- The solver's loops. Ghost cells beyond a wall stay zero; its mirror image, -u, is in the diagonal. ---- */

KILN_SHARE(walls_of_cube,
    static inline int walls_at(int index, int n) {
        return (index == 0) + (index == n - 1);
    }
    static inline int diagonal(int i, int j, int k, int n, int walls) {
        return 6 + walls * (walls_at(i, n) + walls_at(j, n) + walls_at(k, n));
    }
);

KILN_LOOP(clear, kiln_unshared, (out, real, u),
    KILN_AT(u, i, j, k, 0) = 0;
);

/* Half of a red-black Gauss-Seidel sweep, a little over-relaxed. */
KILN_LOOP(relax, walls_of_cube,
    (inout, real, u)(in, real, rhs)(value, int, n)(value, int, walls)(value, int, colour),
    if ((i + j + k) % 2 != colour)
        return;
    const real around = KILN_AT(u, i - 1, j, k, 0) + KILN_AT(u, i + 1, j, k, 0) + KILN_AT(u, i, j - 1, k, 0) +
                        KILN_AT(u, i, j + 1, k, 0) + KILN_AT(u, i, j, k - 1, 0) + KILN_AT(u, i, j, k + 1, 0);
    const real balanced = (KILN_AT(rhs, i, j, k, 0) + around) / (real)diagonal(i, j, k, n, walls);
    KILN_AT(u, i, j, k, 0) += (real)1.15 * (balanced - KILN_AT(u, i, j, k, 0));
);

/* Differences of neighbours are nearly exact, which keeps rounding out of the residual. */
KILN_LOOP(find_residual, walls_of_cube,
    (out, real, residual)(in, real, u)(in, real, rhs)(value, int, n)(value, int, walls),
    const real here = KILN_AT(u, i, j, k, 0);
    const real along_i = (KILN_AT(u, i - 1, j, k, 0) - here) + (KILN_AT(u, i + 1, j, k, 0) - here);
    const real along_j = (KILN_AT(u, i, j - 1, k, 0) - here) + (KILN_AT(u, i, j + 1, k, 0) - here);
    const real along_k = (KILN_AT(u, i, j, k - 1, 0) - here) + (KILN_AT(u, i, j, k + 1, 0) - here);
    KILN_AT(residual, i, j, k, 0) = KILN_AT(rhs, i, j, k, 0) + along_i + along_j + along_k -
                                    (real)(diagonal(i, j, k, n, walls) - 6) * here;
);

KILN_LOOP(find_norms, kiln_unshared,
    (in, real, residual)(in, real, u)(max, real, largest_residual)(max, real, largest_u),
    const real r = KILN_AT(residual, i, j, k, 0), here = KILN_AT(u, i, j, k, 0);
    KILN_REDUCE(largest_residual, r < 0 ? -r : r);
    KILN_REDUCE(largest_u, here < 0 ? -here : here);
);

/* Both transfers run over the fine boxes, so the coarse level may have as many boxes, or just one. */
KILN_LOOP(restrict_residual, kiln_unshared, (out, real, coarse)(in, real, fine),
    if ((i | j | k) & 1)
        return;
    real total = 0;
    for (int corner = 0; corner < 8; corner++)
        total += KILN_AT(fine, i + corner % 2, j + corner / 2 % 2, k + corner / 4, 0);
    KILN_AT(coarse, i / 2, j / 2, k / 2, 0) = total / 2; /* the mean, times 4 for h^2 */
);

/* Trilinear interpolation. */
KILN_LOOP(add_correction, walls_of_cube, (inout, real, fine)(in, real, coarse)(value, int, n)(value, int, walls),
    const int cell[3] = {i, j, k};
    real total = 0;
    for (int corner = 0; corner < 8; corner++) {
        int at[3], weight = 1;
        for (int axis = 0; axis < 3; axis++) {
            const int is_neighbour = corner >> axis & 1;
            at[axis] = cell[axis] / 2 + is_neighbour * (cell[axis] % 2 * 2 - 1);
            weight *= is_neighbour ? 1 : 3 - walls * walls_at(cell[axis], n);
        }
        total += (real)weight * KILN_AT(coarse, at[0], at[1], at[2], 0);
    }
    KILN_AT(fine, i, j, k, 0) += total / 64;
);

/* clang-format on */

/* ---- The solver ---- */

enum { MAX_LEVELS = 12, MAX_BOTTOM = 7, SMALLEST_BOX = 8, SWEEPS = 2, MIN_CYCLES = 8, MAX_CYCLES = 30 };

typedef struct level {
    int n, walls;
    kiln_array u, rhs, residual;
} level;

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

static level make_level(int n, int side, bool is_periodic, kiln_dtype dtype) {
    level made = {.n = n, .walls = !is_periodic};
    kiln_mesh mesh = {
        3, {{0, 0, 0}, {n - 1, n - 1, n - 1}}, {is_periodic, is_periodic, is_periodic}, NULL, 0};
    mesh.count = kiln_box_split(mesh.domain, side, NULL, 0);
    kiln_box *boxes = malloc((size_t)mesh.count * sizeof *boxes);
    require(boxes != NULL, "out of memory");
    kiln_box_split(mesh.domain, side, boxes, mesh.count);
    mesh.boxes = boxes;
    check(kiln_field_create(&grid, &made.u, &mesh, dtype, 1, 1));
    check(kiln_field_create(&grid, &made.rhs, &mesh, dtype, 1, 0));
    check(kiln_field_create(&grid, &made.residual, &mesh, dtype, 1, 0));
    free(boxes);
    return made;
}

static void smooth(const level *at, int sweeps) {
    for (int half = 0; half < 2 * sweeps; half++) {
        check(relax(&grid, &at->u, &at->rhs, at->n, at->walls, half % 2, kiln_over(&at->u, 0)));
        check(kiln_field_exchange(&grid, &at->u));
    }
}

static void update_residual(const level *at) {
    check(find_residual(&grid, &at->residual, &at->u, &at->rhs, at->n, at->walls, kiln_over(&at->u, 0)));
}

/* The ghost cells of u are up to date before and after. */
static void v_cycle(const level *fine, int levels) {
    const level *coarse = fine + 1;
    if (levels == 1) {
        smooth(fine, 2 * fine->n * fine->n);
        return;
    }
    smooth(fine, SWEEPS);
    update_residual(fine);
    check(restrict_residual(&grid, &coarse->rhs, &fine->residual, kiln_over(&fine->u, 0)));
    check(clear(&grid, &coarse->u, kiln_over(&coarse->u, 1)));
    v_cycle(coarse, levels - 1);
    check(add_correction(&grid, &fine->u, &coarse->u, fine->n, fine->walls, kiln_over(&fine->u, 0)));
    check(kiln_field_exchange(&grid, &fine->u));
    smooth(fine, SWEEPS);
}

/* Gives the residual's norm, and the floor that rounding u alone can set for it: epsilon |A| |u|. */
static double residual_norm(const level *at, double *rounding_floor) {
    double residual = 0, u = 0;
    update_residual(at);
    check(find_norms(&grid, &at->residual, &at->u, &residual, &u, kiln_over(&at->u, 0)));
    *rounding_floor = (at->u.dtype == KILN_F32 ? FLT_EPSILON : DBL_EPSILON) * 12 * u;
    return residual;
}

typedef struct outcome {
    int cycles;
    double min_cut, residual, error, fingerprint; /* the residual is relative to the first */
} outcome;

/* Smooth errors hide below the residual's floor, so some cycles may follow it. */
static outcome iterate(const level *levels, int count) {
    outcome found = {.min_cut = INFINITY};
    double rounding_floor;
    const double first = residual_norm(levels, &rounding_floor);
    double residual = first;
    for (; !(residual <= rounding_floor) || found.cycles < MIN_CYCLES; found.cycles++) {
        const double before = residual;
        require(found.cycles < MAX_CYCLES, "the residual did not reach its floor");
        v_cycle(levels, count);
        residual = residual_norm(levels, &rounding_floor);
        if (residual > rounding_floor)
            found.min_cut = fmin(found.min_cut, before / residual);
    }
    found.residual = residual / first;
    return found;
}

static outcome solve(int size, int side, bool is_periodic, kiln_dtype dtype) {
    level levels[MAX_LEVELS];
    int count = 0;
    /* Boxes shrink with the grid until they are too small to pay, and then become one. */
    for (int n = size;; n /= 2, side = side > SMALLEST_BOX ? side / 2 : size) {
        levels[count++] = make_level(n, side, is_periodic, dtype);
        if (n % 2 || n == 2)
            break;
    }
    check(pose(&grid, &levels->rhs, size, levels->walls, kiln_over(&levels->rhs, 0)));
    check(clear(&grid, &levels->u, kiln_over(&levels->u, 1)));
    outcome found = iterate(levels, count);
    double lowest, highest;
    check(assess(&grid, &levels->u, size, &lowest, &highest, &found.fingerprint, kiln_over(&levels->u, 0)));
    /* With no walls, u is known only up to a constant. */
    found.error = is_periodic ? (highest - lowest) / 2 : fmax(highest, -lowest);
    while (count--) {
        kiln_field_destroy(&grid, &levels[count].u);
        kiln_field_destroy(&grid, &levels[count].rhs);
        kiln_field_destroy(&grid, &levels[count].residual);
    }
    return found;
}

/* ---- The study ---- */

static bool study(int size, int side, bool is_periodic, kiln_dtype dtype) {
    bool is_sound = true;
    double coarser_error = 0;
    for (int n = size / 4; n <= size; n *= 2) {
        const outcome found = solve(n, side, is_periodic, dtype);
        const double order = coarser_error ? log2(coarser_error / found.error) : 0;
        printf("%-9s  %-4s  %4d  %6d  %9.1f  %8.1e  %9.3e  %11llx", is_periodic ? "periodic" : "dirichlet",
               kiln_dtype_name(dtype), n, found.cycles, found.min_cut, found.residual, found.error,
               (unsigned long long)found.fingerprint);
        printf(coarser_error ? "  %5.2f\n" : "\n", order);
        fflush(stdout);
        is_sound &= found.min_cut >= 5 && (!coarser_error || fabs(order - 2) < 0.2);
        coarser_error = found.error;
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
    if (!kiln || size < 32 || size / (size & -size) > MAX_BOTTOM || side < 2 || side & (side - 1)) {
        fprintf(stderr,
                "usage: multigrid FULL/PATH/TO/%s [SIZE [BOX [INI_FILE]]]\n"
                "SIZE is 1, 3, 5 or 7 times a power of two, from 32 to 2048. BOX is a power of two, from 2 "
                "to 2048.\n",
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
    printf("boundary   real  size  cycles  least cut  residual      error  fingerprint  order\n");
    bool is_sound = true;
    for (int kind = 0; kind < 4; kind++)
        is_sound &= study(size, side, kind / 2, kind % 2 ? KILN_F32 : KILN_F64);
    kiln_grid_close(&grid);
    kiln->close(runtime);
    require(is_sound, "a V-cycle cut the residual less than fivefold, or the error is not of second order");
    printf("Every V-cycle cut the residual at least fivefold, down to its floor, and the error is of second "
           "order.\n");
    return 0;
}
