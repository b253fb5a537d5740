/* A call of grid.for or grid.reduce, with its arguments matched to the captures. */
#ifndef KILN_GRID_LOOP_H
#define KILN_GRID_LOOP_H

#include "layout.h"
#include "program.h"

typedef struct bound_capture {
    const kiln_tensor *tensor;
    array_argument array;    /* its `parts` are on the call's device */
    const array_part *parts; /* the same on the host; NULL if all boxes share `array.part` */
    kiln_box hull;           /* of the cells that it holds */
    double real;
    int64_t integer;
} bound_capture;

typedef struct bound_loop {
    loop_args args;
    const program *code;
    kiln_host_loop function;
    void *user;
    kiln_dtype real;
    kiln_box within;
    field_layout over;        /* its head is NULL unless there are several boxes */
    const layout_head *dealt; /* that head for any number of boxes, if they are dealt to ranks */
    int32_t ghosts;
    const kiln_tensor *results;
    bound_capture captures[MAX_CAPTURES];
} bound_loop;

kiln_status bind_loop(const kiln_call *call, bound_loop *loop);

static inline int64_t box_count(const bound_loop *loop) {
    return loop->over.head ? loop->over.head->box_count : 1;
}

/* Whether the loop's reductions go through reduce_over_ranks. */
static inline bool reduces_over_ranks(const kiln_call *call, const bound_loop *loop) {
    return loop->dealt && loop->code->reduction_count && !is_preparing(call);
}

/* Sets each reduction's total to what it is with no cells. */
void start_totals(const bound_loop *loop, double *totals);
/* Combines value n * stride of `values` with the total of reduction n. */
void add_to_totals(const bound_loop *loop, double *totals, const double *values, int64_t stride);
/* Writes the results, from the totals of each of this rank's boxes. All ranks combine those in the order of
 * the mesh, so no bit depends on how the boxes are dealt. */
kiln_status reduce_over_ranks(const kiln_call *call, const bound_loop *loop, const double *box_totals);

/* The cells to visit in one box. */
static inline kiln_box cells_in(const bound_loop *loop, int64_t number) {
    const field_layout *over = &loop->over;
    if (!over->head)
        return loop->within;
    return kiln_box_intersect(
        kiln_box_grow(valid_box(over, number), (int32_t)over->head->mesh.dimensions, loop->ghosts),
        loop->within);
}

#endif
