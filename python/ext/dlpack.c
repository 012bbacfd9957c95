/* cotan._C._dlpack: memory shared with other libraries, in DLPack's capsules. */
#include "binding.h"

#include <stdlib.h>
#include <string.h>

/* ---- The layouts and numbers that DLPack fixes ---- */

enum { DL_MAJOR = 1, DL_MINOR = 1 };
enum { DL_CPU = 1, DL_CUDA_HOST = 3, DL_ROCM_HOST = 11 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6 };
enum { DL_READ_ONLY = 1, DL_IS_COPIED = 2 };

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements; before version 1.2, NULL strides mean row-major */
    uint64_t byte_offset;
} dl_tensor;

/* From before version 1. */
typedef struct dl_legacy {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *self);
} dl_legacy;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* A consumer renames the capsule, and then owns what is in it. */
#define LEGACY "dltensor"
#define VERSIONED "dltensor_versioned"
#define USED "used_"

static const uint8_t type_codes[CTI_DTYPE_COUNT] = {
    [CT_BOOL] = DL_BOOL,     [CT_UINT8] = DL_UINT,      [CT_INT8] = DL_INT,
    [CT_INT16] = DL_INT,     [CT_INT32] = DL_INT,       [CT_INT64] = DL_INT,
    [CT_FLOAT16] = DL_FLOAT, [CT_BFLOAT16] = DL_BFLOAT, [CT_FLOAT32] = DL_FLOAT,
    [CT_FLOAT64] = DL_FLOAT,
};

static void delete_legacy(void *pointer) {
    dl_legacy *managed = pointer;
    if (managed->deleter)
        managed->deleter(managed);
}

static void delete_versioned(void *pointer) {
    dl_versioned *managed = pointer;
    if (managed->deleter)
        managed->deleter(managed);
}

/* ---- Exporting ---- */

/* A consumer may end it on any thread and without the GIL, so it holds nothing of Python's. */
typedef struct loan {
    union {
        dl_legacy legacy;
        dl_versioned versioned;
    };
    cti_storage *storage;
    int64_t shape[CT_MAX_RANK], strides[CT_MAX_RANK];
} loan;

static void end_loan(loan *self) {
    cti_storage_unref(self->storage);
    free(self);
}

static void end_legacy_loan(dl_legacy *managed) {
    end_loan(managed->context);
}

static void end_versioned_loan(dl_versioned *managed) {
    end_loan(managed->context);
}

