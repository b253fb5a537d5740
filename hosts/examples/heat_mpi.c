/* The heat equation, du/dt = laplacian(u), on a unit cube of SIZE^3 cells, in boxes of BOX^3 over MPI's
 * ranks.
 *
 *     mpirun -n RANKS heat_mpi [SIZE [BOX [STEPS [PLOTFILE]]]]
 *
 * The cube is periodic along x, held at 1 on the walls of y, and insulated on those of z. A step is Crank and
 * Nicolson's: half of it from the fluxes through the cells' faces, and half by the solver. The run goes on
 * from PLOTFILE if that exists, and writes it after step STEPS. */
#include <kiln/grid_mpi.h>
#include <kiln/load.h>

/* clang-format off */

KILN_SHARE(solution,
    static inline double exact(int i, int j, int k, double h, double now) {
        const double pi = 3.141592653589793;
        const double x = (i + 0.5) * h, y = (j + 0.5) * h, z = (k + 0.5) * h;
        return 1 + sin(2 * pi * x) * sin(pi * y) * cos(pi * z) * exp(-6 * pi * pi * now);
    }
);

KILN_LOOP(start, solution, (out, double, u)(value, double, h),
    KILN_AT(u, i, j, k, 0) = exact(i, j, k, h, 0);
);

/* Face (i, j, k) is the low one of cell (i, j, k). */
KILN_LOOP(find_flux, kiln_unshared, (out, double, flux)(in, double, u)(value, int, axis)(value, double, h),
    const double below = KILN_AT(u, i - (axis == 0), j - (axis == 1), k - (axis == 2), 0);
    KILN_AT(flux, i, j, k, 0) = (below - KILN_AT(u, i, j, k, 0)) / h;
);

KILN_LOOP(add_inflow, kiln_unshared,
    (out, double, next)(in, double, u)(in, double, x)(in, double, y)(in, double, z)(value, double, rate),
    const double inflow = KILN_AT(x, i, j, k, 0) - KILN_AT(x, i + 1, j, k, 0) + KILN_AT(y, i, j, k, 0) -
                          KILN_AT(y, i, j + 1, k, 0) + KILN_AT(z, i, j, k, 0) - KILN_AT(z, i, j, k + 1, 0);
    KILN_AT(next, i, j, k, 0) = KILN_AT(u, i, j, k, 0) + rate * inflow;
);

/* The fingerprint is a sum of integers, so it shows whether two solutions agree in every bit. */
KILN_LOOP(assess, solution,
    (in, double, u)(value, double, h)(value, double, now)(max, double, error)(sum, int64_t, fingerprint),
    const double value = KILN_AT(u, i, j, k, 0);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    KILN_REDUCE(error, fabs(value - exact(i, j, k, h, now)));
    KILN_REDUCE(fingerprint, (int64_t)((bits + (uint64_t)i + 3 * (uint64_t)j + 7 * (uint64_t)k) % 1000003));
);

/* clang-format on */

static const kiln_boundary walls = {
    .kinds = {{KILN_PERIODIC, KILN_PERIODIC}, {KILN_DIRICHLET, KILN_DIRICHLET}, {KILN_NEUMANN, KILN_NEUMANN}},
    .values = {{0, 0}, {1, 1}, {0, 0}}};

static kiln_grid grid;
static kiln_mpi mpi;
static kiln_array u, half_stepped, fluxes[3];

static void require(bool condition, const char *why) {
    if (!condition) {
        fprintf(stderr, "heat_mpi: %s\n", why);
        MPI_Abort(MPI_COMM_WORLD, 1);
        exit(1);
    }
}

static void check(kiln_status status) {
    require(status == KILN_OK, status ? grid.api->error() : "");
}

static void make_fields(int n, int side) {
    kiln_mesh mesh = {3, {{0, 0, 0}, {n - 1, n - 1, n - 1}}, {true, false, false}, NULL, 0};
    mesh.count = kiln_box_split(mesh.domain, side, NULL, 0);
    kiln_box *boxes = malloc((size_t)mesh.count * sizeof *boxes);
    require(boxes != NULL, "out of memory");
    kiln_box_split(mesh.domain, side, boxes, mesh.count);
    mesh.boxes = boxes;
    check(kiln_field_create(&grid, &u, &mesh, KILN_F64, 1, 1));
    check(kiln_field_create(&grid, &half_stepped, &mesh, KILN_F64, 1, 0));
    for (int axis = 0; axis < 3; axis++) {
        kiln_field_options faces = {.dtype = KILN_F64, .components = 1};
        faces.nodal[axis] = true;
        check(kiln_field_create_with(&grid, &fluxes[axis], &mesh, &faces));
    }
    free(boxes);
}

