/* kiln/half.h against the definition of the two formats, and against the GPU. */
#include "probe.h"

#include <fenv.h>
#include <kiln/half.h>
#include <math.h>

enum { SIGN = 0x8000, VALUES = 0x10000 };

typedef struct format {
    const char *name;
    int digits, bias, infinity;
    uint16_t (*narrow)(double);
    float (*widen)(uint16_t);
} format;

static const format formats[] = {{"f16", 10, 15, 0x7c00, kiln_to_f16, kiln_from_f16},
                                 {"bf16", 7, 127, 0x7f80, kiln_to_bf16, kiln_from_bf16}};

/* The bits of infinity give the next power of two, which is how rounding sees them. */
static double magnitude_of(const format *dtype, int bits) {
    const int exponent = bits >> dtype->digits, fraction = bits % (1 << dtype->digits);
    return exponent ? ldexp(fraction + (1 << dtype->digits), exponent - dtype->bias - dtype->digits)
                    : ldexp(fraction, 1 - dtype->bias - dtype->digits);
}

static double midpoint_above(const format *dtype, int bits) {
    return (magnitude_of(dtype, bits) + magnitude_of(dtype, bits + 1)) / 2;
}

static void require_narrows(const format *dtype, double magnitude, int bits) {
    if (dtype->narrow(magnitude) == bits && dtype->narrow(-magnitude) == (bits | SIGN))
        return;
    FAIL_TEST("%a becomes the %s %#x, not %#x", magnitude, dtype->name, dtype->narrow(magnitude),
              (unsigned)bits);
    test_stop();
}

static void widens_every_value(void) {
    for (const format *dtype = formats; dtype < formats + COUNT_OF(formats); dtype++) {
        for (int bits = 0; bits < VALUES; bits++) {
            const int size = bits % SIGN;
            const double got = dtype->widen((uint16_t)bits);
            REQUIRE(size > dtype->infinity    ? isnan(got)
                    : size == dtype->infinity ? isinf(got)
                                              : fabs(got) == magnitude_of(dtype, size));
            REQUIRE(isnan(got) || !signbit(got) == (bits < SIGN));
        }
    }
}

static void rounds_at_every_boundary(void) {
    for (const format *dtype = formats; dtype < formats + COUNT_OF(formats); dtype++) {
        for (int bits = 0; bits < dtype->infinity; bits++) {
            const double middle = midpoint_above(dtype, bits);
            require_narrows(dtype, magnitude_of(dtype, bits), bits);
            require_narrows(dtype, middle, bits + bits % 2);
            /* A double this near would round wrongly if it went through a float. */
            require_narrows(dtype, nextafter(middle, 0), bits);
            require_narrows(dtype, nextafter(middle, INFINITY), bits + 1);
            require_narrows(dtype, nextafterf((float)middle, 0), bits);
            require_narrows(dtype, nextafterf((float)middle, INFINITY), bits + 1);
        }
    }
}

static void narrows_what_is_out_of_range(void) {
    for (const format *dtype = formats; dtype < formats + COUNT_OF(formats); dtype++) {
        for (int exponent = dtype->bias + 1; exponent <= 1024; exponent++)
            require_narrows(dtype, ldexp(1, exponent), dtype->infinity);
        for (int exponent = -1074; exponent < -dtype->bias - dtype->digits; exponent++)
            require_narrows(dtype, ldexp(1.5, exponent), 0);
        for (int bits = dtype->infinity + 1; bits < SIGN; bits++)
            REQUIRE(dtype->narrow(dtype->widen((uint16_t)bits)) == 0x7fff &&
                    dtype->narrow(dtype->widen((uint16_t)(bits | SIGN))) == 0x7fff);
    }
}

static void round_to_nearest(void *unused) {
    (void)unused;
    fesetround(FE_TONEAREST);
}

