/* Which of the vendors' libraries a device has, and its handles for them. */
#include "targets/cuda/cuda_target.h"

void nb_cuda_find_libraries(nb_cuda_device *device) {
    nb_label found = {""};
    size_t version;
    if ((device->has_cudnn = nb_open_cudnn() == NB_OK)) {
        version = nb_cudnn.GetVersion();
        nb_label_append(&found, "cuDNN %zu.%zu.%zu", version / 10000, version / 100 % 100,
                        version % 100);
    } else {
        nb_log(NB_LOG_WARNING, "large convolutions will be slower, since %s", nb_last_error());
        nb_label_append(&found, "no cuDNN");
    }
    if ((device->has_cublaslt = nb_open_cublaslt() == NB_OK)) {
        version = nb_cublaslt.GetVersion();
        nb_label_append(&found, ", cuBLASLt %zu.%zu.%zu", version / 10000, version / 100 % 100,
                        version % 100);
    } else {
        nb_log(NB_LOG_WARNING, "large matmuls will be slower, since %s", nb_last_error());
        nb_label_append(&found, ", no cuBLASLt");
    }
    if (device->has_cudnn && !device->has_cublaslt) {
        device->has_cudnn = false;
        nb_log(NB_LOG_WARNING, "large convolutions will be slower, since cuDNN needs cuBLASLt");
    }
    nb_label_append(&device->base.identity, "%s (%s)", device->base.info.name, found.text);
    int major = 0, minor = 0;
    if (nb_open_nvrtc() == NB_OK && nb_nvrtc.Version(&major, &minor) == NVRTC_SUCCESS)
        nb_label_append(&found, ", NVRTC %d.%d", major, minor);
    else
        nb_label_append(&found, ", no NVRTC");
    memcpy(device->base.info.libraries, found.text, sizeof found.text);
}

void nb_cuda_init_handles(nb_cuda_device *device) {
    pthread_mutex_init(&device->vendor_lock, NULL);
    pthread_cond_init(&device->cudnn.has_idle, NULL);
}

nb_status nb_cuda_take_cudnn(nb_cuda_device *device, nb_cudnn_use use, cudnnHandle_t *handle) {
    nb_cudnn_pool *pool = &device->cudnn;
    int most = use == NB_CUDNN_BUILDING ? NB_MAX_CUDNN_HANDLES : 1;
    cudnnStatus_t result = CUDNN_STATUS_SUCCESS;
    pthread_mutex_lock(&device->vendor_lock);
    if (pool->idle_count == 0 && pool->count < most &&
        (result = nb_cudnn.Create(&pool->idle[0])) == CUDNN_STATUS_SUCCESS) {
        pool->idle_count++;
        pool->count++;
    }
    while (pool->idle_count == 0 && pool->count > 0)
        pthread_cond_wait(&pool->has_idle, &device->vendor_lock);
    *handle = pool->idle_count ? pool->idle[--pool->idle_count] : NULL;
    pthread_mutex_unlock(&device->vendor_lock);
    return *handle ? NB_OK
                   : NB_FAIL(NB_ERROR_UNSUPPORTED, "cudnnCreate failed: %s",
                             nb_cudnn.GetErrorString(result));
}

void nb_cuda_return_cudnn(nb_cuda_device *device, cudnnHandle_t handle) {
    pthread_mutex_lock(&device->vendor_lock);
    device->cudnn.idle[device->cudnn.idle_count++] = handle;
    pthread_cond_signal(&device->cudnn.has_idle);
    pthread_mutex_unlock(&device->vendor_lock);
}

nb_status nb_cuda_cublaslt(nb_cuda_device *device, cublasLtHandle_t *handle) {
    pthread_mutex_lock(&device->vendor_lock);
    cublasStatus_t result =
        device->cublaslt ? CUBLAS_STATUS_SUCCESS : nb_cublaslt.Create(&device->cublaslt);
    *handle = device->cublaslt = result ? NULL : device->cublaslt;
    pthread_mutex_unlock(&device->vendor_lock);
    return result ? NB_FAIL(NB_ERROR_UNSUPPORTED, "cublasLtCreate failed: %s",
                            nb_cublaslt.GetStatusName(result))
                  : NB_OK;
}

void nb_cuda_destroy_handles(nb_cuda_device *device) {
    for (int i = 0; i < device->cudnn.idle_count; i++)
        nb_cudnn.Destroy(device->cudnn.idle[i]);
    if (device->cublaslt)
        nb_cublaslt.Destroy(device->cublaslt);
    pthread_cond_destroy(&device->cudnn.has_idle);
    pthread_mutex_destroy(&device->vendor_lock);
}
