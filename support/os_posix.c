#define _GNU_SOURCE /* NOLINT: for dladdr */
#include "files.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

/* The loader reports through dlerror, so its failures leave errno at 0. */
path os_error(void) {
    char buffer[256];
    const char *cause = errno ? strerror_r(errno, buffer, sizeof buffer) : dlerror();
    return path_of(cause ? cause : "unknown cause");
}

static void *load(const char *name, int flags) {
    void *library = name[0] ? dlopen(name, RTLD_NOW | RTLD_LOCAL | flags) : NULL;
    errno = name[0] ? 0 : ENOENT;
    return library;
}

void *os_library_open(const char *file) {
    return load(file, 0);
}

void *os_library_open_system(const char *name) {
    return load(name, 0);
}

void *os_library_loaded(const char *name) {
    return load(name, RTLD_NOLOAD);
}

path os_library_loaded_path(const char *name) {
    void *library = os_library_loaded(name);
    struct link_map *map = NULL;
    if (!library)
        return path_of("");
    path file = dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? os_absolute(map->l_name) : path_of("");
    dlclose(library);
    return file;
}

os_function os_library_function(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    os_function function;
    memcpy(&function, &symbol, sizeof function);
    errno = 0;
    return function;
}

void os_library_close(void *library) {
    dlclose(library);
}

path os_narrow_path(const char *file) {
    return path_of(file);
}

path os_real_path(const char *file) {
    path result;
    return realpath(file, result.text) ? result : path_of("");
}

path os_library_path(os_function function) {
    Dl_info info;
    void *address, *map = NULL;
    memcpy(&address, &function, sizeof address);
    if (!dladdr1(address, &info, &map, RTLD_DL_LINKMAP))
        return path_of("");
    /* For the program itself, dladdr gives argv[0], which can be anything. */
    void *program = dlopen(NULL, RTLD_NOW), *program_map = NULL;
    dlinfo(program, RTLD_DI_LINKMAP, &program_map);
    dlclose(program);
    return os_real_path(map == program_map ? "/proc/self/exe" : info.dli_fname);
}

