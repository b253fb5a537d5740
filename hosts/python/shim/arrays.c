/* Reading and making the arrays of a framework. */
#include "shim.h"

static object *call_method(object *owner, object *name) {
    return py.PyObject_CallMethodObjArgs(owner, name, NULL);
}

static bool read_device(object *array, kiln_device *device) {
    int64_t index = 0;
    const int on_gpu = take_truth(py.PyObject_GetAttr(array, py.is_cuda));
    const int on_cpu = on_gpu ? 0 : take_truth(py.PyObject_GetAttr(array, py.is_cpu));
    if (on_gpu < 0 || on_cpu < 0 || (on_gpu && !take_integer(call_method(array, py.get_device), &index)))
        return false;
    *device = (kiln_device){on_gpu ? KILN_CUDA : KILN_CPU, (int32_t)index};
    return on_gpu || on_cpu || reject("it is on neither the CPU nor a CUDA device");
}

bool find_dtype(const array_framework *framework, object *theirs, kiln_dtype *dtype) {
    int64_t code = 0;
    object *ours = py.PyDict_GetItem(framework->dtype_codes, theirs);
    if (!ours)
        py.PyErr_Format(error_class(KILN_INVALID), "Kiln lacks the dtype %S", theirs);
    const bool is_found = ours && take_integer(shared(ours), &code);
    *dtype = (kiln_dtype)code;
    return is_found;
}

static bool read_dtype(const array_framework *framework, object *array, kiln_dtype *dtype) {
    object *theirs = py.PyObject_GetAttr(array, py.dtype);
    const bool is_found = theirs && find_dtype(framework, theirs, dtype);
    py.Py_DecRef(theirs);
    return is_found;
}

static bool read_axes(holdings *all, object *array, kiln_tensor *tensor) {
    object *shape = py.PyObject_GetAttr(array, py.shape);
    object *strides = shape ? call_method(array, py.stride) : NULL;
    const ptrdiff_t ndim = strides ? py.PyTuple_Size(shape) : -1;
    int64_t *axes = ndim >= 0 ? hold_memory(all, 2 * (size_t)ndim * sizeof *axes) : NULL;
    const bool is_read =
        axes && read_integers(shape, axes, ndim) && read_integers(strides, axes + ndim, ndim);
    py.Py_DecRef(shape);
    py.Py_DecRef(strides);
    if (is_read) {
        tensor->ndim = (int32_t)ndim;
        tensor->shape = axes;
        tensor->strides = axes + ndim;
    }
    return is_read;
}

/* For PyTorch before 2.10, which has no exchange API. */
static bool read_attributes(const array_framework *framework, holdings *all, object *array,
                            kiln_tensor *tensor) {
    tensor->byte_offset = 0;
    return read_device(array, &tensor->device) && read_dtype(framework, array, &tensor->dtype) &&
           take_address(call_method(array, py.data_ptr), &tensor->data) && read_axes(all, array, tensor);
}

/* PyTorch negates the imaginary part of a conjugate lazily, and its memory holds the opposite sign. Such a
 * view skips every other element, so the usual tensors need not be asked. */
static bool has_true_sign(object *array, const kiln_tensor *tensor) {
    for (int32_t axis = tensor->ndim - 1; axis >= 0; axis--)
        if (tensor->shape[axis] > 1 && kiln_stride(tensor, axis) == 1)
            return true;
    const int negated = take_truth(call_method(array, py.is_neg));
    return negated == 0 || (negated > 0 && reject("it is a negated view; call resolve_neg() on it"));
}

/* It conjugates lazily too. */
static bool is_unconjugated(object *array, const kiln_tensor *tensor) {
    const bool is_complex = tensor->dtype == KILN_C64 || tensor->dtype == KILN_C128;
    const int conjugated = is_complex ? take_truth(call_method(array, py.is_conj)) : 0;
    return conjugated == 0 ||
           (conjugated > 0 && reject("it is a conjugated view; call resolve_conj() on it"));
}

/* FSDP frees a storage by resizing it to 0. The address of a view of it is then just the view's offset. Real
 * memory seldom lies in the first terabyte, so the usual tensors need not be asked. */
static bool has_memory(object *array, const kiln_tensor *tensor) {
    const uint64_t address = (uintptr_t)tensor->data + tensor->byte_offset;
    int64_t offset = 0;
    if (address >> 40 || !kiln_elements(tensor))
        return true;
    return take_integer(call_method(array, py.storage_offset), &offset) &&
           (address != (uint64_t)offset * (uint64_t)kiln_dtype_bytes(tensor->dtype) ||
            reject("it has no data, as when its storage has been freed"));
}

static bool read_tensor(const array_framework *framework, holdings *all, object *array, kiln_tensor *tensor) {
    return (framework->exchange ? framework->exchange->view(array, tensor) == 0
                                : read_attributes(framework, all, array, tensor)) &&
           has_true_sign(array, tensor) && is_unconjugated(array, tensor) && has_memory(array, tensor);
}

/* The capsule is only borrowed from, so its own destructor frees the tensor. */
static bool read_capsule(object *capsule, bool written, kiln_tensor *tensor) {
    if (py.PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const dlpack_managed *managed = py.PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (managed->major_version != 1)
            return reject("its DLPack version is not 1");
        if (written && managed->flags & (DLPACK_READ_ONLY | DLPACK_COPIED))
            return reject("it is read-only");
        *tensor = managed->tensor;
    } else {
        const kiln_tensor *unversioned = py.PyCapsule_GetPointer(capsule, "dltensor");
        if (!unversioned)
            return false;
        *tensor = *unversioned;
    }
    if (tensor->device.type == DLPACK_PINNED)
        tensor->device = (kiln_device){KILN_CPU, 0};
    if (tensor->device.type == DLPACK_MANAGED)
        tensor->device.type = KILN_CUDA;
    return true;
}

bool read_array(const array_framework *framework, holdings *all, object *array, bool written,
                kiln_tensor *tensor) {
    if (is_plain_tensor(framework, array))
        return read_tensor(framework, all, array, tensor);
    object *exported = hold(all, py.PyObject_CallFunctionObjArgs(framework->export_array, array, NULL));
    if (exported == array)
        return read_tensor(framework, all, array, tensor);
    all->has_capsules = true;
    return exported && read_capsule(exported, written, tensor);
}

object *new_array(const array_framework *framework, kiln_device device, const kiln_layout *layout) {
    object *allocator = item_at(framework->allocators, device.type == KILN_CUDA ? device.index : -1);
    object *dtype = allocator ? item_at(framework->dtypes, layout->dtype) : NULL;
    object *shape = dtype ? tuple_of_integers(layout->shape, layout->ndim) : NULL;
    object *strides = shape ? tuple_of_integers(layout->strides, layout->ndim) : NULL;
    object *array = strides ? py.PyObject_CallFunctionObjArgs(allocator, shape, strides, dtype, NULL) : NULL;
    py.Py_DecRef(strides);
    py.Py_DecRef(shape);
    py.Py_DecRef(dtype);
    py.Py_DecRef(allocator);
    return array;
}

bool find_stream(const array_framework *framework, kiln_device device, void **stream) {
    if (device.type != KILN_CUDA)
        return true;
    if (framework->exchange)
        return framework->exchange->current_stream(device.type, device.index, stream) == 0;
    return take_address(call_with(framework->current_stream, device.index), stream);
}
