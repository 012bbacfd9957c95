/* Attention and its gradients, one block of scores at a time.
 *
 * A block has a row for each key and a lane for each query, so the softmax needs no sum across
 * lanes, and keys and values are never transposed. The forward pass keeps a running maximum and
 * rescales its sums, as Milakov and Gimelshein (2018) do. The backward pass makes the weights again
 * from each query's greatest score and greatest weight. Their logarithm in one number would lose
 * the weights beside a large mask. */
#include "backend/cpu/attention.h"
#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/vec_lanes.h"
#include "backend/cpu/simd/vec_math.h"
#include <float.h>

#define BLOCK ((int64_t)CTI_ATTENTION_BLOCK)
#define STAIR ((int64_t)CTI_ATTENTION_STAIR)
#define LEAST_REAL (-BY_PRECISION(FLT_MAX, DBL_MAX))

enum { OUTPUT, STATISTICS };
enum { OF_QUERY, OF_KEY, OF_VALUE };

/* A matrix of the upcoming head. */
typedef struct wanted {
    const real *data;
    int64_t rows, columns, stride;
} wanted;

/* Each product of a block fetches so many of those. */
enum { MOST_PRODUCTS = 5, WANTED_EACH = 2 };

typedef struct block {
    const cti_attention_head *head;
    int64_t first_query, queries, first_key, keys;
    int64_t lanes; /* the queries, in whole vectors */
    bool is_diagonal;
    int64_t lead; /* on the diagonal, the keys that come before the first query */
    real *scores, *slopes, *extra, *spare; /* squares, as is all that has a lane for each query */
    real *query_lanes, *grad_lanes;
    real *query_rows, *grad_rows, *key_rows, *sums, *spare_rows; /* panels */
    wanted upcoming[MOST_PRODUCTS][WANTED_EACH];
    int products; /* those done for these keys */
} block;

static wanted operand(cti_matrix matrix, int64_t rows, int64_t columns) {
    return (wanted){matrix.data, matrix.column_stride == 1 ? rows : 0, columns, matrix.row_stride};
}

static wanted result(cti_rows matrix, int64_t rows, int64_t columns) {
    return (wanted){matrix.data, rows, columns, matrix.stride};
}

static void list_upcoming(block *b, const cti_attention_head *next) {
    int64_t queries = next->queries, keys = next->keys;
    b->upcoming[0][0] = operand(next->query, queries, next->width);
    b->upcoming[0][1] = operand(next->key, keys, next->width);
    b->upcoming[1][0] = operand(next->value, keys, next->value_width);
    if (!next->grad.data) {
        b->upcoming[1][1] = result(next->results[OUTPUT], queries, next->value_width);
        return;
    }
    b->upcoming[1][1] = operand(next->grad, queries, next->value_width);
    b->upcoming[2][0] = operand(next->output, queries, next->value_width);
    b->upcoming[2][1] = result(next->results[OF_QUERY], queries, next->width);
    b->upcoming[3][0] = result(next->results[OF_KEY], keys, next->width);
    b->upcoming[4][0] = result(next->results[OF_VALUE], keys, next->value_width);
}

static block new_block(const cti_attention_head *head, real *scratch) {
    block b = {.head = head};
    real **squares[CTI_ATTENTION_SQUARES] = {&b.scores, &b.slopes, &b.extra, &b.spare};
    real **panels[CTI_ATTENTION_PANELS] = {&b.query_lanes, &b.query_rows, &b.key_rows,  &b.sums,
                                           &b.grad_lanes,  &b.grad_rows,  &b.spare_rows};
    for (int i = 0; i < CTI_ATTENTION_SQUARES; i++, scratch += BLOCK * BLOCK)
        *squares[i] = scratch;
    for (int i = 0; i < CTI_ATTENTION_PANELS; i++, scratch += BLOCK * head->panel_width)
        *panels[i] = scratch;
    if (head->upcoming)
        list_upcoming(&b, head->upcoming);
    return b;
}

static cti_matrix from_row(cti_matrix matrix, int64_t row) {
    matrix.data = (const real *)matrix.data + row * matrix.row_stride;
    return matrix;
}

static real *row_of(cti_rows rows, int64_t row) {
    return (real *)rows.data + row * rows.stride;
}

