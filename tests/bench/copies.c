/* Preloaded into sbatch, this sends its request $COPIES times: separate jobs, without a process each. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

int slurm_submit_batch_job(void *request, void *reply) {
    int (*submit)(void *, void *) = dlsym(RTLD_NEXT, "slurm_submit_batch_job");
    int failed = 0;
    for (int left = atoi(getenv("COPIES")); left && !failed; left--)
        failed = submit(request, reply);
    return failed;
}
