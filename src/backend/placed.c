#include "backend/placed.h"

#include "backend/cpu/cpu.h"
#include "base/memory.h"
#include "base/profile.h"

/* ---- Finding kernels ---- */

enum { CACHED_OPS = 2048 }; /* well over the number of ops, so a search always ends */

typedef struct known_op {
    const char *name;
    const cti_kernel *kernel;
    bool has_warned;
} known_op;

typedef struct cti_kernel_cache {
    known_op ops[CACHED_OPS];
} kernel_cache;

ct_status cti_start_kernel_cache(ct_device *device) {
    device->kernels = cti_alloc(sizeof(kernel_cache));
    if (device->kernels)
        *device->kernels = (kernel_cache){0};
    return device->kernels ? CT_OK : CT_ERROR_MEMORY;
}

static int enter(int id) {
    if (id != CTI_CPU)
        cti_lock_device(cti_devices[id]);
    return cti_enter_device(id);
}

static void leave(int id, int outer) {
    cti_enter_device(outer);
    if (id != CTI_CPU)
        cti_unlock_device(cti_devices[id]);
}

static known_op *look_up(ct_device *device, const cti_op *op) {
    known_op *ops = device->kernels->ops;
    size_t place = (uintptr_t)op->name % CACHED_OPS;
    while (ops[place].name && ops[place].name != op->name)
        place = (place + 1) % CACHED_OPS;
    if (!ops[place].name)
        ops[place] = (known_op){op->name, device->backend->find_kernel(op->name), false};
    return &ops[place];
}

const cti_kernel *cti_device_kernel(int device, const cti_op *op, const cti_arg *args) {
    int outer = enter(device);
    const cti_kernel *kernel = look_up(cti_devices[device], op)->kernel;
    kernel = kernel && (!kernel->accepts || kernel->accepts(args)) ? kernel : NULL;
    leave(device, outer);
    return kernel;
}

ct_status cti_warn_of_fallback(int device, const cti_op *op) {
    int outer = enter(device);
    known_op *known = look_up(cti_devices[device], op);
    bool has_warned = known->has_warned;
    known->has_warned = true;
    leave(device, outer);
    return has_warned ? CT_OK
                      : cti_warn("%s has no kernel on %s, so it runs on the CPU", op->name,
                                 cti_devices[device]->name);
}

/* ---- Moving tensors ---- */

static size_t span_bytes(const ct_tensor *tensor) {
    return (size_t)cti_span(&tensor->layout) * cti_itemsize(tensor->layout.dtype);
}

/* Unlike cti_tensor_new, it has data while tracing too. */
static ct_tensor *with_strides_of(int device, const cti_layout *like) {
    cti_layout layout = *like;
    layout.offset = 0;
    cti_storage *storage =
        cti_storage_new_on(device, (size_t)cti_span(&layout) * cti_itemsize(layout.dtype));
    ct_tensor *tensor = storage ? cti_tensor_over(storage, &layout) : NULL;
    cti_storage_unref(storage);
    return tensor;
}

static ct_tensor *dense_copy(ct_tensor *tensor, const cti_layout *layout) {
    ct_tensor *copy = with_strides_of(tensor->device, layout);
    if (copy && cti_placed_copy(copy, tensor) == CT_OK)
        return copy;
    cti_unref(copy);
    return NULL;
}

ct_tensor *cti_packed(ct_tensor *tensor, ct_dtype dtype) {
    if (tensor->contiguous && tensor->layout.dtype == dtype)
        return cti_ref(tensor);
    cti_layout layout;
    return cti_layout_init(&layout, dtype, tensor->layout.rank, tensor->layout.shape) == CT_OK
               ? dense_copy(tensor, &layout)
               : NULL;
}

ct_tensor *cti_brought_to(int device, ct_tensor *tensor) {
    if (tensor->device == device)
        return cti_ref(tensor);
    /* Short gaps between the elements travel with them. */
    ct_tensor *source = cti_span(&tensor->layout) <= 2 * tensor->numel
                            ? cti_ref(tensor)
                            : cti_packed(tensor, tensor->layout.dtype);
    ct_tensor *copy = source ? with_strides_of(device, &source->layout) : NULL;
    if (copy && cti_copy_bytes(device, cti_data(copy), source->device, cti_data(source),
                               span_bytes(source)) != CT_OK) {
        cti_unref(copy);
        copy = NULL;
    }
    cti_unref(source);
    return copy;
}

ct_status cti_placed_copy(ct_tensor *to, ct_tensor *from) {
    cti_instruction load = {.opcode = CTI_LOAD, .dtype = (uint8_t)to->layout.dtype};
    cti_loop loop = {.instructions = &load,
                     .instruction_count = 1,
                     .results = &(cti_loop_result){0, CTI_STORE},
                     .output_count = 1,
                     .input_count = 1,
                     .rank = to->layout.rank,
                     .shape = to->layout.shape};
    return to->numel > 0 ? cti_run_placed_loop(&loop, &from, &to) : CT_OK;
}

/* ---- Running ---- */

/* The profiler times the work, and not its launch. */
static ct_status finish(int device, ct_status status) {
    return status == CT_OK && cti_profiling() ? ct_device_synchronize(cti_devices[device]) : status;
}

