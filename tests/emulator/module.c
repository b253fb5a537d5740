#include "module.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DEFAULT_SHARED_LIMIT = 48 << 10 };

typedef struct symbol_table {
    const Elf64_Sym *first, *end;
    const char *names;
} symbol_table;

/* Globals are hidden from dlsym, so they are looked up here. */
static symbol_table symbols_of(cu_module module) {
    const char *file = (const char *)module->elf;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(file + module->elf->e_shoff), *found = sections;
    while (found->sh_type != SHT_SYMTAB)
        found++;
    const Elf64_Sym *first = (const Elf64_Sym *)(file + found->sh_offset);
    return (symbol_table){first, first + found->sh_size / sizeof *first,
                          file + sections[found->sh_link].sh_offset};
}

static char *find_symbol(cu_module module, const char *name, size_t *size) {
    const symbol_table symbols = symbols_of(module);
    for (const Elf64_Sym *each = symbols.first; each < symbols.end; each++) {
        if (each->st_shndx && strcmp(symbols.names + each->st_name, name) == 0) {
            *size = each->st_size;
            return module->base + each->st_value;
        }
    }
    return NULL;
}

static void find_shared_memory(cu_module module) {
    const symbol_table symbols = symbols_of(module);
    size_t ignored;
    module->shared = find_symbol(module, "emulator_static_shared", &ignored);
    module->dynamic_shared = find_symbol(module, "emulator_dynamic_shared", &ignored);
    module->shared_end = find_symbol(module, "emulator_shared_end", &ignored);
    for (const Elf64_Sym *each = symbols.first; each < symbols.end; each++) {
        const char *address = module->base + each->st_value;
        if (address >= module->shared && address < module->dynamic_shared)
            module->static_shared_bytes += (int)each->st_size;
    }
    __asan_poison_memory_region(module->dynamic_shared,
                                (size_t)(module->shared_end - module->dynamic_shared));
}

/* Each load has a file of its own, so that each context has its own globals. */
cu_result cuModuleLoadData(cu_module *loaded, const void *code) {
    const Elf64_Ehdr *elf = code;
    if (memcmp(code, ELFMAG, SELFMAG) != 0 || elf->e_machine == EM_CUDA)
        return refuse(INVALID_IMAGE, "the emulator runs only code that it compiled itself");
    const size_t size = elf->e_shoff + (size_t)elf->e_shnum * elf->e_shentsize;
    const int file = memfd_create("kernel", MFD_CLOEXEC);
    text name = TEXT_OF(64);
    text_add(&name, "/proc/self/fd/%d", file);
    if (file < 0 || write(file, code, size) != (ssize_t)size)
        return refuse(OUT_OF_MEMORY, "cannot hold a module: %s", os_error().text);
    void *library = dlopen(name.start, RTLD_NOW);
    struct link_map *map;
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map)) {
        close(file);
        return refuse(INVALID_IMAGE, "%s", dlerror());
    }
    *loaded = duplicate(&(struct CUmod_st){file, library, duplicate(code, size), .base = (char *)map->l_addr},
                        sizeof **loaded);
    find_shared_memory(*loaded);
    return CUDA_OK;
}

cu_result cuModuleUnload(cu_module module) {
    for (cu_function each = module->functions, next; each; each = next) {
        next = each->next;
        free(each);
    }
    __asan_unpoison_memory_region(module->dynamic_shared,
                                  (size_t)(module->shared_end - module->dynamic_shared));
    dlclose(module->library);
    close(module->file);
    free(module->elf);
    free(module);
    return CUDA_OK;
}

cu_result cuModuleGetFunction(cu_function *function, cu_module module, const char *name) {
    text symbol = TEXT_OF(1024);
    text_add(&symbol, "emulated_%s", name);
    const emulated_kernel *kernel = dlsym(module->library, symbol.start);
    if (!kernel)
        return refuse(CUDA_NOT_FOUND, "there is no kernel named %s", name);
    *function = zeroed(sizeof **function);
    **function = (struct CUfunc_st){module->functions, module, kernel,
                                    .max_dynamic_shared = DEFAULT_SHARED_LIMIT - module->static_shared_bytes};
    snprintf((*function)->name, sizeof(*function)->name, "%s", name);
    module->functions = *function;
    return CUDA_OK;
}

cu_result cuModuleGetGlobal_v2(cu_address *address, size_t *size, cu_module module, const char *name) {
    text described = TEXT_OF(64); /* compile.py notes the address and size of a name that starts with & */
    if (starts_with(name, "lowered_name_"))
        text_add(&described, "lowered_variable_%ld", strtol(name + strlen("lowered_name_"), NULL, 10));
    const size_t *noted = described.length ? dlsym(module->library, described.start) : NULL;
    *address = noted ? (*size = noted[1], noted[0]) : (uintptr_t)find_symbol(module, name, size);
    return *address ? CUDA_OK : refuse(CUDA_NOT_FOUND, "there is no global named %s", name);
}

SUCCEEDS(cuFuncGetAttribute, (int *value, cu_enum attribute, cu_function function),
         *value = attribute == FUNCTION_STATIC_SHARED ? function->module->static_shared_bytes : 0)

cu_result cuFuncSetAttribute(cu_function function, cu_enum attribute, int value) {
    if (attribute != FUNCTION_DYNAMIC_SHARED ||
        value + function->module->static_shared_bytes > the_gpu().shared_per_block)
        return refuse(INVALID_VALUE, "%s cannot have attribute %u at %d", function->name, attribute, value);
    function->max_dynamic_shared = value;
    return CUDA_OK;
}
