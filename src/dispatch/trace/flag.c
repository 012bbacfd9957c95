/* Flags, as reduced ordered binary decision diagrams over the graph's conditions. Equal flags are
 * the same number, so a gradient that both sides of a branch give is known to be always there. */
#include "dispatch/trace/trace.h"

enum { FIRST_DECISION = 2, MOST_CONDITIONS = 2000 /* in one flag, since this file recurses */ };

typedef struct cti_decision {
    cti_ssa *condition; /* the oldest in the flag */
    cti_flag sides[2];  /* where it is true, and where it is false */
    cti_flag number;
    int depth;
    cti_ssa *value; /* as last worked out */
    const void *visitor;
} decision;

static decision *decision_of(const cti_trace *trace, cti_flag flag) {
    return flag < FIRST_DECISION ? NULL : trace->family->decisions.items[flag - FIRST_DECISION];
}

static cti_flag give_up(cti_trace *trace) {
    cti_remember_failure(trace, cti_failed());
    return CTI_NEVER;
}

static cti_flag decide(cti_trace *trace, cti_ssa *condition, cti_flag if_true, cti_flag if_false) {
    if (if_true == if_false)
        return if_true;
    cti_family *family = trace->family;
    const int key[] = {condition->id, if_true, if_false};
    void **slot = cti_table_slot(trace->pool, &family->decision_of, key, sizeof key);
    if (slot && *slot)
        return ((decision *)*slot)->number;
    decision made = {.condition = condition,
                     .sides = {if_true, if_false},
                     .number = FIRST_DECISION + family->decisions.count,
                     .depth = 1};
    for (int side = 0; side < 2; side++) {
        const decision *next = decision_of(trace, made.sides[side]);
        made.depth = next && next->depth >= made.depth ? next->depth + 1 : made.depth;
    }
    if (made.depth > MOST_CONDITIONS) {
        cti_report(CT_ERROR_COMPILE,
                   "whether a gradient exists depends on more than %d conditions; loop on a tensor "
                   "instead of repeating the branch",
                   MOST_CONDITIONS);
        return give_up(trace);
    }
    decision *kept = slot ? cti_pool_copy(trace->pool, &made, sizeof made) : NULL;
    if (!kept || CTI_PUSH(trace->pool, family->decisions, kept) != CT_OK)
        return give_up(trace);
    *slot = kept;
    return made.number;
}

cti_flag cti_flag_of(cti_trace *trace, cti_ssa *condition) {
    if (!condition)
        return give_up(trace);
    if (condition->constant)
        return *(const bool *)condition->constant ? CTI_ALWAYS : CTI_NEVER;
    return decide(trace, condition, CTI_ALWAYS, CTI_NEVER);
}

cti_flag cti_flag_choose(cti_trace *trace, cti_flag condition, cti_flag if_true,
                         cti_flag if_false) {
    if (condition == CTI_ALWAYS || if_true == if_false)
        return if_true;
    if (condition == CTI_NEVER || trace->failure != CT_OK)
        return if_false;
    if (if_true == CTI_ALWAYS && if_false == CTI_NEVER)
        return condition;
    const cti_flag key[] = {condition, if_true, if_false};
    void **slot = cti_table_slot(trace->pool, &trace->family->choice_of, key, sizeof key);
    if (!slot || *slot)
        return slot ? *(cti_flag *)*slot : give_up(trace);
    cti_ssa *oldest = decision_of(trace, condition)->condition;
    for (int i = 1; i < 3; i++) {
        const decision *part = decision_of(trace, key[i]);
        oldest = part && part->condition->id < oldest->id ? part->condition : oldest;
    }
    cti_flag sides[2];
    for (int side = 0; side < 2; side++) {
        cti_flag parts[3];
        for (int i = 0; i < 3; i++) {
            const decision *part = decision_of(trace, key[i]);
            parts[i] = part && part->condition == oldest ? part->sides[side] : key[i];
        }
        sides[side] = cti_flag_choose(trace, parts[0], parts[1], parts[2]);
    }
    cti_flag result = decide(trace, oldest, sides[0], sides[1]);
    if (trace->failure == CT_OK)
        *slot = cti_pool_copy(trace->pool, &result, sizeof result);
    return result;
}

cti_ssa *cti_flag_value(cti_trace *trace, cti_flag flag) {
    decision *top = decision_of(trace, flag);
    if (!top)
        return cti_scalar_constant(trace, CT_BOOL, flag == CTI_ALWAYS);
    if (top->value && cti_is_visible(trace, top->value))
        return top->value;
    static const cti_layout scalar = {.dtype = CT_BOOL};
    trace->differentiating++;
    cti_operand operands[3] = {{cti_reach(trace, top->condition), &scalar}};
    trace->differentiating--;
    if (top->sides[0] == CTI_ALWAYS && top->sides[1] == CTI_NEVER)
        return operands[0].value;
    for (int side = 0; side < 2; side++)
        operands[1 + side] = (cti_operand){cti_flag_value(trace, top->sides[side]), &scalar};
    return top->value = cti_emit_map(trace, "where", CTI_WHERE, operands, 3, &scalar, CTI_CPU);
}

ct_status cti_visit_conditions(cti_trace *trace, cti_flag flag,
                               ct_status (*visit)(void *context, cti_ssa *condition),
                               void *context) {
    decision *top = decision_of(trace, flag);
    if (!top || top->visitor == context)
        return CT_OK;
    top->visitor = context;
    CTI_TRY(visit(context, top->condition));
    CTI_TRY(cti_visit_conditions(trace, top->sides[0], visit, context));
    return cti_visit_conditions(trace, top->sides[1], visit, context);
}
