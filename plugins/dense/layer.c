/* One layer, forward and backward: as much as is asked for in cuBLASLt's epilogues, and the rest in kernels.
 */
#include "cublas_api.h"
#include "work.h"

/* Past this, a warp for each row would leave the GPU idle on a small batch. */
enum { WIDEST_HEAD = 8192 };

/* A layer with one output is bound by reading x. Our kernels do all of it in one pass each way. */
static bool is_head(const layer *of) {
    return of->weight.rows == 1 && of->activation != GELU && of->x.rows && of->x.columns &&
           of->x.columns <= WIDEST_HEAD && pitch_of(&of->x) && pitch_of(&of->weight);
}

/* cuBLASLt states no error bound for its GELU, so it is used only where rounding to 16 bits follows. */
static bool fuses_gelu(const work *job, kiln_dtype dtype) {
    return kiln_dtype_bytes(dtype) == 2 && fuses(job, FUSE_ACTIVATION);
}

static uint32_t activation_epilogue(const work *job, const layer *of) {
    if (of->activation == GELU && fuses_gelu(job, of->y.dtype))
        return of->z.dtype ? EPILOGUE_GELU_SAVING : EPILOGUE_GELU;
    return of->activation == RELU && fuses(job, FUSE_ACTIVATION) ? EPILOGUE_RELU : 0;
}

/* z = x weight^T + bias. Without its epilogue, the bias goes in first and the product adds to it. */
static kiln_status affine(work *job, const layer *of, const matrix *z) {
    product plain = {of->x, transpose(of->weight), *z, .alpha = 1};
    if (!of->bias.dtype)
        return multiply(job, &plain);
    bool is_done = false;
    if (fuses(job, FUSE_BIAS)) {
        const product fused = {plain.a, plain.b, *z, .alpha = 1, .epilogue = EPILOGUE_BIAS, .bias = of->bias};
        KILN_TRY(try_epilogue(job, &fused, &is_done));
    }
    if (is_done)
        return KILN_OK;
    matrix repeated = of->bias;
    repeated.row_stride = 0;
    plain.beta = 1;
    KILN_TRY(copy_matrix(job, z, &repeated, 1));
    return multiply(job, &plain);
}

kiln_status layer_forward(work *job, const layer *of) {
    if (is_head(of))
        return launch_head_forward(job, of);
    const uint32_t epilogue = activation_epilogue(job, of);
    if (epilogue && (!of->bias.dtype || fuses(job, FUSE_BIAS))) {
        const product fused = {of->x,
                               transpose(of->weight),
                               of->y,
                               .alpha = 1,
                               .epilogue = epilogue | (of->bias.dtype ? EPILOGUE_BIAS : 0),
                               .bias = of->bias,
                               .aux = of->z};
        bool is_done;
        KILN_TRY(try_epilogue(job, &fused, &is_done));
        if (is_done)
            return KILN_OK;
    }
    const matrix *z = of->z.dtype ? &of->z : &of->y;
    KILN_TRY(affine(job, of, z));
    return of->activation ? launch_activate(job, of->activation, z, &of->y) : KILN_OK;
}

static product dweight_product(const layer *of, const matrix *dz, const matrix *dweight) {
    return (product){transpose(*dz), of->x, *dweight, .alpha = 1};
}

/* dweight and dbias from one product, or else apart. */
static kiln_status fused_parameter_gradients(work *job, const layer *of, const matrix *dz,
                                             const gradients *wanted) {
    product both = dweight_product(of, dz, &wanted->dweight);
    both.epilogue = EPILOGUE_DBIAS_OF_B;
    both.bias = wanted->dbias;
    bool is_done;
    KILN_TRY(try_epilogue(job, &both, &is_done));
    if (is_done)
        return KILN_OK;
    const product dweight = dweight_product(of, dz, &wanted->dweight);
    KILN_TRY(launch_gradient(job, &(layer){0}, &(gradients){.dy = *dz, .dbias = wanted->dbias}));
    return multiply(job, &dweight);
}

kiln_status layer_backward(work *job, const layer *of, const gradients *wanted) {
    if (is_head(of))
        return launch_head_backward(job, of, wanted);
    const matrix *dz = of->activation ? &wanted->dz : &wanted->dy;
    if (wanted->dweight.dtype && wanted->dbias.dtype && fuses(job, FUSE_BIAS)) {
        KILN_TRY(launch_gradient(job, of, &(gradients){.dy = wanted->dy, .dz = wanted->dz}));
        KILN_TRY(fused_parameter_gradients(job, of, dz, wanted));
    } else {
        const product dweight = dweight_product(of, dz, &wanted->dweight);
        KILN_TRY(launch_gradient(job, of, wanted));
        KILN_TRY(multiply(job, &dweight));
    }
    /* This comes last, so that the layer before finds dx in the cache. */
    return multiply(job, &(product){*dz, of->weight, wanted->dx, .alpha = 1});
}

kiln_status try_fused_gelu_backward(work *job, const layer *first, const layer *second, const matrix *dout,
                                    gradients *wanted, bool *is_done) {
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
