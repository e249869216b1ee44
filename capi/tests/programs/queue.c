// Devices, segments and raw queues, on a queue that is connected to itself.
#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <unistd.h>

#include "check.h"

enum { LEN = 4096, DEPTH = 64 };

static udma_device *device;
static udma_queue *queue;
static udma_peer *peer;
static udma_remote *remote;
static uint64_t *near, *far;

static udma_remote *import(const udma_segment *segment)
{
    udma_descriptor descriptor;
    udma_remote *imported;
    OK(udma_segment_descriptor(segment, &descriptor));
    OK(udma_remote_import(peer, &descriptor, &imported));
    return imported;
}

// A request between the first words of `near` and `far`.
static udma_request request(udma_opcode opcode)
{
    return (udma_request){.id = 7,
                          .opcode = opcode,
                          .data = near,
                          .len = 8,
                          .remote = remote,
                          .peer = peer,
                          .signal = remote,
                          .signal_offset = 64};
}

static uint32_t run(const udma_request *work)
{
    udma_completion done;
    OK(udma_queue_post(queue, work));
    OK(udma_queue_wait(queue, UDMA_FOREVER, &done));
    CHECK(done.id == work->id && done.opcode == work->opcode);
    return done.status;
}

static void transfers(void)
{
    udma_request work = request(UDMA_OP_WRITE);
    near[0] = 1, near[1] = 2, near[2] = 3;
    CHECK(run(&work) == 0 && far[0] == 1);
    uint64_t unregistered = 4;
    work.flags = UDMA_INLINE | UDMA_RELAXED, work.data = &unregistered, work.offset = 8;
    CHECK(run(&work) == 0 && far[1] == 4);
    work.flags |= UDMA_REDUCE, work.reduce_type = UDMA_U32, work.reduce_op = UDMA_SUM;
    CHECK(run(&work) == 0 && far[1] == 8);

    const udma_sge sges[] = {{near + 2, 8}, {NULL, 0}, {near + 1, 8}};
    work = request(UDMA_OP_WRITE);
    work.len = 0, work.sges = sges, work.sge_count = 3, work.flags = UDMA_ORDER_NONE;
    CHECK(run(&work) == 0 && far[0] == 3 && far[1] == 2);
    work = request(UDMA_OP_READ);
    CHECK(run(&work) == 0 && near[0] == 3);

    work = request(UDMA_OP_WRITE_NOTIFY);
    work.value[0] = 40;
    CHECK(run(&work) == 0 && far[8] == 40);
    work.opcode = UDMA_OP_WRITE_ATOMIC_ADD;
    CHECK(run(&work) == 0 && far[8] == 80);
    work.opcode = UDMA_OP_FAA;
    CHECK(run(&work) == 0 && near[0] == 3 && far[0] == 43);
    work.opcode = UDMA_OP_CAS, work.len = 16, work.value[1] = 41;
    work.compare[0] = 43, work.compare[1] = 2;
    CHECK(run(&work) == 0 && near[0] == 43 && near[1] == 2 && far[0] == 40 && far[1] == 41);
    CHECK(run(&(udma_request){.opcode = UDMA_OP_NOP}) == 0);

    work = request(UDMA_OP_WRITE);
    work.offset = LEN - 7;
    CHECK(run(&work) == UDMA_STATUS_REMOTE_ACCESS_ABORT);
    work.offset = UINT64_MAX;
    FAILS(UDMA_ERR_FAILED, "remote_access_abort", udma_status_check(run(&work)));
}

static udma_message deliver(udma_opcode opcode, const udma_remote *named)
{
    udma_request work = request(opcode);
    udma_message message;
    work.value[0] = 99, work.remote = named, near[4] = 0;
    OK(udma_queue_post_receive(queue, 5, &(udma_sge){near + 4, 8}, 1));
    CHECK(run(&work) == 0);
    OK(udma_queue_wait_message(queue, UDMA_FOREVER, &message));
    CHECK(message.id == 5 && message.opcode == opcode && message.status == 0 && message.len == 8);
    return message;
}

