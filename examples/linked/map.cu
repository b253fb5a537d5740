/* out = gain * activation(x). It can be shipped prebuilt: another part defines both. A thread owns four
 * elements. */
extern "C" __device__ float activation(float x);
extern __device__ float gain;

extern "C" __global__ void __launch_bounds__(256) map(const float *x, float *out, long long count) {
    long long at = (blockIdx.x * 256LL + threadIdx.x) * 4;
    const float scale = gain;
    if (at + 4 <= count) {
        const float4 in = *(const float4 *)(x + at);
        *(float4 *)(out + at) = {scale * activation(in.x), scale * activation(in.y), scale * activation(in.z),
                                 scale * activation(in.w)};
        return;
    }
    for (; at < count; at++)
        out[at] = scale * activation(x[at]);
}
