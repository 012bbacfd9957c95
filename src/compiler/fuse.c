/* Joins a loop program with one that reads its results element for element.
 *
 * One walk sinks producers that nothing has read yet down to their consumer. A second one hoists
 * consumers up to their last producer. Sinking goes first, as it keeps fewer values in memory. */
#include "compiler/loop_builder.h"
#include "compiler/passes.h"
#include "compiler/statements.h"

typedef struct usage {
    int made_at;
    int overwritten_at; /* of a value or, for an input, of any value that lies in it */
    bool read;          /* by a statement that the walk has passed */
} usage;

typedef struct fuser {
    cti_graph *graph;
    usage *usages;
    int *uses;
    bool hoists;
    int position;
    int barrier; /* the position of the latest statement that a write to an input must not pass */
    cti_loop_builder builder;
} fuser;

/* One of two loops that are being joined. */
typedef struct part {
    cti_statement *statement;
    const cti_layout *recast; /* the shape and strides that a flat loop takes on, or NULL */
    int numbers[CTI_LOOP_MAX_INSTRUCTIONS];
} part;

static usage *usage_of(const fuser *f, const cti_ssa *value) {
    return &f->usages[value->id];
}

static int *overwritten_at(const fuser *f, const cti_ssa *value) {
    return &usage_of(f, value->home ? value->home : value)->overwritten_at;
}

static void count_operands(const fuser *f, const cti_statement *statement, int change) {
    for (int i = 0; i < statement->operands.count; i++)
        f->uses[statement->operands.items[i].value->id] += change;
}

static bool is_fusable(const cti_statement *statement) {
    return statement && statement->kind == CTI_DO_LOOP &&
           cti_product(statement->loop->shape, statement->loop->rank) > 0 &&
           !cti_may_fail(statement);
}

/* ---- Matching two loops' elements ---- */

/* It walks all of its tensors alike through dense memory, so any shape of that size serves. */
static bool is_flat(const cti_statement *statement) {
    const cti_layout *first = statement->results.items[0].layout;
    if (statement->loop->reduced || !cti_is_dense(first))
        return false;
    for (int i = 1; i < statement->results.count; i++)
        if (!cti_same_strides(statement->results.items[i].layout, first))
            return false;
    for (int i = 0; i < statement->operands.count; i++) {
        const cti_layout *layout = statement->operands.items[i].layout;
        if (layout->rank > 0 && !cti_same_strides(layout, first))
            return false;
    }
    return true;
}

/* NULL on failure. */
static const cti_layout *layout_in(const fuser *f, const part *own, const cti_layout *layout) {
    if (!own->recast || layout->rank == 0)
        return layout;
    cti_layout recast = *own->recast;
    recast.dtype = layout->dtype;
    recast.offset = layout->offset;
    return cti_intern_layout(f->graph, &recast);
}

static int result_number(const cti_statement *statement, const cti_ssa *value) {
    int number = 0;
    while (statement->results.items[number].value != value)
        number++;
    return number;
}

/* Does each trip of the consumer read only what that trip of the producer makes? */
static bool match(part *producer, part *consumer) {
    const cti_statement *first = producer->statement, *second = consumer->statement;
    const cti_loop *a = first->loop, *b = second->loop;
    if (cti_product(a->shape, a->rank) != cti_product(b->shape, b->rank) ||
        cti_statement_device(first) != cti_statement_device(second) ||
        (a->reduced && b->reduced && a->reduced != b->reduced))
        return false;
    for (int i = 0; i < second->results.count; i++)
        if (second->results.items[i].old && second->results.items[i].old->maker == first)
            return false;
    const cti_layout *written = NULL, *read = NULL;
    bool same = true;
    for (int i = 0; i < second->operands.count; i++) {
        cti_operand operand = second->operands.items[i];
        if (operand.value->maker != first)
            continue;
        int number = result_number(first, operand.value);
        const cti_layout *own = first->results.items[number].layout;
        if (a->results[number].reduction != CTI_STORE || !cti_covers(own, operand.value) ||
            !cti_covers(operand.layout, operand.value))
            return false;
        same &= own == operand.layout;
        if (!same && read &&
            !(cti_same_strides(own, written) && cti_same_strides(operand.layout, read)))
            return false;
        written = own;
        read = operand.layout;
    }
    if (same)
        return true;
    if (is_flat(first))
        producer->recast = read;
    else if (is_flat(second))
        consumer->recast = written;
    return producer->recast || consumer->recast;
}

/* ---- Joining ---- */

