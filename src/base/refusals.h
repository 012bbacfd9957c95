/* Lets a trace notice a refusal that the traced function passed over, such as the NaN of ct_item.
 */
#ifndef COTAN_BASE_REFUSALS_H
#define COTAN_BASE_REFUSALS_H

/* It rises whenever this thread reports CT_ERROR_COMPILE. */
unsigned cti_refusal_count(void);

#endif
