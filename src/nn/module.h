/* A tree of modules. Each lists the tensors of all that are below it. */
#ifndef COTAN_NN_MODULE_H
#define COTAN_NN_MODULE_H

#include "tensor/tensor.h"
#include <cotan/module.h>

struct ct_module {
    ct_module *parent, *first_child, *next_sibling;
    /* The root's are whole names that it owns, and the others' point into those. */
    const char **names;
    ct_tensor **tensors, **parameters; /* the root holds the references */
    size_t count, parameter_count;
    size_t name_capacity, tensor_capacity, parameter_capacity;
    ct_tensor *mode; /* has no elements, and rank 1 in training: something that graphs can guard */
    const char *closed_by; /* what would leave out a new tensor */
    size_t name_length;
    char name[];
};

/* Fails for NULL, leaving an earlier message alone. */
ct_status cti_check_module(const char *function, const ct_module *module);

/* Fails with advice if the module has no tensor yet. */
ct_status cti_require_built(const char *function, const ct_module *module);

/* Fills a new tensor. It runs in a scope. */
ct_status cti_initialize(ct_tensor *tensor, ct_init init, double scale);

#endif
