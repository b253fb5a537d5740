/* Runs the grid's ops on MPI's ranks, and prints what must not depend on their number.
 *
 *     ranks_mpi CORE_LIBRARY [direct] [alone] SCENARIO...
 *
 * `direct` passes device memory to MPI, and `alone` does without a communicator. tests/cli/test_grid_mpi.py
 * compares the runs. */
#include <kiln/grid_mpi.h>
#include <kiln/load.h>

/* clang-format off */
/* The fingerprint is exact. The sum rounds, so it shows the order of the additions. */
KILN_LOOP(digest, kiln_unshared,
    (in, real, u)(sum, int64_t, fingerprint)(sum, double, total)(max, double, highest),
    for (int c = 0; c < u.components; c++) {
        const double value = KILN_AT(u, i, j, k, c);
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);
        KILN_REDUCE(fingerprint, (int64_t)(bits % 1000003 * (uint64_t)(1 + ((i + 3 * j + 7 * k + c) & 63))));
        KILN_REDUCE(total, value / 3);
        KILN_REDUCE(highest, value);
    }
);

/* From 1 to 2, with every digit in use. */
KILN_LOOP(scramble, kiln_unshared, (out, real, u)(value, int, seed),
    for (int c = 0; c < u.components; c++)
        KILN_AT(u, i, j, k, c) = 1 + (real)((37 * i + 101 * j + 211 * k + 17 * c + 401 * seed) & 255) / 257;
);
/* clang-format on */

enum { MAX_BOXES = 512, MAX_FIELDS = 64 };

static kiln_grid grid;
static kiln_mpi mpi;
static kiln_array fields[MAX_FIELDS];
static int field_count;

