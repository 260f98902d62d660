/* What a target provides. Targets know steps and regions, and nothing of layers or ONNX.
 *
 * A tactic is one way to run a step. A short text, its spec, says which: "generated", or the name
 * of a family and its settings. Steps that pose the same problem share one tactic. */
#ifndef NB_TARGETS_TARGET_H
#define NB_TARGETS_TARGET_H

#include "ir/graph/check.h"
#include "targets/abilities.h"
#include "targets/cache.h"

/* The spec of the tactic that runs a step's own region. It serves every shape. */
#define NB_GENERATED "generated"

typedef struct nb_backend nb_backend;
typedef struct nb_tactic nb_tactic;
typedef struct nb_queue nb_queue;         /* keeps one context's runs in order */
typedef struct nb_recording nb_recording; /* launches that can be replayed at once */

/* A set of families of tactics, with a bit for each; see families.c. */
typedef uint32_t nb_families;

/* What a plan for a GPU depends on. */
typedef struct nb_card {
    int capability; /* 89 for 8.9 */
    int processors;
    int shared_limit; /* the most bytes of shared memory that a block can have */
} nb_card;

typedef struct nb_device_options {
    int device; /* or NB_CURRENT_DEVICE */
    int threads;
    bool offline; /* touch no hardware: tactics can be proposed and made, but not readied or run */
    nb_families excluded;          /* no tactic of these is proposed or made */
    nb_card card;                  /* that an offline GPU stands for; zeros for the default one */
    nb_device_allocator allocator; /* zeros for nb_set_device_allocator's */
} nb_device_options;

/* An open device. A target's own struct starts with this one. */
typedef struct nb_device {
    const nb_backend *backend;
    nb_device_info info;
    nb_label identity; /* tactics and code that were saved under another one do not apply */
    bool offline;
    nb_card card;                  /* zeros on the CPU */
    int ordinal;                   /* a GPU's number */
    nb_device_allocator allocator; /* the caller's, or zeros */
    int generation;                /* of the one process that can use it, or 0; see base/fork.h */
} nb_device;

/* A step at the sizes that it is tuned for. All of it outlives the tactics. */
typedef struct nb_problem {
    const nb_step *step;
    const nb_sizes *opt;
    size_t workspace_limit;
    int level;               /* how many candidates to propose, from 0 to 5 */
    const nb_sizes *largest; /* with each symbol at its maximum; a product on the CPU needs it */
} nb_problem;

/* Likeliest first. */
typedef NB_VECTOR(nb_label) nb_specs;

typedef enum nb_reach {
    NB_REACH_OPT,  /* it runs only at the sizes it was made for */
    NB_REACH_FEW,  /* it declines all but the smallest sizes */
    NB_REACH_SOME, /* it may decline other sizes */
    NB_REACH_ALL
} nb_reach;

typedef struct nb_launch {
    const nb_sizes *sizes;
    const void *binding;
    void *const *slots; /* the address of each of the step's operands */
    void *workspace;
    nb_stream stream;
    /* It has nothing to do with the launch before it, whose tactic hands over late, so it may run
     * beside that one. It still must not end first. */
    bool pdl_independent;
    nb_fault *fault; /* where its checks report, under numbers from `first_check` on; or NULL */
    uint32_t first_check;
    void *packed; /* what the tactic's `pack` has made of this step's weights */
} nb_launch;

/* One kernel, or one call of a library or a plugin. */
typedef struct nb_launch_count {
    const char *kernel;      /* a name that outlives the tactic */
    int64_t blocks, threads; /* 0 unless it is a kernel of netbuild's own on a GPU */
    double bytes;            /* see ir/step/cost.h */
} nb_launch_count;

typedef NB_VECTOR(nb_launch_count) nb_launch_counts;

/* The address of an operand, NB_WORKSPACE_SLOT or NB_PACKED_SLOT. */
static inline void *nb_launch_address(const nb_launch *launch, int slot) {
    return slot == NB_WORKSPACE_SLOT ? launch->workspace
           : slot == NB_PACKED_SLOT  ? launch->packed
                                     : launch->slots[slot];
}

/* Only `bind`, `launch`, `count` and `workspace_at` are called once an engine is ready, and from
 * several threads at once. They must not add to the step's pool. All but `launch` and `destroy` may
 * be NULL. */
