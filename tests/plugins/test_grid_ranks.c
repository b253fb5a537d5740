/* What one rank does, over a communicator that delivers nothing. tests/cli/test_grid_mpi.py runs real ones.
 */
#include "grid_support.h"

KILN_LOOP(copy_cell, kiln_unshared, (out, real, to)(in, real, from),
          KILN_AT(to, i, j, k, 0) = KILN_AT(from, i, j, k, 0););

typedef struct lone_rank {
    kiln_communicator communicator;
    kiln_grid grid;
    bool is_connected;
    int32_t aborts;
} lone_rank;

static bool drop_messages(void *user, const kiln_message *messages, int32_t count) {
    for (int32_t n = 1; n < count; n++)
        CHECK(messages[n - 1].rank < messages[n].rank);
    return ((lone_rank *)user)->is_connected;
}

static bool echo(void *user, void *blocks, uint64_t size) {
    const kiln_communicator *ranks = user;
    for (int32_t rank = 0; rank < ranks->ranks; rank++)
        memmove((char *)blocks + (uint64_t)rank * size, (char *)blocks + (uint64_t)ranks->rank * size, size);
    return true;
}

static void count_abort(void *user, const char *message) {
    (void)message;
    ((lone_rank *)user)->aborts++;
}

static lone_rank *rank_among(int32_t rank, int32_t ranks) {
    lone_rank *made = test_memory(sizeof *made);
    *made = (lone_rank){{sizeof made->communicator, rank, ranks, .user = made, .transfer = drop_messages,
                         .allgather = echo, .abort = count_abort},
                        *test_grid(),
                        .is_connected = true};
    made->grid.communicator = &made->communicator;
    return made;
}

static kiln_mesh cube_of(int64_t cells, int64_t side) {
    kiln_mesh mesh = {3, box_from(0, 0, 0, cells, cells, cells), {true, true, true}, NULL, 0};
    mesh.count = kiln_box_split(mesh.domain, side, NULL, 0);
    kiln_box *boxes = test_memory((size_t)mesh.count * sizeof *boxes);
    kiln_box_split(mesh.domain, side, boxes, mesh.count);
    mesh.boxes = boxes;
    return mesh;
}

static void an_exchange_sends_one_message_to_each_neighbour(void) {
    const kiln_mesh mesh = cube_of(32, 8);
    lone_rank *one = rank_among(37, 64);
    REQUIRE_OK(kiln_field_exchange(&one->grid, test_field(&one->grid, &mesh, KILN_F64, 3, 1)));
    CHECK(one->communicator.messages_sent == 26 &&
          one->communicator.bytes_sent == 3 * 8 * (10 * 10 * 10 - 8 * 8 * 8));

    /* Each of eight ranks gets a cube of eight boxes, and has the seven others around it. */
    one = rank_among(5, 8);
    const kiln_array *u = test_field(&one->grid, &mesh, KILN_F32, 1, 1);
    REQUIRE_OK(kiln_field_exchange(&one->grid, u));
    CHECK(u->count == 8 && one->communicator.messages_sent == 7 &&
          one->communicator.bytes_sent == 4 * 8 * (10 * 10 * 10 - 9 * 9 * 9));
}

static void any_number_of_ranks_share_the_cells_evenly(void) {
    const kiln_mesh mesh = cube_of(30, 4);
    for (int32_t ranks = 2; ranks < 8; ranks++) {
        int64_t total = 0;
        for (int32_t rank = 0; rank < ranks; rank++) {
            const kiln_grid *grid = &rank_among(rank, ranks)->grid;
            const kiln_array *u = test_field(grid, &mesh, KILN_F32, 1, 0);
            int64_t cells = 0;
            for (int64_t n = 0; n < u->count; n++)
                cells += kiln_box_cells(kiln_field_part(grid, u, n).box);
            CHECK(fabs((double)cells - 27000.0 / ranks) <= 64);
            total += cells;
        }
        CHECK(total == 27000);
    }
}

static void a_failure_of_one_rank_aborts(void) {
    lone_rank *one = rank_among(1, 2);
    const kiln_grid *grid = &one->grid;
    const kiln_mesh mesh = cube_of(4, 2), whole = cube_of(4, 4);
    const kiln_array *u = test_field(grid, &mesh, KILN_F32, 1, 1);
    const kiln_field_options turned = {KILN_F32, 1, .owners = (int64_t[]){1, 1, 1, 1, 0, 0, 0, 0}};
    CHECK_FAILS(copy_cell(grid, u, test_field_with(grid, &mesh, turned, 0), kiln_over(u, 0)), KILN_INVALID,
                "from has its boxes on other ranks");
    CHECK_FAILS(copy_cell(grid, u, test_field(grid, &whole, KILN_F32, 1, 0), kiln_over(u, 0)), KILN_INVALID,
                "the one box of from is on another rank");
    CHECK_FAILS(kiln_field_copy(grid, u, test_field(test_grid(), &mesh, KILN_F32, 1, 0)), KILN_INVALID,
                "communicators");
    one->is_connected = false;
    CHECK_FAILS(kiln_field_exchange(grid, u), KILN_FAILED, "could not pass messages");
    CHECK(one->aborts == 4);
    CHECK_FAILS(kiln_field_exchange(test_grid(), u), KILN_INVALID,
                "made on rank 1 of 2, so the call needs that communicator");
    CHECK_FAILS(kiln_plotfile_read(grid, test_folder().text, u, &(kiln_plot){0}), KILN_MISSING, "Header");
    CHECK(one->aborts == 4 && !one->communicator.failed_together);
}

const test grid_ranks_tests[] = {DEVICE_TEST(an_exchange_sends_one_message_to_each_neighbour),
                                 TEST(any_number_of_ranks_share_the_cells_evenly),
                                 TEST(a_failure_of_one_rank_aborts),
                                 {0}};
