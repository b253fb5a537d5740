/* Shuffles and votes. */
namespace emulator {

template <typename T> struct shuffle_operands {
    T value, result;
    int source;
};

template <typename T> void exchange(void *const *lanes) {
    for (int lane = 0; lane < warpSize; lane++) {
        auto *mine = (shuffle_operands<T> *)lanes[lane];
        if (mine && lanes[mine->source])
            mine->result = ((shuffle_operands<T> *)lanes[mine->source])->value;
        else if (mine) /* the value of a lane that has exited is undefined */
            memset(&mine->result, 0xff, sizeof(T));
    }
}

/* `place` counts within the lane's group of `width`. Outside it, a lane keeps its own value. */
template <typename T> T shuffle(unsigned mask, T value, int place, int width) {
    const int source = place >= 0 && place < width ? emulator_lane / width * width + place : emulator_lane;
    if (!(mask >> source & 1))
        emulator_fault("it shuffles from lane %d, which is not in the mask 0x%08x", source, mask);
    shuffle_operands<T> mine = {value, value, source};
    emulator_collective(mask, exchange<T>, &mine);
    return mine.result;
}

inline void gather_votes(void *const *lanes) {
    unsigned votes = 0;
    for (int lane = 0; lane < warpSize; lane++)
        votes |= lanes[lane] ? *(unsigned *)lanes[lane] << lane : 0;
    for (int lane = 0; lane < warpSize; lane++)
        if (lanes[lane])
            *(unsigned *)lanes[lane] = votes;
}

inline void only_meet(void *const *) {}

} // namespace emulator

template <typename T> T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize) {
    return emulator::shuffle(mask, value, lane & (width - 1), width);
}
template <typename T> T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = warpSize) {
    return emulator::shuffle(mask, value, emulator_lane % width - distance, width);
}
template <typename T> T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = warpSize) {
    return emulator::shuffle(mask, value, emulator_lane % width + distance, width);
}
/* A lane can read an earlier group, but not a later one. */
template <typename T> T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize) {
    const unsigned source = emulator_lane ^ bits;
    return emulator::shuffle(mask, value, source / width > emulator_lane / width ? -1 : source, warpSize);
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
    unsigned votes = predicate != 0;
    emulator_collective(mask, emulator::gather_votes, &votes);
    return votes;
}
inline int __any_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, predicate) != 0;
}
inline int __all_sync(unsigned mask, int predicate) {
    return !__any_sync(mask, !predicate);
}
inline void __syncwarp(unsigned mask = ~0u) {
    emulator_collective(mask, emulator::only_meet, nullptr);
}