/* Copies rows times `factor`, and fills up the last vector of each with zeros. */
static void gather(real *to, int64_t stride, cti_matrix from, int64_t rows, int64_t columns,
                   real factor) {
    const real *row = from.data;
    for (; rows > 0; rows--, row += from.row_stride, to += stride) {
        if (from.column_stride == 1 || columns == 1) {
            for (int64_t at = 0; at < columns; at += VEC_LANES)
                vec_store(to + at, vec_load_up_to(row + at, columns - at) * factor);
            continue;
        }
        vec_store(to + (columns - 1) / VEC_LANES * VEC_LANES, (vec){0});
        for (int64_t at = 0; at < columns; at++)
            to[at] = row[at * from.column_stride] * factor;
    }
}

static void clear_rows(real *row, int64_t stride, int64_t rows, int64_t columns) {
    for (; rows > 0; rows--, row += stride)
        for (int64_t at = 0; at < columns; at += VEC_LANES)
            vec_store_up_to(row + at, (vec){0}, columns - at);
}

static void scale_row(real *to, const real *from, int64_t columns, real factor) {
    for (int64_t at = 0; at < columns; at += VEC_LANES)
        vec_store_up_to(to + at, vec_load_up_to(from + at, columns - at) * factor, columns - at);
}

/* ---- Moving from block to block ---- */

static void enter_queries(block *b, int64_t first, int64_t end) {
    const cti_attention_head *head = b->head;
    b->first_query = first;
    b->queries = cti_min(BLOCK, end - first);
    b->lanes = cti_round_up(b->queries, VEC_LANES);
    gather(b->query_rows, head->panel_width, from_row(head->query, first), b->queries, head->width,
           (real)head->scale);
    cti_transpose_padded(b->query_lanes, BLOCK, b->query_rows, head->panel_width, b->queries,
                         head->width);
}

static int64_t end_of_keys(const block *b, int64_t end) {
    return b->head->is_causal ? cti_min(end, b->first_query + b->queries) : end;
}

/* How many of the block's keys are worked out for the query in `lane`. */
static int64_t keys_for(const block *b, int64_t lane) {
    return b->is_diagonal ? cti_min(b->keys, b->lead + lane / STAIR * STAIR + STAIR) : b->keys;
}

/* Puts the block's mask in `extra`. Returns false if that hides every key from every query. */
static bool load_mask(const block *b) {
    cti_matrix mask = from_row(b->head->mask, b->first_query);
    mask.data = (const real *)mask.data + b->first_key * mask.column_stride;
    bool hides_all = true;
    for (int64_t query = 0; query < b->queries && hides_all; query++) {
        gather(b->spare, BLOCK, from_row(mask, query), 1, b->keys, 1);
        for (int64_t key = 0; key < b->keys; key += VEC_LANES)
            hides_all &= !vec_any((vec_load(b->spare + key) != -(real)INFINITY) &
                                  (vec_lane_numbers() < (real_bits)(b->keys - key)));
    }
    if (hides_all)
        return false;
    if (mask.column_stride != 1) {
        gather(b->spare, BLOCK, mask, b->queries, b->keys, 1);
        mask = (cti_matrix){b->spare, BLOCK, 1};
    }
    cti_transpose_padded(b->extra, BLOCK, mask.data, mask.row_stride, b->queries, b->keys);
    return true;
}

/* Puts in `extra` what dropout multiplies each weight by. */
static void load_dropout(const block *b) {
    enum { BATCH_WORDS = 4 * CTI_PHILOX_BATCH };
    _Alignas(VEC_BYTES) uint32_t words[BLOCK + BATCH_WORDS];
    const cti_attention_head *head = b->head;
    const cti_attention_dropout *dropout = &head->dropout;
    real gain = (real)dropout->gain;
    uint32_t last_kept = dropout->last_kept;
    int64_t at = (head->index * head->queries + b->first_query) * head->keys + b->first_key;
    for (int64_t query = 0; query < b->queries; query++, at += head->keys) {
        int64_t skipped = at % 4;
        dropout->philox->fill(words, dropout->seed, dropout->draw, (uint64_t)at / 4,
                              cti_round_up(skipped + b->keys, BATCH_WORDS) / 4);
        for (int64_t key = 0; key < b->keys; key++)
            b->spare[query * BLOCK + key] = words[skipped + key] <= last_kept ? gain : 0;
    }
    cti_transpose_padded(b->extra, BLOCK, b->spare, BLOCK, b->queries, b->keys);
}

/* ---- The three kinds of product. On the diagonal, each leaves out what is above the stairs. ----
 */

