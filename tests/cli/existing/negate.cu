/* A kernel of another file, for the last stage. */
extern "C" __global__ void negate(float *value) {
    *value = -*value;
}
