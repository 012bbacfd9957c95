/* Cotan: tensors, derivatives of any order and optimizers, for training inside a C program.
 *
 * Ops have PyTorch's names and meanings. tensor.h explains ownership, and base.h errors. Errors,
 * scopes and grad mode are per thread. Threads that work on different tensors, or only read the
 * same ones, need no lock.
 *
 * A function whose name ends in an underscore writes its first argument in place. Rare options go
 * in a struct, where NULL means the defaults. Its _init function fills it with those:
 *
 *     ct_conv_options options;
 *     ct_conv_options_init(&options, sizeof options);
 *     options.groups = 4;
 *
 * Later versions may add fields to a struct that starts with its size, and values to an enum. The
 * library stays within the size that it is given, so a program need not be built again.
 *
 * A language whose tasks move between threads, such as Go, must stay on one from a call until it
 * has read the error, and while it has a scope open or a per-thread setting changed. */
#ifndef COTAN_COTAN_H
#define COTAN_COTAN_H

#include <cotan/activation.h>
#include <cotan/autocast.h>
#include <cotan/autograd.h>
#include <cotan/base.h>
#include <cotan/checkpoint.h>
#include <cotan/create.h>
#include <cotan/device.h>
#include <cotan/distributed.h>
#include <cotan/elementwise.h>
#include <cotan/file.h>
#include <cotan/graph.h>
#include <cotan/index.h>
#include <cotan/layers.h>
#include <cotan/linalg.h>
#include <cotan/loss.h>
#include <cotan/module.h>
#include <cotan/nn.h>
#include <cotan/optim.h>
#include <cotan/plugin.h>
#include <cotan/print.h>
#include <cotan/profile.h>
#include <cotan/program.h>
#include <cotan/random.h>
#include <cotan/reduce.h>
#include <cotan/sequence.h>
#include <cotan/shape.h>
#include <cotan/spatial.h>
#include <cotan/tensor.h>

#endif
