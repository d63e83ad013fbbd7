/* The peers' side of scripts/compare, loop for loop as in ../src/work.rs and ../src/work.
 *
 * `mpi LOOP SECONDS SIZE...` prints the nanoseconds of one operation at each size. */

#include "common.h"

#include <math.h>
#include <mpi.h>

#define WORLD MPI_COMM_WORLD
enum { STREAM_WINDOW = 64, BACKLOG_WINDOW = 256, BACKLOG_BYTES = 8 << 20 };

static int rank, ranks, peer, size, words, window;
static uint64_t *outgoing[BACKLOG_WINDOW], *incoming[BACKLOG_WINDOW];
static double *numbers;

static uint64_t first_word(int of) { return ((uint64_t)of + 1) << 32; }

static void write_payload(uint64_t *payload) {
    for (size_t i = 0, count = words, first = first_word(rank); i < count; i++)
        payload[i] = first + i;
}

static void check_payload(const uint64_t *payload) {
    uint64_t wrong = 0;
    for (size_t i = 0, count = words, first = first_word(peer); i < count; i++)
        wrong |= payload[i] ^ (first + i);
    require(!wrong, "corrupt payload");
}

static void send_one(void) { MPI_Send(outgoing[0], size, MPI_BYTE, peer, 0, WORLD); }

