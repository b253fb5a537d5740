/* Finds the boxes that meet a box, without looking at them all. */
#ifndef KILN_GRID_BOXES_H
#define KILN_GRID_BOXES_H

#include "grid.h"

/* The smallest box that holds both. */
kiln_box hull_of(kiln_box box, kiln_box other);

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
