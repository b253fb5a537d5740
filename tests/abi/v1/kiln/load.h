/* Opens the core library, for hosts that have no loader of their own. */
#ifndef KILN_LOAD_H
#define KILN_LOAD_H

#include "kiln.h"

#include <string.h>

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

#ifdef _WIN32
/* LoadLibrary for a UTF-8 path of any usual length. It searches neither PATH nor the working directory. */
static inline HMODULE kiln_load_windows_library(const char *file) {
    enum { LIMIT = 4096, PREFIX = 8 };
    WCHAR given[LIMIT], full[PREFIX + LIMIT];
    WCHAR *name = given;
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, file, -1, given, LIMIT))
        return NULL;
    if (strpbrk(file, "/\\")) {
        name = full + PREFIX;
        DWORD length = GetFullPathNameW(given, LIMIT, name, NULL);
        if (length == 0 || length >= LIMIT)
            return NULL;
        if (length >= MAX_PATH && name[1] == L':')
            name = (WCHAR *)memcpy(name - 4, L"\\\\?\\", 4 * sizeof(WCHAR));
        else if (length >= MAX_PATH && name[2] != L'?')
            name = (WCHAR *)memcpy(name - 6, L"\\\\?\\UNC", 7 * sizeof(WCHAR));
    }
    return LoadLibraryExW(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}
#endif

/* `file` is absolute, or KILN_LIBRARY to look where the program's other libraries are. Gives NULL if the
 * library does not load or is too old for this header. The library stays loaded. */
static inline const kiln_api *kiln_load(const char *file) {
    kiln_get_api_fn get_api = NULL;
#ifdef _WIN32
    HMODULE library = kiln_load_windows_library(file);
    FARPROC symbol = library ? GetProcAddress(library, "kiln_get_api") : NULL;
#else
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, "kiln_get_api") : NULL;
#endif
    memcpy(&get_api, &symbol, sizeof get_api);
    const kiln_api *table = get_api ? get_api(KILN_ABI) : NULL;
    return table && table->size >= sizeof(kiln_api) ? table : NULL;
}

#endif
