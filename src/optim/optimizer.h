/* What checkpoints need of a ct_optimizer. */
#ifndef COTAN_OPTIM_OPTIMIZER_H
#define COTAN_OPTIM_OPTIMIZER_H

#include "optim/step.h"

struct ct_optimizer {
    ct_optimizer_kind kind;
    ct_optimizer_options defaults;
    ct_optimizer_options **groups; /* each apart, since the slots point to them */
    size_t group_count, group_capacity;
    cti_optimizer_slot *slots;
    size_t slot_count, slot_capacity;
    uint32_t birth;
    bool has_fixed_settings; /* in some graph, whose function has read them as numbers */
};

/* Makes the graphs that step this optimizer trace again, as they must after state is replaced. */
void cti_retire_settings(ct_optimizer *optimizer);

#endif
