/* Turns the text of a case (docs/cases.md) into calls, runs them, and checks the results.
 *
 * A sample is the parsed text. An instance is a sample with memory on a device. Each belongs to one thread
 * at a time. A function that fails adds its reason to `why`, and what it was given can still be closed. */
#ifndef KILN_CASES_CASES_H
#define KILN_CASES_CASES_H

#include "arena.h"
#include "os.h"
#include "tensor_spec.h"

/* An open runtime. */
typedef struct engine {
    const kiln_api *api;
    kiln_runtime *runtime;
} engine;

#define CPU_DEVICE ((kiln_device){KILN_CPU, 0})

/* Passes on the status of a kiln_api function, and adds its error to `why`. */
kiln_status relay(engine kiln, kiln_status status, text *why);

/* ---- sample.c ---- */

typedef struct operand {
    tensor_spec spec;
    extent extent;
    int32_t param; /* the first that passes it */
    uint32_t item;
    bool is_written, is_on_host;
    char *image; /* the allocation before the call, drawn when first needed */
} operand;

typedef struct sample {
    engine kiln;
    kiln_op *op;
    const kiln_schema *schema;
    int32_t param_count;
    struct argument {
        kiln_value value; /* for tensors, the kind and count alone */
        int32_t first;    /* where its tensors start among the operands */
        bool is_wanted;   /* an output that `describe` will shape */
    } arguments[KILN_MAX_PARAMS];
    operand **operands;
    int32_t operand_count;
    arena memory;       /* of the operands, and of copies of the text */
    const char *folder; /* where relative file names start; NULL is the working directory */
} sample;

/* With `arguments` NULL, `op` holds both: "OP ARGUMENTS". */
kiln_status sample_parse(sample *call, engine kiln, const char *op, const char *arguments, text *why);
kiln_status sample_of_case(sample *call, engine kiln, const kiln_case *subject, text *why);
void sample_close(sample *call);

/* sample_parse in steps, for arguments that come one at a time. */
kiln_status sample_begin(sample *call, engine kiln, const char *op, text *why);
kiln_status sample_find(const sample *call, word name, int32_t *param, text *why);
kiln_status sample_set(sample *call, int32_t param, word value, text *why);
/* Takes "NAME=VALUE NAME=VALUE". */
kiln_status sample_set_each(sample *call, const char *arguments, text *why);
/* Gives a parameter a tensor, or a list its next one. The sample frees `image`, even if this fails. */
kiln_status sample_adopt(sample *call, int32_t param, const kiln_layout *layout, char *image, text *why);
kiln_status sample_finish(sample *call, text *why);

/* Adds "out", or "params[3]" for an item of a list. */
void text_add_operand(text *to, const sample *call, const operand *tensor);
/* The bytes of each tensor once, or twice if it is read and written. */
double sample_traffic(const sample *call);

/* ---- load.c ---- */

/* Whether a value is "FILE.npy" or "DTYPE:FILE.npy". With `any_suffix`, so is what can be nothing else. */
bool names_file(const kiln_param *param, const char *value, bool any_suffix);
/* sample_adopt for such a value. */
kiln_status sample_load(sample *call, int32_t param, const char *value, text *why);

/* ---- instance.c ---- */

typedef enum purpose {
    FOR_RESULTS,
    FOR_TIMING,   /* large tensors repeat a short block, copied on the device, and gaps hold values too */
    FOR_PREPARING /* no device memory: addresses are made up, with the alignment that real ones would have */
} purpose;

typedef struct instance {
    sample *sample;
    kiln_device device;
    purpose purpose;
    kiln_value args[KILN_MAX_PARAMS]; /* sample->param_count of them */
    kiln_tensor *tensors;             /* one for each operand; `data` is its allocation */
    int32_t tensor_count;
    /* FOR_TIMING, the one allocation that holds all the tensors on a GPU. */
    char *arena;
    int64_t arena_bytes;
} instance;

kiln_status instance_open(instance *placed, sample *call, kiln_device device, purpose use, text *why);
/* Opens a second instance with the values that `original`, which is FOR_TIMING, has on its GPU. */
kiln_status instance_clone(instance *placed, const instance *original, text *why);
/* `frame` may be NULL. Its device, and KILN_PREPARE, come from the instance. */
kiln_status instance_call(const instance *placed, const kiln_frame *frame, text *why);
/* Waits for the stream, and moves every tensor to host memory. */
kiln_status instance_fetch(instance *placed, void *stream, text *why);
void instance_close(instance *placed);

/* Opens, calls and fetches. */
kiln_status sample_run(sample *call, kiln_device device, const kiln_frame *frame, instance *result,
                       text *why);
/* Compiles what the call needs: for frame->architecture if that is set, and otherwise for `device`. */
kiln_status sample_prepare(sample *call, kiln_device device, const kiln_frame *frame, text *why);

/* ---- compare.c. These take fetched instances of one sample, and give KILN_FAILED for a difference. ---- */

/* Inputs and gaps are unchanged, and every element of a floating output was written. */
kiln_status check_footprint(const instance *result, text *why);
kiln_status check_same_bits(const instance *first, const instance *second, text *why);
/* `error` receives the largest error, as a share of what is allowed. */
kiln_status check_close(const instance *result, const instance *reference, double tolerance, double *error,
                        text *why);

/* ---- answers.c ---- */

/* What a call should write, gathered for check_close. Empty when zeroed. */
typedef struct answers {
    instance tensors;
    bool is_known[KILN_MAX_PARAMS];
} answers;

/* Each of these adds to `found`. The last two give the parameters that their tensors are named for. */
kiln_status answers_from_cpu(answers *found, sample *call, text *why);
kiln_status answers_from_expected(answers *found, sample *call, const kiln_case *subject, text *why);
kiln_status answers_from_reference(answers *found, sample *call, const kiln_case *subject, kiln_device device,
                                   text *why);
/* check_close for the tensors that have an answer. `unchecked` receives one that has none, or NULL. */
kiln_status check_answers(const instance *result, answers *known, double tolerance, double *error,
                          const operand **unchecked, text *why);

/* ---- check.c ---- */

typedef struct verdict {
    enum { CASE_PASSED, CASE_FAILED, CASE_SKIPPED, CASE_UNCHECKED } result;
    bool is_compared;
    double error; /* as check_close gives it */
    char why[4096];
} verdict;

bool has_provider(engine kiln, const char *op, int32_t device_type);
/* Applies every check of docs/cases.md. Threads that share `turn` compile at once but use the GPU one at a
 * time, so a fault that breaks the context shows first in the case that caused it. */
verdict check_case(engine kiln, const kiln_case *subject, kiln_device device, os_mutex *turn);

/* ---- jobs.c ---- */

/* Runs job(user, 0) to job(user, count - 1), starting them in order, on at most `threads` threads. */
void run_jobs(int32_t count, int32_t threads, void (*job)(void *user, int32_t index), void *user);

#endif
