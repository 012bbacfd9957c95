/* Large temporaries lie in the memory of outputs that are not written until later. In a training
 * step, that puts activations where the gradients will be. */
#ifndef COTAN_COMPILER_LENDING_H
#define COTAN_COMPILER_LENDING_H

#include "compiler/schedule.h"

typedef CTI_LIST(cti_place *) cti_place_list;

/* Moves what it can into `outputs`, and takes that off `places`. All have their times of use. */
ct_status cti_lend_outputs(cti_pool *pool, const cti_place_list *outputs, cti_place_list *places);

#endif
