// Each rank sends a block to the next one with a signal, and then counts itself in at rank 0.
//
//     cc ring.c $(pkg-config --cflags --libs udma) -o ring
//     udma run -n 4 ./ring
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <udma.h>

enum { BLOCK = 1024 };

// Every rank has one of these, at the same place in its heap.
struct mailbox {
    uint64_t block[BLOCK];
    uint64_t arrived;
    uint64_t visitors;
};

static void must(udma_result result)
{
    if (result != UDMA_OK) {
        fprintf(stderr, "ring: %s\n", udma_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    udma_rma_config config = udma_rma_config_default();
    udma_rma *rma;
    size_t rank, size;
    void *memory;
    must(udma_rma_from_env(&config, &rma));
    must(udma_rma_rank(rma, &rank, &size));
    must(udma_alloc(rma, sizeof(struct mailbox), &memory));
    struct mailbox *box = memory;

    // A place on another rank is named by the address of our own copy.
    uint64_t block[BLOCK];
    for (size_t i = 0; i < BLOCK; i++)
        block[i] = rank;
    udma_signal signal = {.word = &box->arrived, .value = 1, .op = UDMA_SIGNAL_SET};
    must(udma_put_signal(rma, box->block, block, sizeof block, &signal, (rank + 1) % size));

    // Once the signal is seen, so is the block.
    udma_condition is_set = {.type = UDMA_U64, .compare = UDMA_EQ, .value.u64 = 1};
    must(udma_wait_all(rma, &box->arrived, 1, is_set));
    uint64_t sum = 0;
    for (size_t i = 0; i < BLOCK; i++)
        sum += box->block[i];
    printf("rank %zu got a block that sums to %" PRIu64 "\n", rank, sum);

    uint64_t earlier;
    must(udma_fetch_add(rma, &box->visitors, 1, 0, &earlier));
    if (earlier == size - 1)
        printf("all %zu ranks have their blocks\n", size);

    must(udma_rma_finish(rma));
    return 0;
}
