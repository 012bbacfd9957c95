/* One step of a recurrent layer, forward or backward, for a band of units: the product with the
 * packed weight, and then the gates while its sums are still in the level 1 cache. */
#include "backend/cpu/recurrence.h"
#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/vec_activation.h"
#include "backend/cpu/simd/vec_lanes.h"
#include "backend/cpu/simd/vec_tanh.h"

/* So many rows of a band stay in the level 1 cache while the sequences pass over them. */
enum { DEPTH_BLOCK = 96 };

#define GATE_SUMS (CTI_SEQUENCES_AT_ONCE * TILE_COLUMNS)

/* The units in whole vectors. It is the length of a packed row. */
static int64_t padded(const cti_band *band) {
    return (band->units + VEC_LANES - 1) & -(int64_t)VEC_LANES;
}

/* Gate by gate. The forward pass sums over the weight's columns, and the backward over its rows. */
static void pack(const cti_recurrent_layer *layer, const cti_band *band) {
    int64_t width = layer->width, stride = padded(band);
    for (int64_t gate = 0; gate < cti_gate_count(layer->cell); gate++) {
        const real *weight = (const real *)layer->weight + gate * width * width;
        real *to = (real *)band->packed + gate * width * stride;
        if (!layer->is_backward) {
            cti_transpose_padded(to, stride, weight + band->first * width, width, band->units,
                                 width);
            continue;
        }
        for (weight += band->first; to < (real *)band->packed + (gate + 1) * width * stride;
             weight += width)
            for (int64_t unit = 0; unit < stride; unit += VEC_LANES, to += VEC_LANES)
                vec_store(to, vec_load_up_to(weight + unit, band->units - unit));
    }
}

/* ---- Products ---- */

typedef struct tile_call {
    const real *a, *b;
    real *sums; /* with rows of TILE_COLUMNS */
    int64_t a_stride, depth;
    bool accumulate;
    /* A large weight comes from far away at every step, so each tile fetches some of what follows.
     */
    const char *ahead;
    int64_t ahead_step;
} tile_call;

VEC_INLINE void multiply_tile(const tile_call *call, int rows, int vectors) {
    const real *a = call->a, *b = call->b, *end = a + call->depth;
    const char *ahead = call->ahead;
    int64_t a_rows[TILE_ROWS], ahead_step = call->ahead_step;
    VEC_UNROLL for (int row = 0; row < rows; row++) {
        a_rows[row] = row * call->a_stride;
    }
    tile t;
    tile_clear(&t, rows, vectors);
    do {
        __builtin_prefetch(ahead, 0, 2);
        tile_step(&t, rows, vectors, a, a_rows, b, VEC_LANES);
        ahead += ahead_step;
        b += (int64_t)vectors * VEC_LANES;
    } while (++a != end);
    real *sums = call->sums;
    bool accumulate = call->accumulate;
    VEC_UNROLL for (int row = 0; row < rows; row++, sums += TILE_COLUMNS) {
        VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
            real *sum = sums + v * VEC_LANES;
            vec_store(sum, accumulate ? vec_load(sum) + t.sums[row][v] : t.sums[row][v]);
        }
    }
}

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void tile_##rows##_##vectors(const tile_call *call) {                                   \
        multiply_tile(call, rows, vectors);                                                        \
    }
#define LIST_TILE(rows, vectors) [(rows)-1][(vectors)-1] = tile_##rows##_##vectors,

EACH_TILE_SHAPE(DEFINE_TILE)

static void (*const tiles[TILE_ROWS][TILE_VECTORS])(const tile_call *) = {
    EACH_TILE_SHAPE(LIST_TILE)};

/* Multiplies `rows` rows of `depth` values by each of `panels` runs of `depth` packed rows. The
 * sums of one panel lie GATE_SUMS after those of the one before. */
static void multiply(const cti_band *band, const void *upcoming, const real *a, int64_t rows,
                     int64_t depth, int panels, real *sums) {
    int64_t stride = padded(band), tile_count = (rows + TILE_ROWS - 1) / TILE_ROWS;
    int64_t depth_block = cti_even_block(depth, DEPTH_BLOCK);
    tile_call call = {.b = band->packed, .a_stride = depth};
    call.ahead_step = cti_min(64, stride * REAL_BYTES / tile_count);
    for (int panel = 0; panel < panels; panel++, sums += GATE_SUMS) {
        for (int64_t done = 0; done < depth; done += depth_block) {
            call.depth = cti_min(depth_block, depth - done);
            call.accumulate = done > 0;
            const real *next = call.b + call.depth * stride;
            bool is_last = panel == panels - 1 && done + call.depth == depth;
            call.ahead = is_last ? upcoming : (const char *)next;
            for (int64_t row = 0, height; row < rows; row += height) {
                height = next_tile_rows(rows - row);
                call.a = a + row * depth + done;
                call.sums = sums + row * TILE_COLUMNS;
                tiles[height - 1][stride / VEC_LANES - 1](&call);
                call.ahead += call.depth * call.ahead_step;
            }
            call.b = next;
        }
    }
}

