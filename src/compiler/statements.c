#include "compiler/statements.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/loop_plan.h"
#include "backend/placed.h"
#include "base/memory.h"

static bool may_divide_by_zero(const cti_loop *loop) {
    for (int i = 0; i < loop->instruction_count; i++) {
        if (!cti_divides_integers(&loop->instructions[i]))
            continue;
        const cti_instruction *divisor = &loop->instructions[loop->instructions[i].source[1]];
        if (divisor->opcode != CTI_CONSTANT || divisor->constant.integer == 0)
            return true;
    }
    return false;
}

bool cti_may_fail(const cti_statement *statement) {
    if (statement->kind == CTI_DO_LOOP)
        return may_divide_by_zero(statement->loop);
    if (statement->op && statement->op->flags & CTI_CHECKS_FLOATS)
        return true;
    /* Other kernels refuse only indices and masks. */
    for (int i = 0; i < statement->operands.count; i++)
        if (!cti_is_float(statement->operands.items[i].layout->dtype))
            return true;
    return false;
}

static void count_use(int *uses, const cti_ssa *value) {
    if (value)
        uses[value->id]++;
}

static void count_list(int *uses, const cti_ssa_list *list) {
    for (int i = 0; i < list->count; i++)
        count_use(uses, list->items[i]);
}

static void count_region(int *uses, const cti_region *region) {
    for (const cti_statement *each = region->first; each; each = each->next) {
        for (int i = 0; i < each->operands.count; i++)
            count_use(uses, each->operands.items[i].value);
        for (int i = 0; i < each->results.count; i++)
            count_use(uses, each->results.items[i].old);
        count_list(uses, &each->collected);
        for (int side = 0; side < 2 && each->regions[side]; side++) {
            count_region(uses, each->regions[side]);
            count_list(uses, &each->regions[side]->yields);
        }
    }
}

int *cti_count_uses(cti_pool *pool, const cti_routine *routine) {
    int *uses = cti_per_value(pool, routine->graph, sizeof *uses);
    if (uses) {
        count_region(uses, routine->top);
        count_list(uses, &routine->outputs);
        count_list(uses, &routine->finals);
    }
    return uses;
}

/* Where the elements lie within a period, if they do not wrap around its end. */
static bool find_phase(const cti_layout *layout, int64_t period, int64_t *first, int64_t *last) {
    *first = *last = layout->offset % period;
    for (int axis = 0; axis < layout->rank; axis++)
        if (layout->strides[axis] % period != 0)
            *last += (layout->shape[axis] - 1) * layout->strides[axis];
    return *last < period;
}

/* As two columns of a matrix do. */
static bool interleave(const cti_layout *a, const cti_layout *b) {
    for (int axis = 0; axis < a->rank; axis++) {
        int64_t period = a->strides[axis], a_first, a_last, b_first, b_last;
        if (period > 1 && find_phase(a, period, &a_first, &a_last) &&
            find_phase(b, period, &b_first, &b_last) && (a_last < b_first || b_last < a_first))
            return true;
    }
    return false;
}

bool cti_layouts_may_overlap(const cti_layout *a, const cti_layout *b) {
    if (cti_layout_elements(a) == 0 || cti_layout_elements(b) == 0 ||
        cti_first_byte(a) + cti_span_bytes(a) <= cti_first_byte(b) ||
        cti_first_byte(b) + cti_span_bytes(b) <= cti_first_byte(a))
        return false;
    return a->dtype != b->dtype || !(interleave(a, b) || interleave(b, a));
}

const cti_kernel *cti_kernel_of(const cti_statement *statement) {
    const cti_kernel *kernel = atomic_load_explicit(&statement->op->kernel, memory_order_relaxed);
    if (!kernel)
        kernel = cti_cpu_backend.find_kernel(statement->op->name);
    if (!kernel || !kernel->run)
        return cti_fail_null(CT_ERROR_UNSUPPORTED, "%s has no kernel", statement->op->name);
    return kernel;
}

ct_status cti_device_kernel_of(const cti_statement *statement, int device,
                               const cti_kernel **kernel) {
    size_t count = (size_t)statement->operands.count;
    size_t bytes = count * (sizeof(ct_tensor) + sizeof(ct_tensor *));
    ct_tensor *views = cti_alloc(bytes);
    if (!views)
        return CT_ERROR_MEMORY;
    ct_tensor **tensors = (ct_tensor **)(views + count);
    cti_storage nothing = {.refs = 1, .device = (uint8_t)device};
    for (size_t i = 0; i < count; i++)
        cti_borrow_view(tensors[i] = &views[i],
                        &(ct_tensor){.storage = &nothing, .device = nothing.device},
                        statement->operands.items[i].layout);
    cti_arg args[CTI_MAX_ARGS] = {0};
    cti_bind_args(args, statement, tensors);
    *kernel = device ? cti_device_kernel(device, statement->op, args)
                     : cti_cpu_backend.find_kernel(statement->op->name);
    if (!device && *kernel && (*kernel)->accepts && !(*kernel)->accepts(args))
        *kernel = NULL;
    cti_free(views, bytes);
    return CT_OK;
}

bool cti_has_work(const cti_statement *statement) {
    int outputs = cti_output_count(statement->op);
    for (int i = 0; i < outputs; i++)
        if (cti_layout_elements(statement->results.items[i].layout) > 0)
            return true;
    return outputs == 0;
}

void cti_bind_args(cti_arg *args, const cti_statement *statement, ct_tensor *const *tensors) {
    for (int i = 0; i < statement->arg_count; i++) {
        args[i] = statement->args[i];
        if (args[i].kind == CTI_ARG_TENSOR) {
            args[i].tensor = *tensors++;
        } else if (args[i].kind == CTI_ARG_TENSORS) {
            args[i].tensors = tensors;
            tensors += args[i].count;
        }
    }
}