/* A head's rows are short and far apart, so the CPU does not fetch them ahead by itself. While a
 * block with the same queries as keys is multiplied, it asks for those rows of the next head. */
static void multiply_and_fetch(const block *b, int64_t row, const cti_gemm *product) {
    for (int i = 0; i < WANTED_EACH && b->first_key == b->first_query; i++) {
        const wanted *matrix = &b->upcoming[b->products][i];
        int64_t end = cti_min(b->first_key + row + product->m, matrix->rows);
        for (int64_t at = b->first_key + row; at < end; at++)
            for (int64_t column = 0; column < matrix->columns; column += LINE)
                __builtin_prefetch(matrix->data + at * matrix->stride + column, 0, 2);
    }
    cti_multiply_in_place(product);
}

/* square = the block's rows of `per_key` times `lanes`. */
static void multiply_into_square(block *b, real *square, cti_matrix per_key, const real *lanes,
                                 int64_t depth) {
    int64_t height = b->is_diagonal ? STAIR : BLOCK;
    for (int64_t key = 0; key < b->keys; key += height) {
        int64_t lane = cti_max(key - b->lead, 0);
        multiply_and_fetch(b, key,
                           &(cti_gemm){.m = cti_min(height, b->keys - key),
                                       .n = b->lanes - lane,
                                       .k = depth,
                                       .a = from_row(per_key, b->first_key + key),
                                       .b = {lanes + lane, BLOCK, 1},
                                       .c = square + key * BLOCK + lane,
                                       .c_stride = BLOCK});
    }
    b->products++;
}

/* Adds to each query's row of `sums` the block's rows of `per_key`, weighted by `square`. */
static void add_over_keys(block *b, const real *square, cti_matrix per_key, int64_t width) {
    int64_t height = b->is_diagonal ? STAIR : BLOCK, stride = b->head->panel_width;
    gather(b->key_rows, stride, from_row(per_key, b->first_key), b->keys, width, 1);
    for (int64_t query = 0; query < b->queries; query += height)
        multiply_and_fetch(b, query,
                           &(cti_gemm){.m = cti_min(height, b->queries - query),
                                       .n = cti_round_up(width, VEC_LANES),
                                       .k = keys_for(b, query),
                                       .a = {square + query, 1, BLOCK},
                                       .b = {b->key_rows, stride, 1},
                                       .c = b->sums + query * stride,
                                       .c_stride = stride,
                                       .accumulate = true});
    b->products++;
}

/* Adds to each key's row of `sums` the rows of the panel `per_query`, weighted by `square`. */
static void add_over_queries(block *b, cti_rows sums, const real *square, const real *per_query,
                             int64_t width) {
    int64_t height = b->is_diagonal ? STAIR : BLOCK, stride = b->head->panel_width;
    for (int64_t key = 0; key < b->keys; key += height)
        multiply_and_fetch(b, key,
                           &(cti_gemm){.m = cti_min(height, b->keys - key),
                                       .n = width,
                                       .k = b->queries - key,
                                       .a = {square + key * BLOCK + key, BLOCK, 1},
                                       .b = {per_query + key * stride, stride, 1},
                                       .c = row_of(sums, b->first_key + key),
                                       .c_stride = sums.stride,
                                       .accumulate = true});
    b->products++;
}

/* Moves to the next keys, and gives their masked scores. Returns false if all are hidden. */
static bool score_keys(block *b, int64_t first, int64_t end) {
    const cti_attention_head *head = b->head;
    b->first_key = first;
    b->products = 0;
    b->keys = cti_min(BLOCK, end - first);
    b->lead = b->first_query % BLOCK;
    b->is_diagonal = head->is_causal && first + b->lead == b->first_query;
    if (head->mask.data && !load_mask(b))
        return false;
    multiply_into_square(b, b->scores, head->key, b->query_lanes, head->width);
    for (int64_t lane = 0; lane < b->lanes; lane += VEC_LANES) {
        real *scores = b->scores + lane;
        int64_t keys = keys_for(b, lane);
        for (int64_t at = 0; head->mask.data && at < keys * BLOCK; at += BLOCK) {
            vec mask = vec_load(b->extra + lane + at);
            vec_store(scores + at,
                      vec_select(mask == -(real)INFINITY, mask, vec_load(scores + at) + mask));
        }
        for (int64_t key = b->lead + lane + 1; b->is_diagonal && key < keys; key++)
            vec_store(scores + key * BLOCK,
                      vec_select(vec_lane_numbers() < (real_bits)(key - b->lead - lane),
                                 vec_splat(-(real)INFINITY), vec_load(scores + key * BLOCK)));
    }
    if (head->dropout.philox)
        load_dropout(b);
    return true;
}

