/* Mixed precision, set apart for the CPU and for the other devices, as PyTorch has it. */
#ifndef COTAN_OPS_AUTOCAST_H
#define COTAN_OPS_AUTOCAST_H

#include <cotan/autocast.h>

ct_dtype cti_get_autocast_on(bool devices);
ct_status cti_set_autocast_on(bool devices, ct_dtype dtype);

/* Both of this thread's settings as one number, to compare and to put back. */
int cti_autocast_state(void);
void cti_restore_autocast(int state);

#endif
