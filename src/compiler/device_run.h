/* Runs the steps that involve a device. */
#ifndef COTAN_COMPILER_DEVICE_RUN_H
#define COTAN_COMPILER_DEVICE_RUN_H

#include "compiler/steps.h"

/* A frame's memory on devices, and its recordings. */
typedef struct cti_device_run cti_device_run;

/* Sets the frame's `on_devices`, which is to be freed after a failure too. */
ct_status cti_start_device_run(cti_frame *frame, const cti_executable *executable);

/* NULL is ignored. */
void cti_device_run_free(cti_device_run *run);

/* Around each use of the frame. Call the second after a failure too: it reports a replay's fault.
 */
ct_status cti_begin_device_call(cti_device_run *run);
ct_status cti_end_device_call(cti_device_run *run);

/* For CTI_WORK_PLACED, CTI_WORK_TRANSFER and CTI_WORK_WAIT. */
ct_status cti_run_device_step(const cti_frame *frame, const cti_step *step);

/* Runs the steps that follow a CTI_WORK_SEGMENT, by a recording where that pays. */
ct_status cti_run_segment(const cti_frame *frame, const cti_step *step);

/* In place of that, where the caller runs those steps. */
ct_status cti_upload_staged(const cti_frame *frame, const cti_segment *segment);

#endif
