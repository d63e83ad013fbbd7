/* What the peers' loops and the floors share. */

#define _GNU_SOURCE
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void require(int condition, const char *failure) {
    if (!condition) {
        fprintf(stderr, "%s\n", failure);
        exit(1);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Two ranks get one of COMPARE_CORES each, and more share both, as under `pinwire run`. */
static void pin(int rank, int ranks) {
    const char *list = getenv("COMPARE_CORES");
    int cores[2];
    require(list && sscanf(list, "%d,%d", &cores[0], &cores[1]) == 2, "COMPARE_CORES is not A,B");
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int i = 0; i < 2; i++)
        if (ranks > 2 || i == rank)
            CPU_SET(cores[i], &set);
    require(sched_setaffinity(0, sizeof set, &set) == 0, "cannot pin to COMPARE_CORES");
}

/* Warms up, and returns how many rounds take `seconds`. `run` gives every rank the same time. */
static long calibrate(double (*run)(long rounds), double seconds) {
    run(1);
    for (long rounds = 1;; rounds *= 2) {
        double took = run(rounds);
        if (took >= seconds / 8)
            return (long)(rounds * seconds / took) + 1;
    }
}
