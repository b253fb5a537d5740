/* What writing and reading share of AMReX's plotfile format, which docs/grid-plotfiles.md describes. */
#ifndef KILN_GRID_PLOTFILE_H
#define KILN_GRID_PLOTFILE_H

#include "ranks.h"

#include "files.h"

#define PLOT_VERSION "HyperCLaw-V1.1"
#define LEVEL_FOLDER "Level_0"
/* These follow the name that the Header gives, which is usually "Cell". AMReX has no file of checksums. */
#define INDEX_SUFFIX "_H"
#define CHECKSUMS_SUFFIX "_Checksums"

enum { MAX_NAME_BYTES = 255, FAB_LINE_BYTES = 256 };

/* A file in the level's folder. */
PRINTF_FORMAT(2) path level_file(const char *folder, const char *format, ...);
/* Fails with "FILE PROBLEM". Unlike kiln_fail, it has room for any path. */
PRINTF_FORMAT(4)
kiln_status fail_on_file(const kiln_call *call, kiln_status status, const char *file, const char *format,
                         ...);

/* Adds "((0,0) (63,63) (0,0))": a box's points, and the nodal axes. */
void text_add_box(text *to, const field_mesh *mesh, kiln_box cells);
/* Adds the line that stands before a box's values. */
void text_add_fab_line(text *to, const field_mesh *mesh, kiln_box cells, int64_t components);
uint64_t checksum_with(uint64_t checksum, const void *data, size_t size);

/* Ranks that named different folders would mix two plotfiles. */
kiln_status check_same_plotfile(const kiln_call *call, kiln_communicator *ranks, const char *folder,
                                const char *names);

/* read_field, for one whose layout is for its dtype. */
kiln_status read_plotted_field(const kiln_call *call, const kiln_tensor *data, const kiln_tensor *layout,
                               field *found);
/* A copy on the host of all of a field's data, with no gaps between components. The caller frees its data,
 * even after a failure. */
kiln_status fetch_field(const kiln_call *call, const field *cells, field *copy);
/* The address of a point in that copy. */
char *point_in(const field *copy, int64_t part, int64_t component, const int64_t *point);

#endif
