/*
 * The rows of `udma perf`, on libfabric's shm provider between two forked processes.
 *
 * Usage: libfabric queued|direct
 *
 * Asked for ordering, the provider queues every command for its target. Asked for none, it copies
 * with a system call where it can. Either way the target must poll, so here it spins.
 */
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include "measure.h"

enum { WORD = sizeof(uint64_t), LARGE = 1 << 20, RECEIVES = 2 * MAX_BATCH, SPINS = 4096 };
enum op { PUT, GET, FETCH_ADD, SEND };
static const char *const OP_NAMES[] = {"put", "get", "fetch_add", "send"};

/* What the ranks tell each other outside the timed rounds. */
static struct {
    struct {
        char name[FI_NAME_MAX * 4];
        uint64_t addr, key;
    } cards[2];
    atomic_uint arrivals;
    /* The turns of the next round of sends, or of all rounds of a one-sided operation. */
    _Atomic uint64_t turns;
} *board;

static int rank;
static pid_t other_pid;
static struct fid_cq *cq;
static struct fid_ep *ep;
static fi_addr_t peer;
static uint64_t remote_addr, remote_key;
static size_t inject_size;
static uint8_t *local, *exposed;
static uint64_t inbox[RECEIVES][SLOT_ALIGN / WORD];

/* The measurement in progress. */
static enum op op;
static struct shape shape;
static uint64_t turns_done;

static void check(ssize_t result, const char *call)
{
    if (result < 0)
        errx(1, "rank %d: %s: %s", rank, call, fi_strerror((int)-result));
}
#define CHECK(call) check(call, #call)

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

static void progress(void)
{
    if (cq)
        fi_cq_read(cq, NULL, 0);
    idle();
}

#define POST(call)                                                                                 \
    for (ssize_t result; (result = (call)) != 0; progress())                                       \
    check(result == -FI_EAGAIN ? 0 : result, #call)

/* Waits for `count` completions, which it leaves in `entries`. */
static void complete(struct fi_cq_entry *entries, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t found = fi_cq_read(cq, entries + done, count - done);
        if (found == -FI_EAGAIN) {
            idle();
        } else {
            check(found, "fi_cq_read");
            done += (size_t)found;
        }
    }
}

static void barrier(void)
{
    static unsigned expected;
    expected += 2;
    board->arrivals++;
    while (board->arrivals < expected)
        progress();
}

/* Keeps to every other core, as `udma perf` does when both ranks spin. */
static void keep_apart(void)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        return;
    int seen = 0;
    for (size_t core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && seen++ % 2 != rank)
            CPU_CLR(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

static void *map_shared(size_t len)
{
    void *pages = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        err(1, "mmap");
    return pages;
}

static void post_receive(void *buffer)
{
    POST(fi_recv(ep, buffer, WORD, NULL, FI_ADDR_UNSPEC, buffer));
}

static void connect_ranks(bool ordered)
{
    struct fi_info *hints = fi_allocinfo(), *info;
    hints->fabric_attr->prov_name = strdup("shm");
    hints->ep_attr->type = FI_EP_RDM;
    hints->caps = FI_MSG | FI_RMA | FI_ATOMIC;
    /* One thread, so that it takes no locks. */
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR;
    hints->tx_attr->msg_order = FI_ORDER_SAS | (ordered ? FI_ORDER_WAW : 0);
    CHECK(fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), NULL, NULL, 0, hints, &info));
    inject_size = info->tx_attr->inject_size;

    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_mr *mr;
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL));
    CHECK(fi_endpoint(domain, info, &ep, NULL));
    CHECK(fi_ep_bind(ep, &av->fid, 0));
    CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_enable(ep));
    local = map_shared(LARGE);
    exposed = map_shared(LARGE);
    CHECK(fi_mr_reg(domain, exposed, LARGE, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
    for (size_t slot = 0; slot < RECEIVES; slot++)
        post_receive(inbox[slot]);

    size_t len = sizeof board->cards[rank].name;
    CHECK(fi_getname(&ep->fid, board->cards[rank].name, &len));
    board->cards[rank].addr = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)exposed : 0;
    board->cards[rank].key = fi_mr_key(mr);
    barrier();
    if (fi_av_insert(av, board->cards[!rank].name, 1, &peer, 0, NULL) != 1)
        errx(1, "rank %d: fi_av_insert failed", rank);
    remote_addr = board->cards[!rank].addr;
    remote_key = board->cards[!rank].key;
    fi_freeinfo(hints);
    fi_freeinfo(info);
}

/* Small puts are injected, with no completion. The last of a batch waits for delivery. */
static void put_batch(void)
{
    size_t completions = 0;
    for (size_t slot = 0; slot < shape.batch; slot++) {
        size_t at = slot_offset(shape, slot);
        if (slot + 1 < shape.batch && shape.size <= inject_size) {
            POST(fi_inject_write(ep, local + at, shape.size, peer, remote_addr + at, remote_key));
            continue;
        }
        struct fi_msg_rma put = {
            .msg_iov = &(struct iovec){local + at, shape.size},
            .iov_count = 1,
            .addr = peer,
            .rma_iov = &(struct fi_rma_iov){remote_addr + at, shape.size, remote_key},
            .rma_iov_count = 1,
        };
        POST(fi_writemsg(ep, &put, FI_COMPLETION | FI_DELIVERY_COMPLETE));
        completions++;
    }
    struct fi_cq_entry entries[MAX_BATCH];
    complete(entries, completions);
}