/* Loads of what `producer` makes become its values, rounded as memory would have rounded them. */
static ct_status add_program(fuser *f, part *own, const part *producer) {
    cti_loop_builder *b = &f->builder;
    const cti_loop *loop = own->statement->loop;
    for (int i = 0; i < loop->instruction_count; i++) {
        const cti_instruction *instruction = &loop->instructions[i];
        if (instruction->opcode != CTI_LOAD) {
            own->numbers[i] = cti_build_instruction(b, instruction, own->numbers);
            continue;
        }
        cti_operand operand = own->statement->operands.items[instruction->source[0]];
        const cti_statement *maker = operand.value->maker;
        if (producer && maker == producer->statement) {
            int made = maker->loop->results[result_number(maker, operand.value)].value;
            int stored = cti_build_cast(b, producer->numbers[made], operand.value->dtype);
            own->numbers[i] = cti_build_cast(b, stored, instruction->dtype);
        } else if ((operand.layout = layout_in(f, own, operand.layout))) {
            own->numbers[i] = cti_build_load(b, operand, instruction->dtype);
        } else {
            return CT_ERROR_MEMORY;
        }
    }
    return CT_OK;
}

static int reads_of(const cti_statement *statement, const cti_ssa *value) {
    int count = 0;
    for (int i = 0; i < statement->operands.count; i++)
        count += statement->operands.items[i].value == value;
    return count;
}

static ct_status add_results(fuser *f, const part *own, const cti_statement *consumer) {
    const cti_statement *statement = own->statement;
    for (int i = 0; i < statement->results.count; i++) {
        cti_result result = statement->results.items[i];
        /* Only sinking checks that nothing can fail between a write and the next. */
        bool may_go = consumer && !(f->hoists && result.value->home);
        if (may_go && f->uses[result.value->id] == reads_of(consumer, result.value))
            continue;
        if (!(result.layout = layout_in(f, own, result.layout)))
            return CT_ERROR_MEMORY;
        cti_loop_result source = statement->loop->results[i];
        cti_build_result(&f->builder, result, own->numbers[source.value], source.reduction);
    }
    return CT_OK;
}

/* Such a loop could not write in place without first copying what it reads. */
static bool reads_what_it_overwrites(const cti_loop_builder *b) {
    for (const cti_result *result = b->results; result < b->results + b->result_count; result++) {
        const cti_ssa *home = result->value->home;
        for (int i = 0; (home || result->old) && i < b->operand_count; i++) {
            cti_operand read = b->operands[i];
            bool shares = read.value == result->old ||
                          (home && (read.value == home || read.value->home == home));
            if (shares && read.layout != result->layout &&
                cti_layouts_may_overlap(read.layout, result->layout))
                return true;
        }
    }
    return false;
}

/* The shorter list joins the longer, which keeps a long run of fusions linear. */
static ct_status join_names(cti_pool *pool, cti_statement *joined, const cti_statement *first,
                            const cti_statement *second) {
    bool swaps =
        second->names.count > CTI_LOOP_MAX_OPERANDS && second->names.count > first->names.count;
    const cti_statement *added = swaps ? first : second;
    joined->names = (swaps ? second : first)->names;
    for (int i = 0; i < added->names.count; i++)
        CTI_TRY(CTI_PUSH(pool, joined->names, added->names.items[i]));
    return CT_OK;
}

/* The built loop takes the place of one of the two. The other is left without a program. */
static ct_status replace(fuser *f, cti_statement *first, cti_statement *second) {
    cti_statement *kept = f->hoists ? first : second, *dropped = f->hoists ? second : first;
    int position = f->hoists ? usage_of(f, first->results.items[0].value)->made_at : f->position;
    count_operands(f, first, -1);
    count_operands(f, second, -1);
    cti_statement joined =
        first->loop->instruction_count > second->loop->instruction_count ? *first : *second;
    CTI_TRY(join_names(&f->graph->pool, &joined, first, second));
    CTI_TRY(cti_store_loop(f->graph, &joined, &f->builder));
    joined.next = kept->next;
    *kept = joined;
    dropped->loop = NULL;
    count_operands(f, kept, 1);
    for (int i = 0; i < kept->results.count; i++) {
        kept->results.items[i].value->maker = kept;
        usage_of(f, kept->results.items[i].value)->made_at = position;
    }
    return CT_OK;
}

static ct_status try_joining(fuser *f, cti_statement *first, cti_statement *second, bool *joined) {
    part producer, consumer;
    producer.statement = first;
    consumer.statement = second;
    producer.recast = consumer.recast = NULL;
    if (!match(&producer, &consumer))
        return CT_OK;
    const cti_loop *shaped = producer.recast ? second->loop : first->loop;
    cti_loop_builder *b = &f->builder;
    cti_begin_loop(b, shaped->rank, shaped->shape, first->loop->reduced | second->loop->reduced);
    CTI_TRY(add_program(f, &producer, NULL));
    CTI_TRY(add_program(f, &consumer, &producer));
    CTI_TRY(add_results(f, &producer, second));
    CTI_TRY(add_results(f, &consumer, NULL));
    *joined = cti_finish_loop(b) && !reads_what_it_overwrites(b);
    return *joined ? replace(f, first, second) : CT_OK;
}

/* ---- Choosing ---- */

