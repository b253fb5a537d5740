/* The copies of NVIDIA's libraries on this machine: where they are, and what they can do. */
#ifndef KILN_CORE_CANDIDATES_H
#define KILN_CORE_CANDIDATES_H

#include "libraries.h"

/* Each comes after the one that it has to match. */
typedef enum library_id { NVRTC, NVJITLINK, CUBLASLT, CUBLAS, LIBRARY_COUNT } library_id;

typedef struct library_kind {
    const char *name, *title, *key;
    const char *prefix;  /* of its file's name, up to the version */
    const char *package; /* NVIDIA's wheel */
    int32_t oldest;      /* the first release that Kiln can use */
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

/* ---- candidates_search.c ---- */

/* Appends the library's candidates to the runtime's list, those nearest to the program first. It loads
 * nothing. */
kiln_status candidates_search(kiln_runtime *runtime, library_id library);
/* NVRTC's builtins, or the cuBLASLt of a cuBLAS: the file beside it that it opens by bare name. */
path candidate_dependency_name(const library_candidate *candidate);

/* ---- candidates_open.c ---- */

/* Loads the file and asks for its version. A failure sets `fault`. */
void candidate_open(kiln_runtime *runtime, library_candidate *candidate);
/* Loads what an open candidate needs for real work, and sets `in_use`. A failure sets `fault`. */
void candidate_adopt(kiln_runtime *runtime, library_candidate *candidate);
/* Unloads one that is not in use, so that the loader never takes it for another of its name. */
void candidate_close(library_candidate *candidate);

/* ---- candidates_fit.c ---- */

/* Zero stands for no GPU, or no driver. */
typedef struct machine {
    int32_t architecture, driver_version;
} machine;

/* Later is better. */
typedef enum fitness { UNFIT, FITS_THROUGH_PTX, FITS_AS_RELATIVE, FITS } fitness;

/* Adds the reason for anything less than FITS to `why`. */
fitness candidate_fitness(const library_candidate *candidate, machine on, target *best, text *why);
/* Adds the command, or else the step, that gets a copy that fits. `partner` is the version that it has to
 * match, or 0. */
void add_library_remedy(text *to, library_id library, machine on, int32_t partner, bool is_damaged);

#endif
