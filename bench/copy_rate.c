/* copy_rate BYTES: the GPU memory's bandwidth as JSON. It is that of the quickest of several rounds
 * of copies within the GPU, and counts what is read and what is written. */
#include "checks.h"
#include <time.h>

enum { ROUNDS = 4, COPIES = 16 };

static double seconds_when_idle(void) {
    struct timespec now;
    check_cuda(cudaDeviceSynchronize());
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int main(int argc, char **argv) {
    size_t size = argc == 2 ? strtoull(argv[1], NULL, 10) : 0;
    require(size > 0, "usage: copy_rate BYTES");
    char *memory = NULL;
    check_cuda(cudaMalloc((void **)&memory, 2 * size));
    check_cuda(cudaMemsetAsync(memory, 0x5A, size, NULL));
    double least = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start = seconds_when_idle();
        for (int i = 0; i < COPIES; i++)
            check_cuda(
                cudaMemcpyAsync(memory + size, memory, size, cudaMemcpyDeviceToDevice, NULL));
        double seconds = seconds_when_idle() - start;
        least = round == 0 || seconds < least ? seconds : least;
    }
    printf("{\"bytes_per_second\": %.1f}\n", 2.0 * COPIES * (double)size / least);
    check_cuda(cudaFree(memory));
    return 0;
}
