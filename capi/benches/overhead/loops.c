// The C side of the benchmark: loop for loop, the same as loops.rs.
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <udma.h>

enum { ROUNDS = 200, TURNS = 2000 };

static void must(udma_result result)
{
    if (result != UDMA_OK) {
        fprintf(stderr, "%s\n", udma_last_error());
        exit(EXIT_FAILURE);
    }
}

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

// Prints the time of one of the `calls` calls in `turn`, in the fastest round.
#define TIME(name, calls, turn)                                                                    \
    do {                                                                                           \
        double best = INFINITY;                                                                    \
        for (int round = 0; round < ROUNDS; round++) {                                             \
            double start = now_ns();                                                               \
            for (int i = 0; i < TURNS; i++) {                                                      \
                turn;                                                                              \
            }                                                                                      \
            best = fmin(best, now_ns() - start);                                                   \
        }                                                                                          \
        printf("%s\t%f\n", name, best / TURNS / (calls));                                          \
    } while (0)

static void time_rma(udma_rma *rma, uint64_t *far, uint64_t *word)
{
    static uint8_t near[4096];
    const udma_signal signal = {word, 1, UDMA_SIGNAL_SET};
    const udma_amo add = {UDMA_U32, UDMA_AMO_ADD, {1}, {0}};
    const udma_condition zero = {UDMA_U64, UDMA_EQ, {0}};
    udma_value value;
    TIME("put 8 B", 1, must(udma_put(rma, far, near, 8, 1)));
    TIME("put 4 KiB", 1, must(udma_put(rma, far, near, 4096, 1)));
    TIME("put_nbi 512 B", 1, must(udma_put_nbi(rma, far, near, 512, 1)));
    TIME("get 8 B", 1, must(udma_get(rma, near, far, 8, 1)));
    TIME("put_signal 8 B", 1, must(udma_put_signal(rma, far, near, 8, &signal, 1)));
    TIME("fetch_add", 1, must(udma_fetch_add(rma, word, 1, 1, &value.u64)));
    TIME("atomic_fetch", 1, must(udma_atomic_fetch(rma, word, &add, 1, &value)));
    TIME("atomic_update", 1, must(udma_atomic_update(rma, word, &add, 1)));
    TIME("wait_until", 1, must(udma_wait_until(rma, word, zero, &value)));
    TIME("put, fence", 2, (must(udma_put(rma, far, near, 8, 1)), must(udma_fence(rma))));
    TIME("put, quiet", 2, (must(udma_put(rma, far, near, 8, 1)), must(udma_quiet(rma))));
}

static void time_queue(const udma_device *device)
{
    udma_queue_config config = udma_queue_config_default();
    udma_queue *queue;
    udma_segment *segment;
    udma_address address;
    udma_descriptor descriptor;
    udma_peer *peer;
    udma_remote *remote;
    void *data;
    must(udma_queue_create(device, &config, &queue));
    must(udma_segment_allocate(device, 4096, (udma_access){.rights = UDMA_RIGHTS_ALL}, &segment));
    must(udma_segment_data(segment, &data));
    must(udma_segment_descriptor(segment, &descriptor));
    must(udma_queue_address(queue, &address));
    must(udma_peer_connect(device, &address, &peer));
    must(udma_remote_import(peer, &descriptor, &remote));

    udma_request write = {
        .opcode = UDMA_OP_WRITE, .data = data, .len = 8, .remote = remote, .offset = 64};
    udma_request add = write;
    add.opcode = UDMA_OP_FAA;
    udma_completion done[16];
    size_t count;
    TIME("post write, poll", 2,
         (must(udma_queue_post(queue, &write)), must(udma_queue_poll(queue, done, 16, &count))));
    TIME("post faa, wait", 2,
         (must(udma_queue_post(queue, &add)), must(udma_queue_wait(queue, UDMA_FOREVER, done))));
}

int main(void)
{
    udma_rma_config config = udma_rma_config_default();
    udma_rma *rma;
    udma_device *device;
    size_t rank, size;
    void *far, *word;
    must(udma_rma_from_env(&config, &rma));
    must(udma_rma_rank(rma, &rank, &size));
    must(udma_rma_device(rma, &device));
    must(udma_alloc(rma, 4096, &far));
    must(udma_alloc(rma, 8, &word));
    if (rank == 0) {
        time_rma(rma, far, word);
        time_queue(device);
    }
    must(udma_rma_finish(rma));
    return 0;
}
