#include "problem.h"

#include "boundary.h"

const char *const operand_names[OPERANDS] = {"u", "f", "alpha", "beta_i", "beta_j", "beta_k", "wall_values"};

/* An array's lengths along i, j and k. */
static kiln_status read_lengths(const kiln_call *call, const char *name, const kiln_tensor *array,
                                int64_t *lengths) {
    if (array->ndim < 2 || array->ndim > 4 || (array->ndim == 4 && array->shape[0] != 1))
        return kiln_fail(call, KILN_INVALID, "%s must have the axes (j, i) or (k, j, i), and one component",
                         name);
    for (int32_t axis = 0; axis < 3; axis++) {
        const int32_t from_end = array->ndim - 1 - axis;
        const int64_t stride = from_end < 0 ? 0 : stride_or_zero(array, from_end);
        lengths[axis] = from_end < 0 ? 1 : array->shape[from_end];
        if (!lengths[axis])
            return kiln_fail(call, KILN_INVALID, "%s has no cells", name);
        if (lengths[axis] > MAX_INDEX || stride > INT32_MAX || stride < -INT32_MAX)
            return kiln_fail(call, KILN_UNSUPPORTED,
                             "%s has a length or a stride past the limit of 2,147,000,000", name);
    }
    return KILN_OK;
}

/* The mesh that every operand must suit, from u. */
static kiln_status read_domain(const kiln_call *call, const solve_args *args, problem *posed,
                               field_mesh *mesh) {
    problem_settings *is = &posed->is;
    if (args->u_layout) {
        KILN_TRY(read_field(call, "u", args->u, args->u_layout, &posed->operands[U]));
        *mesh = posed->operands[U].layout.head->mesh;
    } else {
        KILN_TRY(read_lengths(call, "u", args->u, is->lengths));
        *mesh = (field_mesh){.dimensions = args->u->ndim == 3 || is->lengths[2] > 1 ? 3 : 2};
        for (int32_t axis = 0; axis < mesh->dimensions; axis++) {
            mesh->domain.hi[axis] = is->lengths[axis] - 1;
            mesh->periodic |= (is->boundary.kinds[axis][0] == KILN_PERIODIC) << axis;
        }
    }
    for (int32_t axis = 0; axis < 3; axis++)
        is->lengths[axis] = kiln_box_length(mesh->domain, axis);
    if (mesh->dimensions == 1 || (mesh->dimensions == 2 && is->lengths[2] > 1))
        return kiln_fail(call, KILN_UNSUPPORTED,
                         "the mesh must have three dimensions, or two and one cell along k");
    if (volume_of(mesh->domain) > 0x1p44)
        return kiln_fail(call, KILN_UNSUPPORTED, "the domain may have at most 2^44 cells");
    is->dimensions = mesh->dimensions;
    is->periodic = mesh->periodic;
    is->element_bytes = kiln_dtype_bytes(args->u->dtype);
    return KILN_OK;
}

static kiln_status read_array(const kiln_call *call, const kiln_tensor *array, int32_t operand,
                              const field_mesh *of_u, problem *posed) {
    const char *name = operand_names[operand];
    array_layout *made = &posed->layouts[operand];
    field_mesh *mesh = &made->head.mesh;
    int64_t lengths[3] = {0};
    if (of_u->ranks > 1)
        return kiln_fail(call, KILN_INVALID, "u is a field on several ranks, so %s must be one too", name);
    *mesh = (field_mesh){
        .dimensions = of_u->dimensions, .nodal = nodal_axes_of(operand), .count = 1, .ranks = of_u->ranks};
    for (int32_t axis = 0; axis < 3; axis++)
        mesh->domain.hi[axis] = posed->is.lengths[axis] - 1;
    const kiln_box wanted =
        kiln_box_grow(points_of(mesh, mesh->domain), (int32_t)mesh->dimensions, operand == WALL_VALUES);
    int32_t strides[3] = {0};
    KILN_TRY(read_lengths(call, name, array, lengths));
    for (int32_t axis = 0; axis < 3; axis++) {
        if (lengths[axis] != kiln_box_length(wanted, axis))
            return kiln_fail(call, KILN_INVALID, "%s has %" PRId64 " elements along %c, but needs %" PRId64,
                             name, lengths[axis], "ijk"[axis], kiln_box_length(wanted, axis));
        strides[axis] = axis < array->ndim ? (int32_t)stride_or_zero(array, array->ndim - 1 - axis) : 0;
        made->part.origin -= wanted.lo[axis] * strides[axis];
    }
    made->part.stride_j = strides[1];
    made->part.stride_k = strides[2];
    made->box.cells = mesh->domain;
    posed->operands[operand] =
        (field){{.head = &made->head, .host = {.parts = &made->part, .boxes = &made->box}},
                kiln_data(array),
                .components = 1,
                .stride_i = strides[0],
                .element_bytes = posed->is.element_bytes};
    return KILN_OK;
}

