/* NVRTC, cuBLASLt and cuDNN, opened on first use so that a program starts anywhere. */
#ifndef NB_TARGETS_CUDA_RUNTIME_LIBRARIES_H
#define NB_TARGETS_CUDA_RUNTIME_LIBRARIES_H

#include "base/status.h"
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn_graph.h>
#include <nvrtc.h>

/* Each list starts with the function that tells the version. */
#define NB_NVRTC_FUNCTIONS(X)                                                                      \
    X(nvrtc, Version)                                                                              \
    X(nvrtc, GetErrorString)                                                                       \
    X(nvrtc, CreateProgram)                                                                        \
    X(nvrtc, CompileProgram)                                                                       \
    X(nvrtc, GetProgramLogSize)                                                                    \
    X(nvrtc, GetProgramLog)                                                                        \
    X(nvrtc, GetNumSupportedArchs)                                                                 \
    X(nvrtc, GetSupportedArchs)                                                                    \
    X(nvrtc, GetPTXSize)                                                                           \
    X(nvrtc, GetPTX)                                                                               \
    X(nvrtc, GetCUBINSize)                                                                         \
    X(nvrtc, GetCUBIN)                                                                             \
    X(nvrtc, DestroyProgram)

#define NB_CUBLASLT_FUNCTIONS(X)                                                                   \
    X(cublasLt, GetVersion)                                                                        \
    X(cublasLt, GetStatusName)                                                                     \
    X(cublasLt, Create)                                                                            \
    X(cublasLt, Destroy)                                                                           \
    X(cublasLt, MatmulDescCreate)                                                                  \
    X(cublasLt, MatmulDescDestroy)                                                                 \
    X(cublasLt, MatmulDescSetAttribute)                                                            \
    X(cublasLt, MatrixLayoutCreate)                                                                \
    X(cublasLt, MatrixLayoutDestroy)                                                               \
    X(cublasLt, MatrixLayoutSetAttribute)                                                          \
    X(cublasLt, MatmulPreferenceCreate)                                                            \
    X(cublasLt, MatmulPreferenceDestroy)                                                           \
    X(cublasLt, MatmulPreferenceSetAttribute)                                                      \
    X(cublasLt, MatmulAlgoGetHeuristic)                                                            \
    X(cublasLt, MatmulAlgoCheck)                                                                   \
    X(cublasLt, MatmulAlgoConfigGetAttribute)                                                      \
    X(cublasLt, MatmulAlgoCapGetAttribute)                                                         \
    X(cublasLt, Matmul)

#define NB_CUDNN_FUNCTIONS(X)                                                                      \
    X(cudnn, GetVersion)                                                                           \
    X(cudnn, GetCudartVersion)                                                                     \
    X(cudnn, GetErrorString)                                                                       \
    X(cudnn, GetLastErrorString)                                                                   \
    X(cudnn, Create)                                                                               \
    X(cudnn, Destroy)                                                                              \
    X(cudnn, SetStream)                                                                            \
    X(cudnn, BackendCreateDescriptor)                                                              \
    X(cudnn, BackendDestroyDescriptor)                                                             \
    X(cudnn, BackendSetAttribute)                                                                  \
    X(cudnn, BackendGetAttribute)                                                                  \
    X(cudnn, BackendFinalize)                                                                      \
    X(cudnn, BackendExecute)

#define NB_FUNCTION_POINTER(prefix, name) __typeof__(prefix##name) *(name);

/* Each is filled in once the function beside it has succeeded, which fails with
 * NB_ERROR_UNAVAILABLE and the reason. */
extern struct nb_nvrtc_table { NB_NVRTC_FUNCTIONS(NB_FUNCTION_POINTER) } nb_nvrtc;
nb_status nb_open_nvrtc(void);

extern struct nb_cublaslt_table { NB_CUBLASLT_FUNCTIONS(NB_FUNCTION_POINTER) } nb_cublaslt;
nb_status nb_open_cublaslt(void);

/* cuDNN ends the process if it is given a graph while cuBLASLt is not open. */
extern struct nb_cudnn_table { NB_CUDNN_FUNCTIONS(NB_FUNCTION_POINTER) } nb_cudnn;
nb_status nb_open_cudnn(void);

#endif
