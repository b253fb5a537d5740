/* Parameters of many types. Each kernel writes what it received. */
enum class mode : unsigned char { add, subtract };

struct base {
    const float *__restrict__ x;
    short steps[3];
};

struct parameters : base {
    parameters() = default;
    explicit parameters(const char *host_text) {
        steps[0] = atoi(host_text);
    }
    __device__ double first() const {
        return x[0];
    }

    double gain;
    float3 origin;
    mode how;
    double *out;
    int left_out;
};

struct interval {
    char tag;
    double from, to;
};

__global__ void structs(parameters p, interval range, dim3 tiles) {
    const double all[] = {p.first(),          (double)p.steps[2], p.gain,   p.origin.y,     (double)p.how,
                          (double)p.left_out, (double)range.tag,  range.to, (double)tiles.z};
    for (int i = 0; i < 9; i++)
        p.out[i] = all[i];
}

static __global__ void numbers(double *out, int8_t a, uint16_t b, unsigned c, size_t d, bool e, float f,
                               double g, const int *none) {
    const double all[] = {(double)a, (double)b, (double)c, (double)d, (double)e, f, g, none ? 0 : M_PI};
    for (int i = 0; i < 8; i++)
        out[i] = all[i];
}

__global__ void lengths(const float3 *points, float *out) {
    const float3 p = points[threadIdx.x];
    out[threadIdx.x] = std::sqrt(p.x * p.x + p.y * p.y + p.z * p.z);
}

/* The count of arguments tells this from the one above, and a cast from the one below. */
__global__ void lengths(const float2 *points, float *out, float extra) {
    out[threadIdx.x] = hypotf(points[threadIdx.x].x, points[threadIdx.x].y) + extra;
}

__global__ void lengths(const double2 *points, float *out, float extra) {
    out[threadIdx.x] = -extra;
}
