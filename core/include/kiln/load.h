/* Opens the core library, for hosts that have no loader of their own. */
#ifndef KILN_LOAD_H
#define KILN_LOAD_H

#include "kiln.h"

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#define KILN_LIBRARY "kiln.dll"
#else
#include <dlfcn.h>
#define KILN_LIBRARY "libkiln.so"
#endif

/* `path` is absolute, or KILN_LIBRARY to look where the program's other libraries are. Gives NULL if the
 * library does not load or is too old for this header. The library stays loaded. */
static inline const kiln_api *kiln_load(const char *path) {
    kiln_get_api_fn get_api = NULL;
#ifdef _WIN32
    WCHAR wide[4096];
    DWORD search = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    HMODULE library =
        MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, 4096) ? LoadLibraryExW(wide, NULL, search) : NULL;
    FARPROC symbol = library ? GetProcAddress(library, "kiln_get_api") : NULL;
#else
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, "kiln_get_api") : NULL;
#endif
    memcpy(&get_api, &symbol, sizeof get_api);
    const kiln_api *api = get_api ? get_api(KILN_ABI) : NULL;
    return api && api->size >= sizeof(kiln_api) ? api : NULL;
}

#endif
