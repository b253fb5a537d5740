/* Modules and their kernels. The code of a module is a shared library, as compile.py builds it. */
#ifndef KILN_EMULATOR_MODULE_H
#define KILN_EMULATOR_MODULE_H

#include "library.h"

#include <elf.h>

struct CUmod_st {
    int file;
    void *library;
    Elf64_Ehdr *elf;
    char *base;
    char *shared, *dynamic_shared, *shared_end;
    int static_shared_bytes;
    cu_function functions;
};

struct CUfunc_st {
    cu_function next;
    cu_module module;
    const emulated_kernel *kernel;
    char name[128];
    int max_dynamic_shared;
    uint64_t launches;
};

#endif
