/* Finds and loads NVIDIA's libraries. They stay loaded for the life of the process. */
#ifndef KILN_CORE_LIBRARIES_H
#define KILN_CORE_LIBRARIES_H

#include "cuda/nvrtc_api.h"
#include "os.h"

/* What to compile for: machine code for sm_NN, or PTX for compute_NN. */
typedef struct target {
    int32_t architecture;
    bool is_ptx;
    char suffix[2]; /* "a" for the features of that GPU alone, "f" for its family's, or empty */
} target;

typedef struct compiler {
    nvrtc_api api;
    void *library;
    int32_t version;      /* as the driver counts: 12080 is 12.8 */
    uint32_t identity;    /* differs between builds of NVRTC, even of one version */
    const char *location; /* for messages */
} compiler;

enum { MAX_HEADER_FOLDERS = 3 };

/* NVIDIA's headers for one NVRTC. */
typedef struct header_set {
    const char *options[MAX_HEADER_FOLDERS]; /* "-IFOLDER" */
    int32_t option_count;
    uint32_t identity;  /* differs between their releases */
    const char *advice; /* a line for each package that is missing, with its remedy */
} header_set;

/* Zeroed with the runtime. */
typedef struct library_set {
    os_mutex lock;
    struct library_candidate *candidates;
    struct library_choice *choices;
    uint32_t searched; /* a bit for each library */
} library_set;

/* The fittest NVRTC for a GPU of this architecture, and the best target that it has for one.
 * `driver_version` is 0 where no driver has to load the result. The answer is remembered, and lasts as long
 * as the runtime. KILN_MISSING says what to install. */
kiln_status libraries_compiler(kiln_runtime *runtime, int32_t architecture, int32_t driver_version,
                               const compiler **found, target *best);
/* The headers that go with that NVRTC, as far as there are any. They last as long as the runtime. */
kiln_status libraries_headers(kiln_runtime *runtime, int32_t architecture, int32_t driver_version,
                              const header_set **found);
/* A function of "cublas", "cublasLt" or "nvJitLink". The architecture is 0 where there is no GPU. */
kiln_status libraries_function(kiln_runtime *runtime, int32_t architecture, int32_t driver_version,
                               const char *library, const char *name, os_function *function);
/* A row for each candidate, as it would fare on such a GPU and driver. */
kiln_status libraries_report(kiln_runtime *runtime, int32_t architecture, int32_t driver_version,
                             kiln_row_fn row, void *user);

#endif