static bool only_moves_bytes(const cti_loop *loop, const ct_tensor *from, const ct_tensor *to) {
    return loop->instruction_count == 1 && loop->output_count == 1 && !loop->reduced &&
           loop->instructions[0].dtype == to->layout.dtype &&
           from->layout.dtype == to->layout.dtype && cti_is_dense(&to->layout) &&
           cti_same_strides(&from->layout, &to->layout) && (from->device || to->device) &&
           !(from->device == to->device && cti_data(from) == cti_data(to)) &&
           (from->device || from->numel > 1);
}

ct_status cti_run_placed_loop(const cti_loop *loop, ct_tensor *const *inputs,
                              ct_tensor *const *outputs) {
    int device = outputs[0]->device, count = 0;
    if (loop->input_count == 1 && only_moves_bytes(loop, inputs[0], outputs[0]))
        return finish(device, cti_copy_bytes(device, cti_data(outputs[0]), inputs[0]->device,
                                             cti_data(inputs[0]), span_bytes(outputs[0])));
    ct_tensor *brought[CTI_LOOP_MAX_OPERANDS];
    ct_status status = CT_OK;
    for (; count < loop->input_count && status == CT_OK; count++) {
        ct_tensor *input = inputs[count];
        bool goes_by_value = input->device == CTI_CPU && cti_span(&input->layout) == 1;
        brought[count] =
            input->device == device || goes_by_value ? input : cti_brought_to(device, input);
        status = brought[count] ? CT_OK : cti_failed();
    }
    if (status == CT_OK) {
        const cti_backend *backend = device ? cti_devices[device]->backend : &cti_cpu_backend;
        int outer = enter(device);
        status = backend->run_loop(loop, brought, outputs);
        leave(device, outer);
    }
    while (count-- > 0)
        if (brought[count] != inputs[count])
            cti_unref(brought[count]);
    return finish(device, status);
}

/* A tensor of a call: its arguments' in order, then its outputs. */
typedef struct traveller {
    ct_tensor *given;
    bool is_written, is_copy;
} traveller;

static void list_travellers(traveller *next, const cti_op *op, const cti_arg *args, int count,
                            ct_tensor *const *outputs) {
    for (int arg = 0; arg < count; arg++) {
        ct_tensor *const *tensors;
        for (int i = 0, length = cti_arg_tensors(&args[arg], &tensors); i < length; i++)
            *next++ = (traveller){tensors[i], op->writes >> arg & 1, false};
    }
    for (int i = 0; i < cti_output_count(op); i++)
        *next++ = (traveller){outputs[i], true, false};
}

static ct_status bring_all(int device, traveller *all, ct_tensor **brought, int first_output,
                           int total) {
    for (int i = 0; i < total; i++) {
        ct_tensor *given = all[i].given;
        if (given->device == device) {
            brought[i] = given;
        } else if (i > 0 && given == all[i - 1].given && !all[i].is_written) {
            brought[i] = brought[i - 1];
        } else {
            brought[i] = i < first_output ? cti_brought_to(device, given)
                                          : with_strides_of(device, &given->layout);
            if (!brought[i])
                return cti_failed();
            all[i].is_copy = true;
        }
    }
    return CT_OK;
}

static ct_status run_there(int device, const cti_kernel *kernel, const cti_arg *args,
                           ct_tensor *const *outputs) {
    int outer = enter(device);
    ct_status status = kernel->run(args, outputs);
    leave(device, outer);
    return finish(device, status);
}

static ct_status run_on_copies(int device, const cti_kernel *kernel, const cti_op *op,
                               const cti_arg *args, int count, ct_tensor *const *outputs,
                               int input_count) {
    int total = input_count + cti_output_count(op);
    size_t bytes = (size_t)total * (sizeof(traveller) + sizeof(ct_tensor *));
    traveller *all = cti_alloc(bytes);
    if (!all)
        return CT_ERROR_MEMORY;
    ct_tensor **brought = (ct_tensor **)(all + total), **next = brought;
    list_travellers(all, op, args, count, outputs);
    ct_status status = bring_all(device, all, brought, input_count, total);
    cti_arg moved[CTI_MAX_ARGS];
    for (int arg = 0; arg < count && status == CT_OK; arg++) {
        moved[arg] = args[arg];
        if (args[arg].kind == CTI_ARG_TENSOR) {
            moved[arg].tensor = *next++;
        } else if (args[arg].kind == CTI_ARG_TENSORS) {
            moved[arg].tensors = next;
            next += args[arg].count;
        }
    }
    if (status == CT_OK)
        status = run_there(device, kernel, moved, brought + input_count);
    for (int i = 0; i < total && status == CT_OK; i++)
        if (all[i].is_copy && all[i].is_written)
            status = cti_placed_copy(all[i].given, brought[i]);
    for (int i = 0; i < total; i++)
        cti_unref(all[i].is_copy ? brought[i] : NULL);
    cti_free(all, bytes);
    return status;
}

ct_status cti_run_placed_kernel(int device, const cti_kernel *kernel, const cti_op *op,
                                const cti_arg *args, int count, ct_tensor *const *outputs) {
    int input_count = 0;
    bool are_there = true;
    for (int arg = 0; arg < count; arg++) {
        ct_tensor *const *tensors;
        for (int i = cti_arg_tensors(&args[arg], &tensors) - 1; i >= 0; i--, input_count++)
            are_there &= tensors[i]->device == device;
    }
    for (int i = 0; i < cti_output_count(op); i++)
        are_there &= outputs[i]->device == device;
    return are_there ? run_there(device, kernel, args, outputs)
                     : run_on_copies(device, kernel, op, args, count, outputs, input_count);
}