static void ignores_the_rounding_mode(void) {
    const int modes[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    test_defer(round_to_nearest, NULL);
    for (int32_t i = 0; i < COUNT_OF(modes); i++) {
        REQUIRE(fesetround(modes[i]) == 0);
        widens_every_value();
        rounds_at_every_boundary();
    }
}

/* ---- On the GPU ---- */

/* The kernel reads the first member and fills in the rest, for each format. */
typedef struct conversion {
    float input, widened[2];
    uint32_t paired[2];
    uint16_t narrowed[2];
} conversion;

enum { CONVERSIONS = 8 * VALUES, THREADS = 256 };

static kiln_status convert(const kiln_call *call, void *conversions) {
    static const kiln_source sources[] = {
        {"convert.cu",
         "#include \"kiln/prelude.cuh\"\n"
         "struct conversion { float input, widened[2]; uint32_t paired[2]; uint16_t narrowed[2]; };\n"
         "template <typename T> DEVICE void convert_as(conversion &one, int format, uint16_t bits) {\n"
         "    one.widened[format] = widen(T{bits});\n"
         "    one.paired[format] = narrow_pair(T(), one.input, 1.0f);\n"
         "    one.narrowed[format] = narrow<T>(one.input).bits;\n"
         "}\n"
         "KERNEL(256) convert(conversion *all) {\n"
         "    const uint32_t i = blockIdx.x * 256 + threadIdx.x;\n"
         "    convert_as<f16>(all[i], 0, i);\n"
         "    convert_as<bf16>(all[i], 1, i);\n"
         "}\n"},
        {0}};
    static const kiln_kernel kernel = KILN_KERNEL("convert", "convert.cu", .sources = sources);
    const kiln_launch shape = KILN_LAUNCH(.grid = {CONVERSIONS / THREADS}, .block = {THREADS});
    return kiln_launch_with(call, &kernel, NULL, &shape, &conversions);
}

/* Each value of each format, the boundary above it, and the floats on both sides of that. */
static conversion *hard_inputs(void) {
    conversion *all = test_memory(CONVERSIONS * sizeof *all), *next = all;
    for (const format *dtype = formats; dtype < formats + COUNT_OF(formats); dtype++) {
        for (int bits = 0; bits < VALUES; bits++) {
            const float value = dtype->widen((uint16_t)bits);
            const float middle =
                isfinite(value) ? copysignf((float)midpoint_above(dtype, bits % SIGN), value) : value;
            next++->input = value;
            next++->input = middle;
            next++->input = nextafterf(middle, -INFINITY);
            next++->input = nextafterf(middle, INFINITY);
        }
    }
    return all;
}

static void check_against_device(const char *target) {
    const engine kiln = probe_engine(SETTINGS({"kiln", "target", target}));
    const uint64_t size = CONVERSIONS * sizeof(conversion);
    void *memory = device_memory(kiln, size);
    REQUIRE_OK(api->copy(kiln.runtime, test_device, NULL, memory, hard_inputs(), size));
    REQUIRE_OK(run_script(kiln, FRAME(.device = test_device), convert, memory));
    const conversion *all = fetched(kiln, NULL, memory, size);
    for (int32_t i = 0; i < CONVERSIONS * 2; i++) {
        const format *dtype = &formats[i % 2];
        const conversion *one = &all[i / 2];
        const float wide = dtype->widen((uint16_t)(i / 2)), got = one->widened[i % 2];
        require_narrows(dtype, 1, (int)(one->paired[i % 2] >> 16));
        if (one->narrowed[i % 2] != dtype->narrow(one->input) ||
            (uint16_t)one->paired[i % 2] != dtype->narrow(one->input)) {
            FAIL_TEST("the GPU makes %a the %s %#x, and %#x in a pair, not %#x", one->input, dtype->name,
                      one->narrowed[i % 2], (uint16_t)one->paired[i % 2], dtype->narrow(one->input));
            return;
        }
        REQUIRE(isnan(wide) ? isnan(got) : got == wide && !signbit(got) == !signbit(wide));
    }
}

static void equals_the_device(void) {
    check_against_device("auto");
}

/* Here the prelude rounds bf16 in software. */
static void equals_the_device_as_sm_75(void) {
    check_against_device("compute_75");
}

static void has_a_kernel_that_compiles(void) {
    if (can_compile())
        REQUIRE_OK(run_script(probe_engine(NULL), PREPARING(75), convert, NULL));
}

const test half_tests[] = {TEST(widens_every_value),
                           TEST(rounds_at_every_boundary),
                           TEST(narrows_what_is_out_of_range),
                           TEST(ignores_the_rounding_mode),
                           TEST(has_a_kernel_that_compiles),
                           GPU_TEST(equals_the_device),
                           GPU_TEST(equals_the_device_as_sm_75),
                           {0}};
