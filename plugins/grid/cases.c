/* The text of a case cannot hold a host function, so cases name one of these loops. */
#include "grid.h"

/* clang-format off */
KILN_LOOP(triad, kiln_unshared, (out, real, a)(in, real, b)(in, real, c),
    KILN_AT(a, i, j, k, 0) = KILN_AT(b, i, j, k, 0) + 3 * KILN_AT(c, i, j, k, 0);
);

KILN_LOOP(stencil, kiln_unshared, (out, real, laplacian)(in, real, u),
    KILN_AT(laplacian, i, j, k, 0) = KILN_AT(u, i - 1, j, k, 0) + KILN_AT(u, i + 1, j, k, 0) +
                                     KILN_AT(u, i, j - 1, k, 0) + KILN_AT(u, i, j + 1, k, 0) +
                                     KILN_AT(u, i, j, k - 1, 0) + KILN_AT(u, i, j, k + 1, 0) -
                                     6 * KILN_AT(u, i, j, k, 0);
);

KILN_LOOP(statistics, kiln_unshared,
    (in, real, u)(sum, real, squares)(min, real, lowest)(max, real, highest)(all, int, is_finite),
    const real x = KILN_AT(u, i, j, k, 0);
    KILN_REDUCE(squares, x * x);
    KILN_REDUCE(lowest, x);
    KILN_REDUCE(highest, x);
    KILN_REDUCE(is_finite, isfinite(x));
);
/* clang-format on */

const kiln_loop *bundled_loop(const char *name) {
    static const kiln_loop *const loops[] = {&triad_kiln_loop, &stencil_kiln_loop, &statistics_kiln_loop};
    (void)triad, (void)stencil, (void)statistics;
    for (size_t n = 0; n < 3; n++)
        if (strcmp(loops[n]->name, name) == 0)
            return loops[n];
    return NULL;
}

#define TRIAD(array, hi) "name=triad inputs={" array "*2} outputs={" array "} " hi
#define CUBE "lo=(0,0,0) hi=(511,511,511)"
#define CELLS (512.0 * 512 * 512)
#define BENCHMARKS(dtype, bytes)                                                                             \
    KILN_CASE("grid.for", "triad_" dtype, TRIAD(dtype "[512,512,512]", CUBE), 0, KILN_BENCHMARK,             \
              3 * (bytes)*CELLS),                                                                            \
        KILN_CASE("grid.for", "stencil_" dtype,                                                              \
                  "name=stencil inputs={" dtype "[514,514,514]} outputs={" dtype                             \
                  "[512,512,512]} corners=(-1,-1,-1,0,0,0) " CUBE,                                           \
                  0, KILN_BENCHMARK, 2 * (bytes)*CELLS),                                                     \
        KILN_CASE("grid.reduce", "statistics_" dtype,                                                        \
                  "name=statistics inputs={" dtype "[512,512,512]} " CUBE, 1e-6, KILN_BENCHMARK)

const kiln_case grid_cases[] = {
    KILN_CASE("grid.for", "range", TRIAD("f32[2500]", "lo=(3) hi=(2498)"), 0),
    KILN_CASE("grid.for", "plane", TRIAD("f64[21,70]:order(1,0)", "lo=(0,0) hi=(69,20)"), 0),
    KILN_CASE("grid.for", "empty", TRIAD("f32[4]", "lo=(0) hi=(-1)"), 0),
    KILN_CASE("grid.for", "stencil",
              "name=stencil inputs={f32[13,11,37]} outputs={f32[11,9,35]} corners=(-8,99,-1,-7,100,0) "
              "lo=(-7,100,0) hi=(27,108,10)",
              0),
    KILN_CASE("grid.reduce", "box", "name=statistics inputs={f32[19,9,150]} lo=(0,0,0) hi=(149,8,18)", 1e-6),
    KILN_CASE("grid.reduce", "infinite",
              "name=statistics inputs={f64[5,4,3]:values(1,-inf,2)} lo=(0,0,0) hi=(2,3,4)", 0),
    KILN_CASE("grid.reduce", "empty", "name=statistics inputs={f64[4]} lo=(0) hi=(-1)", 0),
    KILN_CASE("grid.solve", "poisson", "u=f64[9,6,11]:order(2,0,1) f=f64[9,6,11] tolerance=1e-12", 1e-9),
    BENCHMARKS("f32", 4),
    BENCHMARKS("f64", 8),
    {0}};
