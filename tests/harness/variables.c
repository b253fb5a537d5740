#include "variables.h"

#ifdef _WIN32
#include <windows.h>
#endif

static void set_variable(const char *name, const char *value) {
#ifdef _WIN32
    static WCHAR wide_name[64], wide_value[32767];
    MultiByteToWideChar(CP_UTF8, 0, name, -1, wide_name, COUNT_OF(wide_name));
    MultiByteToWideChar(CP_UTF8, 0, value, -1, wide_value, COUNT_OF(wide_value));
    SetEnvironmentVariableW(wide_name, value[0] ? wide_value : NULL);
#else
    extern int setenv(const char *, const char *, int), unsetenv(const char *); /* strict C11 hides them */
    value[0] ? setenv(name, value, 1) : unsetenv(name);
#endif
}

typedef struct variable {
    const char *name;
    path value;
} variable;

static void restore_variable(void *saved) {
    set_variable(((variable *)saved)->name, ((variable *)saved)->value.text);
}

void borrow_variable(const char *name, const char *value) {
    variable *saved = test_memory(sizeof *saved);
    *saved = (variable){name, os_environment(name)};
    test_defer(restore_variable, saved);
    set_variable(name, value);
}