static void messages(void)
{
    udma_device_info port;
    udma_queue_info info;
    OK(udma_device_query(device, &port));
    OK(udma_queue_query(queue, &info));
    near[0] = 123;
    udma_message message = deliver(UDMA_OP_SEND, NULL);
    CHECK(near[4] == 123 && message.sender_queue == info.id && message.immediate == 0);
    CHECK(message.sender_eid.low == port.eid.low && message.sender_eid.high == port.eid.high);
    CHECK(deliver(UDMA_OP_SEND_IMM, NULL).immediate == 99);
    CHECK(deliver(UDMA_OP_WRITE_IMM, remote).immediate == 99 && far[0] == 123);

    udma_segment *doomed;
    OK(udma_segment_allocate(device, 8, (udma_access){.rights = UDMA_RIGHTS_ALL}, &doomed));
    udma_remote *withdrawn = import(doomed);
    udma_request work = request(UDMA_OP_WRITE);
    work.remote = withdrawn;
    deliver(UDMA_OP_SEND_INV, withdrawn);
    CHECK(run(&work) == UDMA_STATUS_REMOTE_ACCESS_ABORT);
    OK(udma_remote_close(withdrawn));
    OK(udma_segment_release(doomed));

    struct pollfd events = {.events = POLLIN};
    bool may_sleep, has_arrived;
    OK(udma_queue_poll_message(queue, &message, &has_arrived));
    OK(udma_queue_event_fd(queue, &events.fd));
    OK(udma_queue_arm(queue, UDMA_WAKE_SOLICITED, &may_sleep));
    CHECK(!has_arrived && may_sleep && poll(&events, 1, 0) == 0);
    work = request(UDMA_OP_SEND);
    work.flags = UDMA_SOLICITED;
    OK(udma_queue_post_receive(queue, 6, &(udma_sge){near + 4, 8}, 1));
    CHECK(run(&work) == 0 && poll(&events, 1, 60000) == 1);
    OK(udma_queue_poll_message(queue, &message, &has_arrived));
    CHECK(has_arrived && message.id == 6);
    FAILS(UDMA_ERR_TIMEOUT, "a message", udma_queue_wait_message(queue, 1000, &message));
}

static void filling_and_flushing(void)
{
    udma_request batch[DEPTH + 1];
    udma_completion done[DEPTH];
    udma_queue_info info;
    size_t count, polled = 0;
    for (size_t i = 0; i <= DEPTH; i++) {
        batch[i] = request(UDMA_OP_WRITE);
        batch[i].id = i, batch[i].flags = i % 2 ? 0 : UDMA_UNSIGNALLED;
    }
    FAILS(UDMA_ERR_QUEUE_FULL, "of its 64", udma_queue_post_batch(queue, batch, DEPTH + 1, &count));
    CHECK(count == DEPTH);
    OK(udma_queue_drain(queue));
    do {
        OK(udma_queue_poll(queue, done + polled, 5, &count));
        polled += count;
    } while (count > 0);
    CHECK(polled == DEPTH / 2);
    for (size_t i = 0; i < polled; i++)
        CHECK(done[i].id == 2 * i + 1 && done[i].status == UDMA_STATUS_SUCCESS);

    OK(udma_queue_flush(queue));
    OK(udma_queue_query(queue, &info));
    CHECK(info.state == UDMA_QUEUE_STOPPED && info.free_blocks == DEPTH);
    FAILS(UDMA_ERR_STOPPED, "recover", udma_queue_post(queue, batch));
    char text[1024];
    size_t len;
    OK(udma_queue_dump(queue, text, sizeof text, &len));
    CHECK(len == strlen(text) && strstr(text, "Stopped"));
    OK(udma_queue_dump(queue, text, 6, &len));
    CHECK(len > 6 && strcmp(text, "queue") == 0);
    OK(udma_queue_recover(queue));
    CHECK(run(&batch[1]) == 0);
}

