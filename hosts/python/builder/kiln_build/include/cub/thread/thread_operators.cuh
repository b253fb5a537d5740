/* Every algorithm of CUB's includes this. */
#include_next <cub/thread/thread_operators.cuh>

#include <stand_ins/cub_operators.cuh>