typedef struct nb_tactic_methods {
    /* Does the work for one set of sizes, compiling nothing. NB_ERROR_UNSUPPORTED declines them. */
    nb_status (*bind)(const nb_tactic *tactic, const nb_sizes *sizes, void **binding);
    void (*unbind)(const nb_tactic *tactic, void *binding);
    nb_status (*launch)(const nb_tactic *tactic, const nb_launch *launch);
    /* Keeps whatever makes the tactic quick to ready again. */
    nb_status (*save)(const nb_tactic *tactic, nb_cache *cache);
    void (*destroy)(nb_tactic *tactic);
    /* Appends what `launch` does at these sizes. The tactic need not be ready. With none, that is
     * one pass over the step. It may decline them as `bind` does. */
    nb_status (*count)(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts);
    /* Fills `packed`, from constant operands alone, once for each step and before any launch. */
    nb_status (*pack)(const nb_tactic *tactic, const nb_launch *launch);
    /* For a step with no bound: the workspace of a launch, which may be more than the tactic's. */
    size_t (*workspace_at)(const nb_tactic *tactic, const nb_sizes *sizes, const void *binding);
} nb_tactic_methods;

/* A family's own struct starts with this one. */
struct nb_tactic {
    const nb_tactic_methods *methods;
    nb_device *device;
    nb_problem problem;
    nb_label spec;
    nb_reach reach;
    size_t workspace; /* the bytes that any launch may use; final once it is readied */
    size_t packed;    /* likewise, the bytes of weights in a form of its own, for each step */
    bool usable; /* false once readying it has shown that it is declined, or does not compile */
    bool calls_others;      /* a vendor's library, or a plugin */
    bool may_hide_nan;      /* a library does its activation, so only the tuner can vouch for it */
    bool pdl_triggers_late; /* the next launch cannot start until all before this one has ended */
    size_t first_kernel, end_kernel; /* the target's own numbers for what it needs compiled */
};

/* Enqueues work on a stream. */
typedef nb_status (*nb_enqueuer)(void *state, nb_stream stream);

/* One launch on its own, and the nb_enqueuer for it. */
typedef struct nb_trial {
    const nb_tactic *tactic;
    nb_launch launch;
} nb_trial;

nb_status nb_enqueue_trial(void *trial, nb_stream stream);

struct nb_backend {
    nb_target target;
    const char *name;
    const nb_abilities *abilities;
    bool uses_host_memory; /* so it needs none of the functions from `allocate` on */

    nb_status (*count_devices)(int *count);
    nb_status (*open)(const nb_device_options *options, nb_device **device);
    void (*close)(nb_device *device);

    /* Appends the candidates for a library step, without NB_GENERATED. */
    nb_status (*propose)(nb_device *device, const nb_problem *problem, nb_specs *specs);
    /* Quick. NB_ERROR_UNSUPPORTED if the spec does not apply to the problem on this device. */
    nb_status (*make_tactic)(nb_device *device, const nb_problem *problem, const char *spec,
                             nb_tactic **tactic);
    /* Compiles, on all cores, what the tactics need and `cache`, which may be NULL, lacks. A
     * tactic that fails becomes unusable, unless its step has no other. */
    nb_status (*ready_tactics)(nb_device *device, nb_tactic *const *tactics, size_t count,
                               const nb_cache *cache);

    nb_status (*allocate)(nb_device *device, size_t size, void **memory);
    void (*release)(nb_device *device, void *memory);
    /* Either way between host and device. It is done when the call returns. */
    nb_status (*copy)(nb_device *device, void *to, const void *from, size_t size);
    /* To the host, once the work on `stream` is done. */
    nb_status (*read)(void *to, const void *from, size_t size, nb_stream stream);
    /* Either way too, or within the device, on `stream`: `rows` runs of `size` bytes each. */
    nb_status (*copy_rows)(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                           size_t size, size_t rows, nb_stream stream);
    nb_status (*fill)(void *memory, int byte, size_t size, nb_stream stream);
    /* Refuses an address that a kernel would fault on. */
    nb_status (*check_address)(nb_device *device, const void *address);
    /* Makes the device the thread's current one for tactics and the functions below. */
    nb_status (*enter)(nb_device *device, int *previous);
    void (*leave)(nb_device *device, int previous);

    /* A zeroed record that kernels can write, and the host can read at any time. */
    nb_status (*take_fault)(nb_device *device, nb_fault **fault);
    void (*return_fault)(nb_device *device, nb_fault *fault);

