/* Part of kiln/grid.h: how its calls bring the grid's communicator, and what follows their failure. */
#ifndef KILN_GRID_H
#error "Include <kiln/grid.h> instead"
#endif

static inline kiln_communicator *kiln_communicator_of(void *user) {
    return (kiln_communicator *)user;
}

/* The ops' `communicator` argument, which points to `callback`. */
static inline kiln_value kiln_grid_communicator(const kiln_grid *grid, kiln_callback *callback) {
    kiln_value value = kiln_tagged(KILN_CALLBACK, 0, 0);
    callback->function = (void (*)(void))kiln_communicator_of;
    callback->user = grid->communicator;
    value.as.callback = callback;
    return grid->communicator ? value : kiln_none();
}

/* The other ranks would wait for ever for one that has failed alone, so such a failure ends the run. */
static inline kiln_status kiln_grid_checked(const kiln_grid *grid, kiln_status status) {
    kiln_communicator *communicator = grid->communicator;
    if (status == KILN_OK || !communicator)
        return status;
    if (communicator->ranks > 1 && communicator->abort && !communicator->failed_together)
        communicator->abort(communicator->user, grid->api->error());
    communicator->failed_together = false;
    return status;
}
