/* Where the forward scan saves its states. For C and for CUDA. */
#ifndef KILN_SSM_CHECKPOINTS_H
#define KILN_SSM_CHECKPOINTS_H

enum { CHECKPOINT_STEPS = 64 };

/* A packed sequence counts its chunks from its own start, so each may need one row more than its share.
 * Rows that no sequence uses are zeros. */
#define FIRST_PACKED_CHUNK(sequence, begin) ((begin) / CHECKPOINT_STEPS + (sequence))

#endif
