/* The caller's allocator of GPU memory. */
#include "base/fork.h"
#include "targets/target.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static nb_device_allocator current;

nb_status nb_copy_device_allocator(const nb_device_allocator *allocator,
                                   nb_device_allocator *copy) {
    if (allocator) {
        NB_REQUIRE(allocator->allocate);
        NB_REQUIRE(allocator->release);
        NB_TRY(NB_CHECK_RESERVED(allocator));
    }
    *copy = allocator ? *allocator : (nb_device_allocator){0};
    return NB_OK;
}

nb_status nb_set_device_allocator(const nb_device_allocator *allocator) {
    nb_lock(&lock);
    nb_status status = nb_copy_device_allocator(allocator, &current);
    nb_unlock(&lock);
    return status;
}

nb_device_allocator nb_choose_device_allocator(const nb_device_options *options) {
    if (options->allocator.allocate)
        return options->allocator;
    nb_lock(&lock);
    nb_device_allocator copy = current;
    nb_unlock(&lock);
    return copy;
}
