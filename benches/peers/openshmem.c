/* Times any OpenSHMEM runtime on two PEs, by the method of `udma perf`. Usage: openshmem NAME */
#define _GNU_SOURCE
#include <sched.h>
#include <string.h>

#include <shmem.h>

#include "measure.h"

enum { LARGE = 1 << 20, PAGE = 4096, DRIVER = 0, TARGET = 1, STOP = -1 };

/* From BARRIER on, the target takes part. */
enum op { PUT, PUT_STATIC, GET, MEMCPY, FETCH_ADD, COMPARE_SWAP, BARRIER, BROADCAST, REDUCE };
static const char *const NAMES[] = {"put",     "put_static", "get", "memcpy", "fetch_add", "cswap",
                                    "barrier", "broadcast",  "reduce"};

static uint8_t *near, *far, variables[MAX_BATCH * SLOT_ALIGN];
static long *work, syncs[2][SHMEM_SYNC_SIZE], order, applied;
static enum op op;
static struct shape shape;

static void require(int holds)
{
    if (holds)
        return;
    fprintf(stderr, "openshmem: %s of %zu bytes gave a wrong result\n", NAMES[op], shape.size);
    shmem_global_exit(1);
}

/* Runs the statement for each slot of each turn, and `after` at the end of each turn. */
#define EACH_SLOT(statement, after)                          \
    for (uint32_t turn = 0; turn < turns; turn++) {          \
        for (size_t at = 0; at < end; at += step)            \
            statement;                                       \
        after;                                               \
    }

static double timed(uint32_t turns)
{
    size_t size = shape.size, step = slot_offset(shape, 1), end = shape.batch * step;
    uint8_t *to = op == PUT_STATIC ? variables : far, *from = near;
    long *word = (long *)far, count = applied, errors = 0;
    if (op >= BARRIER)
        shmem_barrier_all();
    double start = now_ns();
    switch (op) {
    case PUT:
    case PUT_STATIC:
        EACH_SLOT(shmem_putmem(to + at, from + at, size, TARGET), shmem_quiet())
        break;
    case GET:
        if (shape.batch == 1)
            EACH_SLOT(shmem_getmem(from + at, to + at, size, TARGET), )
        else
            EACH_SLOT(shmem_getmem_nbi(from + at, to + at, size, TARGET), shmem_quiet())
        break;
    case MEMCPY:
        EACH_SLOT(memcpy(to + at, from + at, size), __asm__ volatile("" ::: "memory"))
        break;
    case FETCH_ADD:
        EACH_SLOT(errors |= shmem_long_atomic_fetch_add(word, 1, TARGET) ^ count, count++)
        break;
    case COMPARE_SWAP:
        EACH_SLOT(errors |= shmem_long_atomic_compare_swap(word, count, count + 1, TARGET) ^ count,
                  count++)
        break;
    case BARRIER:
        EACH_SLOT(shmem_barrier_all(), )
        break;
    /* Active sets, since Open MPI has no teams. The barrier is what lets `pSync` be used again. */
    case BROADCAST:
        EACH_SLOT(shmem_broadcast64(to, from, size / 8, DRIVER, 0, 0, 2, syncs[0]),
                  shmem_barrier_all())
        break;
    case REDUCE:
        EACH_SLOT(shmem_long_xor_to_all(word, (long *)from, (int)(size / 8), 0, 0, 2, work, syncs[1]),
                  shmem_barrier_all())
        break;
    }
    double took = now_ns() - start;
    require(!errors);
    applied = count;
    return took;
}

static void command(long turns)
{
    shmem_long_atomic_set(&order, turns, TARGET);
    shmem_quiet();
}

static double drive(uint32_t turns)
{
    if (op >= BARRIER)
        command(turns);
    return timed(turns);
}

static void serve(void)
{
    for (;;) {
        shmem_long_wait_until(&order, SHMEM_CMP_NE, 0);
        long turns = order;
        order = 0;
        if (turns == STOP)
            return;
        timed((uint32_t)turns);
    }
}

/* Checks every byte that this PE has received. */
static void verify(int me)
{
    for (size_t slot = 0; slot < shape.batch; slot++)
        for (size_t at = slot_offset(shape, slot); at < slot_offset(shape, slot) + shape.size; at++) {
            uint8_t sent = pattern(DRIVER, at), held = pattern(TARGET, at);
            if (op == REDUCE)
                require(far[at] == (sent ^ held));
            else if (me == DRIVER && (op == GET || op == MEMCPY))
                require(op == GET ? near[at] == held : far[at] == sent);
            else if (me == TARGET && (op == PUT || op == PUT_STATIC || op == BROADCAST))
                require((op == PUT_STATIC ? variables : far)[at] == sent);
        }
}

/* The nanoseconds of one operation in batches of `batch`, on the driver. */
static double measure(size_t size, size_t batch)
{
    int me = shmem_my_pe();
    double ns = 0;
    shape = (struct shape){size, batch};
    applied = 0;
    memset(variables, 0, sizeof variables);
    for (size_t at = 0; at < LARGE; at++) {
        near[at] = pattern(me, at);
        far[at] = op == GET ? near[at] : 0;
    }
    shmem_barrier_all();
    if (me == DRIVER) {
        ns = median_ns(drive) / (double)batch;
        command(STOP);
    } else {
        serve();
    }
    shmem_barrier_all();
    verify(me);
    return ns;
}

/* Keeps to every other core, unless the launcher has already bound this PE to one. */
static void keep_apart(int me)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) || CPU_COUNT(&cores) < 2)
        return;
    for (size_t core = 0, nth = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && (int)(nth++ % 2) != me)
            CPU_CLR(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

int main(int argc, char **argv)
{
    shmem_init();
    if (argc != 2 || shmem_n_pes() != 2) {
        fprintf(stderr, "usage: oshrun -n 2 openshmem NAME\n");
        shmem_global_exit(2);
    }
    keep_apart(shmem_my_pe());
    near = shmem_align(PAGE, LARGE);
    far = shmem_align(PAGE, LARGE);
    work = shmem_malloc(LARGE);
    require(near && far && work);
    for (size_t i = 0; i < SHMEM_SYNC_SIZE; i++)
        syncs[0][i] = syncs[1][i] = SHMEM_SYNC_VALUE;

    for (op = PUT; op <= REDUCE; op++) {
        int is_word = op == PUT_STATIC || (op >= FETCH_ADD && op <= BARRIER);
        for (size_t size = op == MEMCPY ? LARGE : 8; size <= (is_word ? 8 : LARGE); size *= LARGE / 8) {
            size_t batch = op <= GET ? stream_batch(size) : 1;
            double latency = measure(size, 1), stream = batch > 1 ? measure(size, batch) : latency;
            if (shmem_my_pe() == DRIVER)
                print_row(argv[1], "openshmem", NAMES[op], shape, latency, stream);
        }
    }
    shmem_finalize();
}
