/* Builds a loop program, folding constants and exact identities as its instructions come. */
#ifndef COTAN_COMPILER_LOOP_BUILDER_H
#define COTAN_COMPILER_LOOP_BUILDER_H

#include "ir/graph.h"

/* Room for two whole programs, with two conversions for each load of the second. */
enum {
    CTI_BUILDER_INSTRUCTIONS = 4 * CTI_LOOP_MAX_INSTRUCTIONS,
    CTI_BUILDER_OPERANDS = 2 * CTI_LOOP_MAX_OPERANDS,
};

typedef struct cti_loop_builder {
    int instruction_count, operand_count, result_count;
    int rank;
    cti_axes reduced;
    int64_t shape[CT_MAX_RANK];
    cti_instruction instructions[CTI_BUILDER_INSTRUCTIONS];
    cti_operand operands[CTI_BUILDER_OPERANDS];
    cti_result results[CTI_BUILDER_OPERANDS];
    cti_loop_result sources[CTI_BUILDER_OPERANDS]; /* of the results */
} cti_loop_builder;

void cti_begin_loop(cti_loop_builder *b, int rank, const int64_t *shape, cti_axes reduced);

/* These return the number of the instruction that has the value. */
int cti_build_constant(cti_loop_builder *b, ct_dtype dtype, const void *from);
int cti_build_load(cti_loop_builder *b, cti_operand operand, ct_dtype dtype);
int cti_build_cast(cti_loop_builder *b, int value, ct_dtype dtype);

/* For any instruction but a LOAD. `numbers` has the builder's for those of its own program. */
int cti_build_instruction(cti_loop_builder *b, const cti_instruction *instruction,
                          const int *numbers);

void cti_build_result(cti_loop_builder *b, cti_result result, int value, cti_reduction reduction);

/* Drops what no result needs. False if the rest is too much for one loop. */
bool cti_finish_loop(cti_loop_builder *b);

/* Sets a statement's program, operands and results. A program that it already has must have come
 * from here, and its memory is used again. */
ct_status cti_store_loop(cti_graph *graph, cti_statement *statement, const cti_loop_builder *b);

#endif
