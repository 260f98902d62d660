/* Records that kernels write and the host reads without waiting. They are pinned host memory, which
 * stays until the device closes, since freeing it would stall every stream of the GPU. */
#include "targets/cuda/cuda_target.h"

enum { PAGE_RECORDS = 256 };

static nb_status add_page(nb_fault_pool *pool) {
    void *page;
    if (!NB_RESERVE(&pool->pages, pool->pages.count + 1) ||
        !NB_RESERVE(&pool->idle, (pool->pages.count + 1) * PAGE_RECORDS))
        return NB_ERROR_OUT_OF_MEMORY;
    NB_TRY(NB_CUDA(cudaMallocHost, &page, PAGE_RECORDS * sizeof(nb_fault)));
    pool->pages.items[pool->pages.count++] = page;
    for (int i = 0; i < PAGE_RECORDS; i++)
        pool->idle.items[pool->idle.count++] = (nb_fault *)page + i;
    return NB_OK;
}

nb_status nb_cuda_take_fault(nb_device *device, nb_fault **fault) {
    nb_fault_pool *pool = &((nb_cuda_device *)device)->faults;
    pthread_mutex_lock(&pool->lock);
    nb_status status = pool->idle.count ? NB_OK : add_page(pool);
    if (status == NB_OK)
        *(*fault = pool->idle.items[--pool->idle.count]) = (nb_fault){0};
    pthread_mutex_unlock(&pool->lock);
    return status;
}

void nb_cuda_return_fault(nb_device *device, nb_fault *fault) {
    nb_fault_pool *pool = &((nb_cuda_device *)device)->faults;
    pthread_mutex_lock(&pool->lock);
    pool->idle.items[pool->idle.count++] = fault;
    pthread_mutex_unlock(&pool->lock);
}

void nb_cuda_release_faults(nb_fault_pool *pool, bool is_entered) {
    for (size_t i = 0; is_entered && i < pool->pages.count; i++)
        cudaFreeHost(pool->pages.items[i]);
    nb_free((void *)pool->pages.items);
    nb_free((void *)pool->idle.items);
}
