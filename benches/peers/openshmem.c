/*
 * Times any OpenSHMEM runtime by the method of `udma perf`, and takes its options. `--op` names
 * operations or the groups below, and `start` gives the cost of starting. With a `--memory` other
 * than `allocated` the far side is a static array.
 */
#define _GNU_SOURCE
#include <complex.h>
#include <dirent.h>

#include <shmem.h>

#include "measure.h"

enum { PAGE = 4096, DRIVER = 0, TARGET = 1, STOP = -1 };

static int me, pes;
static uint8_t *near, *far;
static _Alignas(PAGE) uint8_t variables[2 << 20];
static void *work;
static long psync[SHMEM_SYNC_SIZE], order;
static struct shape shape;

static const struct op {
    const char *name;
    enum group { TRANSFERS, STRIDED, ATOMICS, COLLECTIVES, REDUCTIONS } group;
    /* The bytes in an element. */
    size_t unit;
    void (*run)(uint32_t turns);
    /* Either prepares this PE's memory, or checks it afterwards. */
    void (*tend)(bool is_before);
} *op;
static const char *const GROUPS[] = {"transfers", "strided", "atomics", "collectives", "reductions"};

static void require(bool is_right)
{
    if (is_right)
        return;
    warnx("%s of %zu bytes gave a wrong result", op->name, shape.size);
    shmem_global_exit(1);
}

/* Defines `name`, whose turns run `statement` for each slot and then `after`. */
#define LOOP(name, statement, after)                                                               \
    static void name(uint32_t turns)                                                               \
    {                                                                                              \
        size_t size = shape.size, step = stride(shape), end = shape.batch * step;                  \
        uint8_t *here = near, *there = far + shape.offset;                                         \
        (void)size, (void)here, (void)there;                                                       \
        for (uint32_t turn = 0; turn < turns; turn++) {                                            \
            for (size_t at = 0; at < end; at += step)                                              \
                statement;                                                                         \
            after;                                                                                 \
        }                                                                                          \
    }

/* Transfers. A strided one spreads its words to every other place on the far side. */

LOOP(put, shmem_putmem(there + at, here + at, size, TARGET), shmem_quiet())
LOOP(get_one, shmem_getmem(here, there, size, TARGET), )
LOOP(get_many, shmem_getmem_nbi(here + at, there + at, size, TARGET), shmem_quiet())
LOOP(iput, shmem_iput64(there, here, 2, 1, size / WORD, TARGET), shmem_quiet())
LOOP(iget, shmem_iget64(here, there, 1, 2, size / WORD, TARGET), )

static void get(uint32_t turns)
{
    (shape.batch == 1 ? get_one : get_many)(turns);
}

/* Fills or checks `len` bytes that go from `sender` to `receiver`. */
static void tend(bool is_before, int sender, uint8_t *from, int receiver, const uint8_t *to,
                 size_t len, size_t seed)
{
    if (is_before && me == sender)
        fill(from, len, sender, seed);
    if (!is_before && me == receiver)
        require(holds(to, len, sender, seed));
}

static void tend_transfer(bool is_before)
{
    bool is_strided = op->group == STRIDED;
    size_t len = is_strided ? WORD : shape.size, step = is_strided ? WORD : stride(shape);
    for (size_t at = 0; at < (is_strided ? shape.size : shape.batch * step); at += step) {
        uint8_t *there = far + shape.offset + (is_strided ? 2 * at : at);
        if (op->run == put || op->run == iput)
            tend(is_before, DRIVER, near + at, TARGET, there, len, at);
        else
            tend(is_before, TARGET, there, DRIVER, near + at, len, at);
    }
}

/* Atomics. `held` models the word, and `wrong` gathers any fetched value that differs from it. */

