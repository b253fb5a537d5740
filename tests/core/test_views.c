/* support/views.h against a count of the elements' offsets. */
#include "harness.h"
#include "rng.h"
#include "views.h"

enum { AXES = 3, MAX_STRIDE = 9, MAX_REACH = AXES * 2 * MAX_STRIDE };

typedef struct small_tensor {
    int64_t shape[AXES], strides[AXES];
} small_tensor;

static char memory[4];

static kiln_tensor draw_tensor(small_tensor *room, uint64_t *rng) {
    for (int axis = 0; axis < AXES; axis++) {
        room->shape[axis] = 1 + rng_below(rng, 3);
        room->strides[axis] =
            rng_below(rng, 2) ? rng_below(rng, 4) : rng_below(rng, 2 * MAX_STRIDE) - MAX_STRIDE;
    }
    return (kiln_tensor){memory, CPU_DEVICE, AXES, KILN_F32, room->shape, room->strides, 0};
}

static void agree_with_the_offsets(void) {
    uint64_t rng = 1;
    int permuted = 0;
    for (int trial = 0; trial < 20000; trial++) {
        small_tensor room;
        const kiln_tensor tensor = draw_tensor(&room, &rng);
        kiln_tensor row_major = tensor;
        row_major.strides = NULL;
        int visits[2 * MAX_REACH + 1] = {0};
        int64_t low = 0, high = 0;
        bool is_in_order = true, repeats = false;
        for (int64_t index = 0; index < kiln_elements(&tensor); index++) {
            const int64_t offset = kiln_offset(&tensor, index);
            is_in_order &= offset == index;
            repeats |= visits[MAX_REACH + offset]++ > 0;
            low = offset < low ? offset : low;
            high = offset > high ? offset : high;
        }
        REQUIRE(is_row_major(&tensor) == is_in_order);
        REQUIRE(is_same_view(&tensor, &row_major) == is_in_order);
        REQUIRE(is_dense(&tensor) == (!repeats && high - low + 1 == kiln_elements(&tensor)));
        permuted += is_dense(&tensor) && !is_in_order;
    }
    REQUIRE(permuted > 100);
}

const test views_tests[] = {TEST(agree_with_the_offsets), {0}};