static bool can_sink(const fuser *f, const cti_statement *statement) {
    int position = usage_of(f, statement->results.items[0].value)->made_at;
    for (int i = 0; i < statement->results.count; i++) {
        const cti_result *result = &statement->results.items[i];
        if (usage_of(f, result->value)->read || result->old ||
            (result->value->home &&
             (f->barrier > position || *overwritten_at(f, result->value) > position)))
            return false;
    }
    for (int i = 0; i < statement->operands.count; i++)
        if (*overwritten_at(f, statement->operands.items[i].value) > position)
            return false;
    return true;
}

static ct_status sink_producers(fuser *f, const cti_region *region, cti_statement *statement) {
    for (int i = 0; i < statement->operands.count; i++) {
        const cti_ssa *value = statement->operands.items[i].value;
        bool joined = false;
        if (value->region == region && !usage_of(f, value)->read && is_fusable(value->maker) &&
            can_sink(f, value->maker))
            CTI_TRY(try_joining(f, value->maker, statement, &joined));
        if (joined)
            i = -1; /* the operands are new */
    }
    return CT_OK;
}

/* It must write nothing in place, and end as many values as it makes early. */
static bool can_hoist(const fuser *f, const cti_statement *statement) {
    int more_live = 0;
    for (int i = 0; i < statement->results.count; i++) {
        const cti_result *result = &statement->results.items[i];
        if (result->old || result->value->home)
            return false;
        more_live += statement->loop->results[i].reduction == CTI_STORE;
    }
    for (int i = 0; i < statement->operands.count; i++) {
        cti_operand operand = statement->operands.items[i];
        more_live -= operand.value->maker && f->uses[operand.value->id] == 1 &&
                     operand.layout->rank == statement->loop->rank;
    }
    return more_live <= 0;
}

static ct_status hoist_consumer(fuser *f, const cti_region *region, cti_statement *statement) {
    const cti_ssa *latest = NULL;
    for (int i = 0; i < statement->operands.count; i++) {
        const cti_ssa *value = statement->operands.items[i].value;
        if (!latest || usage_of(f, value)->made_at > usage_of(f, latest)->made_at)
            latest = value;
    }
    bool joined = false;
    if (latest && latest->region == region && is_fusable(latest->maker) && can_hoist(f, statement))
        return try_joining(f, latest->maker, statement, &joined);
    return CT_OK;
}

static void note_read(const fuser *f, const cti_ssa *value, bool overwrites) {
    if (!value)
        return;
    usage_of(f, value)->read = true;
    if (overwrites)
        *overwritten_at(f, value) = f->position;
}

static void note_passed_on(const fuser *f, const cti_ssa_list *list, bool overwrites) {
    for (int i = 0; i < list->count; i++)
        note_read(f, list->items[i], overwrites);
}

/* A loop takes over the memory of its starting values, as a branch's result does of its yields. */
static void note_statement(fuser *f, const cti_statement *statement) {
    bool updates = statement->op && (statement->op->flags & CTI_UPDATES_INPUT);
    for (int i = 0; i < statement->operands.count; i++)
        note_read(f, statement->operands.items[i].value, i == 0 ? updates : cti_repeats(statement));
    note_passed_on(f, &statement->collected, false);
    for (int side = 0; side < 2 && statement->regions[side]; side++)
        note_passed_on(f, &statement->regions[side]->yields, true);
    for (int i = 0; i < statement->results.count; i++) {
        const cti_result *result = &statement->results.items[i];
        note_read(f, result->old, true);
        usage_of(f, result->value)->made_at = f->position;
        if (result->value->home)
            *overwritten_at(f, result->value) = f->position;
    }
    if (statement->kind > CTI_DO_KERNEL || cti_may_fail(statement))
        f->barrier = f->position;
}

static ct_status walk(fuser *f, cti_region *region) {
    for (cti_statement *each = region->first; each; each = each->next) {
        for (int side = 0; side < 2 && each->regions[side]; side++)
            CTI_TRY(walk(f, each->regions[side]));
        f->position++;
        if (is_fusable(each))
            CTI_TRY(f->hoists ? hoist_consumer(f, region, each) : sink_producers(f, region, each));
        if (each->kind != CTI_DO_LOOP || each->loop)
            note_statement(f, each);
    }
    cti_statement *each = region->first;
    region->first = region->last = NULL;
    for (cti_statement *next; each; each = next) {
        next = each->next;
        if (each->kind != CTI_DO_LOOP || each->loop)
            cti_append_statement(region, each);
    }
    return CT_OK;
}

static ct_status fuse_both_ways(fuser *f, cti_routine *routine) {
    CTI_TRY(walk(f, routine->top));
    f->hoists = true;
    return walk(f, routine->top);
}

ct_status cti_fuse(cti_routine *routine) {
    cti_pool pool = {0};
    fuser f = {.graph = routine->graph,
               .usages = cti_per_value(&pool, routine->graph, sizeof(usage)),
               .uses = cti_count_uses(&pool, routine)};
    ct_status status = f.usages && f.uses ? fuse_both_ways(&f, routine) : CT_ERROR_MEMORY;
    cti_pool_free(&pool);
    /* An identity that only the joined program shows may have left an operand unread. */
    return status == CT_OK ? cti_remove_dead_code(routine) : status;
}