static void refusals(void)
{
    udma_request work = request(UDMA_OP_WRITE);
    work.opcode = 8;
    FAILS(UDMA_ERR_INVALID, "8 is not a udma_opcode", udma_queue_post(queue, &work));
    work.opcode = UDMA_OP_WRITE, work.flags = 256;
    FAILS(UDMA_ERR_INVALID, "0x100", udma_queue_post(queue, &work));
    work.flags = UDMA_RELAXED | UDMA_ORDER_NONE;
    FAILS(UDMA_ERR_INVALID, "one order", udma_queue_post(queue, &work));
    work.flags = 0, work.len = (size_t)1 << 32;
    FAILS(UDMA_ERR_INVALID, "SGE length", udma_queue_post(queue, &work));
    work.len = 8, work.data = NULL;
    FAILS(UDMA_ERR_NULL, "`data`", udma_queue_post(queue, &work));
    work.data = near, work.remote = NULL;
    FAILS(UDMA_ERR_NULL, "`remote`", udma_queue_post(queue, &work));

    udma_sge many[20];
    for (size_t i = 0; i < 20; i++)
        many[i] = (udma_sge){near, 1};
    work.remote = remote, work.sges = many, work.sge_count = 20;
    FAILS(UDMA_ERR_INVALID, "one local side", udma_queue_post(queue, &work));
    work.len = 0;
    FAILS(UDMA_ERR_INVALID, "20", udma_queue_post(queue, &work));

    udma_device *other;
    udma_peer *nobody;
    char name[2000] = {0};
    FAILS(UDMA_ERR_DEVICE, "\"nonesuch\"", udma_device_open("nonesuch", &other));
    FAILS(UDMA_ERR_DEVICE, "xx...", udma_device_open(memset(name, 'x', sizeof name - 1), &other));
    FAILS(UDMA_ERR_INVALID, "address", udma_peer_connect(device, &(udma_address){{0}}, &nobody));
}

static void memory_of_the_callers(void)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), len;
    udma_access read_only = {.rights = UDMA_RIGHTS_READ};
    void *pages;
    CHECK(posix_memalign(&pages, page, page) == 0);
    *(uint64_t *)pages = 55;
    for (int adopt = 0; adopt < 2; adopt++) {
        udma_segment *segment;
        if (adopt)
            OK(udma_segment_adopt(device, pages, page, read_only, &segment));
        else
            OK(udma_segment_register(device, pages, page, read_only, &segment));
        udma_remote *imported = import(segment);
        udma_request work = request(UDMA_OP_READ);
        work.remote = imported, near[0] = 0;
        OK(udma_remote_len(imported, &len));
        CHECK(run(&work) == 0 && near[0] == 55 && len == page);
        work.opcode = UDMA_OP_WRITE;
        CHECK(run(&work) == UDMA_STATUS_REMOTE_ACCESS_ABORT);
        OK(udma_remote_close(imported));
        OK(udma_segment_release(segment));
    }
    free(pages);
}

int main(void)
{
    udma_queue_config config = udma_queue_config_default();
    udma_access access = {UDMA_RIGHTS_ALL, UDMA_TOKEN_SHORT, 0};
    udma_device *first_port;
    udma_device_info info;
    udma_segment *segment;
    udma_address address;
    void *data;
    config.send_depth = DEPTH;
    OK(udma_device_open_default(&first_port));
    OK(udma_device_open_port(first_port, (udma_eid){.low = 0x1234}, &device));
    OK(udma_device_close(first_port));
    OK(udma_device_query(device, &info));
    CHECK(strncmp(info.name, "soft", 4) == 0 && info.eid.low == 0x1234);
    OK(udma_queue_create(device, &config, &queue));
    OK(udma_queue_address(queue, &address));
    OK(udma_peer_connect(device, &address, &peer));
    OK(udma_segment_allocate(device, LEN, access, &segment));
    OK(udma_segment_data(segment, &data));
    far = data, near = far + 64, remote = import(segment);

    transfers();
    messages();
    filling_and_flushing();
    refusals();
    memory_of_the_callers();

    OK(udma_device_close(device));
    OK(udma_peer_close(peer));
    OK(udma_segment_release(segment));
    OK(udma_remote_close(remote));
    OK(udma_queue_destroy(queue));
    return 0;
}
