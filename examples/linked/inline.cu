/* The same code in one piece, for comparison. */
#define map map_inline
#include "activation.cu"
#include "map.cu"