/* ---- Gates ---- */

/* One vector of units of one sequence at one step. */
typedef struct place {
    int64_t room;     /* the units that are left */
    int64_t width;    /* from one gate to the next */
    int64_t unit;     /* in a row */
    int64_t at;       /* in the hidden states or the memories */
    int64_t gates_at; /* of the first gate */
    int64_t state_at; /* in the initial state */
    /* The row that the step started from: of an LSTM's memory, or a GRU's hidden state. */
    const real *before;
} place;

/* An absent array holds zeros. */
VEC_INLINE vec take(const void *array, int64_t index, const place *p) {
    return array ? vec_load_up_to((const real *)array + index, p->room) : (vec){0};
}

VEC_INLINE void put(void *array, int64_t index, const place *p, vec value) {
    vec_store_up_to((real *)array + index, value, p->room);
}

VEC_INLINE vec take_gate(const void *array, int gate, const place *p) {
    return take(array, p->gates_at + gate * p->width, p);
}

VEC_INLINE void put_gate(void *array, int gate, const place *p, vec value) {
    put(array, p->gates_at + gate * p->width, p, value);
}

/* `sums` has the products of the hidden state and the weight, with the gates `gap` apart. */
VEC_INLINE void step_forward(const cti_recurrent_layer *layer, ct_cell cell, const place *p,
                             const real *sums, int64_t gap) {
    vec x[4], product[4], gates[4];
    VEC_UNROLL for (int i = 0; i < cti_gate_count(cell); i++) {
        x[i] = take_gate(layer->input, i, p);
        product[i] = take(sums, i * gap, p) + take(layer->bias, p->unit + i * p->width, p);
        if (cti_gate_count(cell) > 1 && i != 2)
            gates[i] = vec_sigmoid(x[i] + product[i]);
    }
    if (cell == CT_CELL_LSTM) {
        gates[2] = vec_tanh(x[2] + product[2]);
        vec memory = vec_fma(gates[0], gates[2], gates[1] * take(p->before, p->unit, p));
        put(layer->memory, p->at, p, memory);
        put(layer->hidden, p->at, p, gates[3] * vec_tanh(memory));
    } else if (cell == CT_CELL_GRU) {
        gates[2] = vec_tanh(vec_fma(gates[0], product[2], x[2]));
        put(layer->memory, p->at, p, product[2]);
        put(layer->hidden, p->at, p,
            vec_fma(gates[1], take(p->before, p->unit, p) - gates[2], gates[2]));
    } else {
        vec sum = x[0] + product[0];
        put(layer->hidden, p->at, p,
            layer->cell == CT_CELL_TANH ? vec_tanh(sum) : vec_max((vec){0}, sum));
        return;
    }
    VEC_UNROLL for (int i = 0; i < cti_gate_count(cell); i++) {
        put_gate(layer->gates, i, p, gates[i]);
    }
}

/* Stores and returns the gradient of a gate's sum, given that of its value `y`. */
VEC_INLINE vec through_gate(const cti_recurrent_layer *layer, int gate, const place *p, vec y,
                            vec grad) {
    grad += take_gate(layer->grad_gates, gate, p);
    grad *= gate == 2 ? vec_fma(-y, y, vec_splat(1)) : y * (1 - y);
    put_gate(layer->of_input, gate, p, grad);
    return grad;
}

