/* Models that several programs use. */
#ifndef NB_TESTS_SUPPORT_NETWORKS_H
#define NB_TESTS_SUPPORT_NETWORKS_H

#include "support/layers.h"
#include "support/runner.h"

/* A convolution, a residual, pooling, a matmul and a softmax, on [N0, 4, N1, 6]. Its ports are "x0"
 * and "y1", and its range is a batch of 1 to 4 and a height of 2 to 9. */
extern const subject small_network;

/* Every kind of block of the originals, with few channels, on [N0, 3, 32, 32]. */
void reduced_resnet(const void *unused);
void reduced_mobilenet(const void *unused);

/* Embeddings and one encoder block, on token ids and a mask [N0, N1], with N1 up to 40. */
void reduced_bert(const void *unused);

/* A random graph of moves, maps and sums over three dynamic extents. If it is `unfused`, every
 * tensor in it is an output too. */
subject random_network(uint64_t seed, bool unfused);

/* Likewise, but it also splits, joins, gates, updates in place, loops and branches. */
subject random_branching_network(uint64_t seed);

#endif
