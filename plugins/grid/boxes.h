/* The geometry of many boxes: cutting them into pieces, and finding those that meet. */
#ifndef KILN_GRID_BOXES_H
#define KILN_GRID_BOXES_H

#include "grid.h"

kiln_box shifted(kiln_box box, const int64_t *by);
/* Of equals the last, since cutting there leaves faces that are contiguous in memory. */
int32_t longest_axis(kiln_box box);
/* The number of cells, which 64 bits may not hold. */
static inline double volume_of(kiln_box box) {
    return (double)kiln_box_length(box, 0) * (double)kiln_box_length(box, 1) *
           (double)kiln_box_length(box, 2);
}
static inline bool is_same_box(kiln_box box, kiln_box other) {
    return memcmp(&box, &other, sizeof box) == 0;
}
/* The smallest box that holds both. */
kiln_box hull_of(kiln_box box, kiln_box other);

/* The pieces of a box that is cut after every size[axis] cells. */
int64_t count_pieces(kiln_box box, const int64_t *size);
kiln_box piece_of(kiln_box box, const int64_t *size, int64_t number);
/* A size that most of the pieces of these boxes nearly fill. It cuts no box unless that pays. */
void choose_piece_size(const kiln_box *boxes, int32_t count, int64_t *size);

/* A tree is an array: its root is in the middle, with a subtree on each side. */
typedef struct tree_node {
    kiln_box box, hull;
    int64_t key;
    int32_t number;
} tree_node;

typedef kiln_status (*tree_visitor)(void *user, int32_t number, kiln_box shared);

/* Sorts at least one node by the low corners, along the axis where those spread most. Gives the hull. */
kiln_box sort_along_widest_axis(tree_node *nodes, int32_t count);
/* Orders nodes whose `box` and `number` are set. */
void tree_build(tree_node *nodes, int32_t count);
/* Stops at the first visit that fails. */
kiln_status tree_search(const tree_node *nodes, int32_t count, kiln_box wanted, tree_visitor visit,
                        void *user);

#endif
