/* Faults that need a process of their own, on Linux. tools/faults.mk builds and runs them. The driver and
 * NVIDIA's libraries are the fakes of tests/fixtures, so no kernel runs: values are checked on the CPU. */
#ifndef KILN_TESTS_FAULTS_H
#define KILN_TESTS_FAULTS_H

#include "../fixtures/fake_driver.h"
#include "cases.h"
#include "files.h"

#include <kiln/plugin.h>
#include <stdlib.h>

#define FAKE_GPU ((kiln_device){KILN_CUDA, 0})

/* Ends the process unless `condition` holds. `detail` is a string to show. */
#define ENSURE(condition, detail) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition, detail))
#define ENSURE_OK(status) ENSURE((status) == KILN_OK, api->error())
_Noreturn void give_up(const char *file, int line, const char *condition, const char *detail);

extern const kiln_api *api;
extern fake_state *driver;
/* The build under test, and an empty folder. */
extern path built, scratch;
/* For the runtimes that open from now on. It may be "none". */
extern path nvrtc_file;

/* Sets `api`, and gives the library. */
void *load_core(void);

typedef struct host {
    engine kiln;
    os_mutex lock;
    int32_t warnings, compilations;
    char warning[4096]; /* the first */
} host;

/* Opens a runtime on the fakes, with tests/faults/kiln.ini. `cache` is a folder, which may be relative to
 * `scratch`; "" for the default one, or NULL for none. */
kiln_status host_open(host *opened, const char *cache);
void host_close(host *opened);

/* Every host has it. Its op, "together.run x=f32[1]", compiles three kernels at once and launches them. */
extern const kiln_plugin together_plugin;

enum { VARIANTS = 6 };
/* Launches one of that many kernels on the fake GPU. */
kiln_status launch_variant(engine kiln, int32_t variant, text *why);
void launch_all_variants(engine kiln);
/* Runs "OP ARGUMENTS" and drops the result. */
kiln_status run_text(engine kiln, kiln_device device, const char *call, text *why);
/* A convolution on the CPU. A wrong answer ends the process. */
kiln_status convolve(engine kiln, text *why);
void ignore_row(void *user, const kiln_field *fields, int32_t count);

/* Work that a scenario repeats, with a fault at each step in turn. */
typedef kiln_status (*task)(host *user, const void *detail, text *why);
/* Makes fields on a kiln_device, fills and copies them, and writes and reads a plotfile. */
kiln_status simulate(host *user, const void *device, text *why);
kiln_status add_source_and_call(host *user, const void *unused, text *why);
kiln_status call_instance(host *user, const void *placed, text *why);

int32_t count_files(const char *folder, const char *suffix);
/* Launches all the variants in a new runtime, which must not warn, and tells how many were compiled. */
int32_t compilations_with(const char *cache);

/* fork, and the status that waitpid gives. */
int start_child(void);
int outcome_of(int child);

/* The scenarios. */
void crowd_of_processes(void);
void full_disk(void);
void shipped_cache(void);
void fork_after_cuda(void);
void reloads(void);
void crowd_of_threads(void);
void failing_allocations(void);
void failing_allocations_in_libraries(void);
void failing_allocations_in_ops(void);
void failing_driver_in_ops(void);
void prepared_ops(void);

/* The allocation with this number, counted from 1 and from now, fails; 0 for none. */
void fail_allocation(int64_t number);
bool has_allocation_failed(void);

#endif