/* e^(score - peak), for a peak of at least LEAST_REAL. Scores that equal it give 1, even at +inf.
 * What is nearly subnormal gives 0: it is far below the sum's last bit, and would slow the
 * products.
 */
VEC_INLINE vec power_of(vec score, vec peak) {
    vec x = (vec)((ivec)(score - peak) & (score != peak)), exponent;
    ivec vanishes = x < BY_PRECISION(-70, -650);
    vec r = vec_exp_reduce((vec)((ivec)x & ~vanishes), &exponent);
    return (vec)((ivec)vec_scale(vec_exp_near_zero(r), exponent) & ~vanishes);
}

/* ---- Forward ---- */

/* NaN may be passed over here, and reaches the result through the sum. */
VEC_INLINE vec greatest(const real *scores, int64_t keys, vec peak) {
    for (; keys >= 4; keys -= 4, scores += 4 * BLOCK)
        peak = vec_max(vec_max(vec_max(vec_load(scores), vec_load(scores + BLOCK)),
                               vec_max(vec_load(scores + 2 * BLOCK), vec_load(scores + 3 * BLOCK))),
                       peak);
    for (; keys > 0; keys--, scores += BLOCK)
        peak = vec_max(vec_load(scores), peak);
    return peak;
}

/* Turns the scores into powers, and brings what earlier blocks gave to the new peaks. */
static void raise_scores(const block *b, real *peaks, real *totals) {
    _Alignas(VEC_BYTES) real decays[BLOCK] = {0};
    bool drops = b->head->dropout.philox;
    for (int64_t lane = 0; lane < b->lanes; lane += VEC_LANES) {
        real *scores = b->scores + lane;
        const real *gains = b->extra + lane;
        int64_t keys = keys_for(b, lane);
        vec before = vec_load(peaks + lane), peak = greatest(scores, keys, before), total = {0};
        vec_store(peaks + lane, peak);
        peak = vec_max(peak, vec_splat(LEAST_REAL));
        for (int64_t at = 0; at < keys * BLOCK; at += BLOCK) {
            vec power = power_of(vec_load(scores + at), peak);
            total += power;
            vec_store(scores + at, drops ? power * vec_load(gains + at) : power);
        }
        vec decay = power_of(before, peak);
        vec_store(decays + lane, decay);
        vec_store(totals + lane, vec_fma(vec_load(totals + lane), decay, total));
    }
    for (int64_t query = 0; b->first_key > 0 && query < b->queries; query++) {
        real *sums = b->sums + query * b->head->panel_width;
        scale_row(sums, sums, b->head->value_width, decays[query]);
    }
}

static void forward(const cti_attention_head *head, cti_row_range queries, void *scratch) {
    block b = new_block(head, scratch);
    for (int64_t first = queries.begin; first < queries.end; first += BLOCK) {
        _Alignas(VEC_BYTES) real peaks[BLOCK], totals[BLOCK] = {0};
        for (int lane = 0; lane < BLOCK; lane++)
            peaks[lane] = -(real)INFINITY;
        enter_queries(&b, first, queries.end);
        memset(b.sums, 0, (size_t)(b.queries * head->panel_width) * sizeof(real));
        for (int64_t key = 0, end = end_of_keys(&b, head->keys); key < end; key += BLOCK) {
            if (!score_keys(&b, key, end))
                continue;
            raise_scores(&b, peaks, totals);
            add_over_keys(&b, b.scores, head->value, head->value_width);
        }
        real *top_weights = row_of(head->results[STATISTICS], 1) + first;
        for (int64_t lane = 0; lane < b.lanes; lane += VEC_LANES) {
            vec total = vec_load(totals + lane);
            vec_store_up_to(top_weights + lane, (vec)((ivec)(1 / total) & (total != 0)),
                            b.queries - lane);
        }
        scale_row(row_of(head->results[STATISTICS], 0) + first, peaks, b.queries, 1);
        for (int64_t query = 0; query < b.queries; query++)
            scale_row(row_of(head->results[OUTPUT], first + query),
                      b.sums + query * head->panel_width, head->value_width, top_weights[query]);
    }
}

/* ---- Backward ---- */

