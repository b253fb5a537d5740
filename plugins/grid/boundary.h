/* Boundary conditions, as callers give them. */
#ifndef KILN_GRID_BOUNDARY_H
#define KILN_GRID_BOUNDARY_H

#include "layout.h"

/* Such as "the low side of j". */
const char *side_name(int32_t axis, int32_t side);
/* Refuses unknown kinds, values that are not finite, and kinds that do not suit the mesh's periodic axes. */
kiln_status check_boundary(const kiln_call *call, const field_mesh *mesh, const kiln_boundary *boundary);

/* The conditions of grid.exchange, checked. */
typedef struct wall_conditions {
    const char *boundaries; /* perhaps not aligned; NULL for none */
    double spacing[3];
    field values; /* its layout's head is NULL if there are none */
} wall_conditions;

kiln_status read_walls(const kiln_call *call, const field *cells, wall_conditions *walls);
/* Axis by axis, so that edges and corners follow from the ghost cells of the earlier axes. */
kiln_status fill_walls(const kiln_call *call, const field *cells, const wall_conditions *walls);

#endif
