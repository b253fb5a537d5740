/* What the core's tests share: an op that runs a function of the test as its provider, a small kernel, and
 * reports as text. */
#ifndef KILN_TESTS_PROBE_H
#define KILN_TESTS_PROBE_H

#include "harness.h"

#define SETTINGS(...) ((const kiln_setting[]){__VA_ARGS__, {0}})
#define FRAME(...) (&(kiln_frame){.size = sizeof(kiln_frame), __VA_ARGS__})
#define PREPARING(number) FRAME(.flags = KILN_PREPARE, .architecture = (number))
#define FIRST_GPU ((kiln_device){KILN_CUDA, 0})

/* A provider that succeeds. */
kiln_status do_nothing(const kiln_call *call);
/* A runtime that closes when the test ends. */
engine opened(const kiln_options *options);
kiln_op *op_named(engine kiln, const char *name);
/* Text that lasts to the end of the test. */
PRINTF_FORMAT(1) const char *formatted(const char *format, ...);
int32_t occurrences(const char *string, const char *fragment);
#define CHECK_LACKS(string, fragment) CHECK(occurrences(string, fragment) == 0)

/* ---- Rows, a line each: "name=conv1d loaded=1 problem=-" ---- */

text *new_rows(void);
void record_row(void *rows, const kiln_field *fields, int32_t count);
const char *report_of(engine kiln, const char *topic);
/* The value in effect, or NULL. */
const char *setting_of(engine kiln, const char *section, const char *key);

/* ---- Scripts ---- */

typedef kiln_status (*script)(const kiln_call *call, void *user);

/* The op probe.run, with a CPU and a CUDA provider. */
extern const kiln_plugin probe_plugin;
/* A fresh runtime with that op, and with the driver and NVRTC of the shared one. */
engine probe_engine(const kiln_setting *settings);
/* Runs `steps` as the provider. Any thread may call it. A script must not end the test. */
kiln_status run_script(engine kiln, const kiln_frame *frame, script steps, void *user);

/* ---- Kernels ---- */

/* fill(int *out) sets out[thread] to K_VALUE + thread. */
extern const kiln_kernel fill_kernel;
enum { FILL_COUNT = 32 };

typedef struct fill_job {
    int32_t value;
    void *out;
} fill_job;

/* A script that takes a `fill_job`. */
kiln_status launch_fill(const kiln_call *call, void *user);
/* Prepares the fill kernel for sm_80, and gives the trace. */
const char *prepare_fill(engine kiln, int32_t value);
/* After the stream's work, `job->out` holds what the kernel should write. */
void check_filled(engine kiln, void *stream, const fill_job *job);
/* Where there is no NVRTC, this skips the test and gives false. */
bool can_compile(void);

/* Memory on test_device until the test ends. */
void *device_memory(engine kiln, uint64_t size);
/* A copy of such memory, after the stream's work. */
void *fetched(engine kiln, void *stream, const void *memory, uint64_t size);

#endif
