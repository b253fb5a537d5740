/* Where the boxes of a field lie in its memory, and how they meet. The caller keeps this, as the result of
 * grid.layout, and a copy on the device. Its format is private, and may change in any release. */
#ifndef KILN_GRID_LAYOUT_H
#define KILN_GRID_LAYOUT_H

#include "boxes.h"

enum { MAX_BOXES = 1 << 20, MAX_GHOSTS = 32, MAX_COMPONENTS = 65535, MAX_ROWS = 1 << 24 };

/* What a layout is made from, with its boxes. */
typedef struct field_mesh {
    kiln_box domain;
    int64_t dimensions, ghosts, element_bytes;
    int64_t periodic, nodal; /* a bit for each axis */
    int64_t count;           /* of boxes, on all ranks */
    int64_t ranks, rank;     /* both 0 with no communicator */
} field_mesh;

typedef struct mesh_box {
    kiln_box cells;
    int32_t owner, part; /* its rank, and its number there */
} mesh_box;

/* The cells of one component that go to another rank, and that come from it. */
typedef struct neighbour {
    int64_t rank, sent, received;
} neighbour;

/* A table of patches has those within this rank, then those that it sends, then those that it receives. */
enum { LOCAL, SENT, RECEIVED, PATCH_KINDS };
typedef struct patch_counts {
    int64_t patches[PATCH_KINDS], neighbours;
} patch_counts;

static inline int64_t patch_total(const patch_counts *counts) {
    return counts->patches[LOCAL] + counts->patches[SENT] + counts->patches[RECEIVED];
}

/* The tables follow. Those of parts and pieces are for this rank's boxes. */
typedef struct layout_head {
    int64_t signature, elements, box_count, piece_count;
    field_mesh mesh;
    patch_counts exchange;
    int64_t piece_size[3];
    uint64_t domain_hash, boxes_hash, owners_hash;
    kiln_box hull; /* of all ranks' points */
} layout_head;
_Static_assert(sizeof(layout_head) % 16 == 0, "the GPU reads the tables in vectors");

#define LAYOUT_SIGNATURE 0x326469726720216b

typedef struct layout_tables {
    array_part *parts;
    box_piece *pieces;
    patch *patches;
    neighbour *neighbours;
    mesh_box *boxes;
} layout_tables;

/* `start` is the address of the head, or of its copy on the device. */
static inline layout_tables tables_at(const layout_head *head, const void *start) {
    const uintptr_t parts = (uintptr_t)start + sizeof *head;
    const uintptr_t pieces = parts + (uintptr_t)head->box_count * sizeof(array_part);
    const uintptr_t patches = pieces + (uintptr_t)head->piece_count * sizeof(box_piece);
    const uintptr_t neighbours = patches + (uintptr_t)patch_total(&head->exchange) * sizeof(patch);
    const uintptr_t boxes = neighbours + (uintptr_t)head->exchange.neighbours * sizeof(neighbour);
    return (layout_tables){(array_part *)parts, (box_piece *)pieces, (patch *)patches,
                           (neighbour *)neighbours, (mesh_box *)boxes};
}

static inline uint64_t layout_bytes(const layout_head *head) {
    return (uintptr_t)tables_at(head, NULL).boxes + (uint64_t)head->mesh.count * sizeof(mesh_box);
}

static inline bool has_axis(int64_t axes, int32_t axis) {
    return axes >> axis & 1;
}

/* The points that a field has in these cells. */
static inline kiln_box points_of(const field_mesh *mesh, kiln_box cells) {
    for (int32_t axis = 0; axis < 3; axis++)
        cells.hi[axis] += has_axis(mesh->nodal, axis);
    return cells;
}

static inline kiln_box box_of(const array_part *part) {
    return (kiln_box){{part->lo[0], part->lo[1], part->lo[2]}, {part->hi[0], part->hi[1], part->hi[2]}};
}

static inline int64_t element_at(const array_part *part, const int64_t *cell) {
    return part->origin + cell[0] + cell[1] * part->stride_j + cell[2] * part->stride_k;
}

typedef struct field_layout {
    const layout_head *head;
    layout_tables host, device; /* those of a first-format layout have no `boxes` */
    layout_head converted;      /* where `head` points for such a layout */
} field_layout;

/* A box of this rank, without its ghost cells. */
static inline kiln_box valid_box(const field_layout *layout, int64_t number) {
    return kiln_box_grow(box_of(&layout->host.parts[number]), (int32_t)layout->head->mesh.dimensions,
                         -layout->head->mesh.ghosts);
}

/* A layout with its data. Only an array that the solver takes for a field has gaps along i. */
typedef struct field {
    field_layout layout;
    void *data;
    int64_t components, component_stride, stride_i, element_bytes;
} field;

/* Which points of a field its patches fill. */
typedef enum reach {
    ALL_GHOSTS,
    FACE_GHOSTS, /* not those at edges and corners */
    VALID_POINTS,
    VALID_AND_WALLS /* and one layer around the domain */
} reach;

/* Plans a field whose boxes lie in the domain, and have their owners. The caller frees *built. */
kiln_status build_layout(const kiln_call *call, const field_mesh *mesh, mesh_box *boxes, reach ghosts,
                         layout_head **built);

/* Checks a layout, and that it fits `data` if that is not NULL. A GPU needs `table`. */
kiln_status read_layout(const kiln_call *call, const char *what, const kiln_tensor *layout,
                        const kiln_tensor *table, const kiln_tensor *data, field_layout *found);
/* For a layout that has been read. */
void attach_data(field *to, const kiln_tensor *data);
/* Leaves out the tables on the device, and refuses a layout that lacks its boxes. */
kiln_status read_field(const kiln_call *call, const char *what, const kiln_tensor *data,
                       const kiln_tensor *layout, field *found);

#endif
