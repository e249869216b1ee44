// Jobs: the launcher's, and one over the caller's own all-gather.
#include "check.h"

static int over_launcher(void *user, const void *mine, size_t len, void *all)
{
    return (int)udma_job_all_gather(user, mine, len, all);
}

static int broken(void *user, const void *mine, size_t len, void *all)
{
    (void)user, (void)mine, (void)len, (void)all;
    return 42;
}

int main(int argc, char **argv)
{
    udma_job *launched, *own;
    size_t rank, size, all[8] = {0};
    OK(udma_job_from_env(&launched));
    OK(udma_job_rank(launched, &rank, &size));
    if (argc > 1 && strcmp(argv[1], "abort") == 0 && rank == 1)
        udma_job_abort(launched, 7);

    all[rank] = 10 * rank;
    OK(udma_job_all_gather(launched, &all[rank], sizeof *all, all));
    for (size_t other = 0; other < size; other++)
        CHECK(all[other] == 10 * other);
    FAILS(UDMA_ERR_MISMATCH, "same length", udma_job_all_gather(launched, &rank, rank, all));
    FAILS(UDMA_ERR_JOB, "already joined", udma_job_from_env(&own));
    FAILS(UDMA_ERR_INVALID, "256", udma_job_abort(launched, 256));
    FAILS(UDMA_ERR_RANGE, "rank 2", udma_job_with_all_gather(2, 2, broken, NULL, &own));

    OK(udma_job_with_all_gather(rank, size, broken, NULL, &own));
    FAILS(UDMA_ERR_JOB, "returned 42", udma_job_all_gather(own, &rank, sizeof rank, all));
    OK(udma_job_close(own));

    udma_device *device;
    udma_rma *rma;
    udma_rma_config config = udma_rma_config_default();
    OK(udma_device_open_default(&device));
    OK(udma_job_with_all_gather(rank, size, over_launcher, launched, &own));
    OK(udma_rma_init(own, device, &config, &rma));
    OK(udma_device_close(device));
    OK(udma_rma_all_gather(rma, &rank, sizeof rank, all));
    for (size_t other = 0; other < size; other++)
        CHECK(all[other] == other);
    OK(udma_rma_finish(rma));
    OK(udma_job_close(launched));

    OK(udma_job_solo(&own));
    OK(udma_job_rank(own, &rank, &size));
    CHECK(rank == 0 && size == 1);
    OK(udma_job_close(own));
    return 0;
}
