/* An instance's memory, and copies to and from it. Only this part calls CUDA. */
#ifndef NB_TRITON_BUFFERS_H
#define NB_TRITON_BUFFERS_H

#include "triton/messages.h"

/* Where an instance runs. */
typedef struct triton_device {
    int32_t gpu;
    nb_stream stream; /* NULL on the CPU */
} triton_device;

typedef struct triton_buffer {
    const triton_device *device;
    char *memory; /* the target's own */
    char *pinned; /* on a GPU: what copies from and to the host go through */
    size_t room, pinned_room;
    size_t size;     /* of the tensor that it holds */
    size_t written;  /* of an input's bytes, */
    size_t uploaded; /* and of those, how many are on their way to the GPU */
    bool is_fetched; /* an output's bytes are in `pinned` */
} triton_buffer;

/* Makes the engine's GPU the thread's current one, as the other calls need it to be. */
server_error *triton_device_open(const nb_engine *engine, triton_device *device);
server_error *triton_device_enter(const triton_device *device);
server_error *triton_device_wait(const triton_device *device);
void triton_device_close(triton_device *device);

/* Makes it an empty tensor of `size` bytes. Its address changes only if it has never been as large.
 */
server_error *triton_buffer_reset(triton_buffer *buffer, size_t size);
void triton_buffer_release(triton_buffer *buffer);

/* Adds to an input, which is on its way once it is whole. A GPU's memory has to stay until the
 * device has been waited for. */
server_error *triton_buffer_append(triton_buffer *buffer, const void *data, size_t size,
                                   server_memory where);

/* Copies part of an output. A GPU's memory has it once the device has been waited for. */
server_error *triton_buffer_read(triton_buffer *buffer, size_t offset, void *data, size_t size,
                                 server_memory where);

/* From the server's memory, wherever that is, to the host. It waits. */
server_error *triton_copy_to_host(void *to, const void *from, size_t size, server_memory where);

#endif
