/* The geometry of many boxes: cutting them into pieces, and finding those that meet. */
#ifndef KILN_GRID_BOXES_H
#define KILN_GRID_BOXES_H

#include "grid.h"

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

/* Orders nodes whose `box` and `number` are set. */
void tree_build(tree_node *nodes, int32_t count);
/* Stops at the first visit that fails. */
kiln_status tree_search(const tree_node *nodes, int32_t count, kiln_box wanted, tree_visitor visit,
                        void *user);

#endif
