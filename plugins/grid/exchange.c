/* grid.exchange, on either device: it follows the layout's table of copies. */
#include "layout.h"

static kiln_status read_field(const kiln_call *call, field_layout *layout) {
    const exchange_args args = exchange_args_of(call);
    return read_layout(call, "the array", args.layout, args.table, args.data, layout);
}

static void copy_cells(char *data, int64_t bytes, const ghost_copy *copy) {
    for (int64_t z = 0; z < copy->size[2]; z++)
        for (int64_t y = 0; y < copy->size[1]; y++)
            memcpy(data + (copy->to + y * copy->to_strides[0] + z * copy->to_strides[1]) * bytes,
                   data + (copy->from + y * copy->from_strides[0] + z * copy->from_strides[1]) * bytes,
                   (size_t)(copy->size[0] * bytes));
}

kiln_status cpu_exchange(const kiln_call *call) {
    const kiln_tensor *data = exchange_args_of(call).data;
    const int64_t bytes = kiln_dtype_bytes(data->dtype);
    field_layout layout;
    KILN_TRY(read_field(call, &layout));
    for (int64_t component = 0; component < data->shape[0]; component++)
        for (int64_t n = 0; n < layout.head->copy_count; n++)
            copy_cells((char *)kiln_data(data) + component * kiln_stride(data, 0) * bytes, bytes,
                       &layout.host.copies[n]);
    return KILN_OK;
}

kiln_status cuda_exchange(const kiln_call *call) {
    static const kiln_kernel kernel = KILN_KERNEL("grid_exchange", "grid/exchange.cu", grid_sources, "BYTES");
    const kiln_tensor *data = exchange_args_of(call).data;
    const int32_t bytes = (int32_t)kiln_dtype_bytes(data->dtype);
    field_layout layout;
    KILN_TRY(read_field(call, &layout));
    if (!data->shape[0])
        return KILN_OK;
    const exchange_arguments arguments = {kiln_data(data), layout.device.copies, kiln_stride(data, 0),
                                          (uint32_t)layout.head->copy_count};
    const kiln_launch shape =
        KILN_LAUNCH(KILN_LAUNCH_EARLY, {divide_up(arguments.count, EXCHANGE_THREADS / 32), data->shape[0]},
                    {EXCHANGE_THREADS});
    return kiln_launch_with(call, &kernel, &bytes, &shape, &arguments);
}
