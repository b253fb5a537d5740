/* body(i, j, k, captures...) for each cell of each box. plugins/grid/source.c writes the kernel that calls
 * this.
 *
 * K_REAL     the dtype that `real` stands for
 * K_THREADS  threads in a block
 * K_BOXES    ONE_BOX, WHOLE_BOXES or CUT_BOXES
 * K_OVERLAP  a written array may overlap another
 * K_FIELDS, K_STRIDED, K_PREFETCHED  a bit for each capture: it is a field, it has gaps along i, and its
 *            cells are prefetched
 *
 * A block owns a tile of one piece of a box, or with reductions a run of tiles. A thread owns K_CELLS cells
 * along K_AXIS: neighbours, so that a stencil loads what they share once, or along i every K_THREADS-th.
 * Arrays are restricted parameters of the kernel, which lets the compiler start the loads of all those cells
 * together. */
#pragma once

#include "grid/body.cuh"

/* Users' text comes next, and must not find our names where it forgot to share its own. */
namespace kiln_loop {

#include "grid/combine.cuh"

constexpr int STEP = K_AXIS == 0 ? K_THREADS : 1;

/* What a capture does unless it says otherwise. */
struct capture {
    DEVICE bool has_part(uint32_t) const {
        return true;
    }
    DEVICE void prefetch_part(uint32_t) const {}
    DEVICE void prefetch_cell(uint32_t, int, int, int) const {}
    DEVICE void finish(const loop_arguments &) const {}
};

/* NUMBER counts through the captures, and picks a bit of the masks. */
template <typename T, int NUMBER> struct array : capture {
    static constexpr bool IS_FIELD = K_FIELDS >> NUMBER & 1;
    T *data;
    const array_argument &layout;

    DEVICE kiln_view<T> in_box(uint32_t box) const {
        array_part part;
        if constexpr (IS_FIELD)
            part = layout.parts[box];
        else
            part = layout.part;
        return {(T *)data + part.origin,
                {part.lo[0], part.lo[1], part.lo[2]},
                {part.hi[0], part.hi[1], part.hi[2]},
                layout.components,
                {K_STRIDED >> NUMBER & 1 ? layout.stride_i : 1, part.stride_j, part.stride_k},
                layout.component_stride};
    }

    /* Always true. Asking makes a thread load the part beside the piece, rather than after it. */
    DEVICE bool has_part(uint32_t box) const {
        return !IS_FIELD || (layout.parts[box].stride_j | layout.parts[box].stride_k) >= 0;
    }
    DEVICE void prefetch_part(uint32_t box) const {
        if constexpr (IS_FIELD)
            prefetch_to_l2(&layout.parts[box]);
    }

    /* Each load of an array that is also written waits for the store before it, so fetch its cells ahead. */
    DEVICE void prefetch_cell(uint32_t box, int i, int j, int k) const {
        if constexpr (K_PREFETCHED >> NUMBER & 1)
            prefetch_to_l2(&in_box(box)(i, j, k));
    }
};

template <typename T> struct value : capture {
    T held;
    DEVICE T in_box(uint32_t) const {
        return held;
    }
};

template <typename T, int KIND, int RESULT> struct reduction : capture {
    static constexpr bool IS_TRUTH = KIND == KIND_ALL || KIND == KIND_ANY, IS_INTEGER = (T)0.5 == 0;
    typedef either<IS_TRUTH, bool, either<IS_INTEGER, either<KIND == KIND_SUM, int64_t, double>, T>> running;
    running total = (running)identity_of(KIND);

    DEVICE void add(T item) {
        if constexpr (IS_TRUTH)
            total = KIND == KIND_ALL ? total & (item != 0) : total | (item != 0);
        else
            total = combine_as{KIND}(total, (running)item);
    }
    DEVICE reduction &in_box(uint32_t) {
        return *this;
    }
    DEVICE void finish(const loop_arguments &all) const {
        /* Only a sum gains by more precision. */
        typedef either<KIND == KIND_SUM, double, either<IS_TRUTH, float, running>> shared_as;
        const double result = block_reduce<K_THREADS>((shared_as)total, combine_as{KIND});
        if (threadIdx.x == 0)
            all.partials[RESULT * gridDim.x + blockIdx.x] = result;
    }
};

/* Gives the remainder, and leaves the quotient in *rest. */
DEVICE uint32_t divmod(uint32_t *rest, divisor by) {
    const uint32_t whole = *rest;
    *rest = divide(whole, by);
    return whole - *rest * by.value;
}

template <typename Visit> DEVICE void at_cell(const int *first, int n, Visit visit) {
    visit(first[0] + (K_AXIS == 0) * n * STEP, first[1] + (K_AXIS == 1) * n, first[2] + (K_AXIS == 2) * n);
}

template <typename Body, typename... Bound>
DEVICE void run_cells(const int *first, uint32_t remaining, Bound &&...bound) {
    const auto visit = [&](int i, int j, int k) { Body()(i, j, k, bound...); };
    if (remaining > (K_CELLS - 1) * STEP) {
        UNROLL
        for (int n = 0; n < K_CELLS; n++)
            at_cell(first, n, visit);
    } else {
        ROLLED
        for (int n = 0; n * STEP < remaining; n++)
            at_cell(first, n, visit);
    }
}

template <typename Body, typename... Captures>
DEVICE void run_tile(const loop_arguments &all, uint32_t tile, const uint32_t *place, Captures &...captures) {
    uint32_t offsets[3], remaining = 0;
    UNROLL
    for (int axis = 0; axis < 3; axis++)
        offsets[axis] = axis > K_AXIS ? 0 : divmod(&tile, all.tiles[axis]) * all.span[axis] + place[axis];
    box_piece piece = {};
    if constexpr (K_BOXES != ONE_BOX)
        piece = all.pieces[tile];
    /* Unless boxes are cut, the arrays' tables are read without waiting for the piece. */
    const uint32_t box = K_BOXES == CUT_BOXES ? piece.box : tile;
    [&](auto &&...bound) {
        int first[3];
        bool is_inside = (captures.has_part(box) & ... & true);
        UNROLL
        for (int axis = 0; axis < 3; axis++) {
            int lo = all.lo[axis], hi = all.hi[axis];
            if constexpr (K_BOXES != ONE_BOX) {
                const int faces = K_BOXES == CUT_BOXES ? piece.faces >> axis : ~0;
                lo = max(lo, piece.lo[axis] - (faces & 1 ? all.ghosts[axis] : 0));
                hi = min(hi, piece.hi[axis] + (faces & 8 ? all.ghosts[axis] : 0));
            }
            const uint32_t last = (uint32_t)hi - (uint32_t)lo;
            is_inside &= lo <= hi && offsets[axis] <= last;
            first[axis] = (int)((uint32_t)lo + offsets[axis]);
            remaining = axis == K_AXIS ? last - offsets[axis] + 1 : remaining;
        }
        if (!is_inside)
            return;
        if (K_PREFETCHED && remaining > (K_CELLS - 1) * STEP) {
            UNROLL
            for (int n = 1; n < K_CELLS; n++)
                at_cell(first, n, [&](int i, int j, int k) { (captures.prefetch_cell(box, i, j, k), ...); });
        }
        run_cells<Body>(first, remaining, bound...);
    }(captures.in_box(box)...);
    /* The arrays push the tables out of L2, and a block would wait as long for those as for its cells. */
    if (K_BOXES != ONE_BOX && threadIdx.x == 0 && tile + all.lead < all.piece_count) {
        prefetch_to_l2(&all.pieces[tile + all.lead]);
        if constexpr (K_BOXES == WHOLE_BOXES)
            (captures.prefetch_part(tile + all.lead), ...);
    }
}

template <typename Body, bool REDUCES, typename... Captures>
DEVICE void kiln_run(const loop_arguments &all, Captures... captures) {
    uint32_t place[3] = {threadIdx.x, 0, 0};
    if constexpr (K_AXIS > 0) {
        place[2] = threadIdx.x;
        place[0] = divmod(&place[2], all.threads_x);
        place[1] = divmod(&place[2], all.threads_y);
    }
    const bool has_cells = place[2] < all.threads_z;
    place[K_AXIS] *= K_AXIS > 0 ? K_CELLS : 1;
    if constexpr (REDUCES) {
        const uint32_t first = blockIdx.x * all.tiles_per_block;
        const uint32_t end = has_cells ? min(first + all.tiles_per_block, all.tile_count) : 0;
        ROLLED
        for (uint32_t tile = first; tile < end; tile++)
            run_tile<Body>(all, tile, place, captures...);
        admit_later_kernels();
        (captures.finish(all), ...);
    } else if (has_cells) {
        run_tile<Body>(all, blockIdx.x, place, captures...);
    }
}

DEVICE bool kiln_is_first() {
    return threadIdx.x == 0;
}

} // namespace kiln_loop

#undef DEVICE
#undef KERNEL
#undef UNROLL
#undef ROLLED
#undef DYNAMIC_SHARED
#undef TABLE_ROW
#undef HOST_OR_DEVICE

typedef kiln_loop::element<K_REAL> kiln_real;
typedef kiln_loop::loop_arguments kiln_arguments;
typedef kiln_loop::array_argument kiln_array;

#if K_OVERLAP
#define KILN_APART
#else
#define KILN_APART __restrict__
#endif

/* Each loop is a module of its own, so it is given the addresses of the globals: see globals.cuh. */
#define KILN_GLOBAL(type, name) __shared__ type *kiln_global_##name
#define KILN_GLOBAL_ARRAY(type, name, count) __shared__ type(*kiln_global_##name)[count]