/* `sums` has what the following step hands back through the weight, or is NULL. */
VEC_INLINE void step_backward(const cti_recurrent_layer *layer, ct_cell cell, const place *p,
                              const real *sums) {
    vec grad = take(layer->grad_hidden, p->at, p) + take(sums, 0, p), gates[4];
    if (cti_gate_count(cell) == 1) {
        vec y = take(layer->hidden, p->at, p);
        put(layer->of_input, p->at, p,
            layer->cell == CT_CELL_TANH ? grad * vec_fma(-y, y, vec_splat(1))
                                        : (vec)((ivec)grad & ~(y <= 0)));
        return;
    }
    VEC_UNROLL for (int i = 0; i < cti_gate_count(cell); i++) {
        gates[i] = take_gate(layer->gates, i, p);
    }
    vec memory = take(layer->memory, p->at, p), of_memory = take(layer->grad_memory, p->at, p);
    vec before = take(p->before, p->unit, p), carried = take(layer->of_state, p->state_at, p);
    if (cell == CT_CELL_LSTM) {
        vec squashed = vec_tanh(memory), slope = vec_fma(-squashed, squashed, vec_splat(1));
        of_memory = vec_fma(grad * gates[3], slope, carried + of_memory);
        through_gate(layer, 0, p, gates[0], of_memory * gates[2]);
        through_gate(layer, 1, p, gates[1], of_memory * before);
        through_gate(layer, 2, p, gates[2], of_memory * gates[0]);
        through_gate(layer, 3, p, gates[3], grad * squashed);
        put(layer->of_state, p->state_at, p, of_memory * gates[1]);
        return;
    }
    grad += carried;
    vec of_candidate = through_gate(layer, 2, p, gates[2], grad * (1 - gates[1]));
    put_gate(layer->of_product, 0, p, through_gate(layer, 0, p, gates[0], of_candidate * memory));
    put_gate(layer->of_product, 1, p,
             through_gate(layer, 1, p, gates[1], grad * (before - gates[2])));
    put_gate(layer->of_product, 2, p, vec_fma(of_candidate, gates[0], of_memory));
    put(layer->of_state, p->state_at, p, grad * gates[1]);
}

/* `cell` is a constant, where CT_CELL_TANH stands for both plain cells. */
VEC_INLINE void run_gates(const cti_recurrent_layer *layer, ct_cell cell, const cti_band *band,
                          const cti_recurrent_step *step, const real *scratch) {
    int64_t width = layer->width, columns = cti_gate_count(cell) * width;
    const real *states = cell == CT_CELL_LSTM ? layer->memory : layer->hidden;
    const real *initial = layer->initial[cell == CT_CELL_LSTM], *given = layer->products;
    for (int64_t i = step->begin; i < step->end; i++, scratch += TILE_COLUMNS) {
        int64_t row = step->rows.first + i;
        const real *before =
            i < step->before.size ? states + (step->before.first + i) * width : initial + i * width;
        for (int64_t lane = 0, unit = band->first; lane < band->units;
             lane += VEC_LANES, unit += VEC_LANES) {
            place p = {.room = band->units - lane,
                       .width = width,
                       .unit = unit,
                       .at = row * width + unit,
                       .gates_at = row * columns + unit,
                       .state_at = i * width + unit,
                       .before = before};
            if (layer->is_backward)
                step_backward(layer, cell, &p, i < step->after.size ? scratch + lane : NULL);
            else
                step_forward(layer, cell, &p, given ? given + p.gates_at : scratch + lane,
                             given ? width : GATE_SUMS);
        }
    }
}

static void take_step(const cti_recurrent_layer *layer, const cti_band *band,
                      const cti_recurrent_step *step, void *scratch) {
    int gates = cti_gate_count(layer->cell);
    int64_t width = layer->width, begin = step->begin;
    /* The sequences up to here have a neighbouring step to multiply. */
    cti_step_rows source = layer->is_backward ? step->after : step->before;
    int64_t split = cti_max(begin, cti_min(step->end, source.size));
    real *sums = scratch;
    if (split > begin && layer->is_backward)
        multiply(band, step->upcoming,
                 (const real *)layer->of_product + (source.first + begin) * gates * width,
                 split - begin, gates * width, 1, sums);
    else if (split > begin)
        multiply(band, step->upcoming, (const real *)layer->hidden + (source.first + begin) * width,
                 split - begin, width, gates, sums);
    if (split < step->end && !layer->is_backward && !layer->products)
        multiply(band, step->upcoming, (const real *)layer->initial[0] + split * width,
                 step->end - split, width, gates, sums + (split - begin) * TILE_COLUMNS);
    if (layer->cell == CT_CELL_LSTM)
        run_gates(layer, CT_CELL_LSTM, band, step, sums);
    else if (layer->cell == CT_CELL_GRU)
        run_gates(layer, CT_CELL_GRU, band, step, sums);
    else
        run_gates(layer, CT_CELL_TANH, band, step, sums);
}

const cti_recurrence_code CTI_PER_REAL(cti_recurrence) = {
    .lanes = VEC_LANES, .widest_band = TILE_COLUMNS, .pack = pack, .step = take_step};
