/* The copies of NVIDIA's libraries on this machine: where they are, and what they can do. */
#ifndef KILN_CORE_CANDIDATE_H
#define KILN_CORE_CANDIDATE_H

#include "cuda/discovery/libraries.h"

/* Each comes after the one that it has to match. */
typedef enum library_id {
    NVRTC,
    NVJITLINK,
    CUBLASLT,
    CUBLAS,
    RUNTIME_HEADERS,
    CCCL_HEADERS,
    CRT_HEADERS,
    LIBRARY_COUNT
} library_id;

/* Headers are found, ranked and reported as libraries are. Such a candidate's file is a folder to include
 * from. */
static inline bool is_headers(library_id library) {
    return library >= RUNTIME_HEADERS;
}

typedef struct library_kind {
    const char *name, *title, *key;
    const char *prefix;  /* of its file's name, up to the version; for headers, one that marks the folder */
    const char *package; /* NVIDIA's wheel */
    int32_t oldest;      /* the first release that Kiln can use */
    const char *package_12; /* the wheel for CUDA 12, less its -cu12 */
} library_kind;

extern const library_kind library_kinds[LIBRARY_COUNT];

enum { MAX_ARCHITECTURES = 64 };

typedef struct library_candidate {
    struct library_candidate *next;
    library_id library;
    const char *file, *real_file;
    const char *source; /* what led to it, such as "CUDA_PATH" */
    bool is_bound;      /* named by a setting */
    /* From file names until it has been opened, and -1 where they do not say. */
    int32_t major, minor;
    const char *fault; /* why it cannot be loaded */
    void *handle;
    bool in_use;
    compiler nvrtc;
    int architecture_count, architectures[MAX_ARCHITECTURES]; /* NVRTC's own list, once opened */
} library_candidate;

/* As the driver counts. An unknown minor counts as the newest, so that the file gets a closer look. */
static inline int32_t candidate_version(const library_candidate *candidate) {
    return candidate->major * 1000 + (candidate->minor < 0 ? 99 : candidate->minor) * 10;
}

#endif