static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, LEGACY) || PyCapsule_IsValid(capsule, VERSIONED))
        end_loan(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

static dl_tensor describe(const ct_tensor *tensor, void *data, loan *owner) {
    const cti_layout *layout = &tensor->layout;
    memcpy(owner->shape, layout->shape, (size_t)layout->rank * sizeof *layout->shape);
    memcpy(owner->strides, layout->strides, (size_t)layout->rank * sizeof *layout->strides);
    return (dl_tensor){
        .data = tensor->numel ? data : NULL,
        .device_type = DL_CPU,
        .rank = layout->rank,
        .code = type_codes[layout->dtype],
        .bits = (uint8_t)(8 * cti_itemsize(layout->dtype)),
        .lanes = 1,
        .shape = owner->shape,
        .strides = owner->strides,
    };
}

static PyObject *to_capsule(PyObject *Py_UNUSED(module), PyObject *args) {
    ct_tensor *tensor = NULL;
    int is_versioned = false, is_copy = false;
    if (!PyArg_ParseTuple(args, "O&pp", ctp_tensor_converter, &tensor, &is_versioned, &is_copy))
        return NULL;
    char *data = ctp_data(tensor);
    if (!data)
        return NULL;
    bool read_only = tensor->storage->read_only;
    if (read_only && !is_versioned)
        return PyErr_Format(PyExc_BufferError, "the tensor is read-only, which DLPack before "
                                               "version 1 cannot say; export a clone");
    loan *self = malloc(sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    self->storage = cti_storage_ref(tensor->storage);
    dl_tensor described = describe(tensor, data, self);
    uint64_t flags = (read_only ? DL_READ_ONLY : 0) | (is_copy ? DL_IS_COPIED : 0);
    if (is_versioned)
        self->versioned =
            (dl_versioned){DL_MAJOR, DL_MINOR, self, end_versioned_loan, flags, described};
    else
        self->legacy = (dl_legacy){described, self, end_legacy_loan};
    PyObject *capsule = PyCapsule_New(self, is_versioned ? VERSIONED : LEGACY, destroy_capsule);
    if (!capsule)
        end_loan(self);
    return capsule;
}

/* ---- Importing ---- */

static bool refuse(const char *problem) {
    PyErr_Format(PyExc_BufferError, "from_dlpack: %s", problem);
    return false;
}

static bool read_dtype(const dl_tensor *source, ct_dtype *dtype) {
    for (int i = 0; i < CTI_DTYPE_COUNT; i++)
        if (source->code == type_codes[i] && source->bits == 8 * cti_itemsize((ct_dtype)i) &&
            source->lanes == 1) {
            *dtype = (ct_dtype)i;
            return true;
        }
    PyErr_Format(PyExc_BufferError,
                 "from_dlpack: Cotan has no dtype for DLPack's type code %d with %d bits and %d "
                 "lanes; convert the array first",
                 source->code, source->bits, source->lanes);
    return false;
}

/* A tensor has no negative strides, so the array is viewed with those axes the other way round. */
typedef struct forward_view {
    cti_layout layout;
    char *data;
    int64_t flipped[CT_MAX_RANK];
    int flipped_count;
} forward_view;

static bool read_view(const dl_tensor *source, forward_view *view) {
    ct_dtype dtype = CT_BOOL;
    if (source->device_type != DL_CPU && source->device_type != DL_CUDA_HOST &&
        source->device_type != DL_ROCM_HOST)
        return refuse("the array is not in the CPU's memory; move it there first");
    cti_layout *layout = &view->layout;
    if (!read_dtype(source, &dtype) ||
        !ctp_check(cti_layout_init(layout, dtype, source->rank, source->shape)))
        return false;
    if (cti_span(layout) == 0)
        return true;
    if (!source->data)
        return refuse("the array has elements but no memory");
    view->data = (char *)source->data + source->byte_offset;
    for (int axis = 0; source->strides && axis < layout->rank; axis++) {
        int64_t stride = source->strides[axis], last = layout->shape[axis] - 1;
        if (last > 0)
            layout->strides[axis] = llabs(stride);
        if (last > 0 && stride < 0) {
            view->data += last * stride * (int64_t)cti_itemsize(dtype);
            view->flipped[view->flipped_count++] = axis;
        }
    }
    return true;
}

static bool is_aligned(const forward_view *view) {
    return (uintptr_t)view->data % cti_itemsize(view->layout.dtype) == 0;
}

static ct_tensor *wrap_view(const forward_view *view, ct_wrap_options *options) {
    const cti_layout *layout = &view->layout;
    options->strides = layout->strides;
    return ct_tensor_wrap(view->data, layout->dtype, layout->rank, layout->shape, options);
}

static ct_tensor *copy_of(const forward_view *view) {
    const cti_layout *layout = &view->layout;
    if (!view->data)
        return ct_keep(ct_empty(layout->dtype, layout->rank, layout->shape));
    ct_wrap_options options;
    ct_wrap_options_init(&options, sizeof options);
    ct_scope_begin();
    ct_tensor *source = is_aligned(view)
                            ? wrap_view(view, &options)
                            : ct_as_strided(ct_tensor_from(view->data, layout->dtype, 1,
                                                           &(int64_t){cti_span(layout)}),
                                            layout->rank, layout->shape, layout->strides, 0);
    ct_tensor *copy =
        ct_keep(view->flipped_count ? ct_flip(source, view->flipped, view->flipped_count)
                                    : ct_clone(source));
    ct_scope_end();
    return copy;
}

/* `options` say how to give the memory back. Unless this fails, that is done now or later. */
static ct_tensor *import_tensor(const dl_tensor *source, ct_wrap_options *options, PyObject *copy) {
    forward_view view = {0};
    if (!read_view(source, &view))
        return NULL;
    bool can_share = view.flipped_count == 0 && is_aligned(&view);
    if (!can_share && copy == Py_False) {
        refuse("an array with negative strides or unaligned data must be copied, but copy=False");
        return NULL;
    }
    if (can_share && view.data && copy != Py_True)
        return ctp_checked(ct_keep(wrap_view(&view, options)));
    int outer = cti_enter_device(CTI_CPU);
    ct_tensor *tensor = ctp_checked(copy_of(&view));
    cti_enter_device(outer);
    if (!tensor)
        return NULL;
    tensor->storage->read_only = options->read_only && copy != Py_True;
    options->release(options->context);
    return tensor;
}

static PyObject *from_capsule(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule = NULL, *copy = NULL;
    if (!PyArg_ParseTuple(args, "OO", &capsule, &copy))
        return NULL;
    if (PyCapsule_IsValid(capsule, USED LEGACY) || PyCapsule_IsValid(capsule, USED VERSIONED)) {
        ctp_fail(CT_ERROR_VALUE, "from_dlpack: the capsule has been used, and serves only once");
        return NULL;
    }
    bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (!is_versioned && !PyCapsule_IsValid(capsule, LEGACY)) {
        ctp_wrong_type(capsule, "a DLPack capsule or have __dlpack__", "from_dlpack: the argument");
        return NULL;
    }
    const char *name = PyCapsule_GetName(capsule);
    ct_wrap_options options;
    ct_wrap_options_init(&options, sizeof options);
    options.context = PyCapsule_GetPointer(capsule, name);
    if (!options.context)
        return NULL;
    options.release = is_versioned ? delete_versioned : delete_legacy;
    const dl_versioned *versioned = is_versioned ? options.context : NULL;
    if (versioned && versioned->major != DL_MAJOR)
        return PyErr_Format(PyExc_BufferError, "from_dlpack: the capsule has version %u, not %d",
                            versioned->major, DL_MAJOR);
    options.read_only = versioned && (versioned->flags & DL_READ_ONLY);
    /* First, since a long copy lets other threads run. A capsule that is refused stays its maker's.
     */
    PyCapsule_SetName(capsule, versioned ? USED VERSIONED : USED LEGACY);
    ct_tensor *tensor = import_tensor(
        versioned ? &versioned->tensor : &((dl_legacy *)options.context)->tensor, &options, copy);
    if (!tensor)
        PyCapsule_SetName(capsule, name);
    return ctp_wrap(tensor);
}

static PyMethodDef functions[] = {
    {"to_capsule", to_capsule, METH_VARARGS, "A capsule that shares a tensor's memory."},
    {"from_capsule", from_capsule, METH_VARARGS, "A tensor that takes over a capsule's memory."},
    {0},
};

bool ctp_init_dlpack(PyObject *module) {
    return ctp_add_submodule(module, "_dlpack", functions) != NULL;
}
