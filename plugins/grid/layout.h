/* Where the boxes of a field lie in its memory, and how they meet. The caller keeps this, as the result of
 * grid.layout, and a copy on the device. Its format is private, and may change in any release. */
#ifndef KILN_GRID_LAYOUT_H
#define KILN_GRID_LAYOUT_H

#include "grid.h"

/* The tables follow, in the order of their counts. */
typedef struct layout_head {
    int64_t signature, elements, element_bytes, ghosts, dimensions;
    int64_t box_count, piece_count, copy_count;
    int64_t piece_size[3], unused;
    uint64_t domain_hash, boxes_hash;
    kiln_box hull;
} layout_head;

#define LAYOUT_SIGNATURE 0x316469726720216b

typedef struct layout_tables {
    array_part *parts;
    box_piece *pieces;
    ghost_copy *copies;
} layout_tables;

/* `start` is the address of the head, or of its copy on the device. */
static inline layout_tables tables_at(const layout_head *head, const void *start) {
    const uintptr_t parts = (uintptr_t)start + sizeof *head;
    const uintptr_t pieces = parts + (uintptr_t)head->box_count * sizeof(array_part);
    return (layout_tables){(array_part *)parts, (box_piece *)pieces,
                           (ghost_copy *)(pieces + (uintptr_t)head->piece_count * sizeof(box_piece))};
}

/* In 64-bit words. */
static inline int64_t layout_length(const layout_head *head) {
    return (int64_t)((uintptr_t)tables_at(head, NULL).copies +
                     (uintptr_t)head->copy_count * sizeof(ghost_copy)) /
           8;
}

static inline kiln_box box_of(const array_part *part) {
    return (kiln_box){{part->lo[0], part->lo[1], part->lo[2]}, {part->hi[0], part->hi[1], part->hi[2]}};
}

static inline int64_t element_at(const array_part *part, const int64_t *cell) {
    return part->origin + cell[0] + cell[1] * part->stride_j + cell[2] * part->stride_k;
}

typedef struct field_layout {
    const layout_head *head;
    layout_tables host, device;
} field_layout;

/* Checks a layout, and that it fits `data` if that is not NULL. A GPU needs `table`. */
kiln_status read_layout(const kiln_call *call, const char *what, const kiln_tensor *layout,
                        const kiln_tensor *table, const kiln_tensor *data, field_layout *found);

/* A box without its ghost cells. */
static inline kiln_box valid_box(const field_layout *layout, int64_t number) {
    return kiln_box_grow(box_of(&layout->host.parts[number]), (int32_t)layout->head->dimensions,
                         -layout->head->ghosts);
}

#endif
