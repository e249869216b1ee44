// A job of three ranks, of which the last is killed in mid-traffic. Rank 0 ends it with status 9.
#define _XOPEN_SOURCE 700
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { VICTIM = 2, ADDS = 50, SURVIVED = 9 };
enum { READY, NOISE, COUNT, DONE, WORDS };

static udma_rma *rma;
static uint64_t *words;

static void await(size_t word, uint64_t value)
{
    udma_value seen;
    udma_condition equal = {UDMA_U64, UDMA_EQ, {value}};
    OK(udma_wait_until(rma, &words[word], equal, &seen));
}

static void be_the_victim(void)
{
    uint64_t old;
    await(READY, 2);
    // The timer's signal kills it.
    struct itimerval soon = {.it_value = {.tv_usec = 1 + getpid() % 5000}};
    CHECK(setitimer(ITIMER_REAL, &soon, NULL) == 0);
    for (size_t pe = 0;; pe = 1 - pe)
        OK(udma_fetch_add(rma, &words[NOISE], 1, pe, &old));
}

// A wait could end for the victim's death, so a survivor looks at its own words by hand.
static void watch(size_t word, uint64_t value, size_t me)
{
    for (uint64_t seen = 0; seen != value;)
        OK(udma_fetch_add(rma, &words[word], 0, me, &seen));
}

static void survive(size_t me)
{
    uint64_t old;
    udma_result result = udma_fetch_add(rma, &words[READY], 1, VICTIM, &old);
    while (result == UDMA_OK)
        result = udma_fetch_add(rma, &words[NOISE], 1, VICTIM, &old);
    FAILS(UDMA_ERR_PEER, "PE 2", result);

    for (uint64_t adds = 0; adds < ADDS; adds++) {
        OK(udma_fetch_add(rma, &words[COUNT], 1, 1 - me, &old));
        CHECK(old == adds);
    }
    watch(COUNT, ADDS, me);
    if (me == 0) {
        watch(DONE, 1, me);
        udma_rma_abort(rma, SURVIVED);
    }
    // Rank 0 may end the job before this returns.
    udma_fetch_add(rma, &words[DONE], 1, 0, &old);
    pause();
}

int main(void)
{
    const char *rank = getenv("PMI_RANK");
    alarm(60);
    // The victim's parent outlives it, or the launcher would end the job.
    if (rank != NULL && atoi(rank) == VICTIM && fork() != 0) {
        int status;
        CHECK(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM);
        pause();
    }
    size_t me, size;
    void *start;
    udma_rma_config config = udma_rma_config_default();
    OK(udma_rma_from_env(&config, &rma));
    OK(udma_rma_rank(rma, &me, &size));
    OK(udma_alloc(rma, WORDS * sizeof *words, &start));
    words = start;
    if (me == VICTIM)
        be_the_victim();
    survive(me);
    return 1;
}