#define ATOMIC(name, T, call, statement, next)                                                     \
    static void name##_##call(uint32_t turns)                                                      \
    {                                                                                              \
        T *word = (T *)(void *)far, held = 0x5a5a5a;                                               \
        bool wrong = false;                                                                        \
        shmem_##name##_atomic_set(word, held, TARGET);                                             \
        shmem_quiet();                                                                             \
        for (uint32_t turn = 0; turn < turns; turn++) {                                            \
            T value = (T)(turn & 0xffff);                                                          \
            statement;                                                                             \
            held = (T)(next), (void)value;                                                         \
        }                                                                                          \
        require(!wrong && shmem_##name##_atomic_fetch(word, TARGET) == held);                      \
    }
#define FETCHING(X, name, T, call, next, ...)                                                      \
    X(name, T, call, wrong |= shmem_##name##_atomic_##call(__VA_ARGS__, TARGET) != held, next)
#define QUIETED(X, name, T, call, next, ...)                                                       \
    X(name, T, call, (shmem_##name##_atomic_##call(__VA_ARGS__, TARGET), shmem_quiet()), next)
#define FOR_ANY(X, name, T)                                                                        \
    FETCHING(X, name, T, fetch, held, word)                                                        \
    FETCHING(X, name, T, swap, value, word, value)                                                 \
    QUIETED(X, name, T, set, value, word, value)
#define FOR_INTEGER(X, name, T)                                                                    \
    FOR_ANY(X, name, T)                                                                            \
    FETCHING(X, name, T, compare_swap, value, word, held, value)                                   \
    FETCHING(X, name, T, fetch_inc, held + 1, word)                                                \
    FETCHING(X, name, T, fetch_add, held + value, word, value)                                     \
    FETCHING(X, name, T, fetch_and, held & ~value, word, ~value)                                   \
    FETCHING(X, name, T, fetch_or, held | value, word, value)                                      \
    FETCHING(X, name, T, fetch_xor, held ^ value, word, value)                                     \
    QUIETED(X, name, T, inc, held + 1, word)                                                       \
    QUIETED(X, name, T, add, held + value, word, value)                                            \
    QUIETED(X, name, T, and, held & ~value, word, ~value)                                          \
    QUIETED(X, name, T, or, held | value, word, value)                                             \
    QUIETED(X, name, T, xor, held ^ value, word, value)
#define EACH_ATOMIC(X)                                                                             \
    FOR_INTEGER(X, uint, unsigned) FOR_INTEGER(X, ulong, unsigned long)                            \
    FOR_ANY(X, float, float) FOR_ANY(X, double, double)
EACH_ATOMIC(ATOMIC)

/* Collectives, on active sets since Open MPI has no teams. A barrier frees `psync` for the next. */

#define WORLD 0, 0, pes
LOOP(barrier, shmem_barrier_all(), )
LOOP(broadcast, shmem_broadcast64(there, here, size / WORD, DRIVER, WORLD, psync), shmem_barrier_all())
LOOP(collect, shmem_collect64(there, here, size / WORD, WORLD, psync), shmem_barrier_all())
LOOP(fcollect, shmem_fcollect64(there, here, size / WORD, WORLD, psync), shmem_barrier_all())
LOOP(alltoall, shmem_alltoall64(there, here, size / WORD, WORLD, psync), shmem_barrier_all())

static void tend_collective(bool is_before)
{
    size_t size = shape.size;
    for (int from = 0; from < (op->run == broadcast ? 1 : pes); from++)
        for (int to = op->run == broadcast; to < pes; to++) {
            size_t at = op->run == alltoall ? (size_t)to * size : 0;
            tend(is_before, from, near + at, to, far + (size_t)from * size, size, at);
        }
}

/* Reductions. All PEs but one give 1 for an element, so that no type overflows or rounds. */

static int operand(int pe, size_t index)
{
    return index % (size_t)pes == (size_t)pe ? 2 + (int)(index % 5) : 1;
}

#define REDUCTION(name, T, call, combined)                                                         \
    LOOP(name##_##call##_to_all,                                                                   \
         shmem_##name##_##call##_to_all((void *)there, (void *)here, (int)(size / sizeof(T)),      \
                                        WORLD, work, psync),                                       \
         shmem_barrier_all())                                                                      \
    static void tend_##name##_##call(bool is_before)                                               \
    {                                                                                              \
        for (size_t i = 0; i < shape.size / sizeof(T); i++) {                                      \
            int a = operand(0, i);                                                                 \
            for (int pe = 1, b; pe < pes; pe++)                                                    \
                b = operand(pe, i), a = combined;                                                  \
            ((T *)(void *)near)[i] = (T)operand(me, i);                                            \
            require(is_before || ((T *)(void *)far)[i] == (T)a);                                   \
        }                                                                                          \
    }
#define ON_COMPLEX(X, name, T) X(name, T, sum, a + b) X(name, T, prod, a * b)
#define ON_REAL(X, name, T)                                                                        \
    ON_COMPLEX(X, name, T) X(name, T, max, a > b ? a : b) X(name, T, min, a < b ? a : b)
#define ON_INTEGER(X, T) ON_REAL(X, T, T) X(T, T, and, a & b) X(T, T, or, a | b) X(T, T, xor, a ^ b)
#define EACH_REDUCTION(X)                                                                          \
    ON_INTEGER(X, short) ON_INTEGER(X, int) ON_INTEGER(X, long)                                    \
    ON_REAL(X, float, float) ON_REAL(X, double, double) ON_REAL(X, longdouble, long double)        \
    ON_COMPLEX(X, complexf, float complex) ON_COMPLEX(X, complexd, double complex)
EACH_REDUCTION(REDUCTION)

#define ATOMIC_OP(name, T, call, ...) {#name "_" #call, ATOMICS, sizeof(T), name##_##call, NULL},
#define REDUCTION_OP(name, T, call, ...)                                                           \
    {#name "_" #call "_to_all", REDUCTIONS, sizeof(T), name##_##call##_to_all, tend_##name##_##call},
static const struct op OPS[] = {
    {"put", TRANSFERS, 1, put, tend_transfer},
    {"get", TRANSFERS, 1, get, tend_transfer},
    {"iput", STRIDED, WORD, iput, tend_transfer},
    {"iget", STRIDED, WORD, iget, tend_transfer},
    {"barrier", COLLECTIVES, WORD, barrier, NULL},
    {"broadcast", COLLECTIVES, WORD, broadcast, tend_collective},
    {"collect", COLLECTIVES, WORD, collect, tend_collective},
    {"fcollect", COLLECTIVES, WORD, fcollect, tend_collective},
    {"alltoall", COLLECTIVES, WORD, alltoall, tend_collective},
    EACH_ATOMIC(ATOMIC_OP) EACH_REDUCTION(REDUCTION_OP)
};

static double timed(uint32_t turns)
{
    if (op->group >= COLLECTIVES)
        shmem_barrier_all();
    double start = now_ns();
    op->run(turns);
    return now_ns() - start;
}

static void command(long turns)
{
    for (int pe = DRIVER + 1; pe < pes; pe++)
        shmem_long_atomic_set(&order, turns, pe);
    shmem_quiet();
}

static double drive(uint32_t turns)
{
    if (op->group >= COLLECTIVES)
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

/* How many times its size an operation of this group spans. */
static size_t spread(enum group group)
{
    return group == COLLECTIVES ? (size_t)pes : group == STRIDED ? 2 : 1;
}

/* The nanoseconds of one operation in batches of `batch`, on the driver. */
static double measure(size_t batch)
{
    double ns = 0;
    shape.batch = batch;
    memset(near, 0, batch * stride(shape) * spread(op->group));
    memset(far, 0, batch * stride(shape) * spread(op->group));
    if (op->tend)
        op->tend(true);
    shmem_barrier_all();
    if (me == DRIVER) {
        ns = median_ns(drive) / (double)batch;
        command(STOP);
    } else {
        serve();
    }
    shmem_barrier_all();
    if (op->tend)
        op->tend(false);
    return ns;
}

static void measure_sizes(void)
{
    /* Those with nothing to tend have no length. */
    for (size_t i = 0; i < (op->tend ? options.size_count : 1); i++) {
        size_t size = op->tend ? (options.sizes[i] + op->unit - 1) / op->unit * op->unit : op->unit;
        size_t batch = op->group == TRANSFERS ? stream_batch(size) : 1;
        shape = (struct shape){size, 1, op->group == TRANSFERS ? options.offset : 0};
        double latency_ns = measure(1), stream_ns = batch > 1 ? measure(batch) : latency_ns;
        if (me == DRIVER)
            print_row(op->name, shape, pes, latency_ns, stream_ns);
    }
}

/* Prints what this PE holds. Its share of memory leaves out files, and so the code. */
static void print_holdings(const char *when)
{
    char line[PAGE];
    long kib = 0, mappings = 0, descriptors = -3;
    FILE *maps = fopen("/proc/self/smaps", "r"), *sums = fopen("/proc/self/smaps_rollup", "r");
    DIR *open = opendir("/proc/self/fd");
    if (!maps || !sums || !open)
        err(1, "/proc/self");
    while (fgets(line, sizeof line, maps))
        mappings += strncmp(line, "Size:", 5) == 0;
    for (long part; fgets(line, sizeof line, sums);)
        if (sscanf(line, "Pss_Anon: %ld", &part) == 1 || sscanf(line, "Pss_Shmem: %ld", &part) == 1)
            kib += part;
    for (const struct dirent *entry; (entry = readdir(open));)
        descriptors += entry->d_name[0] != '.';
    fclose(maps), fclose(sums), closedir(open);
    printf("{\"op\":\"%s\",\"ranks\":%d,\"KiB\":%ld,\"mappings\":%ld,\"descriptors\":%ld}\n", when, pes,
           kib, mappings, descriptors);
}

static void measure_start(double began)
{
    static const char *const STAGES[] = {"started", "connected"};
    for (size_t stage = 0; stage < 2; stage++) {
        for (int pe = 0; stage == 1 && pe < pes; pe++)
            shmem_putmem(far, &me, sizeof me, pe);
        shmem_barrier_all();
        if (me == DRIVER) {
            printf("{\"op\":\"%s\",\"ranks\":%d,\"latency_ns\":%.0f}\n", STAGES[stage], pes,
                   now_ns() - began);
            print_holdings(STAGES[stage]);
        }
        shmem_barrier_all();
        began = now_ns();
    }
}

int main(int argc, char **argv)
{
    double began = now_ns();
    read_options(argc, argv);
    shmem_init();
    me = shmem_my_pe(), pes = shmem_n_pes();
    const struct op *end = OPS + sizeof OPS / sizeof *OPS;
    size_t len = 2 * BATCH_BYTES, times = 1;
    for (op = OPS; op < end; op++)
        if ((is_asked(op->name) || is_asked(GROUPS[op->group])) && spread(op->group) > times)
            times = spread(op->group);
    len += times * (options.largest + 2 * SLOT_ALIGN);
    near = shmem_align(PAGE, len);
    far = is_allocated() ? shmem_align(PAGE, len) : len <= sizeof variables ? variables : NULL;
    work = shmem_malloc(len < sizeof variables ? len : sizeof variables);
    if (pes < 2 || !near || !far || !work)
        errx(2, "this needs 2 PEs or more, and room for twice %zu bytes", len);
    for (size_t i = 0; i < SHMEM_SYNC_SIZE; i++)
        psync[i] = SHMEM_SYNC_VALUE;

    if (is_asked("start"))
        measure_start(began);
    if (pes == 2)
        keep_apart(me);
    for (op = OPS; op < end; op++)
        if (is_asked(op->name) || is_asked(GROUPS[op->group]))
            measure_sizes();
    shmem_finalize();
}
