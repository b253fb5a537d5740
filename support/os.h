/* Every call to the operating system: os_posix.c and os_windows.c each implement this header.
 * Paths are UTF-8. A function that gives false or NULL leaves the cause for os_error. */
#ifndef KILN_SUPPORT_OS_H
#define KILN_SUPPORT_OS_H

#include "text.h"

#ifdef _WIN32
#define OS_SEPARATOR "\\"
#define OS_LIBRARY_SUFFIX ".dll"
#else
#define OS_SEPARATOR "/"
#define OS_LIBRARY_SUFFIX ".so"
#endif

/* Passed by value. It is empty where there is no answer, or where the answer would not fit. */
enum { PATH_BYTES = 4096 };
typedef struct path {
    char text[PATH_BYTES];
} path;

/* Why this thread's last call here failed. */
path os_error(void);
/* How that begins if Windows refuses to run a sound binary. */
#define OS_BLOCKED "Windows blocked it"

/* ---- Libraries ---- */

typedef void (*os_function)(void);

/* `file` is absolute. The library's own dependencies are looked for beside it. */
void *os_library_open(const char *file);
/* By bare name from the system's folders, never from the working directory. */
void *os_library_open_system(const char *name);
/* A library that the process has loaded already, or NULL. */
void *os_library_loaded(const char *name);
/* Its file, or nothing. */
path os_library_loaded_path(const char *name);
os_function os_library_function(void *library, const char *name);
void os_library_close(void *library);
/* The absolute path of the library or program that holds `function`. */
path os_library_path(os_function function);

/* ---- Files ---- */

typedef struct os_file_info {
    int64_t bytes;
    double modified; /* on the clock of os_calendar_seconds */
    bool is_folder;
} os_file_info;

bool os_file_info_of(const char *file, os_file_info *info);
/* `mode` is "rb", "wb", "ab", or "wbx" for a file that must be new. */
FILE *os_open(const char *file, const char *mode);
bool os_seek(FILE *stream, int64_t offset);       /* from the start */
bool os_sync(FILE *stream);                       /* waits until what was written is on the disk */
bool os_rename(const char *from, const char *to); /* replaces `to` */
bool os_remove(const char *file);                 /* or an empty folder */
void os_touch(const char *file);
/* Who may use a new folder: whoever the system would allow; its owner alone; or all to read, and only its
 * owner to write. */
typedef enum os_access { OS_USUAL, OS_PRIVATE, OS_PUBLISHED } os_access;
/* True also if it exists already. */
bool os_make_folder(const char *folder, os_access access);
/* Visits the names in a folder, in no order, without "." and "..". */
bool os_list(const char *folder, void (*visit)(void *user, const char *name), void *user);

bool os_is_absolute(const char *file);
path os_absolute(const char *file);
/* With links followed. Empty if there is no such file. */
path os_real_path(const char *file);
/* The name to give a library that cannot read UTF-8. On Windows, one that is not ASCII becomes the file's
 * short name, in the system's code page. */
path os_narrow_path(const char *file);
/* Where this user's programs keep their caches, and their settings. */
path os_cache_home(void);
path os_config_home(void);

/* ---- The process ---- */

/* The first call of every `main`. It makes the arguments and the standard output UTF-8, and ends lines
 * with "\n" alone. */
void os_start_program(int *count, char ***arguments);
path os_environment(const char *name);
/* Visits each folder of a variable such as PATH, however long it is. */
void os_environment_folders(const char *name, void (*visit)(void *user, const char *folder), void *user);
/* For bug reports, such as "Windows 10.0.22631". */
path os_system_name(void);
int64_t os_process_id(void);
uint64_t os_random(void);
double os_seconds(void); /* never runs backwards */
double os_calendar_seconds(void);
/* From now on, the standard output goes to the stream's file. */
bool os_redirect_output(FILE *stream);
bool os_is_terminal(FILE *stream);
int32_t os_processors(void);

/* ---- Threads ---- */

/* Ready when zeroed, and needs no clean-up. Not recursive. */
typedef struct os_mutex {
    void *storage[8];
} os_mutex;

void os_lock(os_mutex *mutex);
void os_unlock(os_mutex *mutex);

/* Runs work(user, 0) to work(user, count - 1) at once, and waits. If no thread can be had, the caller's
 * does the work. */
void os_run_threads(int32_t count, void (*work)(void *user, int32_t index), void *user);

/* A pointer that one thread sets while others read it. What was written before os_store_release is visible
 * after os_load_acquire. */
#ifdef _MSC_VER
#define OS_THREAD_LOCAL __declspec(thread)
typedef void *volatile os_shared; /* MSVC orders volatile accesses on x64 */
static inline void *os_load_acquire(os_shared *slot) {
    return *slot;
}
static inline void os_store_release(os_shared *slot, void *pointer) {
    *slot = pointer;
}
#else
#include <stdatomic.h>
#define OS_THREAD_LOCAL _Thread_local
typedef _Atomic(void *) os_shared;
static inline void *os_load_acquire(os_shared *slot) {
    return atomic_load_explicit(slot, memory_order_acquire);
}
static inline void os_store_release(os_shared *slot, void *pointer) {
    atomic_store_explicit(slot, pointer, memory_order_release);
}
#endif

#endif
