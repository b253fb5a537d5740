#include "boundary.h"

#include "grid/walls.h"

const char *side_name(int32_t axis, int32_t side) {
    static const char *const names[3][2] = {{"the low side of i", "the high side of i"},
                                            {"the low side of j", "the high side of j"},
                                            {"the low side of k", "the high side of k"}};
    return names[axis][side];
}

kiln_status check_boundary(const kiln_call *call, const field_mesh *mesh, const kiln_boundary *boundary) {
    for (int32_t n = 0; n < 2 * mesh->dimensions; n++) {
        const int64_t kind = boundary->kinds[n / 2][n % 2];
        const char *side = side_name(n / 2, n % 2);
        if (kind < KILN_UNSET || kind > KILN_EXTRAPOLATE_LINEAR)
            return kiln_fail(call, KILN_INVALID, "%s has the unknown kind of boundary %" PRId64, side, kind);
        if (kind != KILN_UNSET && (kind == KILN_PERIODIC) != has_axis(mesh->periodic, n / 2))
            return kiln_fail(call, KILN_INVALID, "%s is %s, but that axis %s around", side,
                             kind == KILN_PERIODIC ? "periodic" : "a wall",
                             kind == KILN_PERIODIC ? "does not wrap" : "wraps");
        if (!isfinite(boundary->values[n / 2][n % 2]))
            return kiln_fail(call, KILN_INVALID, "the value on %s is not finite", side);
    }
    return KILN_OK;
}

static kiln_boundary boundary_of(const wall_conditions *walls, int64_t component) {
    kiln_boundary boundary;
    memcpy(&boundary, walls->boundaries + (size_t)component * sizeof boundary, sizeof boundary);
    return boundary;
}

static wall_rule rule_of(const wall_conditions *walls, int64_t component, int32_t axis, int32_t side) {
    static const int32_t forms[] = {[KILN_DIRICHLET] = WALL_VALUE,
                                    [KILN_NEUMANN] = WALL_SLOPE,
                                    [KILN_REFLECT_EVEN] = WALL_SLOPE,
                                    [KILN_REFLECT_ODD] = WALL_VALUE,
                                    [KILN_EXTRAPOLATE_CONSTANT] = WALL_CONSTANT,
                                    [KILN_EXTRAPOLATE_LINEAR] = WALL_LINEAR};
    const kiln_boundary boundary = boundary_of(walls, component);
    const int64_t kind = boundary.kinds[axis][side];
    const bool has_value = kind == KILN_DIRICHLET || kind == KILN_NEUMANN;
    return (wall_rule){forms[kind], has_value && walls->values.layout.head,
                       has_value ? boundary.values[axis][side] : 0};
}

/* A rule must not read what the opposite wall's rule writes. */
static kiln_status check_thickness(const kiln_call *call, const field_mesh *mesh,
                                   const wall_conditions *walls, int64_t component) {
    for (int32_t n = 0; n < 2 * mesh->dimensions; n++) {
        const int32_t form = rule_of(walls, component, n / 2, n % 2).form;
        const int64_t cells = kiln_box_length(mesh->domain, n / 2);
        const int64_t needed = form == WALL_LINEAR ? 2
                               : form == WALL_VALUE || form == WALL_SLOPE
                                   ? mesh->ghosts + has_axis(mesh->nodal, n / 2)
                                   : 1;
        if (cells < needed)
            return kiln_fail(call, KILN_INVALID,
                             "the condition on %s needs %" PRId64
                             " cells along that axis, but the domain has %" PRId64,
                             side_name(n / 2, n % 2), needed, cells);
    }
    return KILN_OK;
}

static kiln_status read_wall_values(const kiln_call *call, const layout_head *head, field *values) {
    const exchange_args args = exchange_args_of(call);
    if (!args.wall_layout)
        return kiln_fail(call, KILN_INVALID, "wall_values needs its layout");
    KILN_TRY(read_field(call, "wall_values", args.wall_values, args.wall_layout, values));
    if (memcmp(values->layout.head, head, sizeof *head) != 0)
        return kiln_fail(call, KILN_INVALID,
                         "wall_values must have the field's mesh, ghost cells and centring");
    return KILN_OK;
}

