/* Spreads the fields of kiln/grid.h over the ranks of an MPI communicator. docs/grid-mpi.md explains it.
 *
 *     kiln_mpi mpi;
 *     status = kiln_grid_open_mpi(&grid, &mpi, api, runtime, NULL, MPI_COMM_WORLD);
 *
 * It is all inline, so your program links its own MPI, and Kiln none. MPI 3 and MS-MPI both serve. */
#ifndef KILN_GRID_MPI_H
#define KILN_GRID_MPI_H

#include "grid.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif
#ifndef _WIN32
#include <sched.h>
#endif

/* It must stay where it is until the grid closes. */
typedef struct kiln_mpi {
    kiln_communicator communicator;
    MPI_Comm comm; /* a duplicate, so that no message of Kiln's meets one of yours */
} kiln_mpi;

/* kiln_grid_open, on every rank of `comm`. With no `device`, the ranks of a machine take its GPUs in turn,
 * from the runtime's default on. A failure of this or any later call, unless all ranks share it, prints its
 * message and aborts the run. */
static inline kiln_status kiln_grid_open_mpi(kiln_grid *grid, kiln_mpi *mpi, const kiln_api *api,
                                             kiln_runtime *runtime, const kiln_device *device, MPI_Comm comm);
/* On every rank, before MPI_Finalize. */
static inline void kiln_grid_close_mpi(kiln_grid *grid, kiln_mpi *mpi);

/* ---- The workings, whose names may change ---- */

/* MPI_Waitall may spin, and then starves the rank that it waits for if they share a core. */
static inline bool kiln_mpi_wait(MPI_Request *request) {
    int is_done = 0;
    while (MPI_Test(request, &is_done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !is_done) {
#ifndef _WIN32
        sched_yield();
#endif
    }
    return is_done != 0;
}

/* Sizes go as counts of 4 bytes, and an int holds those of messages under 8 GiB. */
static inline bool kiln_mpi_transfer(void *user, const kiln_message *messages, int32_t count) {
    MPI_Comm comm = ((kiln_mpi *)user)->comm;
    MPI_Request *requests = (MPI_Request *)malloc(2 * (size_t)count * sizeof(MPI_Request));
    int32_t posted = 0;
    bool is_sound = requests != NULL;
    for (int32_t n = 0; n < 2 * count && is_sound; n++) {
        const kiln_message *message = &messages[n % count];
        const uint64_t words = (n < count ? message->received_bytes : message->sent_bytes) / 4;
        if (words > INT_MAX)
            is_sound = false;
        else if (words && n < count)
            is_sound = MPI_Irecv(message->received, (int)words, MPI_INT, message->rank, 0, comm,
                                 &requests[posted++]) == MPI_SUCCESS;
        else if (words)
            is_sound = MPI_Isend(message->sent, (int)words, MPI_INT, message->rank, 0, comm,
                                 &requests[posted++]) == MPI_SUCCESS;
    }
    for (int32_t n = 0; n < posted && is_sound; n++)
        is_sound = kiln_mpi_wait(&requests[n]);
    free(requests);
    return is_sound;
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know that MPI_Test ends a request */
static inline bool kiln_mpi_allgather(void *user, void *blocks, uint64_t bytes) {
    MPI_Request request;
    return bytes / 4 <= INT_MAX &&
           MPI_Iallgather(MPI_IN_PLACE, 0, MPI_INT, blocks, (int)(bytes / 4), MPI_INT,
                          ((kiln_mpi *)user)->comm, &request) == MPI_SUCCESS &&
           kiln_mpi_wait(&request);
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static inline void kiln_mpi_abort(void *user, const char *message) {
    const kiln_mpi *mpi = (const kiln_mpi *)user;
    fprintf(stderr, "kiln: rank %d of %d: %s\n", (int)mpi->communicator.rank, (int)mpi->communicator.ranks,
            message);
    fflush(stderr);
    MPI_Abort(mpi->comm, 1);
}

static inline bool kiln_mpi_takes_device_memory(void) {
#if (defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT) ||                                         \
    (defined(MPIX_GPU_SUPPORT_CUDA) && MPICH_NUMVERSION >= 40001300)
    return MPIX_Query_cuda_support() == 1;
#else
    return false;
#endif
}

static inline kiln_status kiln_mpi_choose_device(const kiln_api *api, kiln_runtime *runtime,
                                                 int rank_on_machine, kiln_device *device) {
    const kiln_gpu *gpu;
    KILN_TRY(api->default_device(runtime, device));
    kiln_device past_last = *device;
    while (device->type == KILN_CUDA && api->gpu(runtime, past_last, &gpu) == KILN_OK)
        past_last.index++;
    if (past_last.index > device->index)
        device->index = (device->index + rank_on_machine) % past_last.index;
    return KILN_OK;
}

static inline kiln_status kiln_grid_open_mpi(kiln_grid *grid, kiln_mpi *mpi, const kiln_api *api,
                                             kiln_runtime *runtime, const kiln_device *device,
                                             MPI_Comm comm) {
    kiln_communicator *made = &mpi->communicator;
    MPI_Comm machine;
    int rank, ranks, rank_on_machine;
    kiln_device chosen;
    memset(mpi, 0, sizeof *mpi);
    memset(grid, 0, sizeof *grid);
    MPI_Comm_dup(comm, &mpi->comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &rank_on_machine);
    MPI_Comm_free(&machine);
    made->size = sizeof *made;
    made->rank = rank;
    made->ranks = ranks;
    made->takes_device_memory = kiln_mpi_takes_device_memory();
    made->user = mpi;
    made->transfer = kiln_mpi_transfer;
    made->allgather = kiln_mpi_allgather;
    made->abort = kiln_mpi_abort;
    kiln_status status = device ? KILN_OK : kiln_mpi_choose_device(api, runtime, rank_on_machine, &chosen);
    if (status == KILN_OK)
        status = kiln_grid_open(grid, api, runtime, device ? device : &chosen);
    grid->api = api;
    grid->communicator = made;
    return kiln_grid_checked(grid, status);
}

static inline void kiln_grid_close_mpi(kiln_grid *grid, kiln_mpi *mpi) {
    kiln_grid_close(grid);
    grid->communicator = NULL;
    MPI_Comm_free(&mpi->comm);
}

#endif
