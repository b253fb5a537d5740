/* Writing and reading plotfiles. tests/python/test_grid_plotfiles.py has another program read ours. */
#include "grid_support.h"

#include <stdlib.h>

enum { MESHES = 18 };

typedef struct pattern {
    kiln_dtype dtype;
    int32_t version, first_component;
    int64_t faults;
} pattern;

/* It uses every digit, and some cells are not finite. */
static double value_at(const pattern *with, const field_point *point) {
    const int64_t *at = point->cell.lo, mix = at[0] + 31 * at[1] + 977 * at[2];
    const double value =
        mix % 53 == 7 ? -INFINITY
                      : sin((double)(mix + with->version)) / (1 + with->first_component + point->component);
    return with->dtype == KILN_F32 ? (float)value : value;
}

static void set_pattern(void *with, field_point *point) {
    point->value = value_at(with, point);
}

static void count_faults(void *with, field_point *point) {
    ((pattern *)with)->faults += point->value != value_at(with, point);
}

static bool holds_pattern(const kiln_grid *grid, const kiln_array *field, int32_t version,
                          int32_t first_component) {
    pattern with = {field->dtype, version, first_component, 0};
    visit_points(grid, field, count_faults, &with);
    return !with.faults;
}

static const kiln_array *patterned(const kiln_grid *grid, const kiln_array *field, int32_t version) {
    visit_points(grid, field, set_pattern, &(pattern){field->dtype, version, 0, 0});
    return field;
}

static void a_field_comes_back_in_any_boxes(void) {
    const kiln_grid *grid = test_grid();
    const path folder = path_join(test_folder().text, "r\xc3\xa9sultats 100%s/plt00007");
    uint64_t seed = 21;
    for (int32_t trial = 0; trial < MESHES; trial++) {
        const kiln_mesh mesh = draw_mesh(&seed, 1 + trial % 3, false), other = draw_boxes(&seed, mesh, true);
        const int32_t nodal = (int32_t)pick(&seed, 0, (1 << mesh.dimensions) - 1);
        const kiln_dtype dtype = grid_dtypes[trial % 2];
        const int64_t step = trial == 1 ? INT64_MIN : trial == 2 ? INT64_MAX : trial;
        const kiln_plot plot = {
            "density \xcf\x81%n p", 0.1 * trial, step, {-1.0 / 3, 1e-30, 7}, .spacing = {0.1, 1.0 / 7, 1e9}};
        const kiln_array *written =
            test_field_with(grid, &mesh, (kiln_field_options){dtype, 3, .ghosts = trial % 2}, nodal);
        REQUIRE_OK(kiln_plotfile_write(grid, folder.text, patterned(grid, written, trial), &plot));

        kiln_plot found = {0};
        REQUIRE_OK(kiln_plotfile_read(grid, folder.text, NULL, &found));
        CHECK(found.time == plot.time && found.step == step && found.dtype == dtype && found.components == 3);
        CHECK(found.dimensions == mesh.dimensions &&
              memcmp(&found.domain, &mesh.domain, sizeof mesh.domain) == 0);
        for (int32_t axis = 0; axis < mesh.dimensions; axis++)
            CHECK(found.origin[axis] == plot.origin[axis] && found.spacing[axis] == plot.spacing[axis] &&
                  found.nodal[axis] == (nodal >> axis & 1));
        const int32_t skipped = trial / 2 % 2;
        const kiln_array *restored =
            test_field_with(grid, &other, (kiln_field_options){dtype, .components = 3 - skipped}, nodal);
        found.names = skipped ? "\xcf\x81%n p" : NULL;
        REQUIRE_OK(kiln_plotfile_read(grid, folder.text, restored, &found));
        CHECK(holds_pattern(grid, restored, trial, skipped));
    }
}

typedef struct saved {
    const kiln_grid *grid;
    kiln_mesh mesh;
    kiln_plot plot;
    path folder;
    const kiln_array *field;
} saved;

