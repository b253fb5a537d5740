/* A tensor as a case's text describes it, and the memory that it starts with. */
#ifndef KILN_CASES_TENSOR_SPEC_H
#define KILN_CASES_TENSOR_SPEC_H

#include "text.h"

typedef enum filling { FILL_USUAL, FILL_POISON, FILL_NORMAL, FILL_UNIFORM, FILL_VALUES, FILL_RAMP } filling;

typedef struct tensor_spec {
    kiln_layout layout;
    int64_t offset; /* elements before the lowest one */
    filling filling;
    double first, second; /* the two numbers of normal, uniform and ramp */
    const char *values;   /* into the case's text, after "values(" */
    int64_t value_count;
    uint64_t seed;
} tensor_spec;

/* The allocation that a tensor needs. */
typedef struct extent {
    int64_t elements;
    int64_t bytes, origin; /* element (0, 0, ...) lies `origin` bytes in */
    bool is_dense;         /* the elements cover the allocation once each */
} extent;

/* Every byte of a gap, and of an output before the call: a NaN that no arithmetic makes. */
enum { POISON = 0xff };

/* Adds to `why`, and gives `status`. */
PRINTF_FORMAT(3) kiln_status explain(text *why, kiln_status status, const char *format, ...);

/* ---- parse.c. Each function that takes a cursor moves it past what it reads. ---- */

bool looks_like_tensor(const char *value);
bool take(const char **cursor, const char *literal);
bool take_integer(const char **cursor, int64_t *integer);
bool take_real(const char **cursor, double *real);
/* true or false in any letter case, or 1 or 0. */
bool take_truth(const char **cursor, int64_t *truth);
/* "(1,2)" or "[1,2]", as `brackets` says, with at most `room` numbers. */
bool take_integers(const char **cursor, const char *brackets, int64_t *integers, int32_t room,
                   int32_t *count);
kiln_status take_tensor_spec(const char **cursor, tensor_spec *found, text *why);

/* ---- layout.c ---- */

/* Strides without gaps. `order` lists the axes, outermost first; NULL means row-major. */
void lay_out(kiln_layout *layout, const int64_t *order);
kiln_status extent_of(const tensor_spec *tensor, extent *found, text *why);
bool is_complex(kiln_dtype dtype);
/* Complex dtypes are floating too. */
bool is_floating(kiln_dtype dtype);
/* Of a floating dtype, with the meanings of FLT_MANT_DIG and FLT_MIN_EXP. */
typedef struct float_format {
    kiln_dtype dtype;
    int32_t digits, min_exponent;
} float_format;
float_format float_format_of(kiln_dtype dtype);
/* 0 for a real dtype. */
double imaginary_part(const kiln_tensor *tensor, int64_t offset);
/* False if the dtype cannot hold the value. */
bool set_element(const kiln_tensor *tensor, int64_t offset, double real, double imaginary);
/* Whether kiln_set may store `value`. */
bool dtype_holds(kiln_dtype dtype, double value);

/* Visits the elements in the order of memory: for (walk w = walk_over(layout); w.left; walk_on(&w)). */
typedef struct walk {
    int64_t left;
    int64_t index, offset; /* in row-major order, and in elements from the origin */
    int32_t ndim;
    struct walk_axis {
        int64_t length, at, stride, index_stride;
    } axes[KILN_MAX_DIMS];
} walk;

walk walk_over(const kiln_layout *layout);

static inline void walk_on(walk *w) {
    w->left--;
    for (struct walk_axis *axis = w->axes; axis < w->axes + w->ndim; axis++) {
        const int64_t step = ++axis->at < axis->length ? 1 : 1 - axis->length;
        w->offset += step * axis->stride;
        w->index += step * axis->index_stride;
        if (axis->at < axis->length)
            return;
        axis->at = 0;
    }
}

/* ---- draw.c ---- */

/* Fills a whole allocation. */
kiln_status draw(const tensor_spec *tensor, const extent *span, char *memory, text *why);
/* Whether a block of draw_block, repeated, can stand for the tensor's values. */
bool can_tile(const tensor_spec *tensor);
kiln_status draw_block(const tensor_spec *tensor, int64_t elements, char *memory, text *why);

#endif
