// A fork with queues open, a peer that is stopped and killed, segments that are released, a wrong
// token, junk on the device's socket, another user, and a process short of resources.
//
// Usage: faults [CYCLES], where CYCLES is how many segments to register and release.
#define _GNU_SOURCE
#include <dirent.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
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

static void *release(void *segment)
{
    OK(udma_segment_release(segment));
    return NULL;
}

// Makes a segment, and a way to it whose token differs in these bits.
static udma_remote *expose(const end *own, card mine, uint8_t wrong, udma_segment **segment)
{
    enum { TOKEN_BYTE = 20 };
    OK(udma_segment_allocate(own->device, 8, ALL, segment));
    OK(udma_segment_descriptor(*segment, &mine.descriptor));
    mine.descriptor.bytes[TOKEN_BYTE] ^= wrong;
    return reach(own, &mine);
}

static void releases_under_traffic(const end *own, card mine)
{
    udma_segment *segment;
    pthread_t releaser;
    udma_remote *remote = expose(own, mine, 0, &segment);
    OK(add(own, remote));
    CHECK(pthread_create(&releaser, NULL, release, segment) == 0);
    udma_result result;
    alarm(20);
    for (uint64_t adds = 1; (result = add(own, remote)) == UDMA_OK; adds++)
        CHECK(own->words[1] == adds);
    alarm(0);
    FAILS(UDMA_ERR_FAILED, "remote_access_abort", result);
    CHECK(pthread_join(releaser, NULL) == 0);
    OK(udma_remote_close(remote));
}

static void wrong_token(const end *own, card mine)
{
    udma_segment *segment;
    void *data;
    udma_remote *remote = expose(own, mine, 1, &segment);
    FAILS(UDMA_ERR_FAILED, "remote_access_abort", add(own, remote));
    char text[1024];
    size_t len;
    OK(udma_queue_dump(own->queue, text, sizeof text, &len));
    CHECK(strstr(text, "last failure: remote_access_abort") && strstr(text, "faa of 8 bytes"));
    OK(udma_segment_data(segment, &data));
    CHECK(*(uint64_t *)data == 0);
    OK(udma_remote_close(remote));
    OK(udma_segment_release(segment));
}

// This process's descriptors and mappings, together.
static int holdings(void)
{
    int count = 0;
    DIR *descriptors = opendir("/proc/self/fd");
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(descriptors != NULL && maps != NULL);
    while (readdir(descriptors) != NULL)
        count++;
    for (int next; (next = fgetc(maps)) != EOF;)
        count += next == '\n';
    CHECK(closedir(descriptors) == 0 && fclose(maps) == 0);
    return count;
}

static void cycles(const end *own, card mine, int count)
{
    // A released segment stays mapped until the caches are next swept.
    enum { WARM = 4, SLACK = 8 };
    int early = 0;
    for (int cycle = 0; cycle < count; cycle++) {
        udma_segment *segment;
        udma_remote *remote = expose(own, mine, 0, &segment);
        OK(add(own, remote));
        OK(udma_remote_close(remote));
        OK(udma_segment_release(segment));
        if (cycle == WARM)
            early = holdings();
    }
    CHECK(holdings() <= early + SLACK);
}

// A line to the socket of this process's own device.
static int dial(const card *mine)
{
    enum { DEVICE_BYTE = 8 };
    uint64_t device;
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    memcpy(&device, mine->address.bytes + DEVICE_BYTE, sizeof device);
    int len = sprintf(name.sun_path + 1, "udma-soft-1-%016" PRIx64, device);
    int line = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    socklen_t size = (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 + (socklen_t)len;
    CHECK(line >= 0 && connect(line, (const struct sockaddr *)&name, size) == 0);
    return line;
}

static void junk(const end *own, card mine)
{
    char bytes[4096];
    memset(bytes, 0xa5, sizeof bytes);
    int silent = dial(&mine);
    alarm(20);
    for (size_t len = 1; len <= sizeof bytes; len *= 4) {
        int line = dial(&mine);
        CHECK(send(line, bytes, len, MSG_NOSIGNAL) == (ssize_t)len);
        CHECK(recv(line, bytes, sizeof bytes, 0) <= 0 && close(line) == 0);
    }
    alarm(0);
    // A new segment is fetched through that same socket.
    udma_segment *segment;
    udma_remote *remote = expose(own, mine, 0, &segment);
    OK(add(own, remote));
    OK(udma_remote_close(remote));
    OK(udma_segment_release(segment));
    CHECK(close(silent) == 0);
}

// In a child whose /dev/shm has one page, touching all of a large segment is no bus error.
static void tiny_mount(void)
{
    enum { LEN = 16 << 20 };
    pid_t child = fork();
    if (child == 0) {
        udma_device *device;
        udma_segment *segment;
        void *data;
        if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
            mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4k") != 0) {
            puts("skipped: only root can have mounts of its own");
            exit(0);
        }
        OK(udma_device_open_default(&device));
        OK(udma_segment_allocate(device, LEN, ALL, &segment));
        OK(udma_segment_data(segment, &data));
        memset(data, 1, LEN);
        exit(0);
    }
    join(child);
}

// Having changed its user, the child has no privileges, and may trace nothing of ours.
static void another_user(const card *mine)
{
    if (geteuid() != 0) {
        puts("skipped: only root can become another user");
        return;
    }
    pid_t child = fork();
    if (child == 0) {
        card its;
        udma_peer *peer;
        CHECK(setgid(65534) == 0 && setuid(65534) == 0);
        const end nobody = open_end(&its);
        udma_result result = udma_peer_connect(nobody.device, &mine->address, &peer);
        FAILS(UDMA_ERR_PEER, "cannot reach", result);
        OK(add(&nobody, reach(&nobody, &its)));
        exit(0);
    }
    join(child);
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

int main(int argc, char **argv)
{
    refused(RLIMIT_NOFILE, 3, UDMA_ERR_SYSTEM, "ulimit -n");
    refused(RLIMIT_AS, 1 << 29, UDMA_ERR_NO_MEMORY, "ulimit -v");
    refused(RLIMIT_FSIZE, 1 << 20, UDMA_ERR_SYSTEM, "ulimit -f");
    tiny_mount();

    card mine;
    const end own = open_end(&mine);
    const udma_remote *self = reach(&own, &mine);
    forks(&own, self);
    deaths(&own, self);
    releases_under_traffic(&own, mine);
    wrong_token(&own, mine);
    junk(&own, mine);
    cycles(&own, mine, argc > 1 ? atoi(argv[1]) : 200);
    another_user(&mine);
    OK(add(&own, self));
    return 0;
}
