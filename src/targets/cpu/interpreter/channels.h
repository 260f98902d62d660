/* The part of a region that runs on a vector of channels at each point of a tile.
 *
 * In a gather, a resize or a grid sample, most instructions find places and weights, which all
 * channels share. With a `channel_axis`, a tile's lanes are points, and the tasks leave out
 * whatever depends on the channel. That runs here afterwards, on as many points at a time as fill a
 * tile. */
#ifndef NB_TARGETS_CPU_INTERPRETER_CHANNELS_H
#define NB_TARGETS_CPU_INTERPRETER_CHANNELS_H

#include "targets/cpu/interpreter/program.h"

/* The most points times channels of a tile, so that its sums stay in the cache. */
enum { NB_CHANNEL_LANES = 1 << 13 };

/* One thread's state. */
typedef struct nb_channels {
    const nb_interpreter *self;
    nb_cursor *cursor;
    void *const *slots;
    const size_t *room;
    nb_spaced_tile *tiles; /* those of the tasks, which have none for these instructions */
    struct nb_channel_value *values;
    int64_t visit, block; /* these count the calls below, and the blocks of points in them */
    int points, width;    /* of this visit */
    int first, rows;      /* the points of this block */
} nb_channels;

/* Whether `axis` can be the channels: every access is a stride along it, under a guard that ignores
 * it. The formulas have to be oriented along it. */
bool nb_channels_suit(const nb_interpreter *self, int axis);

/* The bytes that nb_channels_start takes. */
size_t nb_channels_workspace(const nb_interpreter *self);
void nb_channels_start(nb_channels *c, void *workspace);

/* Each follows the tasks that it needs, for `points` lanes of those, with `width` channels. */
void nb_channels_clear(nb_channels *c, int reduction, int points, int width);
void nb_channels_accumulate(nb_channels *c, int reduction, int points, int width);
void nb_channels_store(nb_channels *c, int points, int width);

#endif
