/* grid.exchange and grid.copy, on either device. */
#include "boundary.h"
#include "transfer.h"

kiln_status run_exchange(const kiln_call *call) {
    const exchange_args args = exchange_args_of(call);
    kiln_communicator *ranks;
    wall_conditions walls;
    field cells;
    KILN_TRY(read_layout(call, "the array", args.layout, args.table, args.data, &cells.layout));
    attach_data(&cells, args.data);
    KILN_TRY(read_walls(call, &cells, &walls));
    KILN_TRY(find_ranks(call, args.communicator, &cells.layout.head->mesh, &ranks));
    KILN_TRY(exchange_ghosts(call, ranks, &cells));
    return fill_walls(call, &cells, &walls);
}

kiln_status run_copy(const kiln_call *call) {
    const copy_args args = copy_args_of(call);
    kiln_communicator *ranks;
    field to, from;
    KILN_TRY(read_field(call, "the target", args.to, args.to_layout, &to));
    KILN_TRY(read_field(call, "the source", args.source, args.source_layout, &from));
    const field_mesh *ours = &to.layout.head->mesh, *theirs = &from.layout.head->mesh;
    const char *difference = !is_same_box(ours->domain, theirs->domain) ? "domains"
                             : ours->nodal != theirs->nodal             ? "centring"
                             : to.components != from.components         ? "numbers of components"
                             : ours->ranks != theirs->ranks || ours->rank != theirs->rank ? "communicators"
                                                                                          : NULL;
    if (difference)
        return kiln_fail(call, KILN_INVALID, "the two fields differ in their %s", difference);
    KILN_TRY(find_ranks(call, args.communicator, ours, &ranks));
    return copy_field(call, ranks, &to, &from, VALID_POINTS);
}
