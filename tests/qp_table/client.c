/* A driver that knows only the vendor's table layout: it stores WQEs and doorbells, and reads CQEs.
 * It links to nothing. Built with -DRELAY=1 it takes the table for a relay table. */

#include <sched.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#define BLOCK 64
#define PLAIN UINT32_MAX
#define TIMED_OUT 0xffU

enum opcode { WRITE = 3, WRITE_NOTIFY = 5, READ = 6, CAS = 7, FAA = 11 };

struct send_ring {
    uint32_t number;
    uint8_t *blocks;
    uint32_t block_size, depth, head, tail;
    int32_t doorbell_mode;
    uint32_t *doorbell;
    uint32_t service_level, cqes_requested;
    uint64_t *result;
};

struct completion_ring {
    uint32_t number;
    uint8_t *entries;
    uint32_t entry_size, depth, head, tail;
    int32_t doorbell_mode;
    uint32_t *doorbell;
};

struct region {
    uint8_t has_token, jetty_type, hint;
    uint32_t path, id, token, len;
    uint64_t addr;
    const uint8_t *eid;
};

struct table {
    uint32_t qp_num;
    struct send_ring *send, *receive;
    struct completion_ring *send_cq, *receive_cq;
    const struct region *regions;
};

struct meta {
    uint32_t entity, rank, ranks, context_size;
    uint64_t heap_len;
    const struct table *table;
};

/* What the test asks for. An atomic's result goes to the queue's cell. */
struct request {
    uint32_t opcode, pe, relay, qp;
    uint64_t offset, local, len;
    /* CAS: swap and compare. FAA: the addend. WRITE_NOTIFY: the signal's offset and its value. */
    uint64_t operands[2];
};

static uint32_t entry_of(const struct meta *meta, const struct request *request) {
    uint32_t relay = request->relay == PLAIN ? meta->rank : request->relay;
    uint32_t slot = RELAY ? request->pe * meta->ranks + relay : request->pe;
    return slot * meta->table->qp_num + request->qp;
}

/* Consumes the next CQE, and returns its status and substatus. */
static uint32_t consume(struct send_ring *sq, struct completion_ring *cq) {
    const void *entry = cq->entries + (size_t)cq->entry_size * (cq->tail % cq->depth);
    const uint32_t *words = entry;
    uint32_t old_owner = cq->tail / cq->depth & 1;
    time_t deadline = time(NULL) + 30;
    while ((__atomic_load_n(words, __ATOMIC_ACQUIRE) >> 2 & 1) == old_owner) {
        if (time(NULL) > deadline) {
            return TIMED_OUT;
        }
        sched_yield();
    }
    uint32_t status = words[0] >> 16;
    sq->tail += (uint16_t)(words[1] - sq->tail) + 1U;
    cq->tail++;
    __atomic_store_n(cq->doorbell, cq->tail & 0xffffffU, __ATOMIC_RELEASE);
    return status;
}

uint32_t client_post(const struct meta *meta, const struct request *request) {
    uint32_t entry = entry_of(meta, request);
    struct send_ring *sq = &meta->table->send[entry];
    const struct region *region = &meta->table->regions[entry];
    uint32_t blocks = request->opcode == WRITE || request->opcode == READ ? 1 : 2;
    while (sq->head - sq->tail + blocks > sq->depth) {
        uint32_t status = consume(sq, &meta->table->send_cq[entry]);
        if (status != 0) {
            return status;
        }
    }

    uint64_t owner = (sq->head & sq->depth) == 0;
    uint64_t wqe[2 * BLOCK / 8] = {0};
    wqe[0] = UINT64_C(0x20) << 16 | (uint64_t)region->has_token << 28 |
             (uint64_t)(region->jetty_type & 3) << 29 | owner << 31 | (uint64_t)region->hint << 32 |
             (uint64_t)request->opcode << 40;
    wqe[1] = region->path | UINT64_C(1) << 24 | (uint64_t)region->id << 32;
    memcpy(&wqe[2], region->eid, 16);
    wqe[4] = region->token;
    wqe[5] = region->addr + request->offset;
    uint64_t *sge = &wqe[6];
    if (request->opcode == WRITE_NOTIFY) {
        wqe[6] = region->id | (uint64_t)region->token << 32;
        wqe[7] = region->addr + request->operands[0];
        wqe[8] = request->operands[1];
        sge = &wqe[10];
    }
    sge[0] = request->len;
    sge[1] = request->local;
    if (request->opcode == CAS || request->opcode == FAA) {
        sge[1] = (uintptr_t)sq->result;
        memcpy(&wqe[8], request->operands, sizeof request->operands);
    }

    for (size_t block = 0; block < blocks; block++) {
        size_t at = sq->head++ % sq->depth;
        memcpy(sq->blocks + sq->block_size * at, &wqe[block * BLOCK / 8], BLOCK);
    }
    sq->cqes_requested++;
    __atomic_store_n(sq->doorbell, sq->head, __ATOMIC_RELEASE);
    return 0;
}

/* Waits for all work on the request's queue, and copies out that queue's result cell. */
uint32_t client_quiet(const struct meta *meta, const struct request *request, uint64_t *result) {
    uint32_t entry = entry_of(meta, request);
    struct send_ring *sq = &meta->table->send[entry];
    struct completion_ring *cq = &meta->table->send_cq[entry];
    uint32_t status = 0;
    while (status == 0 && cq->tail != sq->cqes_requested) {
        status = consume(sq, cq);
    }
    *result = *sq->result;
    return status;
}