static double seconds_of(struct timespec time) {
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

bool os_file_info_of(const char *file, os_file_info *info) {
    struct stat status;
    if (stat(file, &status) != 0)
        return false;
    *info = (os_file_info){status.st_size, seconds_of(status.st_mtim), S_ISDIR(status.st_mode)};
    return true;
}

FILE *os_open(const char *file, const char *mode) {
    char closed_on_exec[8];
    snprintf(closed_on_exec, sizeof closed_on_exec, "%se", mode);
    return fopen(file, closed_on_exec);
}

bool os_seek(FILE *stream, int64_t offset) {
    return fseeko(stream, offset, SEEK_SET) == 0;
}

bool os_sync(FILE *stream) {
    return fflush(stream) == 0 && fsync(fileno(stream)) == 0;
}

bool os_rename(const char *from, const char *to) {
    return rename(from, to) == 0;
}

bool os_remove(const char *file) {
    return remove(file) == 0;
}

void os_touch(const char *file) {
    utimensat(AT_FDCWD, file, NULL, 0);
}

bool os_make_folder(const char *folder, os_access access) {
    os_file_info info;
    if (mkdir(folder, access == OS_PRIVATE ? 0700 : access == OS_PUBLISHED ? 0755 : 0777) == 0)
        return true;
    int cause = errno;
    if (os_file_info_of(folder, &info) && info.is_folder)
        return true;
    errno = cause;
    return false;
}

bool os_list(const char *folder, void (*visit)(void *user, const char *name), void *user) {
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    for (struct dirent *entry; (entry = readdir(listing)) != NULL;)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            visit(user, entry->d_name);
    closedir(listing);
    return true;
}

bool os_is_absolute(const char *file) {
    return file[0] == '/';
}

path os_absolute(const char *file) {
    path here;
    if (os_is_absolute(file) || !file[0])
        return path_of(file);
    return getcwd(here.text, sizeof here.text) ? path_join(here.text, file) : path_of("");
}

/* A relative value would point into the working directory, so it does not count. */
static path home_folder(const char *variable, const char *usual) {
    path folder = os_environment(variable);
    if (!os_is_absolute(folder.text))
        folder = path_join(os_environment("HOME").text, usual);
    return os_is_absolute(folder.text) ? folder : path_of("");
}

path os_cache_home(void) {
    return home_folder("XDG_CACHE_HOME", ".cache");
}

path os_config_home(void) {
    return home_folder("XDG_CONFIG_HOME", ".config");
}

void os_start_program(int *count, char ***arguments) { /* NOLINT: Windows changes them */
    (void)count;
    (void)arguments;
}

path os_environment(const char *name) {
    const char *value = getenv(name);
    return path_of(value ? value : "");
}

void os_environment_folders(const char *name, void (*visit)(void *user, const char *folder), void *user) {
    for (const char *rest = getenv(name); rest && *rest; rest += *rest == ':') {
        path folder = {{0}};
        size_t length = strcspn(rest, ":"), kept = length;
        while (kept > 1 && rest[kept - 1] == '/')
            kept--;
        if (kept && kept < sizeof folder.text)
            visit(user, memcpy(folder.text, rest, kept));
        rest += length;
    }
}

path os_system_name(void) {
    struct utsname system;
    path name = path_of("an unknown system");
    if (uname(&system) == 0)
        snprintf(name.text, sizeof name.text, "%s %s %s", system.sysname, system.release, system.machine);
    return name;
}

int64_t os_process_id(void) {
    return getpid();
}

uint64_t os_random(void) {
    uint64_t bits = (uint64_t)(os_calendar_seconds() * 1e9) ^ (uint64_t)getpid() << 40, drawn = 0;
    FILE *source = os_open("/dev/urandom", "rb");
    if (source) {
        setvbuf(source, NULL, _IONBF, 0);
        bits ^= fread(&drawn, sizeof drawn, 1, source) ? drawn : 0;
        fclose(source);
    }
    return bits;
}

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return seconds_of(now);
}

double os_seconds(void) {
    return read_clock(CLOCK_MONOTONIC);
}

double os_calendar_seconds(void) {
    return read_clock(CLOCK_REALTIME);
}

bool os_redirect_output(FILE *stream) {
    return fflush(stdout) == 0 && dup2(fileno(stream), fileno(stdout)) >= 0;
}

bool os_is_terminal(FILE *stream) {
    return isatty(fileno(stream));
}

int32_t os_processors(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

_Static_assert(sizeof(pthread_mutex_t) <= sizeof(os_mutex), "os_mutex is too small");

void os_lock(os_mutex *mutex) {
    pthread_mutex_lock((pthread_mutex_t *)mutex);
}

void os_unlock(os_mutex *mutex) {
    pthread_mutex_unlock((pthread_mutex_t *)mutex);
}

typedef struct job {
    void (*work)(void *user, int32_t index);
    void *user;
    int32_t index;
} job;

/* NVRTC needs a main thread's stack. The default is 2 MB after `ulimit -s unlimited`. */
static bool start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return false;
    const bool started = pthread_attr_setstacksize(&attributes, 8U << 20) == 0 &&
                         pthread_create(thread, &attributes, run, argument) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

/* Each thread starts the next, which spares an array of handles. */
static void *run_from(void *argument) {
    job *mine = argument, next = {mine->work, mine->user, mine->index - 1};
    pthread_t thread;
    bool started = next.index >= 0 && start_thread(&thread, run_from, &next);
    mine->work(mine->user, mine->index);
    if (started)
        pthread_join(thread, NULL);
    for (; !started && next.index >= 0; next.index--)
        next.work(next.user, next.index);
    return NULL;
}

void os_run_threads(int32_t count, void (*work)(void *user, int32_t index), void *user) {
    if (count > 0)
        run_from(&(job){work, user, count - 1});
}
