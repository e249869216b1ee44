/* Forks, memory use, profiling, and each way for a job to end. The argument picks one. */
#define _DEFAULT_SOURCE
#include <pshmem.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static long word = 5, never;
static int profiled;

void shmem_long_p(long *dest, long value, int pe)
{
    profiled++;
    pshmem_long_p(dest, value, pe);
}

static int status_of_child(int calls_library)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        CHECK(word == 5);
        word = 6;
        if (calls_library)
            shmem_barrier_all();
        exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && word == 5);
    return WEXITSTATUS(status);
}

static void use_a_large_heap(void)
{
    struct rusage usage;
    size_t len = (size_t)63 << 30;
    char *block = shmem_calloc(len, 1);
    CHECK(block && !shmem_malloc((size_t)1 << 30));
    shmem_char_p(block + len - 1, 7, next);
    shmem_barrier_all();
    CHECK(block[len - 1] == 7 && !getrusage(RUSAGE_SELF, &usage) && usage.ru_maxrss < 256 << 10);
}

static void misbehave(const char *how)
{
    long local = 0;
    if (!strcmp(how, "exit0") || !strcmp(how, "exit9")) {
        printf("last words");
        shmem_global_exit(how[4] - '0');
    }
    if (!strcmp(how, "fail"))
        exit(3);
    if (!strcmp(how, "die"))
        raise(SIGKILL);
    if (!strcmp(how, "leave"))
        exit(0);
    if (!strcmp(how, "stack"))
        shmem_long_put(&local, &word, 1, 0);
    if (!strcmp(how, "overrun"))
        shmem_long_get(&local, &word, SIZE_MAX / 4, 0);
    if (!strcmp(how, "unaligned"))
        shmem_int_atomic_inc((int *)((uintptr_t)&word + 1), 0);
    if (!strcmp(how, "negative"))
        shmem_long_g(&word, -1);
    if (!strcmp(how, "beyond"))
        shmem_long_g(&word, n);
    if (!strcmp(how, "stride"))
        shmem_long_iput(&word, &local, 0, 1, 1, 0);
    if (!strcmp(how, "free"))
        shmem_free(&word);
    if (!strcmp(how, "unlock"))
        shmem_clear_lock(&never);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    if (!strcmp(argv[1], "early"))
        shmem_quiet();
    start_pes(0);
    start_pes(0);
    me = _my_pe(), n = _num_pes(), next = (me + 1) % n;
    if (!strcmp(argv[1], "large")) {
        use_a_large_heap();
    } else if (!strcmp(argv[1], "fork")) {
        CHECK(status_of_child(0) == 0 && status_of_child(1) == 1);
        shmem_barrier_all();
        shmem_long_p(&word, 8, next);
        shmem_wait_until(&word, SHMEM_CMP_EQ, 8);
        CHECK(profiled == 1);
    } else {
        /* Only a flush writes this out. */
        fprintf(fdopen(dup(STDOUT_FILENO), "a"), "PE %d is up\n", me);
        shmem_barrier_all();
        if (me == 1)
            misbehave(argv[1]);
        while (!strcmp(argv[1], "die"))
            shmem_long_g(&word, 1);
        shmem_wait(&never, 0);
    }
}
