/* The tree of a formula: formula.c makes it, and evaluate.c walks it. */
#ifndef KILN_SOURCE_NODE_H
#define KILN_SOURCE_NODE_H

#include "source.h"

/* clang-format off */
typedef enum operation {
    /* `value` is the number, or the position of what is named. */
    NUMBER, PARAMETER, SYMBOL, TUNING, CONSTANT, ARCHITECTURE, MULTIPROCESSORS, SHARED_PER_BLOCK,
    /* `value` is the tensor's position. The last two have an axis as their operand. */
    GIVEN, DTYPE, ITEMSIZE, ELEMENTS, NDIM, VECTOR, SHAPE, STRIDE,
    ITEM, /* `value` is the list's position, and the operand the item's */
    /* These may leave an operand unevaluated. */
    CHOICE, LOGICAL_OR, LOGICAL_AND,
    EQUAL, NOT_EQUAL, LESS_EQUAL, GREATER_EQUAL, LESS, GREATER, SUM, DIFFERENCE, PRODUCT, QUOTIENT, REMAINDER,
    BIT_OR, BIT_XOR, BIT_AND, SHIFT_LEFT, SHIFT_RIGHT, CEIL_DIV, MINIMUM, MAXIMUM
} operation;
/* clang-format on */

typedef struct node {
    operation kind;
    int64_t value;
    const struct node *operands[3];
} node;

#endif
