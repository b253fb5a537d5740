/* Windows' own text is UTF-16, so every name is converted here, and no call depends on a code page. */
#define _CRT_RAND_S /* NOLINT: for rand_s */
#define WIN32_LEAN_AND_MEAN
#include "files.h"

#include <windows.h>

#include <fcntl.h>
#include <io.h>
#include <process.h>
#include <sddl.h>
#include <stdlib.h>
#include <wchar.h>

/* ---- Names ---- */

/* Empty if the name cannot be converted; every call refuses an empty name. */
typedef struct wide {
    WCHAR text[PATH_BYTES + 8];
} wide;

static wide widened(const char *string) {
    wide result;
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, string, -1, result.text, PATH_BYTES))
        result.text[0] = 0;
    return result;
}

static path narrowed(const WCHAR *string) {
    path result;
    if (!WideCharToMultiByte(CP_UTF8, 0, string, -1, result.text, PATH_BYTES, NULL, NULL))
        result.text[0] = '\0';
    return result;
}

/* For the calls that fill a buffer, and give a length that may be too much for it. */
static path answer(const wide *buffer, DWORD length) {
    return length > 0 && length < PATH_BYTES ? narrowed(buffer->text) : path_of("");
}

static path without_long_prefix(path file) {
    if (starts_with(file.text, "\\\\?\\UNC\\")) {
        file.text[6] = '\\';
        return path_of(file.text + 6);
    }
    return starts_with(file.text, "\\\\?\\") && file.text[4] && file.text[5] == ':' ? path_of(file.text + 4)
                                                                                    : file;
}

/* Past MAX_PATH, a path needs the prefix \\?\, and with it Windows no longer tidies "/" or "..". A folder's
 * limit is 12 less, and a listing adds 2. */
static wide system_path(const char *file) {
    path full = os_absolute(file);
    wide result = widened(full.text);
    size_t length = wcslen(result.text);
    if (length < MAX_PATH - 14 || starts_with(full.text, "\\\\?\\") || starts_with(full.text, "\\\\.\\"))
        return result;
    bool is_share = full.text[0] == '\\';
    const WCHAR *prefix = is_share ? L"\\\\?\\UNC" : L"\\\\?\\";
    wmemmove(result.text + wcslen(prefix), result.text + is_share, length + 1 - is_share);
    wmemcpy(result.text, prefix, wcslen(prefix));
    return result;
}

/* An antivirus (225, 226), a rule on signatures (577), a group policy (1260) or application control, of which
 * Smart App Control is one. Older headers lack the names. */
static bool means_blocked(DWORD code) {
    return code == 225 || code == 226 || code == 577 || code == 1260 || code == 4551 ||
           (code >= 4556 && code <= 4559) || (code >= 4580 && code <= 4582);
}

path os_error(void) {
    DWORD code = GetLastError();
    wide message;
    DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    DWORD length = FormatMessageW(flags, NULL, code, 0, message.text, 512, NULL);
    while (length > 0 && wcschr(L" .\r\n", message.text[length - 1]))
        length--;
    message.text[length] = 0;
    /* Windows' own words for these name no cause, or hold a "%1". */
    path cause = code == ERROR_BAD_EXE_FORMAT  ? path_of("it is not a 64-bit Windows library")
                 : code == ERROR_MOD_NOT_FOUND ? path_of("the file, or a library that it needs, is missing")
                 : means_blocked(code)
                     ? path_of(OS_BLOCKED ", through Smart App Control, a policy or an antivirus")
                     : narrowed(message.text);
    text into = {cause.text, sizeof cause.text, strlen(cause.text), false};
    text_add(&into, "%s(error %u)", into.length ? " " : "", (unsigned)code);
    return cause;
}

/* ---- Libraries ---- */

/* None of our searches includes PATH or the working directory. */
static void *load(const WCHAR *name, DWORD search) {
    DWORD mode; /* a damaged file would otherwise bring up a dialog */
    SetThreadErrorMode(SEM_FAILCRITICALERRORS | SEM_NOOPENFILEERRORBOX, &mode);
    HMODULE library = name[0] ? LoadLibraryExW(name, NULL, search) : NULL;
    DWORD cause = name[0] ? GetLastError() : ERROR_INVALID_NAME;
    SetThreadErrorMode(mode, NULL);
    SetLastError(cause);
    return library;
}

