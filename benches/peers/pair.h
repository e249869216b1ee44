/*
 * The rows of `udma perf` between two forked processes, for a library whose file defines the
 * functions that are declared here. A target may have to poll, so it spins.
 */
#ifndef PAIR_H
#define PAIR_H

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

enum { MAX_MESSAGE = 64 << 10, RECEIVES = 2 * MAX_BATCH, SPINS = 4096 };
enum op { PUT, GET, FETCH_ADD, COMPARE_SWAP, REDUCE, SEND, REGISTER };
static const char *const NAMES[] = {"put",    "get",  "fetch_add", "compare_swap",
                                    "reduce", "send", "register"};

/* What one rank needs to know of the other. */
struct card {
    char address[4096], key[1024];
    uint64_t base;
};

static bool has(enum op wanted);
static void open_endpoint(struct card *mine);
static void connect_to(const struct card *theirs);
static void close_endpoint(void);
/* Registers `len` bytes at `own`, or if that is null, of the memory that suits the library best. */
static uint8_t *expose(uint8_t *own, size_t len, struct card *mine);
static void withdraw(void);
static void progress(void);
/* Starts `op` between `near` and the offset `far`. An atomic takes its word from `turn` to one more. */
static void start(uint8_t *near, size_t far, const uint64_t *turn, bool is_last);
/* Waits until all that was started has taken effect. */
static void finish(void);
static void send_messages(const uint8_t *first, size_t len, size_t count);
/* The next message, which lasts until the next call. */
static const uint8_t *receive_message(void);

static int rank;
static pid_t other_pid;
static uint8_t *local, *exposed;
/* The measurement in progress. */
static enum op op;
static struct shape shape;
static uint64_t turns_done;

/* What the ranks tell each other outside the timed rounds. */
static struct {
    struct card cards[2];
    atomic_uint arrivals;
    /* The turns of the next round of sends, or of all rounds of a one-sided operation. */
    _Atomic uint64_t turns;
} *board;

/* The other rank may need this core, or may have died. */
static void idle(void)
{
    static unsigned spins;
    if (++spins % SPINS != 0)
        return;
    sched_yield();
    siginfo_t end = {0};
    if (rank == 0)
        waitid(P_PID, (id_t)other_pid, &end, WEXITED | WNOHANG | WNOWAIT);
    if (rank == 0 ? end.si_status != 0 : getppid() != other_pid)
        errx(1, "rank %d has gone", !rank);
}

static void barrier(void)
{
    static unsigned expected;
    expected += 2;
    for (board->arrivals++; board->arrivals < expected; idle())
        progress();
}

static void *map(size_t len, int sharing)
{
    void *pages = mmap(NULL, len, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        err(1, "mmap");
    return pages;
}

static void require(bool is_right)
{
    if (!is_right)
        errx(1, "%s of %zu bytes gave a wrong result", NAMES[op], shape.size);
}

static double one_sided_round(uint32_t turns)
{
    size_t step = stride(shape), end = shape.batch * step;
    double began = now_ns();
    for (uint32_t turn = 0; turn < turns; turn++, turns_done++) {
        for (size_t at = 0; at < end; at += step)
            start(local + at, at + shape.offset, &turns_done, at + step == end);
        finish();
    }
    return now_ns() - began;
}

static void verify_slot(size_t at, uint64_t turns)
{
    const uint8_t *result = rank == 0 ? local + at : exposed + at + shape.offset;
    uint64_t count = turns - (rank == 0);
    if (op == FETCH_ADD || op == COMPARE_SWAP)
        require(memcmp(result, &count, WORD) == 0);
    if (op == (rank == 0 ? GET : PUT))
        require(holds(result, shape.size, !rank, at));
    for (size_t i = 0; op == REDUCE && rank == 1 && i < shape.size; i += sizeof(uint32_t)) {
        uint32_t sum;
        memcpy(&sum, pattern(0, at + i), sizeof sum);
        sum *= (uint32_t)turns;
        require(memcmp(result + i, &sum, sizeof sum) == 0);
    }
}

static double measure_one_sided(void)
{
    double ns = 0;
    if (rank == 0) {
        turns_done = 0;
        ns = median_ns(one_sided_round);
        board->turns = turns_done;
    }
    barrier();
    for (size_t slot = 0; slot < shape.batch; slot++)
        verify_slot(slot * stride(shape), board->turns);
    return ns / (double)shape.batch;
}

/* A ping-pong; or a batch one way, and a byte back. */
static void send_turn(bool verified)
{
    size_t counts[] = {shape.batch, 1}, lens[] = {shape.size, shape.batch == 1 ? shape.size : 1};
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender)
            send_messages(local, lens[sender], counts[sender]);
        for (size_t slot = 0; rank != sender && slot < counts[sender]; slot++) {
            const uint8_t *message = receive_message();
            require(!verified || holds(message, lens[sender], sender, slot * stride(shape)));
        }
    }
}

