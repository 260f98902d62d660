/* netbuild's own kernels: writing their text, compiling it, and launching the result. */
#ifndef NB_TARGETS_CUDA_CODEGEN_KERNEL_H
#define NB_TARGETS_CUDA_CODEGEN_KERNEL_H

#include "targets/cuda/cuda_target.h"

/* The files of kernels/, embedded by the build. */
extern const char nb_source_intrinsics[], nb_source_scalars[], nb_source_parameters[],
    nb_source_window[], nb_source_epilogue[], nb_source_depthwise[], nb_source_planar[],
    nb_source_stem[], nb_source_factors[], nb_source_gemm[], nb_source_hopper[], nb_source_check[],
    nb_source_tf32[];

struct nb_kernel {
    char *text;    /* until it is readied */
    char *failure; /* why it could not be compiled or loaded, or NULL */
    const char *name;
    uint64_t hash;
    size_t shared; /* bytes of shared memory for each block */
    int users;     /* the calls that hold it; one with none is not compiled */
    nb_blob *code;
    cudaLibrary_t library;
    cudaKernel_t function;
};

enum { NB_MAX_KERNEL_SIZES = 320 };

/* A kernel with all that a launch needs. Its Arguments are `slots`, the addresses of a step's
 * operands, `workspace` and `packed`, and `sizes`, the values of the expressions here. */
typedef struct nb_kernel_call {
    nb_kernel *kernel; /* NULL in a call that does nothing */
    int operand_count; /* the step's */
    NB_VECTOR(nb_expr) sizes;
    nb_expr grid[3];
    unsigned threads;
    unsigned cluster; /* blocks along y that share their shared memory; 0 or 1 for none */
} nb_kernel_call;

/* A kernel's text under way. Start with nb_source_begin, and always finish with nb_source_end. */
typedef struct nb_kernel_source {
    nb_expr_pool *pool;
    nb_kernel_call *call;
    nb_text text;
    bool in_namespace;
    nb_text undefinitions; /* of the macros that end with that */
} nb_kernel_source;

/* The text has intrinsics.cuh, scalars.cuh, parameters.cuh and `struct Arguments` before whatever
 * is appended. */
nb_kernel_source nb_source_begin(const nb_step *step, nb_kernel_call *call);

/* "float", "Half", "unsigned char": how the kernels spell a type in memory. */
const char *nb_source_type(nb_type type);

/* "64", or "arguments.sizes[2]" for what is known only at launch. */
nb_label nb_source_size(nb_kernel_source *source, nb_expr size);

/* The address of an operand, NB_WORKSPACE_SLOT or NB_PACKED_SLOT, as "arguments.slots[2]". */
nb_label nb_source_slot(int slot);

/* Gives the value of a kernel's PARAMETER. */
void nb_source_constant(nb_kernel_source *source, const char *name, int64_t value);

/* Appends "#define <name>", and returns the text, for the caller to append the rest of the line.
 * Every MACRO_PARAMETER is defined through this. */
nb_text *nb_source_macro(nb_kernel_source *source, const char *name);

/* Each defines a macro. A size is an int, and needs `arguments` in scope unless it is a number. */
void nb_source_define(nb_kernel_source *source, const char *name, int64_t value);
void nb_source_define_size(nb_kernel_source *source, const char *name, nb_expr size);

/* Defines <name>_TYPE, and <name>_DATA: a pointer to the view's first element. */
void nb_source_define_view(nb_kernel_source *source, const char *name, const nb_view *view);

/* Appends factors.cuh for a convolution or matmul. */
void nb_source_define_factors(nb_kernel_source *source, const nb_step *step);

/* Appends window.cuh for a convolution of two or three spatial axes, with a fixed filter size. */
void nb_source_define_window(nb_kernel_source *source, const nb_step *step);

/* What is appended between these two lies in a namespace, and the macros of nb_source_macro end
 * with it. So one text can define the operands of several steps. Namespaces do not nest. */
void nb_source_open_namespace(nb_kernel_source *source, const char *name);
void nb_source_close_namespace(nb_kernel_source *source);

/* Sets the call's kernel: the function `name` in the text. Its grid and threads are the caller's to
 * set. The kernel is compiled when the tactics are readied. */
nb_status nb_source_end(nb_kernel_source *source, nb_cuda_device *device, const char *name,
                        size_t shared);

/* Renders a region of `step`, which may also name the workspace and the packed weights. */
nb_status nb_region_call(nb_cuda_device *device, const nb_problem *problem, const nb_region *region,
                         nb_kernel_call *call);

nb_status nb_kernel_launch(const nb_cuda_device *device, const nb_kernel_call *call,
                           const nb_launch *launch);
/* Appends that launch, if these sizes give it any blocks. */
nb_status nb_kernel_count(const nb_kernel_call *call, const nb_sizes *sizes, double bytes,
                          nb_launch_counts *counts);
nb_status nb_kernel_save(const nb_kernel_call *call, nb_cache *cache);
void nb_kernel_call_release(nb_kernel_call *call);

/* Compiles and loads one kernel, from the cache if that has it. Any thread may do so. What
 * goes wrong with this kernel alone becomes its `failure`. */
nb_status nb_kernel_ready(const nb_cuda_device *device, nb_kernel *kernel, const nb_cache *cache);
void nb_kernels_release(nb_cuda_device *device);

/* A tactic that is one kernel call. */
typedef struct nb_kernel_tactic {
    nb_tactic base;
    nb_kernel_call call;
    nb_kernel_call packing; /* fills its packed weights, if it has any */
    double extra_bytes;     /* that it reads of those, less what they spare it of the operands */
} nb_kernel_tactic;

typedef nb_status (*nb_kernel_describer)(nb_cuda_device *device, const nb_problem *problem,
                                         const char *spec, nb_kernel_call *call);

/* Makes one, with `describe` filling in its call. */
nb_status nb_kernel_tactic_make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                                nb_kernel_describer describe, nb_tactic **tactic);

/* Whether every buffer of the step can be indexed with an int. */
bool nb_step_is_small(const nb_step *step);

/* An extent of the step, or 0 if it is not a number. */
static inline int64_t nb_fixed_extent(const nb_step *step, nb_expr extent) {
    return nb_expr_is_number(step->pool, extent) ? nb_expr_low(step->pool, extent) : 0;
}

/* The elements between two pixels of a convolution's x, unless nb_step_reads_planar. */
nb_expr nb_pixel_pitch(const nb_step *step);

/* The patches of this size that cover the images which a convolution gives. */
nb_expr nb_patch_count(const nb_step *step, int64_t rows, int64_t columns);

#endif
