#include "ir/work.h"

#include "base/numbers.h"
#include "ir/sequence.h"
#include <string.h>

enum { TEXT_BYTES = 256, MOST_NAMES = 8 };

/* Text that leaves out any piece for which it has no room. */
typedef struct short_text {
    char text[TEXT_BYTES];
    size_t length;
} short_text;

static void append(short_text *to, const char *separator, const char *piece) {
    separator = to->length > 0 ? separator : "";
    if (to->length + strlen(separator) + strlen(piece) < TEXT_BYTES)
        to->length = (size_t)(stpcpy(stpcpy(to->text + to->length, separator), piece) - to->text);
}

static void append_shape(short_text *to, const cti_layout *layout) {
    append(to, ", ", cti_shape_text(layout->rank, layout->shape).text);
}

/* An element that a broadcast repeats counts once. */
static double bytes_of(const cti_layout *layout) {
    double bytes = (double)cti_itemsize(layout->dtype);
    for (int axis = 0; axis < layout->rank; axis++)
        bytes *= layout->strides[axis] != 0 ? (double)layout->shape[axis] : layout->shape[axis] > 0;
    return bytes;
}

/* ---- Operations, by each op's definition ---- */

static double last_size(const ct_tensor *tensor) {
    return (double)tensor->layout.shape[tensor->layout.rank - 1];
}

static double product_flops(const cti_arg *args, ct_tensor *const *outputs) {
    return 2 * (double)outputs[0]->numel * last_size(args[0].tensor);
}

static double convolved(const ct_tensor *output, const ct_tensor *weight) {
    return 2 * (double)output->numel *
           (double)cti_product(weight->layout.shape + 1, weight->layout.rank - 1);
}

static double convolution_flops(const cti_arg *args, ct_tensor *const *outputs) {
    return convolved(outputs[0], args[1].tensor);
}

static double input_grad_flops(const cti_arg *args, ct_tensor *const *outputs) {
    (void)outputs;
    return convolved(args[0].tensor, args[1].tensor);
}

static double weight_grad_flops(const cti_arg *args, ct_tensor *const *outputs) {
    return convolved(args[0].tensor, outputs[0]);
}

/* Of both products, with the scores that a mask hides. */
static double attention_flops(const cti_arg *args, ct_tensor *const *outputs) {
    (void)outputs;
    const ct_tensor *query = args[CTI_ATTENTION_QUERY].tensor;
    const ct_tensor *value = args[CTI_ATTENTION_VALUE].tensor;
    int leading = query->layout.rank - 2;
    return 2 * (double)cti_product(query->layout.shape, leading + 1) *
           (double)value->layout.shape[leading] * (last_size(query) + last_size(value));
}

static double attention_backward_flops(const cti_arg *args, ct_tensor *const *outputs) {
    return 2 * attention_flops(args, outputs);
}

static double recurrence_flops(const cti_arg *args, ct_tensor *const *outputs) {
    return 2 * (double)outputs[0]->layout.shape[0] *
           (double)args[CTI_RECURRENCE_WEIGHT].tensor->numel;
}

typedef struct work_rule {
    const char *op;
    double (*flops)(const cti_arg *args, ct_tensor *const *outputs);
    bool picks; /* it reads only as much of its first argument as it writes */
} work_rule;

/* Any other op counts one operation for each element of its largest argument or result. */
static const work_rule rules[] = {
    {.op = "matmul", .flops = product_flops},
    {.op = "linear", .flops = product_flops},
    {.op = "convolution", .flops = convolution_flops},
    {.op = "convolution_input_grad", .flops = input_grad_flops},
    {.op = "convolution_weight_grad", .flops = weight_grad_flops},
    {.op = "attention", .flops = attention_flops},
    {.op = "attention_backward", .flops = attention_backward_flops},
    {.op = "recurrence", .flops = recurrence_flops},
    {.op = "recurrence_backward", .flops = recurrence_flops},
    {.op = "gather", .picks = true},
    {.op = "take_indexed", .picks = true},
};

static work_rule rule_for(const cti_op *op) {
    for (int i = 0; i < CTI_COUNT(rules); i++)
        if (strcmp(rules[i].op, op->name) == 0)
            return rules[i];
    return (work_rule){0};
}

