/* What the host gives the kernels of the chunked scan. For C and for CUDA. */
#ifndef KILN_SSD_ARGUMENTS_H
#define KILN_SSD_ARGUMENTS_H

enum { SPAN = 256 /* the steps from one checkpoint to the next */ };

#endif