/* The plotfile holds version 1 of the pattern, and the field version 2. */
static saved save_small_field(void) {
    static const kiln_box boxes[] = {{{0, 0, 0}, {1, 1, 0}}, {{2, 0, 0}, {2, 1, 0}}};
    saved made = {test_grid(),
                  {2, box_from(0, 0, 0, 3, 2, 1), {0}, boxes, 2},
                  {"u", 0.5, 4, .spacing = {1, 1}},
                  path_join(test_folder().text, "plot"),
                  NULL};
    made.field = test_field(made.grid, &made.mesh, KILN_F32, 1, 0);
    REQUIRE_OK(
        kiln_plotfile_write(made.grid, made.folder.text, patterned(made.grid, made.field, 1), &made.plot));
    patterned(made.grid, made.field, 2);
    return made;
}

static void replace_content(const char *file, const char *start, size_t size) {
    FILE *stream = os_open(file, "wb");
    REQUIRE(stream && fwrite(start, 1, size, stream) == size && fclose(stream) == 0);
}

static void check_damage_refused(saved *old, const char *name) {
    kiln_plot found = {0};
    CHECK_FAILS(kiln_plotfile_read(old->grid, old->folder.text, old->field, &found), KILN_INVALID,
                path_name(name));
    CHECK(found.step == 0);
}

/* Every length that a file could be cut to, and a change in each of its bytes. */
static void damage_is_refused_by_name(void) {
    static const char *const names[] = {"Header", "Level_0/Cell_H", "Level_0/Cell_D_00000",
                                        "Level_0/Cell_Checksums"};
    saved old = save_small_field();
    for (int32_t n = 0; n < COUNT_OF(names); n++) {
        const path file = path_join(old.folder.text, names[n]);
        text why = TEXT_OF(256);
        bytes whole_file;
        REQUIRE(read_file(file.text, 1 << 20, &whole_file, &why));
        test_defer(free, whole_file.start);
        /* The end of the checksums' last line says nothing. */
        for (size_t at = 0; at < whole_file.size - (n == 3); at++) {
            replace_content(file.text, whole_file.start, at);
            check_damage_refused(&old, names[n]);
            whole_file.start[at] ^= 1;
            replace_content(file.text, whole_file.start, whole_file.size);
            check_damage_refused(&old, names[n]);
            whole_file.start[at] ^= 1;
        }
        replace_content(file.text, whole_file.start, whole_file.size);
    }
    CHECK(holds_pattern(old.grid, old.field, 2, 0));
    /* AMReX writes no checksums. */
    REQUIRE(os_remove(path_join(old.folder.text, names[3]).text));
    REQUIRE_OK(kiln_plotfile_read(old.grid, old.folder.text, old.field, &old.plot));
    CHECK(holds_pattern(old.grid, old.field, 1, 0));
    for (int32_t n = 2; n > 0; n--) {
        REQUIRE(os_remove(path_join(old.folder.text, names[n]).text));
        check_damage_refused(&old, names[n]);
    }
}

static void count_file(void *count, const char *name) {
    (void)name;
    ++*(int32_t *)count;
}

