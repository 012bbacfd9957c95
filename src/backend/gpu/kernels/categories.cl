/* In the CPU's order. It is -inf if a weight is negative. */
FUNCTION double leaf_sum(GLOBAL const double *row, i64 leaf, i64 categories) {
    i64 first = leaf * LEAF_WEIGHTS, end = LEAST(first + LEAF_WEIGHTS, categories);
    double total = 0;
    for (int chain = 0; chain < 8; chain++) {
        double sum = 0;
        for (i64 i = first + chain; i < end; i += 8)
            sum += row[i] < 0 ? -INFINITY : row[i];
        total += sum;
    }
    return total;
}

#ifdef ENTRY_grow_trees
KERNEL(grow_trees, category_parameters, BUFFER(weights), BUFFER(trees), BUFFER(shares),
       BUFFER(output)) {
    BEGIN;
    FOR_EACH(item, p.rows * p.tasks.size) {
        i64 number = item, top = p.tasks.size + split_off(&number, p.tasks);
        GLOBAL const double *row = POINTER(const double, weights) + number * p.categories;
        GLOBAL double *tree = POINTER(double, trees) + number * 2 * p.leaves;
        for (int depth = p.levels - 1; depth >= 0; depth--)
            for (i64 node = top << depth; node < (top + 1) << depth; node++)
                tree[node] = node >= p.leaves ? leaf_sum(row, node - p.leaves, p.categories)
                                              : tree[2 * node] + tree[2 * node + 1];
    }
}
#else
/* However the sums were rounded, it never ends at a weight of 0. */
FUNCTION i64 find_share(GLOBAL const double *tree, i64 leaves, GLOBAL const double *row,
                        i64 categories, double share) {
    double left = share * tree[1];
    i64 node = 1;
    while (node < leaves) {
        node *= 2;
        if (tree[node] == 0 || (left >= tree[node] && tree[node + 1] > 0))
            left -= tree[node++];
    }
    i64 first = (node - leaves) * LEAF_WEIGHTS, end = LEAST(first + LEAF_WEIGHTS, categories);
    i64 found = -1;
    for (i64 i = first; i < end && (left >= 0 || found < 0); i++) {
        found = row[i] > 0 ? i : found;
        left -= row[i];
    }
    return found;
}

/* Without replacement, a row is one task. */
KERNEL(pick_from_trees, category_parameters, BUFFER(weights), BUFFER(trees), BUFFER(shares),
       BUFFER(output)) {
    BEGIN;
    FOR_EACH(item, p.rows * p.tasks.size) {
        i64 number = item, first = split_off(&number, p.tasks);
        GLOBAL double *row = POINTER(double, weights) + number * p.categories;
        GLOBAL double *tree = POINTER(double, trees) + number * 2 * p.leaves;
        for (i64 i = first; i < p.picks; i += p.tasks.size) {
            double total = tree[1];
            if (!(total > 0 && total < INFINITY)) {
                RAISE_PLAIN(total < 0    ? CTI_NEGATIVE_WEIGHT
                            : total != 0 ? CTI_WEIGHT_NOT_FINITE
                            : i > first  ? CTI_TOO_FEW_WEIGHTS
                                         : CTI_NO_WEIGHT);
                break;
            }
            double share = POINTER(const double, shares)[number * p.picks + i];
            i64 found = find_share(tree, p.leaves, row, p.categories, share);
            POINTER(i64, output)[number * p.picks + i] = found;
            if (p.replaces)
                break;
            row[found] = 0;
            i64 node = p.leaves + found / LEAF_WEIGHTS;
            tree[node] = leaf_sum(row, node - p.leaves, p.categories);
            for (node /= 2; node >= 1; node /= 2)
                tree[node] = tree[2 * node] + tree[2 * node + 1];
        }
    }
}
#endif
