/* One layer, forward and backward: as much as is asked for in cuBLASLt's epilogues, and the rest in kernels.
 */
#include "cublas_api.h"
#include "job.h"

/* Past this, a warp for each row would leave the GPU idle on a small batch. */
enum { MAX_HEAD_WIDTH = 8192 };

/* A layer with one output is bound by reading x. Our kernels do all of it in one pass each way. */
static bool is_head(const layer *dense) {
    return dense->weight.rows == 1 && dense->activation != GELU && dense->x.rows && dense->x.columns &&
           dense->x.columns <= MAX_HEAD_WIDTH && pitch_of(&dense->x) && pitch_of(&dense->weight);
}

/* cuBLASLt states no error bound for its GELU, so it is used only where rounding to 16 bits follows. */
static bool fuses_gelu(const dense_job *job, kiln_dtype dtype) {
    return kiln_dtype_bytes(dtype) == 2 && fuses(job, FUSE_ACTIVATION);
}

static uint32_t activation_epilogue(const dense_job *job, const layer *dense) {
    if (dense->activation == GELU && fuses_gelu(job, dense->y.dtype))
        return dense->z.dtype ? EPILOGUE_GELU_SAVING : EPILOGUE_GELU;
    return dense->activation == RELU && fuses(job, FUSE_ACTIVATION) ? EPILOGUE_RELU : 0;
}

/* z = x weight^T + bias. Without its epilogue, the bias goes in first and the product adds to it. */
static kiln_status affine(dense_job *job, const layer *dense, const matrix *z) {
    product plain = {dense->x, transpose(dense->weight), *z, .alpha = 1};
    if (!dense->bias.dtype)
        return multiply(job, &plain);
    bool is_done = false;
    if (fuses(job, FUSE_BIAS)) {
        const product fused = {
            plain.a, plain.b, *z, .alpha = 1, .epilogue = EPILOGUE_BIAS, .bias = dense->bias};
        KILN_TRY(try_epilogue(job, &fused, &is_done));
    }
    if (is_done)
        return KILN_OK;
    matrix repeated = dense->bias;
    repeated.row_stride = 0;
    plain.beta = 1;
    KILN_TRY(copy_matrix(job, z, &repeated, 1));
    return multiply(job, &plain);
}

kiln_status layer_forward(dense_job *job, const layer *dense) {
    if (is_head(dense))
        return launch_head_forward(job, dense);
    const uint32_t epilogue = activation_epilogue(job, dense);
    if (epilogue && (!dense->bias.dtype || fuses(job, FUSE_BIAS))) {
        const product fused = {dense->x,
                               transpose(dense->weight),
                               dense->y,
                               .alpha = 1,
                               .epilogue = epilogue | (dense->bias.dtype ? EPILOGUE_BIAS : 0),
                               .bias = dense->bias,
                               .aux = dense->z};
        bool is_done;
        KILN_TRY(try_epilogue(job, &fused, &is_done));
        if (is_done)
            return KILN_OK;
    }
    const matrix *z = dense->z.dtype ? &dense->z : &dense->y;
    KILN_TRY(affine(job, dense, z));
    return dense->activation ? launch_activate(job, dense->activation, z, &dense->y) : KILN_OK;
}

static product dweight_product(const layer *dense, const matrix *dz, const matrix *dweight) {
    return (product){transpose(*dz), dense->x, *dweight, .alpha = 1};
}

/* dweight and dbias from one product, or else apart. */
static kiln_status fused_parameter_gradients(dense_job *job, const layer *dense, const matrix *dz,
                                             const gradients *wanted) {
    product both = dweight_product(dense, dz, &wanted->dweight);
    both.epilogue = EPILOGUE_DBIAS_OF_B;
    both.bias = wanted->dbias;
    bool is_done;
    KILN_TRY(try_epilogue(job, &both, &is_done));
    if (is_done)
        return KILN_OK;
    const product dweight = dweight_product(dense, dz, &wanted->dweight);
    KILN_TRY(launch_gradient(job, &(layer){0}, &(gradients){.dy = *dz, .dbias = wanted->dbias}));
    return multiply(job, &dweight);
}

kiln_status layer_backward(dense_job *job, const layer *dense, const gradients *wanted) {
    if (is_head(dense))
        return launch_head_backward(job, dense, wanted);
    const matrix *dz = dense->activation ? &wanted->dz : &wanted->dy;
    if (wanted->dweight.dtype && wanted->dbias.dtype && fuses(job, FUSE_BIAS)) {
        KILN_TRY(launch_gradient(job, dense, &(gradients){.dy = wanted->dy, .dz = wanted->dz}));
        KILN_TRY(fused_parameter_gradients(job, dense, dz, wanted));
    } else {
        const product dweight = dweight_product(dense, dz, &wanted->dweight);
        KILN_TRY(launch_gradient(job, dense, wanted));
        KILN_TRY(multiply(job, &dweight));
    }
    /* This comes last, so that the layer before finds dx in the cache. */
    return multiply(job, &(product){*dz, dense->weight, wanted->dx, .alpha = 1});
}

kiln_status try_fused_gelu_backward(dense_job *job, const layer *first, const layer *second,
                                    const matrix *dout, gradients *wanted, bool *is_done) {
    *is_done = false;
    if (!fuses_gelu(job, dout->dtype))
        return KILN_OK;
    product fused = {*dout,          second->weight, wanted->dz, .alpha = 1, .epilogue = EPILOGUE_DGELU,
                     .aux = first->z};
    if (wanted->dbias.dtype && fuses(job, FUSE_BIAS)) {
        fused.epilogue = EPILOGUE_DGELU_DBIAS;
        fused.bias = wanted->dbias;
    }
    KILN_TRY(try_epilogue(job, &fused, is_done));
    if (*is_done && fused.bias.dtype)
        wanted->dbias = (matrix){0};
    return KILN_OK;
}