void cti_record_call(const cti_stretch *stretch, const cti_op *op, const cti_arg *args, int count,
                     ct_tensor *const *outputs) {
    ct_profile_entry entry = cti_measure_stretch(stretch);
    work_rule rule = rule_for(op);
    short_text shapes = {0};
    int64_t largest = 0;
    for (int i = 0; i < cti_output_count(op); i++) {
        entry.bytes += (1 + rule.picks) * bytes_of(&outputs[i]->layout);
        largest = cti_max(largest, outputs[i]->numel);
    }
    for (int arg = 0; arg < count; arg++) {
        ct_tensor *const *tensors;
        int listed = cti_arg_tensors(&args[arg], &tensors);
        if (listed > 0 && stretch->wants_shapes)
            append_shape(&shapes, &tensors[0]->layout);
        int64_t elements = 0;
        for (int i = 0; i < listed && !(rule.picks && arg == 0); i++) {
            entry.bytes += (1 + (op->writes >> arg & 1)) * bytes_of(&tensors[i]->layout);
            elements += tensors[i]->numel;
        }
        largest = cti_max(largest, elements);
    }
    entry.flops += rule.flops               ? rule.flops(args, outputs)
                   : op->opcode == CTI_CAST ? 0
                                            : (double)largest;
    entry.name = op->name;
    entry.shapes = shapes.text;
    cti_record_stretch(stretch, &entry);
}

static double statement_bytes(const cti_statement *statement) {
    double bytes = 0;
    for (int i = 0; i < statement->operands.count; i++)
        bytes += bytes_of(statement->operands.items[i].layout);
    for (int i = 0; i < statement->results.count; i++)
        bytes += bytes_of(statement->results.items[i].layout);
    return bytes;
}

static double loop_flops(const cti_loop *loop) {
    int operations = 0;
    for (int i = 0; i < loop->output_count; i++)
        operations += loop->results[i].reduction != CTI_STORE;
    for (int i = 0; i < loop->instruction_count; i++)
        operations += loop->instructions[i].opcode > CTI_CAST;
    return operations * (double)cti_product(loop->shape, loop->rank);
}

void cti_record_loop(const cti_stretch *stretch, const cti_statement *statement) {
    ct_profile_entry entry = cti_measure_stretch(stretch);
    short_text name = {0}, shapes = {0};
    for (int i = 0; i < cti_min(statement->names.count, MOST_NAMES + 1); i++)
        append(&name, "+", i < MOST_NAMES ? statement->names.items[i] : "...");
    for (int i = 0; stretch->wants_shapes && i < statement->operands.count; i++)
        append_shape(&shapes, statement->operands.items[i].layout);
    entry.bytes += statement_bytes(statement);
    entry.flops += loop_flops(statement->loop);
    entry.name = name.length > 0 ? name.text : "copy";
    entry.shapes = shapes.text;
    cti_record_stretch(stretch, &entry);
}

static void add_name(cti_joint_work *work, const char *name) {
    for (int i = 0; i < work->name_count; i++)
        if (strcmp(work->names[i], name) == 0)
            return;
    if (work->name_count < CTI_COUNT(work->names))
        work->names[work->name_count++] = name;
}

void cti_add_joint_work(cti_joint_work *work, const cti_statement *statement) {
    work->bytes += statement_bytes(statement);
    if (statement->loop) {
        work->flops += loop_flops(statement->loop);
        for (int i = 0; i < statement->names.count; i++)
            add_name(work, statement->names.items[i]);
        return;
    }
    const cti_layout *result = statement->results.items[0].layout;
    work->flops += 2 * (double)cti_product(result->shape, result->rank) *
                   (double)statement->operands.items[0].layout->shape[1];
    add_name(work, statement->op->name);
}

void cti_record_joint_work(const cti_stretch *stretch, const cti_joint_work *work) {
    ct_profile_entry entry = cti_measure_stretch(stretch);
    short_text name = {0};
    append(&name, "", "bands of");
    for (int i = 0; i < work->name_count; i++)
        append(&name, i == 0 ? " " : "+", work->names[i]);
    entry.flops += work->flops;
    entry.bytes += work->bytes;
    entry.name = name.text;
    entry.shapes = "";
    cti_record_stretch(stretch, &entry);
}