kiln_status read_walls(const kiln_call *call, const field *cells, wall_conditions *walls) {
    const exchange_args args = exchange_args_of(call);
    const field_mesh *mesh = &cells->layout.head->mesh;
    *walls = (wall_conditions){.boundaries = args.boundaries.as.bytes};
    if (args.boundaries.kind == KILN_NONE)
        return KILN_OK;
    if (!cells->layout.host.boxes)
        return kiln_fail(call, KILN_INVALID,
                         "the array has a layout from an earlier release. Make the field again");
    if (args.data->dtype != KILN_F32 && args.data->dtype != KILN_F64)
        return kiln_fail(call, KILN_UNSUPPORTED, "boundary conditions need a field of f32 or f64");
    if (args.boundaries.count != (uint64_t)cells->components * sizeof(kiln_boundary))
        return kiln_fail(call, KILN_INVALID,
                         "boundaries needs one kiln_boundary for each of %" PRId64 " components",
                         cells->components);
    KILN_TRY(read_spacing(call, args.spacing, mesh->dimensions, walls->spacing));
    if (args.wall_values)
        KILN_TRY(read_wall_values(call, cells->layout.head, &walls->values));
    for (int64_t component = 0; component < cells->components; component++) {
        const kiln_boundary boundary = boundary_of(walls, component);
        KILN_TRY(check_boundary(call, mesh, &boundary));
        KILN_TRY(check_thickness(call, mesh, walls, component));
    }
    return KILN_OK;
}

static void fill_on_cpu(const wall_arguments *all, int64_t boxes, int32_t components) {
    for (int64_t n = 0; n < 2 * boxes; n++) {
        const wall_slab slab = slab_of(all, &all->parts[n / 2], n % 2 != 0);
        for (int32_t component = 0; component < components; component++)
            for (int64_t line = 0; line < slab.lines; line++)
                fill_line(all, &slab, n % 2 != 0, component, line);
    }
}

static kiln_status fill_on_gpu(const kiln_call *call, const wall_arguments *all, const layout_head *head,
                               int32_t components) {
    /* With no fused multiplication, the GPU rounds as the CPU does. */
    static const char *const options[] = {"--fmad=false", NULL};
    static const kiln_kernel kernel = KILN_KERNEL("grid_walls", "grid/walls.cu", grid_sources, NULL, options);
    const int64_t *size = head->piece_size;
    const int64_t usual_lines = size[(all->axis + 1) % 3] * size[(all->axis + 2) % 3];
    const kiln_launch shape = KILN_LAUNCH(
        KILN_LAUNCH_EARLY,
        {2 * head->box_count, min64(divide_up(usual_lines, WALL_THREADS), 1024), components}, {WALL_THREADS});
    return kiln_launch_with(call, &kernel, NULL, &shape, all);
}

kiln_status fill_walls(const kiln_call *call, const field *cells, const wall_conditions *walls) {
    const layout_head *head = cells->layout.head;
    const kiln_box points = points_of(&head->mesh, head->mesh.domain);
    for (int32_t axis = 0; walls->boundaries && axis < head->mesh.dimensions; axis++) {
        for (int32_t first = 0; first < cells->components && !has_axis(head->mesh.periodic, axis);
             first += WALL_COMPONENTS) {
            const int32_t components = (int32_t)min64(cells->components - first, WALL_COMPONENTS);
            wall_arguments all = {.data = cells->data,
                                  .values = walls->values.data,
                                  .parts = cells->layout.device.parts,
                                  .component_stride = cells->component_stride,
                                  .values_stride = walls->values.component_stride,
                                  .axis = axis,
                                  .is_nodal = has_axis(head->mesh.nodal, axis),
                                  .is_f64 = cells->element_bytes == 8,
                                  .first_component = first,
                                  .edges = {(int32_t)points.lo[axis], (int32_t)points.hi[axis]},
                                  .spacing = walls->spacing[axis]};
            for (int32_t n = 0; n < 2 * components; n++)
                all.rules[n / 2][n % 2] = rule_of(walls, first + n / 2, axis, n % 2);
            if (call->gpu)
                KILN_TRY(fill_on_gpu(call, &all, head, components));
            else
                fill_on_cpu(&all, head->box_count, components);
        }
    }
    return KILN_OK;
}