typedef struct query_facts {
    _Alignas(VEC_BYTES) real peaks[BLOCK], top_weights[BLOCK];
    _Alignas(VEC_BYTES) real expected[BLOCK]; /* the weighted mean of the weights' gradients */
} query_facts;

static void load_grad(const block *b, query_facts *facts) {
    const cti_attention_head *head = b->head;
    int64_t stride = head->panel_width, width = head->value_width;
    cti_matrix statistics = head->statistics;
    statistics.data = (const real *)statistics.data + b->first_query * statistics.column_stride;
    gather(facts->peaks, BLOCK, statistics, 1, b->queries, 1);
    gather(facts->top_weights, BLOCK, from_row(statistics, 1), 1, b->queries, 1);
    gather(b->grad_rows, stride, from_row(head->grad, b->first_query), b->queries, width, 1);
    gather(b->spare_rows, stride, from_row(head->output, b->first_query), b->queries, width, 1);
    cti_transpose_padded(b->grad_lanes, BLOCK, b->grad_rows, stride, b->queries, width);
    memset(facts->expected, 0, sizeof facts->expected);
    for (int64_t query = 0; query < b->queries; query++) {
        vec sum = {0};
        for (int64_t at = query * stride; at < query * stride + width; at += VEC_LANES)
            sum = vec_fma(vec_load(b->grad_rows + at), vec_load(b->spare_rows + at), sum);
        facts->expected[query] = vec_reduce_sum(sum);
    }
}

/* Turns the scores into the weights after dropout, and the weights' gradients into the scores'. */
static void differentiate_scores(const block *b, const query_facts *facts) {
    bool drops = b->head->dropout.philox;
    real *scores = b->scores, *slopes = b->slopes;
    const real *gains = b->extra;
    for (int64_t lane = 0; lane < b->lanes; lane += VEC_LANES) {
        vec peak = vec_max(vec_load(facts->peaks + lane), vec_splat(LEAST_REAL));
        vec top = vec_load(facts->top_weights + lane), expected = vec_load(facts->expected + lane);
        for (int64_t at = lane, end = keys_for(b, lane) * BLOCK; at < end; at += BLOCK) {
            vec weight = power_of(vec_load(scores + at), peak) * top, slope = vec_load(slopes + at);
            vec_store(scores + at, drops ? weight * vec_load(gains + at) : weight);
            vec_store(slopes + at,
                      weight * ((drops ? slope * vec_load(gains + at) : slope) - expected));
        }
    }
}

static bool is_among(cti_row_range rows, int64_t row) {
    return row >= rows.begin && row < rows.end;
}

static void backward(const cti_attention_head *head, cti_row_range queries, cti_row_range keys,
                     void *scratch) {
    const cti_rows *grads = head->results;
    block b = new_block(head, scratch);
    for (int i = OF_KEY; i <= OF_VALUE; i++)
        clear_rows(row_of(grads[i], keys.begin), grads[i].stride, keys.end - keys.begin,
                   i == OF_KEY ? head->width : head->value_width);
    for (int64_t first = 0; first < head->queries; first += BLOCK) {
        bool has_queries = is_among(queries, first);
        cti_row_range read = has_queries ? (cti_row_range){0, head->keys} : keys;
        if (read.begin == read.end || (head->is_causal && first < read.begin))
            continue;
        query_facts facts;
        enter_queries(&b, first, head->queries);
        load_grad(&b, &facts);
        memset(b.sums, 0, (size_t)(b.queries * head->panel_width) * sizeof(real));
        for (int64_t key = read.begin, end = end_of_keys(&b, read.end); key < end; key += BLOCK) {
            if (!score_keys(&b, key, end))
                continue;
            multiply_into_square(&b, b.slopes, head->value, b.grad_lanes, head->value_width);
            differentiate_scores(&b, &facts);
            if (has_queries)
                add_over_keys(&b, b.slopes, head->key, head->width);
            if (!is_among(keys, key))
                continue;
            add_over_queries(&b, grads[OF_KEY], b.slopes, b.query_rows, head->width);
            add_over_queries(&b, grads[OF_VALUE], b.scores, b.grad_rows, head->value_width);
        }
        for (int64_t query = 0; has_queries && query < b.queries; query++)
            scale_row(row_of(grads[OF_QUERY], first + query), b.sums + query * head->panel_width,
                      head->width, (real)head->scale);
    }
}

const cti_attention_code CTI_PER_REAL(cti_attention) = {forward, backward};