static void receive_one(void) {
    MPI_Recv(incoming[0], size, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
}

static void acknowledge(void) {
    if (rank == 0)
        MPI_Recv(NULL, 0, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(NULL, 0, MPI_BYTE, peer, 0, WORLD);
}

static void pingpong(long rounds) {
    for (long turn = 0; turn < 2 * rounds; turn++)
        turn % 2 == rank ? send_one() : receive_one();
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
        MPI_Irecv(incoming[0], size, MPI_BYTE, peer, 0, WORLD, &requests[0]);
        MPI_Isend(outgoing[0], size, MPI_BYTE, peer, 0, WORLD, &requests[1]);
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
    while (rounds--) {
        for (int i = 0; i < window; i++) {
            if (rank == 0)
                MPI_Isend(outgoing[i], size, MPI_BYTE, peer, 0, WORLD, &requests[i]);
            else
                MPI_Irecv(incoming[i], size, MPI_BYTE, peer, 0, WORLD, &requests[i]);
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        acknowledge();
    }
}

static void barrier(long rounds) {
    while (rounds--)
        MPI_Barrier(WORLD);
}

static void tested_barrier(long rounds) {
    while (rounds--) {
        MPI_Request request;
        MPI_Ibarrier(WORLD, &request);
        for (int has_ended = 0; !has_ended;)
            MPI_Test(&request, &has_ended, MPI_STATUS_IGNORE);
    }
}

static void all_reduce(long rounds) {
    while (rounds--)
        MPI_Allreduce(MPI_IN_PLACE, numbers, words, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void check_all_reduce(void) {
    for (int i = 0; i < words; i++)
        numbers[i] = i + rank;
    all_reduce(1);
    for (int i = 0; i < words; i++)
        require(numbers[i] == (double)i * ranks + ranks * (ranks - 1) / 2, "wrong sum");
}

/* The solver of the Jacobi example, which gives two ranks half of the rows each. */
static void solve_plate(void) {
    int side = words, width = side + 2, rows = side / 2;
    int above = rank == 1 ? 0 : MPI_PROC_NULL, below = rank == 0 ? 1 : MPI_PROC_NULL;
    double *cells = calloc(width * (rows + 2), 8), *next = calloc(width * (rows + 2), 8);
    double *plate = calloc(side * side, 8), change;
    require(cells && next && plate, "out of memory");
    for (int column = 0; rank == 0 && column < width; column++)
        cells[column] = next[column] = 1;
    do {
        MPI_Sendrecv(cells + rows * width, width, MPI_DOUBLE, below, 0, cells, width, MPI_DOUBLE,
                     above, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(cells + width, width, MPI_DOUBLE, above, 0, cells + (rows + 1) * width, width,
                     MPI_DOUBLE, below, 0, WORLD, MPI_STATUS_IGNORE);
        change = 0;
        for (int row = 1; row <= rows; row++) {
            for (int at = row * width + 1; at < (row + 1) * width - 1; at++) {
                next[at] = (cells[at - width] + cells[at + width] + cells[at - 1] + cells[at + 1]) / 4;
                double moved = fabs(next[at] - cells[at]);
                change = moved > change ? moved : change;
            }
        }
        double *swept = next;
        next = cells, cells = swept;
        MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    } while (change >= 1e-5);
    for (int row = 0; row < rows; row++)
        memcpy(next + row * side, cells + (row + 1) * width + 1, 8 * side);
    MPI_Gather(next, rows * side, MPI_DOUBLE, plate, rows * side, MPI_DOUBLE, 0, WORLD);
    require(rank != 0 || fabs(plate[side / 2 * (side + 1)] - 0.25) < 0.05, "wrong plate");
    free(cells), free(next), free(plate);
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
    {"any-source", any_source, 1},
    {"both-ways", both_ways, 1},
    {"hand-over", hand_over, 1},
    {"rewritten", hand_over, 1},
    {"stream", stream, 1},
    {"lone", backlog, 1},
    {"requests", backlog, STREAM_WINDOW},
    {"requests-bufs", backlog, STREAM_WINDOW},
    {"backlog", backlog, BACKLOG_WINDOW},
    {"barrier", barrier, 1},
    {"tested-barrier", tested_barrier, 1},
    {"allreduce", all_reduce, 1},
    {"allreduce-bufs", all_reduce, 1},
    {"jacobi", jacobi, 1},
};

static void (*loop)(long rounds);
static int widest;

static double run(long rounds) {
    MPI_Barrier(WORLD);
    double start = now();
    loop(rounds);
    double took = now() - start;
    MPI_Bcast(&took, 1, MPI_DOUBLE, 0, WORLD);
    return took;
}

static double measure(double seconds) {
    words = size / 8;
    window = BACKLOG_BYTES / size;
    window = window < 1 ? 1 : window > widest ? widest : window;
    require((numbers = calloc(words, 8)) != NULL, "out of memory");
    for (int i = 0; i < window; i++) {
        require((outgoing[i] = malloc(size)) && (incoming[i] = calloc(words, 8)), "out of memory");
        write_payload(outgoing[i]);
    }

    long rounds = calibrate(run, seconds);
    double took = run(rounds);

    int in_turn = loop == pingpong || loop == any_source || loop == hand_over;
    int one_way = loop == stream || loop == backlog;
    int receives = one_way ? rank == 1 : loop == pingpong || loop == any_source || loop == both_ways;
    if (loop == all_reduce)
        check_all_reduce();
    for (int i = 0; i < window; i++) {
        if (receives)
            check_payload(incoming[i]);
        free(outgoing[i]);
        free(incoming[i]);
    }
    free(numbers);
    return 1e9 * took / rounds / (in_turn ? 2 : loop == stream ? STREAM_WINDOW : window);
}

int main(int argc, char **argv) {
    require(argc >= 3, "usage: mpi LOOP SECONDS SIZE...");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    pin(rank, ranks);
    peer = rank ^ 1;
    if (strcmp(argv[1], "start") == 0) {
        MPI_Barrier(WORLD);
        return MPI_Finalize();
    }
    for (size_t i = 0; i < sizeof loops / sizeof *loops; i++)
        if (strcmp(argv[1], loops[i].name) == 0)
            loop = loops[i].loop, widest = loops[i].widest;
    require(loop != NULL, "no such loop");
    for (int i = 3; i < argc; i++) {
        size = atoi(argv[i]);
        require(size > 0 && size % 8 == 0, "a size is a positive multiple of 8");
        double nanoseconds = measure(atof(argv[2]));
        if (rank == 0)
            printf("%f\n", nanoseconds);
    }
    return MPI_Finalize();
}
