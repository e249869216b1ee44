/*
 * libfabric's shm provider, behind pair.h.
 *
 * With ORDERED in the environment it is asked for ordering, and so queues every command for its
 * target. Otherwise it copies with a system call where it can.
 */
#define _GNU_SOURCE
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include "pair.h"

static struct fi_info *info;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *sends, *receives;
static struct fid_ep *ep;
static struct fid_mr *mr;
static struct iovec allocation;
static fi_addr_t peer;
static uint64_t remote_base, remote_key;
static size_t pending, most_reduced;

static void check(ssize_t result, const char *call)
{
    if (result < 0)
        errx(1, "rank %d: %s: %s", rank, call, fi_strerror((int)-result));
}
#define CHECK(call) check(call, #call)

/* Takes up to `most` completions, and returns how many there were. */
static size_t take(struct fid_cq *cq, struct fi_cq_entry *entries, size_t most)
{
    ssize_t found = fi_cq_read(cq, entries, most);
    if (found == -FI_EAGAIN) {
        idle();
        return 0;
    }
    check(found, "fi_cq_read");
    return (size_t)found;
}

static void progress(void)
{
    struct fi_cq_entry entries[MAX_BATCH];
    pending -= take(sends, entries, MAX_BATCH);
}

#define POST(call)                                                                                 \
    for (ssize_t result; (result = (call)) != 0; progress())                                       \
    check(result == -FI_EAGAIN ? 0 : result, #call)

static bool has(enum op wanted)
{
    (void)wanted;
    return true;
}

static void post_receive(void *buffer)
{
    POST(fi_recv(ep, buffer, MAX_MESSAGE, NULL, FI_ADDR_UNSPEC, buffer));
}

static void open_endpoint(struct card *mine)
{
    struct fi_info *hints = fi_allocinfo();
    hints->fabric_attr->prov_name = strdup("shm");
    hints->ep_attr->type = FI_EP_RDM;
    hints->caps = FI_MSG | FI_RMA | FI_ATOMIC;
    /* One thread, so that it takes no locks. */
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR;
    hints->tx_attr->msg_order = FI_ORDER_SAS | (getenv("ORDERED") ? FI_ORDER_WAW : 0);
    CHECK(fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);

    struct fid_fabric *fabric;
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &sends, NULL));
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &receives, NULL));
    CHECK(fi_endpoint(domain, info, &ep, NULL));
    CHECK(fi_ep_bind(ep, &av->fid, 0));
    CHECK(fi_ep_bind(ep, &sends->fid, FI_TRANSMIT));
    CHECK(fi_ep_bind(ep, &receives->fid, FI_RECV));
    CHECK(fi_enable(ep));
    CHECK(fi_atomicvalid(ep, FI_UINT32, FI_SUM, &most_reduced));
    most_reduced *= sizeof(uint32_t);
    for (size_t slot = 0; slot < RECEIVES; slot++)
        post_receive(aligned_alloc(SLOT_ALIGN, MAX_MESSAGE));
    size_t len = sizeof mine->address;
    CHECK(fi_getname(&ep->fid, mine->address, &len));
}

static void connect_to(const struct card *theirs)
{
    if (fi_av_insert(av, theirs->address, 1, &peer, 0, NULL) != 1)
        errx(1, "rank %d: fi_av_insert failed", rank);
    remote_base = theirs->base;
    memcpy(&remote_key, theirs->key, sizeof remote_key);
}

static void close_endpoint(void)
{
    CHECK(fi_close(&ep->fid));
}

static uint8_t *expose(uint8_t *own, size_t len, struct card *mine)
{
    allocation = (struct iovec){own ? NULL : map(len, MAP_PRIVATE), len};
    uint8_t *bytes = own ? own : allocation.iov_base;
    CHECK(fi_mr_reg(domain, bytes, len, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
    mine->base = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)bytes : 0;
    memcpy(mine->key, &(uint64_t){fi_mr_key(mr)}, sizeof remote_key);
    return bytes;
}

static void withdraw(void)
{
    CHECK(fi_close(&mr->fid));
    if (allocation.iov_base)
        munmap(allocation.iov_base, allocation.iov_len);
}

/* Small puts are injected, with no completion. The last of a batch waits for delivery. */
static void put(uint8_t *near, uint64_t addr, bool is_last)
{
    if (!is_last && shape.size <= info->tx_attr->inject_size) {
        POST(fi_inject_write(ep, near, shape.size, peer, addr, remote_key));
        return;
    }
    struct fi_msg_rma message = {
        .msg_iov = &(struct iovec){near, shape.size},
        .iov_count = 1,
        .addr = peer,
        .rma_iov = &(struct fi_rma_iov){addr, shape.size, remote_key},
        .rma_iov_count = 1,
    };
    POST(fi_writemsg(ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE));
    pending++;
}

/* In the longest pieces that the provider takes, all but the very last injected. */
static void reduce(uint8_t *near, uint64_t addr, bool is_last)
{
    for (size_t at = 0; at < shape.size; at += most_reduced) {
        size_t left = shape.size - at;
        size_t count = (left < most_reduced ? left : most_reduced) / sizeof(uint32_t);
        if (!is_last || left > most_reduced) {
            POST(fi_inject_atomic(ep, near + at, count, peer, addr + at, remote_key, FI_UINT32,
                                  FI_SUM));
            continue;
        }
        struct fi_msg_atomic message = {
            .msg_iov = &(struct fi_ioc){near + at, count},
            .iov_count = 1,
            .addr = peer,
            .rma_iov = &(struct fi_rma_ioc){addr + at, count, remote_key},
            .rma_iov_count = 1,
            .datatype = FI_UINT32,
            .op = FI_SUM,
        };
        POST(fi_atomicmsg(ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE));
        pending++;
    }
}

static void start(uint8_t *near, size_t far, const uint64_t *turn, bool is_last)
{
    static uint64_t one = 1, next;
    uint64_t addr = remote_base + far;
    if (op == PUT || op == REDUCE) {
        (op == PUT ? put : reduce)(near, addr, is_last);
        return;
    }
    if (op == GET) {
        POST(fi_read(ep, near, shape.size, NULL, peer, addr, remote_key, NULL));
    } else if (op == FETCH_ADD) {
        POST(fi_fetch_atomic(ep, &one, 1, NULL, near, NULL, peer, addr, remote_key, FI_UINT64,
                             FI_SUM, NULL));
    } else {
        next = *turn + 1;
        POST(fi_compare_atomic(ep, &next, 1, NULL, turn, NULL, near, NULL, peer, addr, remote_key,
                               FI_UINT64, FI_CSWAP, NULL));
    }
    pending++;
}

static void finish(void)
{
    while (pending > 0)
        progress();
}

static void send_messages(const uint8_t *first, size_t len, size_t count)
{
    for (const uint8_t *bytes = first; count-- > 0; bytes += stride(shape)) {
        if (len <= info->tx_attr->inject_size) {
            POST(fi_inject(ep, bytes, len, peer));
        } else {
            POST(fi_send(ep, bytes, len, NULL, peer, NULL));
            pending++;
        }
    }
    finish();
}

/* A buffer is posted again at the next call, so that this delays no answer. */
static const uint8_t *receive_message(void)
{
    static struct fi_cq_entry entries[MAX_BATCH];
    static size_t next, count;
    if (next > 0)
        post_receive(entries[next - 1].op_context);
    for (; next == count; next = 0)
        count = take(receives, entries, MAX_BATCH);
    return entries[next++].op_context;
}