/* Both ranks take as many turns as rank 0 asks for. Returns their time, or 0 for none. */
static double send_round(uint32_t asked)
{
    if (rank == 0)
        board->turns = asked;
    barrier();
    uint64_t turns = board->turns;
    barrier();
    double began = now_ns();
    for (uint64_t turn = 0; turn < turns; turn++)
        send_turn(false);
    return turns ? now_ns() - began : 0;
}

static double measure_send(void)
{
    double ns = rank == 0 ? median_ns(send_round) : 0;
    while (send_round(0) > 0)
        continue;
    send_turn(true);
    return ns / (shape.batch == 1 ? 2 : (double)shape.batch);
}

static double register_round(uint32_t turns)
{
    struct card unused;
    double began = now_ns();
    for (uint32_t turn = 0; turn < turns; turn++) {
        expose(is_allocated() ? NULL : local, shape.size, &unused);
        withdraw();
    }
    return now_ns() - began;
}

static double measure(size_t batch)
{
    shape.batch = batch;
    if (op == REGISTER)
        return rank == 0 ? median_ns(register_round) : 0;
    memset(local, 0, batch * stride(shape));
    memset(exposed, 0, batch * stride(shape));
    for (size_t at = 0; at < batch * stride(shape); at += stride(shape))
        fill(op == GET ? exposed + at + shape.offset : local + at, shape.size, rank, at);
    barrier();
    double ns = op == SEND ? measure_send() : measure_one_sided();
    barrier();
    return ns;
}

static void measure_sizes(void)
{
    bool is_atomic = op == FETCH_ADD || op == COMPARE_SWAP;
    size_t unit = is_atomic ? WORD : op == REDUCE ? sizeof(uint32_t) : 1;
    for (size_t i = 0; i < (is_atomic ? 1 : options.size_count); i++) {
        size_t size = is_atomic ? WORD : (options.sizes[i] + unit - 1) / unit * unit;
        if (op == SEND && size > MAX_MESSAGE)
            continue;
        shape = (struct shape){size, 1, op >= SEND ? 0 : options.offset / unit * unit};
        size_t batch = op == REGISTER ? 1 : stream_batch(size);
        double latency_ns = measure(1), stream_ns = batch > 1 ? measure(batch) : latency_ns;
        if (rank == 0)
            print_row(NAMES[op], shape, 2, latency_ns, stream_ns);
    }
}

int main(int argc, char **argv)
{
    read_options(argc, argv);
    board = map(sizeof *board, MAP_SHARED);
    pid_t parent = getpid(), child = fork();
    if (child < 0)
        err(1, "fork");
    rank = child == 0;
    other_pid = rank == 0 ? child : parent;
    keep_apart(rank);

    size_t len = options.largest + 2 * BATCH_BYTES;
    local = map(len, MAP_PRIVATE);
    open_endpoint(&board->cards[rank]);
    exposed = expose(is_allocated() ? NULL : map(len, MAP_PRIVATE), len, &board->cards[rank]);
    barrier();
    connect_to(&board->cards[!rank]);
    for (op = PUT; op <= REGISTER; op++) {
        if (op == REGISTER) {
            barrier();
            withdraw();
        }
        if (is_asked(NAMES[op]) && has(op))
            measure_sizes();
    }
    barrier();
    close_endpoint();

    int status = 0;
    if (rank == 0 && waitpid(child, &status, 0) < 0)
        err(1, "waitpid");
    return status != 0;
}

#endif
