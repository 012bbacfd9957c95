/* How much work a kernel or a loop program does, for the profiler. */
#ifndef COTAN_IR_WORK_H
#define COTAN_IR_WORK_H

#include "base/profile.h"
#include "ir/graph.h"

/* These end a stretch in which the work ran. */
void cti_record_call(const cti_stretch *stretch, const cti_op *op, const cti_arg *args, int count,
                     ct_tensor *const *outputs);
void cti_record_loop(const cti_stretch *stretch, const cti_statement *statement);

/* Loop programs and products that the profiler can only time together. */
typedef struct cti_joint_work {
    const char *names[8]; /* the first few that differ */
    int name_count;
    double flops, bytes;
} cti_joint_work;

void cti_add_joint_work(cti_joint_work *work, const cti_statement *statement);
void cti_record_joint_work(const cti_stretch *stretch, const cti_joint_work *work);

#endif
