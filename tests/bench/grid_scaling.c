/* A model of weak scaling, from one GPU. It plays rank 0 of a periodic cube, with SIZE^3 cells for each rank,
 * over a communicator that counts messages and delivers none. So it measures the rank's own work, packing and
 * waits included, and adds the time that an assumed network would take.
 *
 *     grid_scaling [SIZE] */
#include "grid_bench.h"

enum { RUNS = 3, STEPS = 20, FEW_ITERATIONS = 2, MORE_ITERATIONS = 6 };

/* Each GPU's share of the network, and the time of a round beyond its bytes. */
static const double bytes_per_second = 25e9, seconds_per_round = 10e-6, seconds_per_message = 1e-6;

/* clang-format off */
KILN_LOOP(pose, kiln_unshared, (out, double, u)(out, double, f),
    KILN_AT(u, i, j, k, 0) = 0;
    KILN_AT(f, i, j, k, 0) = (i ^ j ^ k) % 5;
);

KILN_LOOP(diffuse, kiln_unshared, (out, double, next)(in, double, u),
    const double around = KILN_AT(u, i - 1, j, k, 0) + KILN_AT(u, i + 1, j, k, 0) +
                          KILN_AT(u, i, j - 1, k, 0) + KILN_AT(u, i, j + 1, k, 0) +
                          KILN_AT(u, i, j, k - 1, 0) + KILN_AT(u, i, j, k + 1, 0);
    KILN_AT(next, i, j, k, 0) = (around + 2 * KILN_AT(u, i, j, k, 0)) * 0.125;
);
/* clang-format on */

/* ---- The communicator ---- */

/* Bytes and messages count in whichever direction has more. */
typedef struct cost {
    double seconds, rounds, messages, traffic;
} cost;

static cost so_far;
static bool is_warming_up; /* then zeros arrive, and they stay in Kiln's buffers for the timed runs */

static bool count_messages(void *user, const kiln_message *messages, int32_t count) {
    double sent = 0, received = 0;
    (void)user;
    for (const kiln_message *each = messages; each < messages + count; each++) {
        sent += (double)each->sent_bytes;
        received += (double)each->received_bytes;
        if (is_warming_up) {
            void *zeros = calloc(each->received_bytes + 1, 1);
            check(kiln_grid_copy(&grid, each->received, zeros, each->received_bytes));
            free(zeros);
        }
    }
    so_far = (cost){0, so_far.rounds + 1, so_far.messages + count, so_far.traffic + fmax(sent, received)};
    return true;
}

/* Every rank says what this one does. */
static bool echo(void *user, void *blocks, uint64_t size) {
    const int32_t ranks = ((kiln_communicator *)user)->ranks;
    for (int32_t rank = 1; rank < ranks; rank++)
        memcpy((char *)blocks + (uint64_t)rank * size, blocks, size);
    so_far.rounds += log2(ranks);
    so_far.traffic += (double)size * (ranks - 1);
    return true;
}

/* ---- The work ---- */

static kiln_array u, f;
static kiln_solver solver;

static void take_steps(int count) {
    for (int step = 0; step < count; step++) {
        check(kiln_field_exchange(&grid, &u));
        check(diffuse(&grid, &f, &u, kiln_over(&u, 0)));
    }
}

static void iterate(int count) {
    solver.max_iterations = count;
    require(kiln_solve(&grid, &solver, &u, &f) == KILN_FAILED && solver.iterations == count,
            grid.api->error());
}

static cost cost_of(void (*work)(int count), int count) {
    double seconds[1 + RUNS];
    for (int run = 0; run <= RUNS; run++) {
        check(pose(&grid, &u, &f, kiln_over(&u, 0)));
        is_warming_up = run == 0;
        so_far = (cost){0};
        const double start = idle_seconds();
        work(count);
        seconds[run] = idle_seconds() - start;
    }
    so_far.seconds = median_of(seconds + 1, RUNS);
    return so_far;
}

/* Prints what one more unit of the work costs. `alone` keeps its time on one rank. */
static void model(const char *name, void (*work)(int count), int few, int more, double *alone) {
    const cost low = cost_of(work, few), high = cost_of(work, more);
    const double units = more - few;
    const cost each = {(high.seconds - low.seconds) / units, (high.rounds - low.rounds) / units,
                       (high.messages - low.messages) / units, (high.traffic - low.traffic) / units};
    const double network = each.rounds * seconds_per_round + each.messages * seconds_per_message +
                           each.traffic / bytes_per_second;
    *alone = grid.communicator->ranks == 1 ? each.seconds : *alone;
    printf("%5d  %-9s  %6.0f  %8.0f  %10.0f  %11.3f  %10.3f  %9.0f%%\n", grid.communicator->ranks, name,
           each.rounds, each.messages, each.traffic, 1e3 * each.seconds, 1e3 * network,
           100 * *alone / (each.seconds + network));
    fflush(stdout);
}

int main(int argc, char **argv) {
    os_start_program(&argc, &argv);
    const int size = argc > 1 ? size_in(argv[1]) : 512;
    double alone[2] = {0};
    open_grid();
    printf("ranks  work       rounds  messages       bytes  measured ms  network ms  efficiency\n");
    for (int across = 1; across <= 4; across *= 2) {
        kiln_communicator silent = {sizeof silent,
                                    0,
                                    across * across * across,
                                    .takes_device_memory = true,
                                    .user = &silent,
                                    .transfer = count_messages,
                                    .allgather = echo};
        grid.communicator = &silent;
        u = cube_field(size * across, size, true, 1);
        f = cube_field(size * across, size, true, 0);
        solver = (kiln_solver){.a = 1e-3, .b = 1, .spacing = {1, 1, 1}, .tolerance = DBL_MIN};
        model("heat step", take_steps, 1, 1 + STEPS, &alone[0]);
        model("iteration", iterate, FEW_ITERATIONS, MORE_ITERATIONS, &alone[1]);
        kiln_solver_release(&grid, &solver);
        kiln_field_destroy(&grid, &u);
        kiln_field_destroy(&grid, &f);
        grid.communicator = NULL;
    }
    close_grid();
    return 0;
}
