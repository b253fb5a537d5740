/* Reads what a plotfile's Header, index and checksums say. */
#ifndef KILN_GRID_PLOTFILE_LISTS_H
#define KILN_GRID_PLOTFILE_LISTS_H

#include "plotfile.h"

typedef struct stored_box {
    kiln_box cells;
    word file;
    int64_t offset, checksum;
} stored_box;

enum { HEADER, INDEX, CHECKSUMS, LISTS };

typedef struct plot_lists {
    path files[LISTS];
    bytes contents[LISTS]; /* a plotfile that AMReX wrote has no checksums */
    field_mesh mesh;       /* without its element_bytes */
    int64_t components, step;
    double time, origin[3], spacing[3];
    word *names;
    stored_box *boxes;
} plot_lists;

/* Free the lists even after a failure. */
kiln_status read_lists(const kiln_call *call, const char *folder, plot_lists *lists);
void free_lists(plot_lists *lists);

#endif