    nb_status (*create_queue)(nb_device *device, nb_queue **queue);
    void (*destroy_queue)(nb_queue *queue); /* waits for its runs */
    /* From now on, an outdated recording is updated with no capture, where only netbuild's own
     * kernels have other sizes or addresses. Its enqueuer has to call `launch` for each step, and
     * enqueue nothing else. A step that `calls_others` has to keep its sizes. */
    void (*keep_launches)(nb_queue *queue, bool keeps);
    nb_status (*launch)(const nb_tactic *tactic, const nb_launch *launch);
    /* Records `enqueue` into `*recording`, unless `is_current` says that it was; an outdated
     * recording is reused if it can be. If another thread disturbs that, `is_current` stays false.
     */
    nb_status (*record)(nb_queue *queue, nb_enqueuer enqueue, void *state, nb_recording **recording,
                        bool *is_current);
    /* Likewise, and then runs it on `stream` after the queue's last run. With no `recording`, or
     * none that is current, the work is enqueued as it is. */
    nb_status (*submit)(nb_queue *queue, nb_enqueuer enqueue, void *state, nb_recording **recording,
                        bool *is_current, nb_stream stream);
    /* Likewise, but records nothing, so `enqueue` may wait. Refuses a stream under capture. */
    nb_status (*submit_stepwise)(nb_queue *queue, nb_enqueuer enqueue, void *state,
                                 nb_stream stream);
    nb_status (*is_captured)(nb_stream stream, bool *is_captured); /* by the caller */
    /* After what `stream` holds so far. Under a capture, in each launch of the caller's graph. */
    nb_status (*record_event)(nb_event event, nb_stream stream);
    void (*destroy_recording)(nb_recording *recording);
    nb_stream (*own_stream)(nb_queue *queue);
    nb_status (*wait)(nb_queue *queue); /* for the queue's runs, and for its own stream */
    /* The microseconds that `enqueue` takes when replayed, or a rough figure if that is far above
     * `to_beat`. */
    nb_status (*time)(nb_queue *queue, nb_enqueuer enqueue, void *state, double to_beat,
                      double *microseconds);
};

/* NB_TARGET_CPU or NB_TARGET_CUDA. */
nb_status nb_backend_find(nb_target target, const nb_backend **backend);

/* Zeroed memory for a family's struct, with the common part filled in; NULL if there is none. */
void *nb_tactic_create(size_t size, const nb_tactic_methods *methods, nb_device *device,
                       const nb_problem *problem, const char *spec);
void nb_tactic_destroy(nb_tactic *tactic);
nb_status nb_tactic_bind(const nb_tactic *tactic, const nb_sizes *sizes, void **binding);
void nb_tactic_unbind(const nb_tactic *tactic, void *binding);

/* Appends the launches of a step that has this tactic: none if it is idle. */
nb_status nb_tactic_count(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts);
nb_status nb_launch_counts_add(nb_launch_counts *counts, nb_launch_count count);
double nb_launch_counts_bytes(const nb_launch_counts *counts);

/* The one tactic of an NB_PLUGIN's step, whatever the target. */
nb_status nb_plugin_make_tactic(nb_device *device, const nb_problem *problem, nb_tactic **tactic);

/* Runs a step's generated form on the CPU, once. */
nb_status nb_run_on_host(const nb_step *step, const nb_sizes *sizes, void *const *slots,
                         nb_fault *fault);

nb_status nb_specs_add(nb_specs *specs, const char *format, ...) NB_PRINTF(2);

/* The number after " key=" in a spec, or `otherwise`. */
int64_t nb_spec_number(const char *spec, const char *key, int64_t otherwise);

/* Whether the spec's first word is `family`. */
bool nb_spec_is(const char *spec, const char *family);

/* From names with commas between them. One that is unknown is refused, but the others are
 * still given. */
nb_status nb_families_parse(const char *names, nb_families *families);
nb_label nb_families_names(nb_families families);

/* Whether the spec's family, or that of a tactic inside it, is one of them. */
bool nb_spec_uses(const char *spec, nb_families families);
bool nb_spec_calls_vendor(const char *spec);

/* The usual card of a compute capability; for 0, of 9.0. One that is unknown is refused. */
nb_status nb_card_find(int capability, nb_card *card);
nb_label nb_capability_label(int capability); /* "8.9" */

/* Checks and copies what a caller gave; NULL gives zeros. A failure leaves `copy` alone. */
nb_status nb_copy_device_allocator(const nb_device_allocator *allocator, nb_device_allocator *copy);

/* That of the options, or else what nb_set_device_allocator was last given, or else zeros. */
nb_device_allocator nb_choose_device_allocator(const nb_device_options *options);

/* The target's memory, whichever kind that is. */
nb_status nb_device_allocate(nb_device *device, size_t size, void **memory);
void nb_device_release(nb_device *device, void *memory);
/* Waits for `stream`, and copies to the host. Only for steps that synchronize. */
nb_status nb_device_read(nb_device *device, void *to, const void *from, size_t size,
                         nb_stream stream);
nb_status nb_device_enter(nb_device *device, int *previous);
void nb_device_leave(nb_device *device, int previous);
/* Whether a parent of this process opened it, and it is no use here. What it holds must not even be
 * released. */
bool nb_device_is_inherited(const nb_device *device);

extern const nb_backend nb_cpu_backend, nb_cuda_backend;

#endif
