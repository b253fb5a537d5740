/* Comes before a shared text in the module that holds its globals, for every loop that shares the text. */
#pragma once

#include "grid/body.cuh"

#define KILN_GLOBAL(type, name)                                                                              \
    extern "C" {                                                                                             \
    __device__ type kiln_global_##name;                                                                      \
    }
#define KILN_GLOBAL_ARRAY(type, name, count)                                                                 \
    extern "C" {                                                                                             \
    __device__ type kiln_global_##name[count];                                                               \
    }
