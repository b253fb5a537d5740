/* The scratch memory of one CUDA call, and the copies that give its kernels rows of whole aligned vectors.
 *
 * A call first says what it needs, with `reserve`, `stage_input` and `stage_output`. `open_workspace` then
 * fills in the pointers, which must not have moved, and copies the inputs. `close_workspace` copies the
 * outputs. */
#ifndef KILN_SSD_WORKSPACE_H
#define KILN_SSD_WORKSPACE_H

#include "ssd.h"

#include "common/copy.h"

enum { MAX_PIECES = 32 };

typedef struct workspace_piece {
    void *pointer; /* the address of a pointer of any type */
    int64_t offset;
    const kiln_tensor *original; /* if the piece is a copy, whose view `pointer` then starts */
    int64_t columns;
    bool is_output;
} workspace_piece;

typedef struct workspace {
    const kiln_call *call;
    int64_t vector; /* rows are padded to a multiple of this many elements */
    int64_t bytes;
    int32_t count;
    workspace_piece pieces[MAX_PIECES];
} workspace;

void reserve(workspace *space, void *pointer, int64_t bytes);
/* Dense rows of `dtype` for a tensor of this shape. */
void reserve_rows(workspace *space, view *rows, const int64_t *shape, kiln_dtype dtype);
/* These give the tensor itself if its rows will do. It has four axes, or is NULL. */
void stage_input(workspace *space, view *rows, const kiln_tensor *tensor, kiln_dtype dtype);
void stage_output(workspace *space, view *rows, const kiln_tensor *tensor, kiln_dtype dtype);

kiln_status open_workspace(workspace *space);
kiln_status close_workspace(const workspace *space);

#endif