static void advance(kiln_plot *state, int steps) {
    const double h = state->spacing[0], dt = h / 16;
    kiln_solver solver = {.a = 1, .b = dt / 2, .spacing = {h, h, h}, .boundary = walls, .tolerance = 1e-10};
    while (state->step < steps) {
        check(kiln_field_fill(&grid, &u, &walls, state->spacing, NULL));
        for (int axis = 0; axis < 3; axis++)
            check(find_flux(&grid, &fluxes[axis], &u, axis, h, kiln_over(&fluxes[axis], 0)));
        check(add_inflow(&grid, &half_stepped, &u, &fluxes[0], &fluxes[1], &fluxes[2], dt / 2 / h,
                         kiln_over(&u, 0)));
        check(kiln_solve(&grid, &solver, &u, &half_stepped));
        state->time += dt;
        state->step++;
        if (mpi.communicator.rank == 0)
            printf("step %d: time %.5f, %d iterations\n", (int)state->step, state->time,
                   (int)solver.iterations);
    }
    kiln_solver_release(&grid, &solver);
}

static void report(const kiln_plot *state) {
    const kiln_communicator before = mpi.communicator;
    double error = 0, fingerprint = 0;
    check(kiln_field_exchange(&grid, &u));
    check(assess(&grid, &u, state->spacing[0], state->time, &error, &fingerprint, kiln_over(&u, 0)));
    if (before.rank != 0)
        return;
    printf("Rank 0 has %d boxes. In an exchange it sends %d messages, with %.0f bytes.\n", (int)u.count,
           (int)(mpi.communicator.messages_sent - before.messages_sent),
           (double)(mpi.communicator.bytes_sent - before.bytes_sent));
    printf("The largest error is %.3e, and the fingerprint %.0f.\n", error, fingerprint);
}

static void run(int n, int side, int steps, const char *plotfile) {
    kiln_plot state = {.names = "temperature", .spacing = {1.0 / n, 1.0 / n, 1.0 / n}};
    const kiln_gpu *gpu;
    if (mpi.communicator.rank == 0)
        printf("On %s, with %d ranks\n",
               grid.api->gpu(grid.runtime, grid.frame.device, &gpu) == KILN_OK ? gpu->name : "the CPU",
               (int)mpi.communicator.ranks);
    make_fields(n, side);
    const kiln_status restart = plotfile ? kiln_plotfile_read(&grid, plotfile, &u, &state) : KILN_MISSING;
    check(restart == KILN_MISSING ? start(&grid, &u, 1.0 / n, kiln_over(&u, 0)) : restart);
    advance(&state, steps);
    if (plotfile)
        check(kiln_plotfile_write(&grid, plotfile, &u, &state));
    report(&state);
    kiln_field_destroy(&grid, &u);
    kiln_field_destroy(&grid, &half_stepped);
    for (int axis = 0; axis < 3; axis++)
        kiln_field_destroy(&grid, &fluxes[axis]);
}

/* From the folder above this program's. */
static const kiln_api *load_core(const char *program) {
    char file[4096];
    int folder = (int)strlen(program);
    while (folder && !strchr("/\\", program[folder - 1]))
        folder--;
    snprintf(file, sizeof file, "%.*s../%s", folder, program, KILN_LIBRARY);
    const kiln_api *beside = folder ? kiln_load(file) : NULL;
    return beside ? beside : kiln_load(KILN_LIBRARY);
}

static int number_in(const char *text, int limit) {
    char *end;
    const long long number = strtoll(text, &end, 10);
    require(
        !*end && number >= 1 && number <= limit,
        "usage: heat_mpi [SIZE [BOX [STEPS [PLOTFILE]]]]. SIZE and BOX are from 1 to 8192, and STEPS from 1");
    return (int)number;
}

int main(int argc, char **argv) {
    kiln_runtime *runtime;
    MPI_Init(&argc, &argv);
    const int n = argc > 1 ? number_in(argv[1], 8192) : 32, side = argc > 2 ? number_in(argv[2], 8192) : 16;
    const int steps = argc > 3 ? number_in(argv[3], INT_MAX) : 8;
    const kiln_api *kiln = grid.api = load_core(argv[0]);
    require(kiln != NULL,
            "cannot load " KILN_LIBRARY ", from the folder above this program's or from the system's");
    check(kiln->open(NULL, &runtime));
    check(kiln_grid_open_mpi(&grid, &mpi, kiln, runtime, NULL, MPI_COMM_WORLD));
    run(n, side, steps, argc > 4 ? argv[4] : NULL);
    kiln_grid_close_mpi(&grid, &mpi);
    kiln->close(runtime);
    MPI_Finalize();
    return 0;
}
