/* The user's part: a function, and a global that the other part reads. */
__device__ float gain = 1;

extern "C" __device__ float activation(float x) {
    return x > 0 ? x * x : 0;
}
