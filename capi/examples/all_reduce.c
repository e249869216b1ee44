// A ring all-reduce, made of HCOMM primitives alone.
//
//     cc all_reduce.c $(pkg-config --cflags --libs udma) -o all_reduce
//     udma run -n 4 ./all_reduce
#include <stdio.h>
#include <stdlib.h>

#include <hcomm_primitives.h>
#include <udma.h>

enum { CHUNK = 4096, ROUNDS = 3, TIMEOUT_SECONDS = 60 };
// A channel's notifies: a chunk has arrived, and the receiver is ready for one.
enum { ARRIVED, READY, NOTIFIES };

struct ring {
    size_t rank, size;
    ThreadHandle thread;
    ChannelHandle next, previous;
    float *mine;
    // The next rank's array, in its own address space.
    float *theirs;
};

static void must(int result)
{
    if (result != 0) {
        fprintf(stderr, "all_reduce: %s\n", udma_last_error());
        exit(EXIT_FAILURE);
    }
}

// Sums `size` chunks over all ranks, in place. It only adds tasks, and returns at once.
//
// Each step passes one chunk on. For the first `size - 1` steps it is added into the next rank's,
// which leaves each rank with one finished chunk; the other steps hand those round.
static void all_reduce(const struct ring *ring)
{
    ThreadHandle thread = ring->thread;
    for (size_t step = 0; step < 2 * (ring->size - 1); step++) {
        size_t at = (ring->rank + 2 * ring->size - step) % ring->size * CHUNK;
        float *dst = ring->theirs + at, *src = ring->mine + at;

        // Notifies do not count, so a rank must not get two steps ahead of the next.
        must(HcommChannelNotifyRecordOnThread(thread, ring->previous, READY));
        must(HcommChannelNotifyWaitOnThread(thread, ring->next, READY, TIMEOUT_SECONDS));
        if (step < ring->size - 1)
            must(HcommWriteReduceWithNotifyOnThread(thread, ring->next, dst, src, CHUNK,
                                                    HCOMM_DATA_TYPE_FP32, HCOMM_REDUCE_SUM,
                                                    ARRIVED));
        else
            must(HcommWriteWithNotifyOnThread(thread, ring->next, dst, src, CHUNK * sizeof *src,
                                              ARRIVED));
        must(HcommChannelNotifyWaitOnThread(thread, ring->previous, ARRIVED, TIMEOUT_SECONDS));
    }
}

int main(void)
{
    udma_rma_config config = udma_rma_config_default();
    udma_rma *rma;
    struct ring ring;
    must(udma_rma_from_env(&config, &rma));
    must(udma_rma_rank(rma, &ring.rank, &ring.size));
    size_t rank = ring.rank, size = ring.size, count = size * CHUNK;

    ChannelHandle channels[size];
    void *mine, *theirs;
    must(udma_hcomm_thread_create(rma, 0, &ring.thread));
    must(udma_hcomm_channels_create(rma, NOTIFIES, channels, size));
    ring.next = channels[(rank + 1) % size];
    ring.previous = channels[(rank + size - 1) % size];
    must(udma_alloc(rma, count * sizeof(float), &mine));
    must(udma_hcomm_remote_address(ring.next, mine, &theirs));
    ring.mine = mine;
    ring.theirs = theirs;

    size_t wrong = 0;
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < count; i++)
            ring.mine[i] = (float)((rank + 1) * ((i + round) % 251));
        all_reduce(&ring);
        must(udma_hcomm_thread_join(ring.thread));
        for (size_t i = 0; i < count; i++)
            wrong += ring.mine[i] != (float)(size * (size + 1) / 2 * ((i + round) % 251));
    }
    printf("rank %zu: %zu floats summed over %zu ranks, %zu wrong\n", rank, count, size, wrong);

    must(udma_hcomm_thread_destroy(ring.thread));
    for (size_t peer = 0; peer < size; peer++)
        must(udma_hcomm_channel_destroy(channels[peer]));
    must(udma_rma_finish(rma));
    return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
