/* libtilecall: Triton-language kernels as XLA custom calls, with no Python.
 *
 * A runtime registers tilecall's handlers. A compiler describes a call, resolves it, and puts the
 * result in its program. Programs built against this header work with every later release.
 *
 * A function that can fail returns a `tilecall_error*`, which is null on success. Such a function
 * refuses a null pointer, and changes nothing when it fails. Strings are UTF-8, end with a zero
 * unless they come with a size, and are copied. Any thread may use an object, and several may at
 * once through a `const` pointer. */

#ifndef TILECALL_H_
#define TILECALL_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Such as "0.1.0". */
const char* tilecall_version(void);

/* ---- Errors ---- */

typedef struct tilecall_error tilecall_error;

/* Later releases may add codes. */
enum {
  TILECALL_OK = 0,
  /* An argument is wrong. */
  TILECALL_INVALID = 1,
  /* A file cannot be read. */
  TILECALL_IO = 2,
  /* The kernel breaks a rule of the language. The message quotes it. */
  TILECALL_COMPILE = 3,
  /* A stored call is damaged, or is from a newer tilecall. */
  TILECALL_DESCRIPTION = 4,
  /* The plugin cannot take tilecall's handlers. */
  TILECALL_UNAVAILABLE = 5,
  /* A bug in tilecall. */
  TILECALL_INTERNAL = 6
};

/* For null, TILECALL_OK and "". The message lives as long as the error. */
int tilecall_error_code(const tilecall_error* error);
const char* tilecall_error_message(const tilecall_error* error);

/* Each `free` function takes null too. */
void tilecall_error_free(tilecall_error* error);

/* ---- Running programs ---- */

/* Registers the handlers with a PJRT plugin for CUDA or for the CPU. `pjrt_api` is what its
 * `GetPjrtApi` returned. Call it before compiling a program that has tilecall's calls. */
tilecall_error* tilecall_register_pjrt(const void* pjrt_api);

/* The `XLA_FFI_Handler`s of one target on one platform. They report their own traits. Later
 * releases may add fields at the end. */
typedef struct tilecall_handler {
  const char* target;
  /* "Host" or "CUDA". */
  const char* platform;
  /* The stages of an `XLA_FFI_Handler_Bundle`. All but the last may be null, and which are may
   * change between releases. */
  void* instantiate;
  void* prepare;
  void* initialize;
  void* execute;
} tilecall_handler;

/* For a runtime that links XLA, and so registers each of these itself. Null past the last. */
const tilecall_handler* tilecall_handler_at(size_t index);

/* Pins the winners in a file from `tilecall tune --save`, so that their calls run no trials. */
tilecall_error* tilecall_load_winners(const char* path);

/* ---- Describing a call ---- */

/* A kernel and its arguments, which are named after its parameters. */
typedef struct tilecall_call tilecall_call;

/* Start a call of the jit function `kernel`. Only a file can import those beside it. */
tilecall_error* tilecall_call_from_source(const char* source, size_t size, const char* kernel,
                                          tilecall_call** out);
tilecall_error* tilecall_call_from_file(const char* path, const char* kernel, tilecall_call** out);
/* Starts a call from what another has so far. */
tilecall_error* tilecall_call_copy(const tilecall_call* call, tilecall_call** out);
void tilecall_call_free(tilecall_call* call);

/* Add the next operand, the next result, or both as aliases of each other. Arrays are dense and
 * row-major. `dtype` is "i1", "i8" to "i64", "u8" to "u64", "fp8e4nv", "fp8e5", "fp16", "bf16",
 * "fp32" or "fp64". The kernel must not write to an input. */
tilecall_error* tilecall_call_input(tilecall_call* call, const char* name, const char* dtype,
                                    const int64_t* dims, size_t rank);
tilecall_error* tilecall_call_output(tilecall_call* call, const char* name, const char* dtype,
                                     const int64_t* dims, size_t rank);
tilecall_error* tilecall_call_in_place(tilecall_call* call, const char* name, const char* dtype,
                                       const int64_t* dims, size_t rank);

/* Has a result set to zero before each launch. */
tilecall_error* tilecall_call_zeroed(tilecall_call* call, const char* name);

/* Passes one of the arrays as a tensor descriptor of all of it. Its rows must be a multiple of 16
 * bytes. `block` is an expression like a grid's, such as "BM, BK". `padding` is "zero" or "nan". */
tilecall_error* tilecall_call_descriptor(tilecall_call* call, const char* name, const char* block,
                                         const char* padding);

/* Give a parameter, or an option such as "num_warps", a value. An expression is Python on
 * constants: "True", "None", "'relu'", "tl.float16", or the name of a function in the source. */
tilecall_error* tilecall_call_set_int(tilecall_call* call, const char* name, int64_t value);
tilecall_error* tilecall_call_set_float(tilecall_call* call, const char* name, double value);
tilecall_error* tilecall_call_set(tilecall_call* call, const char* name, const char* expression);

/* These expressions are evaluated for each configuration, and see the arguments:
 * "x.size % BLOCK == 0" for a heuristic, or "cdiv(M, BM), cdiv(N, BN)" for the grid. */
tilecall_error* tilecall_call_heuristic(tilecall_call* call, const char* name,
                                        const char* expression);
tilecall_error* tilecall_call_grid(tilecall_call* call, const char* expression);

/* Adds a configuration such as "BLOCK=128, num_warps=8". The first replaces those of the kernel's
 * `autotune`. With several, the program's first execution times them. */
tilecall_error* tilecall_call_add_config(tilecall_call* call, const char* values);

/* ---- Putting it in a program ---- */

/* A `stablehlo.custom_call` with `api_version = 4` and row-major layouts. */
typedef struct tilecall_custom_call tilecall_custom_call;

/* Checks the call and the kernel. It needs no GPU, and the result suits any device. */
tilecall_error* tilecall_call_resolve(const tilecall_call* call, tilecall_custom_call** out);

/* Reads what `tilecall compile --emit call` wrote. That is code: load only what you trust. */
tilecall_error* tilecall_custom_call_load(const char* json, size_t size,
                                          tilecall_custom_call** out);
void tilecall_custom_call_free(tilecall_custom_call* call);

/* These strings live as long as the call. Null gives null. */
const char* tilecall_custom_call_target(const tilecall_custom_call* call);
/* The attributes, as the text of an MLIR dictionary. */
const char* tilecall_custom_call_backend_config(const tilecall_custom_call* call);
/* A whole StableHLO module, whose `main` is this call alone. */
const char* tilecall_custom_call_module(const tilecall_custom_call* call);

/* Each string attribute of the `backend_config`, and each pair of an operand and a result that
 * share memory. False past the last. */
bool tilecall_custom_call_attribute(const tilecall_custom_call* call, size_t index,
                                    const char** name, const char** value);
bool tilecall_custom_call_alias(const tilecall_custom_call* call, size_t index, size_t* operand,
                                size_t* result);

#ifdef __cplusplus
}
#endif

#endif /* TILECALL_H_ */