static kiln_status check_field(const kiln_call *call, int32_t operand, const field_mesh *of_u,
                               const field *given) {
    const char *name = operand_names[operand];
    const field_mesh *mesh = &given->layout.head->mesh;
    const int64_t nodal = nodal_axes_of(operand);
    double cells = 0;
    for (int64_t n = 0; n < mesh->count; n++)
        cells += volume_of(given->layout.host.boxes[n].cells);
    const char *need = !is_same_box(mesh->domain, of_u->domain) || mesh->dimensions != of_u->dimensions
                           ? "the domain of u"
                       : mesh->ranks != of_u->ranks || mesh->rank != of_u->rank ? "the communicator of u"
                       : given->components != 1                                 ? "one component"
                       : mesh->nodal != nodal
                           ? nodal ? "its values on the faces of that axis alone" : "its values in the cells"
                       : cells != volume_of(mesh->domain)        ? "boxes that cover the domain"
                       : operand == WALL_VALUES && !mesh->ghosts ? "ghost cells"
                                                                 : NULL;
    return need ? kiln_fail(call, KILN_INVALID, "%s must have %s", name, need) : KILN_OK;
}

static kiln_status read_operands(const kiln_call *call, const solve_args *args, field_mesh *of_u,
                                 problem *posed) {
    const kiln_tensor *const tensors[OPERANDS][2] = {{args->u, args->u_layout},
                                                     {args->f, args->f_layout},
                                                     {args->alpha, args->alpha_layout},
                                                     {args->beta_i, args->beta_i_layout},
                                                     {args->beta_j, args->beta_j_layout},
                                                     {args->beta_k, args->beta_k_layout},
                                                     {args->wall_values, args->wall_values_layout}};
    for (int32_t axis = 1; axis < 3; axis++)
        if (!tensors[BETA + axis][0] != (axis == of_u->dimensions || !args->beta_i))
            return kiln_fail(call, KILN_INVALID,
                             "beta needs an array for each of the %" PRId64 " axes, or none",
                             of_u->dimensions);
    /* An array does not say where the domain starts. If u is one, the first field does. */
    bool has_corner = args->u_layout != NULL;
    for (int32_t n = 0; n < OPERANDS; n++) {
        posed->is.given[n] = tensors[n][0] != NULL;
        if (tensors[n][0] && tensors[n][1]) {
            KILN_TRY(read_field(call, operand_names[n], tensors[n][0], tensors[n][1], &posed->operands[n]));
            if (!has_corner)
                of_u->domain = shifted(of_u->domain, posed->operands[n].layout.head->mesh.domain.lo);
            has_corner = true;
            KILN_TRY(check_field(call, n, of_u, &posed->operands[n]));
        } else if (tensors[n][0]) {
            KILN_TRY(read_array(call, tensors[n][0], n, of_u, posed));
        }
    }
    return KILN_OK;
}

static kiln_status check_walls(const kiln_call *call, const field_mesh *mesh, bool is_given,
                               kiln_boundary *boundary) {
    KILN_TRY(check_boundary(call, mesh, boundary));
    for (int32_t n = 0; n < 2 * mesh->dimensions; n++) {
        int64_t *kind = &boundary->kinds[n / 2][n % 2];
        if (has_axis(mesh->periodic, n / 2))
            *kind = KILN_PERIODIC;
        else if (!is_given)
            *kind = KILN_DIRICHLET;
        else if (*kind == KILN_UNSET || *kind == KILN_EXTRAPOLATE_LINEAR)
            return kiln_fail(call, KILN_INVALID, "%s %s. Make it Dirichlet, Neumann or a reflection",
                             side_name(n / 2, n % 2),
                             *kind == KILN_UNSET ? "has no condition"
                                                 : "is extrapolated linearly, which does not determine u");
    }
    return KILN_OK;
}

static kiln_status check_numbers(const kiln_call *call, const problem_settings *is) {
    if (!isfinite(is->a) || !isfinite(is->b) || (is->a == 0 && is->b == 0) || (is->a < 0 && is->b > 0) ||
        (is->a > 0 && is->b < 0))
        return kiln_fail(
            call, KILN_INVALID,
            "a and b must be finite, not both zero, and not of opposite signs, but are %g and %g", is->a,
            is->b);
    if (!(is->tolerance >= 0 && is->absolute_tolerance >= 0))
        return kiln_fail(call, KILN_INVALID, "the tolerances must be zero or more, but are %g and %g",
                         is->tolerance, is->absolute_tolerance);
    if (is->max_iterations < 1 || is->max_iterations > INT32_MAX)
        return kiln_fail(call, KILN_INVALID, "max_iterations must be from 1 to 2^31 - 1, but is %" PRId64,
                         is->max_iterations);
    return KILN_OK;
}

kiln_status read_problem(const kiln_call *call, problem *posed) {
    const solve_args args = solve_args_of(call);
    const bool has_boundary = args.boundary.kind != KILN_NONE;
    problem_settings *is = &posed->is;
    field_mesh mesh = {0};
    *posed = (problem){.is = {.a = args.a,
                              .b = args.b,
                              .tolerance = args.tolerance,
                              .absolute_tolerance = args.absolute_tolerance,
                              .max_iterations = args.max_iterations}};
    if (has_boundary && args.boundary.count != sizeof is->boundary)
        return kiln_fail(call, KILN_INVALID, "boundary must hold one kiln_boundary");
    if (has_boundary)
        memcpy(&is->boundary, args.boundary.as.bytes, sizeof is->boundary);
    KILN_TRY(read_domain(call, &args, posed, &mesh));
    KILN_TRY(read_operands(call, &args, &mesh, posed));
    KILN_TRY(check_numbers(call, is));
    KILN_TRY(read_spacing(call, args.spacing, mesh.dimensions, is->spacing));
    KILN_TRY(check_walls(call, &mesh, has_boundary, &is->boundary));
    KILN_TRY(find_ranks(call, args.communicator, &mesh, &posed->ranks));
    return check_alike(call, posed->ranks, is, sizeof *is, "problem");
}
