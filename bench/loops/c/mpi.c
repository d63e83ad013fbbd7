/* The peers' side of scripts/compare, loop for loop as in ../src/work.rs and ../src/work.
 *
 * `mpi SECONDS LOOP SIZE [LOOP SIZE]...` prints the nanoseconds of one operation for each pair. */

#include "common.h"

#include <math.h>
#include <mpi.h>

#define WORLD MPI_COMM_WORLD
enum { STREAM_WINDOW = 64, BACKLOG_WINDOW = 256, BACKLOG_BYTES = 8 << 20, GREETING_BYTES = 64 << 10 };

static int rank, ranks, peer, previous, next, size, words, window;
static uint64_t *outgoing[BACKLOG_WINDOW], *incoming[BACKLOG_WINDOW];
static void (*timed)(long rounds);

static double run(long rounds) {
    MPI_Barrier(WORLD);
    double start = now();
    timed(rounds);
    double took = now() - start;
    MPI_Allreduce(MPI_IN_PLACE, &took, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return took;
}

static double time_round(void (*loop)(long rounds), double seconds) {
    timed = loop;
    long rounds = calibrate(run, seconds);
    return 1e9 * run(rounds) / rounds;
}

#include "collectives.h"
#include "conjugate_gradients.h"

static uint64_t first_word(int of) { return ((uint64_t)of + 1) << 32; }

static void write_payload(uint64_t *payload) {
    for (size_t i = 0, count = words, first = first_word(rank); i < count; i++)
        payload[i] = first + i;
}

static void check_payload(const uint64_t *payload) {
    uint64_t wrong = 0;
    for (size_t i = 0, count = words, first = first_word(previous); i < count; i++)
        wrong |= payload[i] ^ (first + i);
    require(!wrong, "corrupt payload");
}

static void send_one(void) { MPI_Send(outgoing[0], size, MPI_BYTE, next, 0, WORLD); }

static void receive_one(void) {
    MPI_Recv(incoming[0], size, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
}

static void acknowledge(void) {
    if (rank % 2 == 0)
        MPI_Recv(NULL, 0, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(NULL, 0, MPI_BYTE, peer, 0, WORLD);
}

/* One message goes round the ring. */
static void pingpong(long rounds) {
    for (long turn = 0; turn < 2 * rounds; turn++)
        turn % 2 == (rank != 0) ? send_one() : receive_one();
}

static void any_source(long rounds) {
    for (long turn = 0; turn < 2 * rounds; turn++) {
        if (turn % 2 == rank) {
            send_one();
        } else {
            MPI_Status status;
            MPI_Recv(incoming[0], size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
            require(status.MPI_SOURCE == peer, "wrong source");
        }
    }
}

static void both_ways(long rounds) {
    while (rounds--) {
        MPI_Request requests[2];
        MPI_Irecv(incoming[0], size, MPI_BYTE, previous, 0, WORLD, &requests[0]);
        MPI_Isend(outgoing[0], size, MPI_BYTE, next, 0, WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
}

/* MPI cannot hand a buffer over, so it sends what it has written. As in pinwire's loop, the
 * answer is written over the question, which keeps the working set to one buffer. */
static void hand_over(long rounds) {
    for (long turn = 0; turn < 2 * rounds; turn++) {
        if (turn % 2 == rank) {
            write_payload(incoming[0]);
            MPI_Send(incoming[0], size, MPI_BYTE, peer, 0, WORLD);
        } else {
            receive_one();
            check_payload(incoming[0]);
        }
    }
}

static void stream(long rounds) {
    while (rounds--) {
        for (int i = 0; i < STREAM_WINDOW; i++)
            rank == 0 ? send_one() : receive_one();
        acknowledge();
    }
}

static void backlog(long rounds) {
    static MPI_Request requests[BACKLOG_WINDOW];
    while (peer < ranks && rounds--) {
        for (int i = 0; i < window; i++) {
            if (rank % 2 == 0)
                MPI_Isend(outgoing[i], size, MPI_BYTE, peer, 0, WORLD, &requests[i]);
            else
                MPI_Irecv(incoming[i], size, MPI_BYTE, peer, 0, WORLD, &requests[i]);
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        acknowledge();
    }
}

static void tested_barrier(long rounds) {
    while (rounds--) {
        MPI_Request request;
        MPI_Ibarrier(WORLD, &request);
        for (int has_ended = 0; !has_ended;)
            MPI_Test(&request, &has_ended, MPI_STATUS_IGNORE);
    }
}

/* The solver of the Jacobi example, which gives two ranks half of the rows each. */
static void solve_plate(void) {
    int side = words, width = side + 2, rows = side / 2;
    int above = rank == 1 ? 0 : MPI_PROC_NULL, below = rank == 0 ? 1 : MPI_PROC_NULL;
    double *cells = calloc(width * (rows + 2), 8), *swept = calloc(width * (rows + 2), 8);
    double *plate = calloc(side * side, 8), change;
    require(cells && swept && plate, "out of memory");
    for (int column = 0; rank == 0 && column < width; column++)
        cells[column] = swept[column] = 1;
    do {
        MPI_Sendrecv(cells + rows * width, width, MPI_DOUBLE, below, 0, cells, width, MPI_DOUBLE,
                     above, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(cells + width, width, MPI_DOUBLE, above, 0, cells + (rows + 1) * width, width,
                     MPI_DOUBLE, below, 0, WORLD, MPI_STATUS_IGNORE);
        change = 0;
        for (int row = 1; row <= rows; row++) {
            for (int at = row * width + 1; at < (row + 1) * width - 1; at++) {
                swept[at] = (cells[at - width] + cells[at + width] + cells[at - 1] + cells[at + 1]) / 4;
                double moved = fabs(swept[at] - cells[at]);
                change = moved > change ? moved : change;
            }
        }
        double *newest = swept;
        swept = cells, cells = newest;
        MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    } while (change >= 1e-5);
    for (int row = 0; row < rows; row++)
        memcpy(swept + row * side, cells + (row + 1) * width + 1, 8 * side);
    MPI_Gather(swept, rows * side, MPI_DOUBLE, plate, rows * side, MPI_DOUBLE, 0, WORLD);
    require(rank != 0 || fabs(plate[side / 2 * (side + 1)] - 0.25) < 0.05, "wrong plate");
    free(cells), free(swept), free(plate);
}

static void jacobi(long rounds) {
    require(ranks == 2 && words % 2 == 0, "the plate is cut in two halves");
    while (rounds--)
        solve_plate();
}

/* MPI has no futures or serde, so its plain ping-pong stands against those. */
static const struct {
    const char *name;
    void (*loop)(long rounds);
    /* The most requests that a rank has in flight one way. */
    int widest;
} loops[] = {
    {"pingpong", pingpong, 1},
    {"awaited", pingpong, 1},
    {"small-value", pingpong, 1},
    {"vec-value", pingpong, 1},
    {"buf-slices", pingpong, 1},
    {"any-source", any_source, 1},
    {"both-ways", both_ways, 1},
    {"scoped", both_ways, 1},
    {"hand-over", hand_over, 1},
    {"rewritten", hand_over, 1},
    {"stream", stream, 1},
    {"lone", backlog, 1},
    {"requests", backlog, STREAM_WINDOW},
    {"requests-bufs", backlog, STREAM_WINDOW},
    {"backlog", backlog, BACKLOG_WINDOW},
    {"tested-barrier", tested_barrier, 1},
    {"jacobi", jacobi, 1},
};

static double measure(const char *name, double seconds) {
    if (strcmp(name, "alltoallv") == 0)
        return measure_varying(seconds);
    if (strcmp(name, "conjugate-gradients") == 0)
        return measure_cube(seconds);
    size_t which = 0;
    while (strcmp(name, loops[which].name) != 0)
        if (++which == sizeof loops / sizeof *loops)
            return measure_collective(name, seconds);
    void (*loop)(long rounds) = loops[which].loop;
    window = BACKLOG_BYTES / size;
    window = window < 1 ? 1 : window > loops[which].widest ? loops[which].widest : window;
    for (int i = 0; i < window; i++) {
        require((outgoing[i] = malloc(size)) && (incoming[i] = calloc(words, 8)), "out of memory");
        write_payload(outgoing[i]);
    }

    double time = time_round(loop, seconds);

    int in_turn = loop == pingpong || loop == any_source || loop == hand_over;
    int one_way = loop == stream || loop == backlog;
    int receives = one_way ? rank % 2 : loop == pingpong || loop == any_source || loop == both_ways;
    for (int i = 0; i < window; i++) {
        if (receives)
            check_payload(incoming[i]);
        free(outgoing[i]);
        free(incoming[i]);
    }
    return time / (in_turn ? ranks : loop == stream ? STREAM_WINDOW : window);
}

int main(int argc, char **argv) {
    require(argc >= 4, "usage: mpi SECONDS LOOP SIZE [LOOP SIZE]...");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    pin(rank, ranks);
    peer = rank ^ 1, previous = (rank + ranks - 1) % ranks, next = (rank + 1) % ranks;
    if (strcmp(argv[2], "start") == 0) {
        MPI_Barrier(WORLD);
        return MPI_Finalize();
    }
    /* Links are made on first use, which is not to fall in a timed loop. */
    char *greetings = calloc(2 * ranks, GREETING_BYTES);
    require(greetings != NULL, "out of memory");
    MPI_Alltoall(greetings, GREETING_BYTES, MPI_BYTE, greetings + ranks * GREETING_BYTES, GREETING_BYTES,
                 MPI_BYTE, WORLD);
    free(greetings);
    for (int i = 2; i + 1 < argc; i += 2) {
        size = atoi(argv[i + 1]), words = size / 8;
        require(size > 0 && size % 8 == 0, "a size is a positive multiple of 8");
        double nanoseconds = measure(argv[i], atof(argv[1]));
        if (rank == 0)
            printf("%f\n", nanoseconds);
    }
    return MPI_Finalize();
}
