/* What all ranks do together, over the host's communicator. Each function takes NULL for a single process. */
#ifndef KILN_GRID_RANKS_H
#define KILN_GRID_RANKS_H

#include "layout.h"

kiln_status read_communicator(const kiln_call *call, const kiln_callback *given, kiln_communicator **ranks);
/* The communicator that a field was made with. It is NULL if that had none, or if the call only prepares. */
kiln_status find_ranks(const kiln_call *call, const kiln_callback *given, const field_mesh *mesh,
                       kiln_communicator **ranks);

/* Every rank's `bytes`, in the order of the ranks. The caller frees *all, which is NULL after a failure. */
kiln_status allgather(const kiln_call *call, kiln_communicator *ranks, const void *mine, size_t bytes,
                      void **all);
/* The same, from `bytes` for each of this rank's boxes to as many for each box of the mesh. */
kiln_status gather_by_box(const kiln_call *call, kiln_communicator *ranks, const layout_head *head,
                          const void *mine, size_t bytes, void **all);

/* Marks a failure that every rank has come to. */
kiln_status failed_together(kiln_communicator *ranks, kiln_status status);
/* If any rank has failed, all do, with the status and message of the first. */
kiln_status agree(const kiln_call *call, kiln_communicator *ranks, kiln_status status);
/* Fails unless every rank gives the same bytes. */
kiln_status check_alike(const kiln_call *call, kiln_communicator *ranks, const void *mine, size_t bytes,
                        const char *what);

#endif
