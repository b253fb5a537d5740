/* Tasks that several scenarios share, and those of the ops that no case can call. */
#include "faults.h"

#include <kiln/grid.h>
#include <kiln/source.h>

static kiln_status use_fields(const kiln_grid *grid, kiln_array *halves, kiln_array *whole_domain) {
    const kiln_box domain = {{0, 0, 0}, {7, 3, 0}};
    const kiln_box boxes[] = {{{0, 0, 0}, {3, 3, 0}}, {{4, 0, 0}, {7, 3, 0}}};
    const kiln_boundary walls = {.kinds = {{KILN_DIRICHLET, KILN_NEUMANN}}};
    const path folder = path_join(scratch.text, "plot");
    kiln_plot plot = {.names = "u", .spacing = {1, 1, 1}};
    KILN_TRY(
        kiln_field_create(grid, halves, &(kiln_mesh){2, domain, {false, true}, boxes, 2}, KILN_F32, 1, 1));
    KILN_TRY(kiln_field_create(grid, whole_domain, &(kiln_mesh){2, domain, {false, true}, NULL, 0}, KILN_F32,
                               1, 0));
    KILN_TRY(kiln_field_fill(grid, halves, &walls, NULL, NULL));
    KILN_TRY(kiln_field_copy(grid, whole_domain, halves));
    KILN_TRY(kiln_plotfile_write(grid, folder.text, halves, &plot));
    return kiln_plotfile_read(grid, folder.text, whole_domain, &plot);
}

kiln_status simulate(host *user, const void *device, text *why) {
    kiln_grid grid;
    kiln_array halves = {0}, whole_domain = {0};
    KILN_TRY(relay(user->kiln, kiln_grid_open(&grid, api, user->kiln.runtime, device), why));
    const kiln_status status = relay(user->kiln, use_fields(&grid, &halves, &whole_domain), why);
    driver->failing_call = 0; /* a driver that fails while memory is released cannot free it */
    kiln_field_destroy(&grid, &halves);
    kiln_field_destroy(&grid, &whole_domain);
    kiln_grid_close(&grid);
    return status;
}

kiln_status add_source_and_call(host *user, const void *unused, text *why) {
    static const char manifest[] = "[strings.forward]\n"
                                   "input x = f32 [count]\n"
                                   "output out = x [count]\n"
                                   "source = main.cu\n"
                                   "kernel = twice(x, out)\n"
                                   "grid = count\n"
                                   "block = 1\n";
    static const kiln_source files[] = {
        {"main.cu", "#include \"twice.cuh\"\nint main() {}"},
        {"twice.cuh", "__global__ void twice(const float *x, float *out) { *out = 2 * *x; }"},
        {0}};
    kiln_op *added;
    (void)unused;
    if (api->find_op(user->kiln.runtime, "strings.forward", &added) != KILN_OK)
        KILN_TRY(
            relay(user->kiln, kiln_add_source(api, user->kiln.runtime, "strings", manifest, files), why));
    return run_text(user->kiln, FAKE_GPU, "strings.forward x=f32[9]", why);
}

kiln_status call_instance(host *user, const void *placed, text *why) {
    (void)user;
    return instance_call(placed, NULL, why);
}
