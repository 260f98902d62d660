/* What the manual's fragments of code take to be declared already. */
#ifndef TESTS_MANUAL_SURROUNDINGS_H
#define TESTS_MANUAL_SURROUNDINGS_H

#include <math.h>
#include <netbuild.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

extern nb_network *network;
extern nb_builder *builder;
extern nb_profile *profile;
extern nb_engine *engine;
extern nb_context *context;
extern nb_stream stream;
extern nb_tensor *x, *kernel, *logits, *row_count, *zeros;
extern void *host_input, *host_output, *device_input, *device_output, *storage;
extern size_t input_size, output_size;

void check(nb_status status);
void *room_for(nb_dims shape);
void *grow(void *storage, size_t size);

#endif
