/* Moves the cells of a table of patches, on either device: within this rank, and in one message to each
 * neighbour. With messages it waits. */
#ifndef KILN_GRID_TRANSFER_H
#define KILN_GRID_TRANSFER_H

#include "ranks.h"

/* Needs the layout's tables on the device. */
kiln_status exchange_ghosts(const kiln_call *call, kiln_communicator *ranks, const field *cells);
/* Plans the patches, runs them, and waits. */
kiln_status copy_field(const kiln_call *call, kiln_communicator *ranks, const field *to, const field *from,
                       reach filled);

#endif
