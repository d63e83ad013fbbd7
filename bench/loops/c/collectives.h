/* Collectives of doubles, one for one as in ../src/work/collectives.rs. */

enum kind {
    BARRIER, BROADCAST, REDUCE, ALLREDUCE, SCAN, EXCLUSIVE_SCAN, REDUCE_SCATTER, GATHER, ALLGATHER,
    SCATTER, ALLTOALL, KINDS
};

/* How many parts the input and the output have. A call that works in place uses only the output. */
enum parts { NONE, ONE, EACH };
static const struct {
    const char *name;
    enum parts in, out;
} kinds[KINDS] = {
    {"barrier", NONE, NONE},       {"broadcast", NONE, ONE}, {"reduce", NONE, ONE},
    {"allreduce", NONE, ONE},      {"scan", NONE, ONE},      {"exclusive-scan", NONE, ONE},
    {"reduce-scatter", EACH, ONE}, {"gather", ONE, EACH},    {"allgather", ONE, EACH},
    {"scatter", EACH, ONE},        {"alltoall", EACH, EACH},
};

static enum kind kind;
static int is_started, has_one_root;
static double *input, *output;

static void call(int root) {
    MPI_Request request;
    MPI_Datatype type = MPI_DOUBLE;
    void *in_place = MPI_IN_PLACE;
#define EITHER(blocking, started, ...) \
    is_started ? started(__VA_ARGS__, &request) : blocking(__VA_ARGS__); \
    break
    switch (kind) {
    case BROADCAST: EITHER(MPI_Bcast, MPI_Ibcast, output, words, type, root, WORLD);
    case REDUCE:
        EITHER(MPI_Reduce, MPI_Ireduce, rank == root ? in_place : output, rank == root ? output : NULL,
               words, type, MPI_SUM, root, WORLD);
    case ALLREDUCE: EITHER(MPI_Allreduce, MPI_Iallreduce, in_place, output, words, type, MPI_SUM, WORLD);
    case SCAN: EITHER(MPI_Scan, MPI_Iscan, in_place, output, words, type, MPI_SUM, WORLD);
    case EXCLUSIVE_SCAN: EITHER(MPI_Exscan, MPI_Iexscan, in_place, output, words, type, MPI_SUM, WORLD);
    case REDUCE_SCATTER:
        EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, input, output, words, type, MPI_SUM,
               WORLD);
    case GATHER: EITHER(MPI_Gather, MPI_Igather, input, words, type, output, words, type, root, WORLD);
    case ALLGATHER: EITHER(MPI_Allgather, MPI_Iallgather, input, words, type, output, words, type, WORLD);
    case SCATTER: EITHER(MPI_Scatter, MPI_Iscatter, input, words, type, output, words, type, root, WORLD);
    case ALLTOALL: EITHER(MPI_Alltoall, MPI_Ialltoall, input, words, type, output, words, type, WORLD);
    default: EITHER(MPI_Barrier, MPI_Ibarrier, WORLD);
    }
    if (is_started)
        MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void collective(long rounds) {
    static int root;
    while (rounds--) {
        root = has_one_root || root + 1 == ranks ? 0 : root + 1;
        call(root);
    }
}

static double term(int of, long index) { return ((of + 1L) << 28) + index; }

static long count(enum parts parts) { return parts == EACH ? ranks : (int)parts; }

static double *write_terms(double *numbers, enum parts parts) {
    require(numbers != NULL, "out of memory");
    for (long i = 0, end = count(parts) * words; i < end; i++)
        numbers[i] = term(rank, i);
    return numbers;
}

/* Checks the output of a call whose root was rank 0. */
static void check_collective(void) {
    if (rank == 0 ? kind == EXCLUSIVE_SCAN : kind == REDUCE || kind == GATHER)
        return;
    for (int part = 0; part < count(kinds[kind].out); part++) {
        int from = kinds[kind].out == EACH ? part : 0;
        int to = kind == SCAN                                                    ? rank + 1
                 : kind == EXCLUSIVE_SCAN                                        ? rank
                 : kind == REDUCE || kind == ALLREDUCE || kind == REDUCE_SCATTER ? ranks
                                                                                 : from + 1;
        double base = 0;
        for (int sender = from; sender < to; sender++)
            base += term(sender, kinds[kind].in == EACH ? (long)rank * words : 0);
        for (long i = 0; i < words; i++)
            require(output[part * words + i] == base + (to - from) * i, "wrong result");
    }
}

static double measure_collective(const char *name, double seconds) {
    is_started = strstr(name, "started-") == name;
    has_one_root = strstr(name, "-one-root") != NULL;
    name = strcmp(name, "allreduce-bufs") == 0 ? "allreduce" : name + is_started * strlen("started-");
    size_t length = strlen(name) - has_one_root * strlen("-one-root");
    for (kind = 0; strlen(kinds[kind].name) != length || strncmp(name, kinds[kind].name, length);)
        require(++kind < KINDS, "no such loop");
    input = write_terms(malloc(8 + 8 * count(kinds[kind].in) * words), kinds[kind].in);
    output = write_terms(malloc(8 + 8 * count(kinds[kind].out) * words), kinds[kind].out);
    double time = time_round(collective, seconds);
    write_terms(output, kinds[kind].out);
    call(0);
    check_collective();
    free(input), free(output);
    return time;
}

/* Parts are of the given size and of half as much, by turns. Unlike pinwire, MPI is told what will come. */
static int *counts, *starts;

static int varying_count(int from, int to) { return words / (2 - (from + to) % 2); }

static void all_to_all_varying(long rounds) {
    while (rounds--)
        MPI_Alltoallv(input, counts, starts, MPI_DOUBLE, output, counts, starts, MPI_DOUBLE, WORLD);
}

static double measure_varying(double seconds) {
    require((counts = calloc(2 * ranks + 1, sizeof(int))) != NULL, "out of memory");
    starts = counts + ranks;
    for (int to = 0; to < ranks; to++)
        starts[to + 1] = starts[to] + (counts[to] = varying_count(rank, to));
    input = write_terms(calloc(ranks, size), EACH);
    output = write_terms(calloc(ranks, size), EACH);
    double time = time_round(all_to_all_varying, seconds);
    for (int from = 0; from < ranks; from++) {
        long start = 0;
        for (int to = 0; to < rank; to++)
            start += varying_count(from, to);
        for (int i = 0; i < counts[from]; i++)
            require(output[starts[from] + i] == term(from, start + i), "wrong result");
    }
    free(input), free(output), free(counts);
    return time;
}