/* A folder in a file's place stops the write there. */
static void a_failed_write_leaves_a_whole_plotfile(void) {
    saved old = save_small_field();
    const path draft = path_join(old.folder.text, "Header" TEMPORARY_SUFFIX),
               index = path_join(old.folder.text, "Level_0/Cell_H");
    const kiln_array *restored = test_field(old.grid, &old.mesh, KILN_F32, 1, 0);
    int32_t files = 0;
    REQUIRE(os_make_folder(draft.text, OS_USUAL));
    CHECK_FAILS(kiln_plotfile_write(old.grid, old.folder.text, old.field, &old.plot), KILN_FAILED,
                TEMPORARY_SUFFIX " cannot be written");
    REQUIRE_OK(kiln_plotfile_read(old.grid, old.folder.text, restored, &old.plot));
    CHECK(holds_pattern(old.grid, restored, 1, 0));

    /* Between the two commits, the new one is whole. */
    REQUIRE(os_remove(draft.text) && os_remove(index.text) && os_make_folder(index.text, OS_USUAL));
    CHECK_FAILS(kiln_plotfile_write(old.grid, old.folder.text, old.field, &old.plot), KILN_FAILED,
                "Cell_H cannot be written");
    REQUIRE_OK(kiln_plotfile_read(old.grid, old.folder.text, restored, &old.plot));
    CHECK(holds_pattern(old.grid, restored, 2, 0));

    REQUIRE(os_remove(index.text));
    test_file(old.folder.text, "Level_0/notes.txt", "mine");
    REQUIRE_OK(kiln_plotfile_write(old.grid, old.folder.text, old.field, &old.plot));
    REQUIRE(os_list(path_join(old.folder.text, "Level_0").text, count_file, &files));
    CHECK(files == 4);

    /* As a first write on several ranks leaves it, if it is interrupted. */
    REQUIRE(os_remove(path_join(old.folder.text, "Header").text));
    test_file(old.folder.text, "Level_0/Cell_D_00001", "FAB");
    REQUIRE_OK(kiln_plotfile_write(old.grid, old.folder.text, old.field, &old.plot));
    files = 0;
    REQUIRE(os_list(path_join(old.folder.text, "Level_0").text, count_file, &files));
    CHECK(files == 4);
}

static void refuses_what_does_not_fit(void) {
    saved old = save_small_field();
    const kiln_grid *grid = old.grid;
    const char *folder = old.folder.text;
    const kiln_array *pair = test_field(grid, &old.mesh, KILN_F32, 2, 0);
    const kiln_mesh wider = {.dimensions = 2, .domain = box_from(0, 0, 0, 4, 2, 1)};
    const path mine = test_folder();
    kiln_plot plot = old.plot;
    CHECK_FAILS(kiln_plotfile_read(grid, mine.text, old.field, &plot), KILN_MISSING, "Header cannot be read");
    CHECK_FAILS(kiln_plotfile_read(grid, folder, test_field(grid, &wider, KILN_F64, 1, 0), &plot),
                KILN_INVALID,
                "holds f32 on ((0,0) (2,1) (0,0)), but the field is f64 on ((0,0) (3,1) (0,0))");
    CHECK_FAILS(kiln_plotfile_read(grid, folder, pair, &plot), KILN_INVALID,
                "1 components, but the field has 2");
    CHECK_FAILS(kiln_plotfile_write(grid, folder, pair, &plot), KILN_INVALID, "one word for each of 2");
    CHECK_FAILS(kiln_plotfile_write(grid, "", old.field, &plot), KILN_INVALID, "a folder's name");
    test_file(mine.text, "Header", "my own");
    CHECK_FAILS(kiln_plotfile_write(grid, mine.text, old.field, &plot), KILN_INVALID, "is not a plotfile");
    plot.names = "v v";
    CHECK_FAILS(kiln_plotfile_write(grid, folder, pair, &plot), KILN_INVALID, "two components are named v");
    CHECK_FAILS(kiln_plotfile_read(grid, folder, pair, &plot), KILN_INVALID,
                "no component named v. It has u");
    plot = old.plot;
    plot.spacing[1] = 0;
    CHECK_FAILS(kiln_plotfile_write(grid, folder, old.field, &plot), KILN_INVALID, "spacing along j");
    old.mesh.count = 1;
    REQUIRE_OK(kiln_plotfile_write(
        grid, folder, patterned(grid, test_field(grid, &old.mesh, KILN_F32, 1, 0), 3), &old.plot));
    CHECK_FAILS(kiln_plotfile_read(grid, folder, old.field, &old.plot), KILN_INVALID,
                "each of the field's cells");
    CHECK(holds_pattern(grid, old.field, 2, 0));
}

const test grid_plotfiles_tests[] = {DEVICE_TEST(a_field_comes_back_in_any_boxes),
                                     TEST(damage_is_refused_by_name),
                                     TEST(a_failed_write_leaves_a_whole_plotfile),
                                     TEST(refuses_what_does_not_fit),
                                     {0}};
