/* The solver of the example of that name, step for step, on a Cartesian communicator with subarray types. */

struct block {
    MPI_Comm grid;
    /* With the border, and then the range that is not halo. */
    int len[3], low[3], high[3];
    long cells;
    int count;
    struct {
        int rank, direction, offset[3];
        MPI_Datatype edge, halo;
    } neighbours[26];
};

static MPI_Datatype layer(const struct block *block, const int offset[3], int is_halo) {
    int lens[3], starts[3];
    for (int axis = 0; axis < 3; axis++) {
        int low = block->low[axis], high = block->high[axis];
        lens[axis] = offset[axis] ? 1 : high - low;
        starts[axis] = offset[axis] < 0 ? low - is_halo : offset[axis] > 0 ? high - 1 + is_halo : low;
    }
    MPI_Datatype type;
    MPI_Type_create_subarray(3, block->len, lens, starts, MPI_ORDER_C, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    return type;
}

static void make_block(struct block *block, int side) {
    int dimensions[3] = {0}, wraps[3] = {0}, at[3];
    MPI_Dims_create(ranks, 3, dimensions);
    MPI_Cart_create(WORLD, 3, dimensions, wraps, 0, &block->grid);
    MPI_Cart_coords(block->grid, rank, 3, at);
    block->cells = 1, block->count = 0;
    for (int axis = 0; axis < 3; axis++) {
        block->len[axis] = side / dimensions[axis] + (at[axis] < side % dimensions[axis]) + 2;
        block->low[axis] = at[axis] > 0;
        block->high[axis] = block->len[axis] - (at[axis] + 1 < dimensions[axis]);
        block->cells *= block->len[axis];
    }
    for (int direction = 0; direction < 27; direction++) {
        int offset[3] = {direction / 9 - 1, direction / 3 % 3 - 1, direction % 3 - 1}, there[3];
        int exists = direction != 13;
        for (int axis = 0; axis < 3; axis++) {
            there[axis] = at[axis] + offset[axis];
            exists &= there[axis] >= 0 && there[axis] < dimensions[axis];
        }
        if (exists) {
            int n = block->count++;
            MPI_Cart_rank(block->grid, there, &block->neighbours[n].rank);
            block->neighbours[n].direction = direction;
            memcpy(block->neighbours[n].offset, offset, sizeof offset);
            block->neighbours[n].edge = layer(block, offset, 0);
            block->neighbours[n].halo = layer(block, offset, 1);
        }
    }
}

static void stencil(const int len[3], const int low[3], const int high[3], const double *restrict p,
                    double *restrict q) {
    long row = len[2], plane = row * len[1];
    for (int i = low[0] + 1; i < high[0] - 1; i++) {
        for (int j = low[1] + 1; j < high[1] - 1; j++) {
            long start = i * plane + j * row;
            for (long at = start + low[2] + 1, end = start + high[2] - 1; at < end; at++) {
                double sum = 0;
#pragma GCC unroll 9
                for (int n = 0; n < 9; n++) {
                    const double *cell = p + at + (n / 3 - 1) * plane + (n % 3 - 1) * row;
                    sum += cell[-1] + cell[0] + cell[1];
                }
                q[at] = 27 * p[at] - sum;
            }
        }
    }
}

static void multiply(const struct block *block, double *p, double *q) {
    MPI_Request requests[52];
    for (int n = 0; n < block->count; n++) {
        int other = block->neighbours[n].rank, direction = block->neighbours[n].direction;
        MPI_Irecv(p, 1, block->neighbours[n].halo, other, 26 - direction, block->grid, &requests[2 * n]);
        MPI_Isend(p, 1, block->neighbours[n].edge, other, direction, block->grid, &requests[2 * n + 1]);
    }
    stencil(block->len, block->low, block->high, p, q);
    MPI_Waitall(2 * block->count, requests, MPI_STATUSES_IGNORE);
    for (int n = 0; n < block->count; n++) {
        const int *offset = block->neighbours[n].offset;
        int low[3], high[3];
        for (int axis = 0; axis < 3; axis++) {
            low[axis] = offset[axis] > 0 ? block->len[axis] - 3 : 0;
            high[axis] = offset[axis] < 0 ? 3 : block->len[axis];
        }
        if (abs(offset[0]) + abs(offset[1]) + abs(offset[2]) == 1)
            stencil(block->len, low, high, p, q);
    }
}

static double dot(const struct block *block, const double *a, const double *b) {
    double sum = 0;
    for (long at = 0; at < block->cells; at++)
        sum += a[at] * b[at];
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, block->grid);
    return sum;
}

static void solve_cube(const struct block *block) {
    long cells = block->cells;
    double *x = calloc(cells, 8), *r = calloc(cells, 8), *q = calloc(cells, 8), *p = malloc(8 * cells);
    require(x && r && q && p, "out of memory");
    for (int i = 1; i < block->len[0] - 1; i++)
        for (int j = 1; j < block->len[1] - 1; j++)
            for (int k = 1; k < block->len[2] - 1; k++)
                r[((long)i * block->len[1] + j) * block->len[2] + k] = 1;
    memcpy(p, r, 8 * cells);
    double first = dot(block, r, r), square = first;
    do {
        multiply(block, p, q);
        double step = square / dot(block, p, q), previous = square;
        for (long at = 0; at < cells; at++)
            x[at] += step * p[at];
        for (long at = 0; at < cells; at++)
            r[at] -= step * q[at];
        square = dot(block, r, r);
        for (long at = 0; at < cells; at++)
            p[at] = r[at] + square / previous * p[at];
    } while (square > 1e-16 * first);
    require(square >= 0 && x[(block->len[1] + 1) * block->len[2] + 1] > 0, "no solution");
    free(x), free(r), free(q), free(p);
}

/* Making the communicator and the types is not timed. */
static struct block cube;

static void conjugate_gradients(long rounds) {
    while (rounds--)
        solve_cube(&cube);
}

static double measure_cube(double seconds) {
    make_block(&cube, words);
    return time_round(conjugate_gradients, seconds);
}
