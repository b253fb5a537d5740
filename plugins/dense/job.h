/* What the GPU providers are made of. From the top: cuda.c has each op's steps, layer.c one layer's,
 * and product.c a matrix product's, which end in cublaslt.c or cublas.c. Our own kernels are in kernels.c. */
#ifndef KILN_DENSE_JOB_H
#define KILN_DENSE_JOB_H

#include "dense.h"

#include "common/gpu.h"

/* ---- job.c ---- */

enum { MAX_SUMS = 16 };

/* A vector of `columns` totals, and the (parts, columns) partial sums that it waits for. */
typedef struct column_sum {
    void *total, *partials;
    int64_t parts, columns, stride;
    kiln_dtype dtype;
} column_sum;

/* An op's steps run twice. The dry run queues nothing: it makes the plans and adds up the memory, so
 * that a call takes one piece of scratch, of just the size it needs, however many layers it has. */
typedef struct dense_job {
    const kiln_call *call;
    bool uses_cublaslt, is_dry_run;
    bool starts_again;   /* cuBLASLt has refused an epilogue that the dry run counted on */
    uintptr_t next_free; /* in scratch */
    void *workspace;     /* for the libraries; all of a call's products share it */
    uint64_t workspace_bytes;
    int32_t sum_count; /* of column sums that wait for finish_sums */
    column_sum sums[MAX_SUMS];
} dense_job;

uintptr_t acquire_scratch(dense_job *job, int64_t bytes);
/* Whether the tuning key FUSE_BIAS or FUSE_ACTIVATION is on. */
bool fuses(const dense_job *job, int32_t key);

/* ---- matrix.c ---- */

/* Matrices on the GPU. An address is a number, since a dry run has no memory behind it. */
typedef struct matrix {
    uintptr_t address;
    kiln_dtype dtype; /* 0 for one that is absent */
    int64_t batches, rows, columns;
    int64_t batch_stride, row_stride, column_stride;
    const kiln_tensor *original; /* the tensor of which it is a staging copy, if it lies in scratch */
} matrix;

enum {
    ROW_MAJOR = 1,  /* by default, column-major will do too */
    BATCHED = 2,    /* the last two axes are the matrix; by default, all but the last are its rows */
    ANY_STRIDE = 4, /* for a vector that only our own kernels need to reach */
    ALIGNED = 8     /* starts on a boundary of 16 bytes */
};

/* A tensor, which may be NULL, in a layout that cuBLAS takes: the tensor itself if possible, or else
 * a staging copy. An input's is filled here, and copy_back writes an output's to its tensor. */
kiln_status view_input(dense_job *job, const kiln_tensor *tensor, uint32_t form, matrix *view);
matrix view_output(dense_job *job, const kiln_tensor *tensor, uint32_t form);
kiln_status copy_back(dense_job *job, const matrix *view);
/* Fills a staging copy from a tensor of its original's shape. */
kiln_status fill_staging(dense_job *job, const matrix *view, const kiln_tensor *from);

/* A row-major matrix without gaps, at an address or in scratch. */
matrix matrix_at(uintptr_t address, kiln_dtype dtype, int64_t rows, int64_t columns);
matrix new_matrix(dense_job *job, kiln_dtype dtype, int64_t rows, int64_t columns);
matrix transpose(matrix view);
/* The distance between rows if the matrix is row-major as cuBLAS means it, or else 0. */
int64_t pitch_of(const matrix *view);
/* Whether it is row-major, with every row on a boundary of 16 bytes. */
bool has_aligned_rows(const matrix *view);

/* ---- product.c ---- */

/* d = alpha a b + beta d. */
typedef struct product {
    matrix a, b, d;
    double alpha, beta;
    uint32_t epilogue; /* one of cuBLASLt's, or 0 */
    matrix bias, aux;  /* what the epilogue reads or writes */
} product;

/* For a product with no epilogue. An absent d asks for nothing. */
kiln_status multiply(dense_job *job, const product *gemm);
/* Does nothing, and says so, if cuBLASLt cannot apply the epilogue. */
kiln_status try_epilogue(dense_job *job, const product *gemm, bool *is_done);

/* ---- kernels.c ---- */

/* to = scale x from. The two have one shape, and may be the same. A scale of 0 reads nothing. */
kiln_status copy_tensor(dense_job *job, const kiln_tensor *to, const kiln_tensor *from, double scale);
kiln_status copy_matrix(dense_job *job, const matrix *to, const matrix *from, double scale);
/* The sums of the columns that were asked for are complete only after this. */
kiln_status finish_sums(dense_job *job);

/* ---- layer.c ---- */

/* y = act(x weight^T + bias). Vectors are matrices of one row; y, z, dy, dz and dx are row-major. */
typedef struct layer {
    matrix x, weight, bias, y;
    int32_t activation;
    matrix z; /* GELU's input: optional going forward, and needed going backward */
} layer;

/* Each of dx, dweight and dbias may be absent. */
typedef struct gradients {
    matrix dy;
    matrix dz; /* room for the gradient before the activation, if there is one; it may be dy */
    matrix dx, dweight, dbias;
} gradients;

kiln_status layer_forward(dense_job *job, const layer *dense);
kiln_status layer_backward(dense_job *job, const layer *dense, const gradients *wanted);
/* Takes `dout` back through the second layer and the first one's GELU in a single product, to wanted->dz.
 * If that gives dbias too, dbias is no longer wanted. */
kiln_status try_fused_gelu_backward(dense_job *job, const layer *first, const layer *second,
                                    const matrix *dout, gradients *wanted, bool *is_done);

/* ---- kernels.c, for layers ---- */

kiln_status launch_activate(dense_job *job, int32_t activation, const matrix *z, const matrix *y);
/* Computes dz if the layer has an activation, and dbias if it is present. */
kiln_status launch_gradient(dense_job *job, const layer *dense, const gradients *wanted);
/* Whole layers of one output. */
kiln_status launch_head_forward(dense_job *job, const layer *dense);
kiln_status launch_head_backward(dense_job *job, const layer *dense, const gradients *wanted);

#endif