void *os_library_open(const char *file) {
    wide name = system_path(file);
    return load(name.text, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

void *os_library_open_system(const char *name) {
    return load(widened(name).text, LOAD_LIBRARY_SEARCH_SYSTEM32);
}

void *os_library_loaded(const char *name) {
    HMODULE library;
    return name[0] && GetModuleHandleExW(0, widened(name).text, &library) ? library : NULL;
}

static path module_path(HMODULE module) {
    wide file;
    return without_long_prefix(answer(&file, GetModuleFileNameW(module, file.text, PATH_BYTES)));
}

path os_library_loaded_path(const char *name) {
    void *library = os_library_loaded(name);
    if (!library)
        return path_of("");
    path file = module_path(library);
    os_library_close(library);
    return file;
}

os_function os_library_function(void *library, const char *name) {
    return (os_function)GetProcAddress(library, name);
}

void os_library_close(void *library) {
    FreeLibrary(library);
}

path os_library_path(os_function function) {
    HMODULE module;
    const WCHAR *address;
    memcpy((void *)&address, &function, sizeof function);
    DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    return GetModuleHandleExW(flags, address, &module) ? module_path(module) : path_of("");
}

/* ---- Files ---- */

enum { SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE };

/* While one process replaces a file, or a virus scanner reads it, others are refused for a moment. This
 * waits, for about 0.1 s over all attempts. */
static bool worth_another_attempt(int32_t attempt) {
    DWORD cause = GetLastError();
    if (attempt >= 7 || (cause != ERROR_ACCESS_DENIED && cause != ERROR_SHARING_VIOLATION))
        return false;
    Sleep(1U << attempt);
    return true;
}

/* A file or a folder, with links followed. */
static HANDLE open_attributes(const char *file, DWORD access) {
    return CreateFileW(system_path(file).text, access, SHARE_ALL, NULL, OPEN_EXISTING,
                       FILE_FLAG_BACKUP_SEMANTICS, NULL);
}

static double seconds_of(FILETIME time) {
    const int64_t unix_epoch = INT64_C(116444736000000000);
    return (double)(((int64_t)time.dwHighDateTime << 32 | time.dwLowDateTime) - unix_epoch) * 1e-7;
}

bool os_file_info_of(const char *file, os_file_info *info) {
    WIN32_FILE_ATTRIBUTE_DATA data;
    if (!GetFileAttributesExW(system_path(file).text, GetFileExInfoStandard, &data))
        return false;
    if (data.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) { /* so far, that describes the link */
        BY_HANDLE_FILE_INFORMATION linked;
        HANDLE handle = open_attributes(file, FILE_READ_ATTRIBUTES);
        if (handle == INVALID_HANDLE_VALUE)
            return false;
        if (GetFileInformationByHandle(handle, &linked)) {
            data.nFileSizeHigh = linked.nFileSizeHigh;
            data.nFileSizeLow = linked.nFileSizeLow;
            data.ftLastWriteTime = linked.ftLastWriteTime;
        }
        CloseHandle(handle);
    }
    *info = (os_file_info){(int64_t)data.nFileSizeHigh << 32 | data.nFileSizeLow,
                           seconds_of(data.ftLastWriteTime),
                           (data.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0};
    return true;
}

/* The C library's own fopen would keep others from deleting the file, and the older one has no "x". */
FILE *os_open(const char *file, const char *mode) {
    bool reads = mode[0] == 'r', appends = mode[0] == 'a';
    DWORD how = reads               ? OPEN_EXISTING
                : appends           ? OPEN_ALWAYS
                : strchr(mode, 'x') ? CREATE_NEW
                                    : CREATE_ALWAYS;
    /* Only for a handle that cannot overwrite does Windows find the end and write in one step. */
    DWORD access = reads ? GENERIC_READ : appends ? FILE_GENERIC_WRITE & ~FILE_WRITE_DATA : GENERIC_WRITE;
    wide name = system_path(file);
    HANDLE handle;
    int32_t attempt = 0;
    do
        handle = CreateFileW(name.text, access, SHARE_ALL, NULL, how, FILE_ATTRIBUTE_NORMAL, NULL);
    while (handle == INVALID_HANDLE_VALUE && reads && worth_another_attempt(attempt++));
    if (handle == INVALID_HANDLE_VALUE)
        return NULL;
    int descriptor =
        _open_osfhandle((intptr_t)handle, (reads ? _O_RDONLY : _O_WRONLY) | (appends ? _O_APPEND : 0));
    FILE *stream = descriptor < 0 ? NULL : _fdopen(descriptor, reads ? "rb" : appends ? "ab" : "wb");
    if (stream)
        return stream;
    if (descriptor < 0)
        CloseHandle(handle);
    else
        _close(descriptor);
    SetLastError(ERROR_TOO_MANY_OPEN_FILES);
    return NULL;
}

bool os_seek(FILE *stream, int64_t offset) {
    return _fseeki64(stream, offset, SEEK_SET) == 0;
}

bool os_sync(FILE *stream) {
    return fflush(stream) == 0 && _commit(_fileno(stream)) == 0;
}

bool os_rename(const char *from, const char *to) {
    wide old_name = system_path(from), new_name = system_path(to);
    for (int32_t attempt = 0; !MoveFileExW(old_name.text, new_name.text, MOVEFILE_REPLACE_EXISTING);
         attempt++)
        if (!worth_another_attempt(attempt))
            return false;
    return true;
}

bool os_remove(const char *file) {
    wide name = system_path(file);
    DWORD attributes = GetFileAttributesW(name.text);
    if (attributes == INVALID_FILE_ATTRIBUTES)
        return false;
    return attributes & FILE_ATTRIBUTE_DIRECTORY ? RemoveDirectoryW(name.text) : DeleteFileW(name.text);
}

void os_touch(const char *file) {
    HANDLE handle = open_attributes(file, FILE_WRITE_ATTRIBUTES);
    if (handle == INVALID_HANDLE_VALUE)
        return;
    FILETIME now;
    GetSystemTimeAsFileTime(&now);
    SetFileTime(handle, NULL, &now, &now);
    CloseHandle(handle);
}

/* Full access for this user, the system and administrators. The user is named outright, because what an
 * elevated process makes is owned by the administrators. The caller frees the result with LocalFree. */
static PSECURITY_DESCRIPTOR descriptor_for(os_access access) {
    union {
        TOKEN_USER token;
        char room[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
    } user;
    HANDLE token;
    DWORD size;
    char *name = NULL;
    PSECURITY_DESCRIPTOR descriptor = NULL;
    if (access == OS_USUAL || !OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token))
        return NULL;
    if (GetTokenInformation(token, TokenUser, &user, sizeof user, &size) &&
        ConvertSidToStringSidA(user.token.User.Sid, &name)) {
        text rules = TEXT_OF(512);
        text_add(&rules, "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;FA;;;%s)", name);
        if (access == OS_PUBLISHED) /* everyone may read and list */
            text_add(&rules, "(A;OICI;0x1200a9;;;WD)");
        ConvertStringSecurityDescriptorToSecurityDescriptorA(rules.start, SDDL_REVISION_1, &descriptor, NULL);
        LocalFree(name);
    }
    CloseHandle(token);
    return descriptor;
}

static bool is_folder(const char *folder) {
    os_file_info info;
    return os_file_info_of(folder, &info) && info.is_folder;
}

bool os_make_folder(const char *folder, os_access access) {
    if (is_folder(folder))
        return true;
    SECURITY_ATTRIBUTES security = {sizeof security, descriptor_for(access), FALSE};
    bool made = CreateDirectoryW(system_path(folder).text, &security);
    DWORD cause = GetLastError();
    LocalFree(security.lpSecurityDescriptor);
    made = made || is_folder(folder);
    SetLastError(cause);
    return made;
}

bool os_list(const char *folder, void (*visit)(void *user, const char *name), void *user) {
    WIN32_FIND_DATAW entry;
    HANDLE listing = FindFirstFileExW(system_path(path_join(folder, "*").text).text, FindExInfoBasic, &entry,
                                      FindExSearchNameMatch, NULL, FIND_FIRST_EX_LARGE_FETCH);
    if (listing == INVALID_HANDLE_VALUE) /* an empty drive has not even a "." */
        return GetLastError() == ERROR_FILE_NOT_FOUND && is_folder(folder);
    do
        if (wcscmp(entry.cFileName, L".") != 0 && wcscmp(entry.cFileName, L"..") != 0)
            visit(user, narrowed(entry.cFileName).text);
    while (FindNextFileW(listing, &entry));
    FindClose(listing);
    return true;
}

static bool is_separator(char character) {
    return character == '\\' || character == '/';
}

/* "\x" and "C:x" are not: they depend on the current drive and its current folder. */
bool os_is_absolute(const char *file) {
    if (is_separator(file[0]))
        return is_separator(file[1]);
    return file[0] && file[1] == ':' && is_separator(file[2]);
}

path os_absolute(const char *file) {
    wide full;
    return file[0] ? answer(&full, GetFullPathNameW(widened(file).text, PATH_BYTES, full.text, NULL))
                   : path_of("");
}

path os_real_path(const char *file) {
    wide final;
    HANDLE handle = open_attributes(file, 0);
    if (handle == INVALID_HANDLE_VALUE)
        return path_of("");
    path real = answer(&final, GetFinalPathNameByHandleW(handle, final.text, PATH_BYTES, 0));
    CloseHandle(handle);
    return real.text[0] ? without_long_prefix(real) : os_absolute(file); /* some RAM disks cannot say */
}

path os_narrow_path(const char *file) {
    wide name = widened(file), brief;
    path narrow;
    const DWORD length =
        wcslen(name.text) == strlen(file) ? 0 : GetShortPathNameW(name.text, brief.text, PATH_BYTES);
    return length > 0 && length < PATH_BYTES &&
                   WideCharToMultiByte(CP_ACP, 0, brief.text, -1, narrow.text, PATH_BYTES, NULL, NULL)
               ? narrow
               : path_of(file);
}

static path home_folder(const char *variable, const char *usual) {
    path folder = os_environment(variable);
    if (!os_is_absolute(folder.text))
        folder = path_join(os_environment("USERPROFILE").text, usual);
    return os_is_absolute(folder.text) ? folder : path_of("");
}

path os_cache_home(void) {
    return home_folder("LOCALAPPDATA", "AppData\\Local");
}

path os_config_home(void) {
    return home_folder("APPDATA", "AppData\\Roaming");
}

/* ---- The process ---- */

/* Each C runtime keeps a copy of the environment, which misses what the host sets later. */
path os_environment(const char *name) {
    wide value;
    return answer(&value, GetEnvironmentVariableW(widened(name).text, value.text, PATH_BYTES));
}

void os_environment_folders(const char *name, void (*visit)(void *user, const char *folder), void *user) {
    DWORD room = GetEnvironmentVariableW(widened(name).text, NULL, 0);
    WCHAR *value = calloc((size_t)room + 1, sizeof *value);
    if (!value)
        return;
    GetEnvironmentVariableW(widened(name).text, value, room);
    for (const WCHAR *at = value; *at; at += *at == L';') {
        wide folder;
        DWORD length = 0;
        for (bool quoted = false; *at && (quoted || *at != L';'); at++) {
            if (*at == L'"')
                quoted = !quoted;
            else if (length < PATH_BYTES)
                folder.text[length++] = *at;
        }
        folder.text[length] = 0;
        path entry = answer(&folder, length);
        if (entry.text[0])
            visit(user, entry.text);
    }
    free(value);
}

static UINT console_code_page;

static void restore_console(void) {
    fflush(NULL);
    SetConsoleOutputCP(console_code_page);
}

static void take_wide_arguments(int *count, char ***arguments) {
    /* shell32 is slow to start, so it is loaded here rather than linked into every library. */
    typedef WCHAR **(WINAPI * split_function)(const WCHAR *, int *);
    void *shell = os_library_open_system("shell32.dll");
    split_function split = shell ? (split_function)os_library_function(shell, "CommandLineToArgvW") : NULL;
    int total = 0;
    WCHAR **parts = split ? split(GetCommandLineW(), &total) : NULL;
    size_t list_bytes = ((size_t)total + 1) * sizeof(char *),
           room = 3 * wcslen(GetCommandLineW()) + list_bytes;
    char **list = parts ? calloc(1, list_bytes + room) : NULL;
    if (list) {
        size_t used = 0;
        for (int i = 0; i < total; i++) {
            list[i] = (char *)list + list_bytes + used;
            used += (size_t)WideCharToMultiByte(CP_UTF8, 0, parts[i], -1, list[i], (int)(room - used), NULL,
                                                NULL);
        }
        *count = total;
        *arguments = list;
    }
    LocalFree((void *)parts);
}

void os_start_program(int *count, char ***arguments) {
    take_wide_arguments(count, arguments);
    _setmode(_fileno(stdout), _O_BINARY);
    _setmode(_fileno(stderr), _O_BINARY);
    console_code_page = GetConsoleOutputCP();
    if (console_code_page && SetConsoleOutputCP(CP_UTF8))
        atexit(restore_console);
}

/* GetVersionEx tells a program without a manifest that it runs on Windows 8. */
path os_system_name(void) {
    typedef LONG(WINAPI * version_function)(OSVERSIONINFOW *);
    HMODULE system = GetModuleHandleW(L"ntdll.dll");
    version_function get_version = (version_function)os_library_function(system, "RtlGetVersion");
    OSVERSIONINFOW version = {.dwOSVersionInfoSize = sizeof version};
    path name;
    if (get_version)
        get_version(&version);
    snprintf(name.text, sizeof name.text, "Windows %u.%u.%u%s", (unsigned)version.dwMajorVersion,
             (unsigned)version.dwMinorVersion, (unsigned)version.dwBuildNumber,
             os_library_function(system, "wine_get_version") ? " (Wine)" : "");
    return name;
}

int64_t os_process_id(void) {
    return GetCurrentProcessId();
}

uint64_t os_random(void) {
    unsigned int high = 0, low = 0;
    rand_s(&high);
    rand_s(&low);
    return ((uint64_t)high << 32 | low) ^ (uint64_t)(os_seconds() * 1e9) ^ (uint64_t)os_process_id() << 40;
}

double os_seconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

double os_calendar_seconds(void) {
    FILETIME now;
    GetSystemTimeAsFileTime(&now);
    return seconds_of(now);
}

bool os_redirect_output(FILE *stream) {
    return fflush(stdout) == 0 && _dup2(_fileno(stream), _fileno(stdout)) == 0;
}

/* _isatty also takes NUL for a terminal. */
bool os_is_terminal(FILE *stream) {
    DWORD mode;
    return _fileno(stream) >= 0 && GetConsoleMode((HANDLE)_get_osfhandle(_fileno(stream)), &mode);
}

int32_t os_processors(void) {
    DWORD_PTR allowed = 0, all;
    int32_t count = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    for (; allowed; allowed &= allowed - 1)
        count++;
    return count ? count : 1;
}

/* ---- Threads ---- */

void os_lock(os_mutex *mutex) {
    AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void os_unlock(os_mutex *mutex) {
    ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

typedef struct job {
    void (*work)(void *user, int32_t index);
    void *user;
    int32_t index;
} job;

/* Each thread starts the next, which spares an array of handles. Their stacks are as large as on Linux,
 * for the sake of NVRTC. */
static unsigned __stdcall run_from(void *argument) {
    job *mine = argument, next = {mine->work, mine->user, mine->index - 1};
    HANDLE thread = next.index < 0 ? NULL
                                   : (HANDLE)_beginthreadex(NULL, 8U << 20, run_from, &next,
                                                            STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    mine->work(mine->user, mine->index);
    for (; !thread && next.index >= 0; next.index--)
        next.work(next.user, next.index);
    if (thread) {
        WaitForSingleObject(thread, INFINITE);
        CloseHandle(thread);
    }
    return 0;
}

void os_run_threads(int32_t count, void (*work)(void *user, int32_t index), void *user) {
    if (count > 0)
        run_from(&(job){work, user, count - 1});
}