static void fetch_batch(void)
{
    static const uint64_t one = 1;
    for (size_t slot = 0; slot < shape.batch; slot++) {
        size_t at = slot_offset(shape, slot);
        if (op == GET) {
            POST(fi_read(ep, local + at, shape.size, NULL, peer, remote_addr + at, remote_key,
                         NULL));
        } else {
            POST(fi_fetch_atomic(ep, &one, 1, NULL, local + at, NULL, peer, remote_addr + at,
                                 remote_key, FI_UINT64, FI_SUM, NULL));
        }
    }
    struct fi_cq_entry entries[MAX_BATCH];
    complete(entries, shape.batch);
}

static double one_sided_round(uint32_t turns)
{
    double start = now_ns();
    for (uint32_t turn = 0; turn < turns; turn++)
        (op == PUT ? put_batch : fetch_batch)();
    turns_done += turns;
    return now_ns() - start;
}

static void send_words(size_t count)
{
    for (size_t slot = 0; slot < count; slot++)
        POST(fi_inject(ep, local + slot_offset(shape, slot), WORD, peer));
}

static void verify(const uint8_t *bytes, size_t offset, size_t len)
{
    for (size_t at = 0; at < len; at++)
        if (bytes[at] != pattern(!rank, offset + at))
            errx(1, "%s: data mismatch at byte %zu", OP_NAMES[op], offset + at);
}

/* The buffers are posted again at the next wait, so that this delays no answer. */
static void receive_words(size_t count, bool verified)
{
    static struct fi_cq_entry held[MAX_BATCH];
    static size_t held_count;
    for (size_t slot = 0; slot < held_count; slot++)
        post_receive(held[slot].op_context);
    complete(held, held_count = count);
    for (size_t slot = 0; verified && slot < count; slot++)
        verify(held[slot].op_context, slot_offset(shape, slot), WORD);
}

/* A batch one way and a word back: for a batch of 1, a ping-pong. */
static void send_turn(bool verified)
{
    if (rank == 0) {
        send_words(shape.batch);
        receive_words(1, verified);
    } else {
        receive_words(shape.batch, verified);
        send_words(1);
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
    double start = now_ns();
    for (uint64_t turn = 0; turn < turns; turn++)
        send_turn(false);
    return turns ? now_ns() - start : 0;
}

static double measure_send(void)
{
    double ns = rank == 0 ? median_ns(send_round) : 0;
    while (send_round(0) > 0)
        continue;
    send_turn(true);
    return ns / (shape.batch == 1 ? 2 : (double)shape.batch);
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
    for (size_t slot = 0; slot < shape.batch; slot++) {
        size_t at = slot_offset(shape, slot);
        const uint8_t *result = (rank == 0 ? local : exposed) + at;
        uint64_t count = board->turns - (rank == 0);
        if (op == FETCH_ADD && memcmp(result, &count, WORD) != 0)
            errx(1, "fetch_add: data mismatch at byte %zu", at);
        if (op == (rank == 0 ? GET : PUT))
            verify(result, at, shape.size);
    }
    return ns / (double)shape.batch;
}

static double measure(size_t size, size_t batch)
{
    shape = (struct shape){size, batch};
    for (size_t at = 0; at < LARGE; at++) {
        local[at] = op == GET ? 0 : pattern(rank, at);
        exposed[at] = op == GET ? pattern(rank, at) : 0;
    }
    barrier();
    double ns = op == SEND ? measure_send() : measure_one_sided();
    barrier();
    return ns;
}

int main(int argc, char **argv)
{
    if (argc != 2 || (strcmp(argv[1], "queued") != 0 && strcmp(argv[1], "direct") != 0))
        errx(2, "give one argument: queued or direct");
    board = map_shared(sizeof *board);
    pid_t parent = getpid(), child = fork();
    if (child < 0)
        err(1, "fork");
    rank = child == 0;
    other_pid = rank == 0 ? child : parent;
    keep_apart();
    connect_ranks(strcmp(argv[1], "queued") == 0);

    char device[32];
    snprintf(device, sizeof device, "libfabric %u.%u shm", FI_MAJOR(fi_version()),
             FI_MINOR(fi_version()));
    static const struct {
        enum op op;
        size_t size;
    } rows[] = {
        {PUT, WORD}, {PUT, LARGE}, {GET, WORD}, {GET, LARGE}, {FETCH_ADD, WORD}, {SEND, WORD},
    };
    for (size_t row = 0; row < sizeof rows / sizeof *rows; row++) {
        op = rows[row].op;
        size_t size = rows[row].size;
        double latency_ns = measure(size, 1);
        double stream_ns = measure(size, stream_batch(size));
        if (rank == 0)
            print_row(device, argv[1], OP_NAMES[op], shape, latency_ns, stream_ns);
    }

    CHECK(fi_close(&ep->fid));
    int status = 0;
    if (rank == 0 && waitpid(child, &status, 0) < 0)
        err(1, "waitpid");
    return status != 0;
}
