/* Reads Fashion-MNIST, or any other data set in its format. */
#ifndef EXAMPLES_DATASET_H
#define EXAMPLES_DATASET_H

#include <cotan/cotan.h>

enum { IMAGE_SIDE = 28, CLASSES = 10 };

typedef struct dataset {
    ct_tensor *images; /* uint8 [count, 1, IMAGE_SIDE, IMAGE_SIDE] */
    ct_tensor *labels; /* int64 [count], each below CLASSES */
    int64_t count;
} dataset;

/* Reads the part "train" or "t10k". Its two files may be gzipped or not, and named with ".gz" or
 * without. The tensors belong to the open scope. On failure, ct_error() names the file. */
ct_status dataset_read(dataset *data, const char *folder, const char *part);

#endif