static void check(kiln_status status) {
    if (status != KILN_OK) {
        fprintf(stderr, "ranks_mpi: %s\n", grid.api->error());
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
}

/* Its boxes last until the next call. */
static kiln_mesh mesh_of(kiln_box domain, int periodic, int side) {
    static kiln_box boxes[MAX_BOXES];
    const kiln_mesh mesh = {domain.hi[2] ? 3 : 2,
                            domain,
                            {periodic & 1, periodic >> 1 & 1, periodic >> 2 & 1},
                            boxes,
                            kiln_box_split(domain, side, boxes, MAX_BOXES)};
    return mesh;
}

/* Its ghost cells hold other numbers than the cells that they mirror. */
static const kiln_array *field_on(kiln_mesh mesh, kiln_field_options options, int nodal) {
    kiln_array *field = &fields[field_count++];
    for (int axis = 0; axis < 3; axis++)
        options.nodal[axis] = nodal >> axis & 1;
    check(kiln_field_create_with(&grid, field, &mesh, &options));
    check(scramble(&grid, field, -field_count, kiln_over(field, options.ghosts)));
    check(scramble(&grid, field, field_count, kiln_over(field, 0)));
    return field;
}

/* Every rank prints, since all must have the same results. The last digits of a sum differ with no
 * communicator. */
static void show(const char *what, const kiln_array *field, int ghosts) {
    double fingerprint = 0, total = 0, highest = 0;
    check(digest(&grid, field, &fingerprint, &total, &highest, kiln_over(field, ghosts)));
    printf("%s %d: %.0f %.17g sum %.17g\n", what, field_count, fingerprint, highest, total);
    fflush(stdout);
}

static void show_failure(const char *what, kiln_status status) {
    printf("%s: %d %s\n", what, (int)status, status ? grid.api->error() : "");
    fflush(stdout);
}

static const kiln_box small_domain = {{-3, 2, 5}, {11, 11, 14}};
static const kiln_field_options pairs = {.dtype = KILN_F64, .components = 2, .ghosts = 2};

static void exchanges(void) {
    for (int nodal = 0; nodal < 8; nodal++) {
        const int periodic = (5 * nodal + 3) % 8;
        kiln_boundary walls[2] = {{{{0}}, {{0}}}};
        for (int n = 0; n < 12; n++) {
            walls[n / 6].kinds[n / 2 % 3][n % 2] =
                periodic >> n / 2 % 3 & 1 ? KILN_PERIODIC : KILN_DIRICHLET + (n + nodal) % 6;
            walls[n / 6].values[n / 2 % 3][n % 2] = n;
        }
        kiln_mesh mesh = mesh_of(small_domain, periodic, 5);
        mesh.count -= nodal % 2; /* a hole */
        const kiln_array *u = field_on(mesh, pairs, nodal);
        const uint64_t before = mpi.communicator.messages_sent;
        check(kiln_field_fill(&grid, u, walls, NULL, NULL));
        if (mpi.communicator.messages_sent - before >= (uint64_t)mpi.communicator.ranks)
            printf("more than one message for a neighbour\n");
        show("filled", u, 2);

        /* To boxes that are dealt in turn, or to a single one, and back. */
        int64_t owners[MAX_BOXES];
        kiln_field_options scattered = pairs;
        for (int n = 0; n < MAX_BOXES; n++)
            owners[n] = grid.communicator ? (n + 1) % mpi.communicator.ranks : 0;
        scattered.owners = owners;
        const kiln_array *other =
            field_on(mesh_of(small_domain, periodic, nodal < 6 ? 4 : 20), scattered, nodal);
        check(kiln_field_copy(&grid, other, u));
        check(kiln_field_exchange(&grid, other));
        show("copied", other, 2);
    }
}

static void solve_on(kiln_box domain, int periodic, int64_t wall, kiln_dtype dtype, bool varies,
                     int iterations) {
    const kiln_field_options bare = {.dtype = dtype, .components = 1},
                             ghosted = {.dtype = dtype, .components = 1, .ghosts = 1};
    const int side = (int)kiln_box_length(domain, 0) / 5;
    const kiln_array *u = field_on(mesh_of(domain, periodic, side), ghosted, 0);
    const kiln_array *f = field_on(mesh_of(domain, periodic, side + 3), bare, 0);
    const kiln_mesh mesh = mesh_of(domain, periodic, side);
    kiln_solver solver = {
        .a = varies, .b = 2, .spacing = {0.1, 0.1, 0.13}, .tolerance = pow(0.3, iterations)};
    for (int n = 0; n < 6; n++)
        solver.boundary.kinds[n / 2][n % 2] = periodic >> n / 2 & 1 ? KILN_PERIODIC
                                              : n % 3               ? wall
                                                                    : KILN_NEUMANN;
    if (varies) {
        solver.alpha = field_on(mesh, bare, 0);
        solver.wall_values = field_on(mesh, ghosted, 0);
        for (int axis = 0; axis < mesh.dimensions; axis++)
            solver.beta[axis] = field_on(mesh, bare, 1 << axis);
    }
    check(kiln_solve(&grid, &solver, u, f));
    printf("solved %d: %d iterations %.17g %.17g\n", field_count, (int)solver.iterations, solver.residual,
           solver.removed_mean);
    show("solution", u, 0);
    kiln_solver_release(&grid, &solver);
}

static void small_solves(void) {
    solve_on((kiln_box){{2, -1, 1}, {70, 7, 9}}, 2, KILN_DIRICHLET, KILN_F64, true, 4);
}

/* Some have several levels that the ranks share. */
static void large_solves(void) {
    solve_on((kiln_box){{0, 0, 0}, {66, 64, 68}}, 1, KILN_DIRICHLET, KILN_F64, true, 8);
    solve_on((kiln_box){{0, 0, 0}, {520, 262, 0}}, 2, KILN_NEUMANN, KILN_F64, false, 12);
    solve_on((kiln_box){{0, 0, 0}, {39, 35, 32}}, 7, KILN_PERIODIC, KILN_F32, false, 6);
    solve_on((kiln_box){{0, 0, 0}, {9, 6, 0}}, 0, KILN_DIRICHLET, KILN_F32, true, 6);
}

static void plotfiles(void) {
    kiln_plot plot = {.names = "rho p", .time = 0.1, .step = 3, .spacing = {1, 2, 3}};
    const kiln_array *written = field_on(mesh_of(small_domain, 0, 5), pairs, 0);
    const kiln_array *restored = field_on(mesh_of(small_domain, 0, 8), pairs, 0);
    check(kiln_plotfile_write(&grid, "plot", written, &plot));
    check(kiln_plotfile_read(&grid, "plot", restored, &plot));
    show("written", written, 0);
    show("restored", restored, 0);
}

/* Each is returned on every rank, and the run goes on. */
static void shared_failures(void) {
    const kiln_field_options single = {.dtype = KILN_F64, .components = 1};
    const kiln_mesh mesh = mesh_of(small_domain, 7, 5);
    const kiln_array *u = field_on(mesh, single, 0), *f = field_on(mesh, single, 0);
    kiln_solver solver = {.a = 1, .b = 9, .spacing = {1, 1, 1}, .tolerance = 1e-12, .max_iterations = 1};
    kiln_plot plot = {0};
    kiln_array unmade;
    show_failure("slow", kiln_solve(&grid, &solver, u, f));
    solver.a += mpi.communicator.rank == 1;
    show_failure("problem", kiln_solve(&grid, &solver, u, f));
    show_failure("mesh", kiln_field_create(&grid, &unmade, &mesh, KILN_F64, 1, mpi.communicator.rank == 1));
    show_failure("absent", kiln_plotfile_read(&grid, "absent", u, &plot));
    show_failure("folder",
                 kiln_plotfile_read(&grid, mpi.communicator.rank == 1 ? "absent" : "plot", u, &plot));
    show_failure("target", kiln_plotfile_write(&grid, mpi.communicator.rank == 1 ? "plot" : "other", u,
                                               &(kiln_plot){"u", .spacing = {1, 1, 1}}));
    show_failure("damaged",
                 kiln_plotfile_read(&grid, "plot", field_on(mesh_of(small_domain, 0, 5), pairs, 0), &plot));
    kiln_solver_release(&grid, &solver);
}

/* It ignores the status, while the other ranks wait for it. */
static void lone_failure(void) {
    const kiln_array *u = field_on(mesh_of(small_domain, 7, 5), pairs, 0);
    if (kiln_field_exchange(&grid, mpi.communicator.rank == 1 ? NULL : u) == KILN_OK)
        show("unreached", u, 0);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"exchanges", exchanges}, {"small_solves", small_solves},       {"large_solves", large_solves},
        {"plotfiles", plotfiles}, {"shared_failures", shared_failures}, {"lone_failure", lone_failure}};
    kiln_runtime *runtime;
    MPI_Init(&argc, &argv);
    const kiln_api *kiln = grid.api = argc > 1 ? kiln_load(argv[1]) : NULL;
    if (!kiln)
        return 2;
    check(kiln->open(NULL, &runtime));
    check(kiln_grid_open_mpi(&grid, &mpi, kiln, runtime, NULL, MPI_COMM_WORLD));
    printf("on %s\n", grid.frame.device.type == KILN_CPU ? "cpu" : "cuda");
    for (int n = 2; n < argc; n++) {
        mpi.communicator.takes_device_memory |= strcmp(argv[n], "direct") == 0;
        grid.communicator = strcmp(argv[n], "alone") == 0 ? NULL : grid.communicator;
        for (size_t which = 0; which < sizeof scenarios / sizeof *scenarios; which++)
            if (strcmp(argv[n], scenarios[which].name) == 0)
                scenarios[which].run();
    }
    while (field_count)
        kiln_field_destroy(&grid, &fields[--field_count]);
    kiln_grid_close_mpi(&grid, &mpi);
    kiln->close(runtime);
    MPI_Finalize();
    return 0;
}
