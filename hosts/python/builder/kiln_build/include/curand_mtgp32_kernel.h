/* Clang includes this before every CUDA file, but only those that use cuRAND need its wheel. */
#if __has_include_next(<curand_mtgp32_kernel.h>)
#include_next <curand_mtgp32_kernel.h>
#endif
