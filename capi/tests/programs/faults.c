// A fork with queues open, a peer that is stopped and killed, and a process short of resources.
#define _XOPEN_SOURCE 700
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static const uint64_t HANG_NS = 20000000000;
static const udma_access ALL = {.rights = UDMA_RIGHTS_ALL};

// A device with a queue and a segment.
typedef struct {
    udma_device *device;
    udma_queue *queue;
    udma_segment *segment;
    uint64_t *words;
} end;

// What it takes to reach an end.
typedef struct {
    udma_address address;
    udma_descriptor descriptor;
} card;

static end open_end(card *its)
{
    end made;
    void *data;
    udma_queue_config config = udma_queue_config_default();
    OK(udma_device_open_default(&made.device));
    OK(udma_queue_create(made.device, &config, &made.queue));
    OK(udma_segment_allocate(made.device, 64, ALL, &made.segment));
    OK(udma_segment_data(made.segment, &data));
    OK(udma_queue_address(made.queue, &its->address));
    OK(udma_segment_descriptor(made.segment, &its->descriptor));
    made.words = data;
    return made;
}

static udma_remote *reach(const end *from, const card *to)
{
    udma_peer *peer;
    udma_remote *remote;
    OK(udma_peer_connect(from->device, &to->address, &peer));
    OK(udma_remote_import(peer, &to->descriptor, &remote));
    OK(udma_peer_close(peer));
    return remote;
}

// Adds 1 to the remote's first word. Its old value lands in the end's second.
static udma_result add(const end *from, const udma_remote *remote)
{
    udma_completion done;
    udma_request work = {
        .opcode = UDMA_OP_FAA, .data = from->words + 1, .len = 8, .remote = remote, .value = {1}};
    OK(udma_queue_post(from->queue, &work));
    udma_result result = udma_queue_wait(from->queue, HANG_NS, &done);
    return result == UDMA_OK ? udma_status_check(done.status) : result;
}

static void join(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void forks(const end *own, const udma_remote *self)
{
    OK(add(own, self));
    pid_t child = fork();
    if (child == 0) {
        udma_segment *segment;
        FAILS(UDMA_ERR_INVALID, "fork", add(own, self));
        FAILS(UDMA_ERR_INVALID, "fork", udma_queue_recover(own->queue));
        FAILS(UDMA_ERR_INVALID, "fork", udma_segment_allocate(own->device, 8, ALL, &segment));
        OK(udma_queue_destroy(own->queue));
        OK(udma_segment_release(own->segment));
        OK(udma_device_close(own->device));
        exit(0);
    }
    join(child);
    OK(add(own, self));
    CHECK(own->words[0] == 2 && own->words[1] == 1);
}

static void deaths(const end *own, const udma_remote *self)
{
    card its;
    int status, line[2];
    CHECK(pipe(line) == 0);
    pid_t child = fork();
    if (child == 0) {
        open_end(&its);
        CHECK(write(line[1], &its, sizeof its) == sizeof its);
        sleep(60);
        exit(1);
    }
    CHECK(child > 0 && close(line[1]) == 0 && read(line[0], &its, sizeof its) == sizeof its);
    udma_remote *remote = reach(own, &its);
    OK(add(own, remote));
    CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child);
    OK(add(own, remote));
    CHECK(own->words[1] == 1);

    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);
    udma_result result;
    alarm(20);
    while ((result = add(own, remote)) == UDMA_OK)
        continue;
    alarm(0);
    FAILS(UDMA_ERR_PEER, "ack_timeout", result);
    OK(udma_queue_recover(own->queue));
    OK(add(own, self));
    OK(udma_remote_close(remote));
}

// In a child with this limit, allocating a gibibyte must fail so.
static void refused(int resource, rlim_t most, udma_result code, const char *cure)
{
    pid_t child = fork();
    if (child == 0) {
        udma_device *device;
        udma_segment *segment;
        OK(udma_device_open_default(&device));
        CHECK(setrlimit(resource, &(struct rlimit){most, most}) == 0);
        FAILS(code, cure, udma_segment_allocate(device, 1 << 30, ALL, &segment));
        OK(udma_device_close(device));
        exit(0);
    }
    join(child);
}

int main(void)
{
    refused(RLIMIT_NOFILE, 3, UDMA_ERR_SYSTEM, "ulimit -n");
    refused(RLIMIT_AS, 1 << 29, UDMA_ERR_NO_MEMORY, "ulimit -v");
    refused(RLIMIT_FSIZE, 1 << 20, UDMA_ERR_SYSTEM, "ulimit -f");

    card mine;
    const end own = open_end(&mine);
    const udma_remote *self = reach(&own, &mine);
    forks(&own, self);
    deaths(&own, self);
    return 0;
}
