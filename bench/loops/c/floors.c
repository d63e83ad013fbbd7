/* What the machine allows: 8-byte ping-pongs with no matching, types or flow control.
 *
 * `floors cache-line|socket SECONDS` prints the nanoseconds of one way. */

#include "common.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>

static const uint64_t STOP = UINT64_MAX;

/* Both ways share one line, which then crosses once a message. A line each way crosses twice. */
static _Alignas(128) _Atomic uint64_t numbers[16];
static _Alignas(128) int sockets[2];
static int on_socket;

static inline void put(int me, uint64_t number) {
    if (on_socket)
        require(send(sockets[me], &number, 8, 0) == 8, "cannot send");
    else /* Pairs with the acquire in `get`. */
        atomic_store_explicit(&numbers[!me], number, memory_order_release);
}

static inline uint64_t get(int me, uint64_t last) {
    uint64_t number = last;
    while (number == last) {
        if (on_socket) {
            ssize_t got = recv(sockets[me], &number, 8, MSG_DONTWAIT);
            require(got == 8 || (got < 0 && errno == EAGAIN), "cannot receive");
        } else {
            number = atomic_load_explicit(&numbers[me], memory_order_acquire);
        }
    }
    return number;
}

static void *echo(void *unused) {
    pin(1, 2);
    for (uint64_t number = 0; (number = get(1, number)) != STOP;)
        put(1, number);
    return unused;
}

static double run(long rounds) {
    static _Alignas(128) uint64_t number;
    double start = now();
    for (; rounds--; number++) {
        put(0, number + 1);
        require(get(0, number) == number + 1, "corrupt payload");
    }
    return now() - start;
}

static void connect_sockets(void) {
    struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr *address = (struct sockaddr *)&loopback;
    socklen_t length = sizeof loopback;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    sockets[0] = socket(AF_INET, SOCK_STREAM, 0);
    require(!bind(listener, address, length) && !listen(listener, 1) &&
                !getsockname(listener, address, &length) && !connect(sockets[0], address, length),
            "cannot connect over loopback");
    sockets[1] = accept(listener, NULL, NULL);
    for (int i = 0; i < 2; i++)
        require(!setsockopt(sockets[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "no TCP_NODELAY");
}

int main(int argc, char **argv) {
    on_socket = argc == 3 && strcmp(argv[1], "socket") == 0;
    require(on_socket || (argc == 3 && strcmp(argv[1], "cache-line") == 0),
            "usage: floors cache-line|socket SECONDS");
    if (on_socket)
        connect_sockets();
    pthread_t other;
    require(pthread_create(&other, NULL, echo, NULL) == 0, "cannot start a thread");
    pin(0, 2);
    long rounds = calibrate(run, atof(argv[2]));
    printf("%f\n", 1e9 * run(rounds) / rounds / 2);
    put(0, STOP);
    return pthread_join(other, NULL);
}
