#include "dispatch/place.h"

#include "dispatch/call.h"
#include "tensor/scope.h"

ct_status cti_refuse_devices(int first, int second) {
    return cti_fail(CT_ERROR_DEVICE,
                    "expected all tensors to be on the same device, but found %s and %s",
                    cti_devices[first]->name, cti_devices[second]->name);
}

static ct_status infer_transfer(const cti_arg *args, cti_layout *output) {
    cti_layout_like(output, args[0].tensor->layout.dtype, &args[0].tensor->layout);
    return CT_OK;
}

/* The backward pass takes every gradient to the device of its tensor. */
static ct_tensor *transfer_grad(cti_vjp *vjp) {
    return vjp->grad;
}

static cti_op op_transfer = {
    .name = "to_device",
    .signature = "Tensor input, int device",
    .opcode = CTI_CAST,
    .infer = infer_transfer,
    .grad = transfer_grad,
};

/* The library's own tables and counts are made on the CPU, and travel when they are used. */
static bool may_travel(const cti_op *op, const ct_tensor *tensor) {
    return tensor->layout.rank == 0 || cti_in_library_scope() ||
           ((op->flags & CTI_TAKES_CPU_INTEGERS) && !cti_is_float(tensor->layout.dtype));
}

ct_status cti_place_call(cti_call *call, const cti_op *op) {
    if (op == &op_transfer) {
        call->device = (int)call->args[1].integer;
        return CT_OK;
    }
    int device = CTI_CPU;
    bool has_number = false, has_placeless = false, has_cpu = false, must_stay = false;
    for (int arg = 0; arg < call->count; arg++) {
        ct_tensor *const *tensors;
        for (int i = 0, count = cti_arg_tensors(&call->args[arg], &tensors); i < count; i++) {
            const ct_tensor *tensor = tensors[i];
            if (tensor->device && device && tensor->device != device)
                return cti_refuse_devices(device, tensor->device);
            if (tensor->device) {
                device = tensor->device;
            } else if (tensor->weak || tensor->placeless) {
                *(tensor->weak ? &has_number : &has_placeless) = true;
            } else {
                has_cpu = true;
                must_stay |= !may_travel(op, tensor);
            }
        }
    }
    if (device && must_stay)
        return cti_refuse_devices(device, CTI_CPU);
    bool makes_anew = !has_number || has_placeless || (op->flags & CTI_FACTORY);
    call->device = device || has_cpu || !makes_anew ? device : cti_device_now();
    return CT_OK;
}

ct_status cti_check_destination(const cti_call *call, const ct_tensor *target) {
    if (call->device == CTI_CPU || call->device == target->device || cti_in_library_scope())
        return CT_OK;
    return cti_refuse_devices(call->device, target->device);
}

ct_tensor *cti_moved_to(int device, ct_tensor *tensor) {
    return !tensor || tensor->device == device
               ? tensor
               : CTI_CALL(op_transfer, CTI_TENSOR(tensor), CTI_INT(device));
}

ct_tensor *ct_to_device(ct_tensor *x, ct_device *device) {
    if (cti_check_tensor("to_device", x) != CT_OK || cti_check_device("to_device", device) != CT_OK)
        return NULL;
    cti_scope_enter();
    return cti_return("to_device", cti_moved_to(device->id, x), x);
}
