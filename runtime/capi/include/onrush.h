/* Onrush: loads and runs compiled models. This header is for C99 and C++.
 *
 *     cc program.c $(pkg-config --cflags --libs onrush)
 *
 * An artifact holds machine code. Load only those that you would trust as a shared library.
 *
 * Errors     A function that can fail returns a status, and onrush_error_message() tells the cause. Unless its comment
 *            says otherwise, a failed call changes nothing, and sets a handle that it was to make to NULL.
 * Pointers   NULL is an error, except where a comment allows it, and for an array of no elements. A result that is
 *            marked "optional" may be NULL if you do not want it. Strings are UTF-8 and end in a NUL.
 * Lifetimes  Each handle has a function that frees it, and ignores NULL. Free handles in any order: a session keeps its
 *            model and its threads alive, and so do a generator and a generation. No function keeps a pointer that you
 *            pass, except onrush_session_set_input() and onrush_session_set_output().
 * Threads    Any thread may use any handle. Any number of them may do so at once where the handle is `const`. A session
 *            or a generation serves one call at a time, and refuses another with ONRUSH_ERROR_BUSY. Do not change
 *            options, or free a handle, while another thread uses them.
 * Growth     Later versions add functions, statuses and types, and change none that is here.
 */

#ifndef ONRUSH_H
#define ONRUSH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Statuses ---- */

/* Errors are negative. */
typedef int32_t onrush_status;
enum {
    ONRUSH_OK = 0,
    /* A generation has no more tokens. */
    ONRUSH_FINISHED = 1,
    ONRUSH_CANCELLED = 2,
    /* An argument is refused, or the model does not accept the inputs. */
    ONRUSH_ERROR_ARGUMENT = -1,
    /* A file cannot be opened, read or written. */
    ONRUSH_ERROR_IO = -2,
    /* The file is not an artifact, or is damaged or too new. */
    ONRUSH_ERROR_ARTIFACT = -3,
    /* The artifact cannot run on this machine, or cannot do what was asked. */
    ONRUSH_ERROR_UNSUPPORTED = -4,
    /* The host or the GPU has too little memory. */
    ONRUSH_ERROR_MEMORY = -5,
    /* A GPU's driver reported a failure. */
    ONRUSH_ERROR_DEVICE = -6,
    /* A result does not fit in your buffer. The function that returns this says how to get the result. */
    ONRUSH_ERROR_BUFFER_TOO_SMALL = -7,
    /* Another thread is using the session or the generation. */
    ONRUSH_ERROR_BUSY = -8,
    /* A fault of Onrush's own. Free the handle, and please report the message. */
    ONRUSH_ERROR_INTERNAL = -9
};

/* The cause of this thread's last error, or "". It is valid until the next error on this thread. */
const char *onrush_error_message(void);

/* The library's version, such as "1.2.3". */
const char *onrush_version(void);

/* ---- Element types ---- */

/* The numbers are ONNX's. A bool is a byte that holds 0 or 1. A type of fewer than 8 bits takes the low bits of a byte,
 * whose other bits are zero. */
typedef int32_t onrush_dtype;
enum {
    ONRUSH_FLOAT32 = 1,
    ONRUSH_UINT8 = 2,
    ONRUSH_INT8 = 3,
    ONRUSH_UINT16 = 4,
    ONRUSH_INT16 = 5,
    ONRUSH_INT32 = 6,
    ONRUSH_INT64 = 7,
    ONRUSH_BOOL = 9,
    ONRUSH_FLOAT16 = 10,
    ONRUSH_FLOAT64 = 11,
    ONRUSH_UINT32 = 12,
    ONRUSH_UINT64 = 13,
    ONRUSH_BFLOAT16 = 16,
    ONRUSH_FLOAT8_E4M3FN = 17,
    ONRUSH_FLOAT8_E4M3FNUZ = 18,
    ONRUSH_FLOAT8_E5M2 = 19,
    ONRUSH_FLOAT8_E5M2FNUZ = 20,
    ONRUSH_UINT4 = 21,
    ONRUSH_INT4 = 22,
    ONRUSH_FLOAT4_E2M1FN = 23,
    ONRUSH_FLOAT8_E8M0FNU = 24,
    ONRUSH_UINT2 = 25,
    ONRUSH_INT2 = 26
};

/* The bytes in an element, which is also the alignment that its buffers need. 0 for an unknown type. */
size_t onrush_dtype_size(onrush_dtype dtype);

/* The type's name, such as "float32". NULL for an unknown type. */
const char *onrush_dtype_name(onrush_dtype dtype);

/* ---- Loading ---- */

typedef struct onrush_load_options onrush_load_options;

onrush_status onrush_load_options_new(onrush_load_options **options);
void onrush_load_options_free(onrush_load_options *options);

/* "cpu", "cuda" or "cuda:N". By default it is the first GPU if the artifact has code for it, else the CPU. */
onrush_status onrush_load_options_set_device(onrush_load_options *options, const char *device);

/* A larger budget than the artifact was compiled for, so that more weights stay in the host's or the GPU's memory. */
onrush_status onrush_load_options_set_memory_budget(onrush_load_options *options, uint64_t bytes);
onrush_status onrush_load_options_set_device_memory_budget(onrush_load_options *options, uint64_t bytes);

/* The folder for caches that do not fit in the memory budget. */
onrush_status onrush_load_options_set_spill_dir(onrush_load_options *options, const char *path);

/* If not 0, loading writes the kernels' names to /tmp/perf-PID.map, for a `perf` that attaches to the process. */
onrush_status onrush_load_options_set_perf_map(onrush_load_options *options, int is_on);

/* A loaded artifact, which never changes. The strings that it gives out are valid until it is freed. */
typedef struct onrush_model onrush_model;

/* Maps an artifact. While it is loaded, the file may be replaced or deleted, but not changed in place. A path need not
 * be UTF-8. `options` may be NULL. */
onrush_status onrush_model_load(const char *path, const onrush_load_options *options, onrush_model **model);

/* Loads a copy of an artifact, which needs no alignment. `options` may be NULL. */
onrush_status onrush_model_load_memory(const void *data, size_t size, const onrush_load_options *options,
                                       onrush_model **model);

void onrush_model_free(onrush_model *model);

/* Reads all the weights and compares their checksum. Loading does this only for weights of up to 4 MiB. */
onrush_status onrush_model_check_weights(const onrush_model *model);

/* ---- Describing a model ---- */

/* A list of ports. State number i is carried from ONRUSH_STATE_OUTPUTS[i] into ONRUSH_STATE_INPUTS[i]. Those ports are
 * also among the outputs and the inputs. */
typedef int32_t onrush_ports;
enum { ONRUSH_INPUTS = 0, ONRUSH_OUTPUTS = 1, ONRUSH_STATE_INPUTS = 2, ONRUSH_STATE_OUTPUTS = 3 };

onrush_status onrush_model_port_count(const onrush_model *model, onrush_ports ports, size_t *count);

/* `has_default` is 1 for an input that may be left out, and otherwise 0. All four results are optional. */
onrush_status onrush_model_port(const onrush_model *model, onrush_ports ports, size_t index, const char **name,
                                onrush_dtype *dtype, size_t *rank, int *has_default);

/* The least and the greatest size of one axis of a port, which is SIZE_MAX if there is no bound, and the model's name
 * for the size, or "". All three results are optional. */
onrush_status onrush_model_axis(const onrush_model *model, onrush_ports ports, size_t index, size_t axis, size_t *min,
                                size_t *max, const char **name);

/* The keys are "target" and "device", for what runs here, and the ONNX file's "producer", "graph_name",
 * "graph_description", "domain", "description" and "version". */
onrush_status onrush_model_info(const onrush_model *model, const char *key, const char **value);

/* The ONNX file's metadata, in the order of its keys. `key` and `value` are optional. */
onrush_status onrush_model_property_count(const onrush_model *model, size_t *count);
onrush_status onrush_model_property(const onrush_model *model, size_t index, const char **key, const char **value);

/* ---- Threads ---- */

/* A pool of threads, of which the caller of a run is one. The others start when there is first work for them, block
 * signals, sleep when they are idle, and end with the pool's last user. Sessions that share a pool never wait for it:
 * a kernel that finds it busy runs on its caller alone. */
typedef struct onrush_threads onrush_threads;

/* A `count` of 0 is one thread for each core that the process may use. */
onrush_status onrush_threads_new(size_t count, onrush_threads **threads);
void onrush_threads_free(onrush_threads *threads);

/* ---- Running ---- */

/* The memory in which a model runs, and the state that steps carry. Make one for each thread that calls the model. */
typedef struct onrush_session onrush_session;

/* If `threads` is NULL, the session has a pool of its own, with a thread for each core. */
onrush_status onrush_session_new(const onrush_model *model, const onrush_threads *threads, onrush_session **session);
void onrush_session_free(onrush_session *session);

/* Gives an input to the next run or step, which reads it in place and then forgets it, whether it succeeds or fails.
 * `data` must stay valid until then. It is dense, row-major and aligned, and has exactly `size` bytes. The shape is
 * copied. Giving an input again replaces it. */
onrush_status onrush_session_set_input(onrush_session *session, const char *name, onrush_dtype dtype,
                                       const size_t *shape, size_t rank, const void *data, size_t size);

/* Gives the next run or step a buffer of `capacity` bytes for an output, and is forgotten likewise. On the CPU, kernels
 * write straight into it. It is aligned, and overlaps no input and no other output. Bytes past the output's end, and all
 * bytes after a failed run, are arbitrary. An output that has no buffer stays in the session's memory. */
onrush_status onrush_session_set_output(onrush_session *session, const char *name, onrush_dtype dtype, void *data,
                                        size_t capacity);

/* Computes all the outputs. It neither reads nor changes the state. The bits do not depend on the number of threads.
 *
 * ONRUSH_ERROR_BUFFER_TOO_SMALL means that the run is complete, and that some output stayed in the session's memory.
 * Do not run again: onrush_session_get_output() has its size and its elements. */
onrush_status onrush_session_run(onrush_session *session);

/* Tells where an output of the last run or step lies: in your buffer if it fitted, and otherwise in the session. `size`
 * is in bytes. All four results are optional. What lies in the session is valid until the next run or step starts,
 * unless it is given as an input of that one, which it then outlasts. */
onrush_status onrush_session_get_output(onrush_session *session, const char *name, const size_t **shape, size_t *rank,
                                        const void **data, size_t *size);

/* ---- State ---- */

/* Runs the model on its states, keeps their new values, and computes the other outputs. A state starts as its input's
 * default, or else as zeros; a cache starts empty. Giving a state's input sets it.
 *
 * ONRUSH_ERROR_BUFFER_TOO_SMALL is as for a run: the step has been taken. Any other error leaves the states alone. */
onrush_status onrush_session_step(onrush_session *session);

/* Like onrush_session_get_output(), for a copy of the state that has this input or output. Asking for the same state
 * again ends the life of the last copy. */
onrush_status onrush_session_get_state(onrush_session *session, const char *name, const size_t **shape, size_t *rank,
                                       const void **data, size_t *size);

/* Returns the states to what they were before the first step, and forgets the inputs and outputs that were set. */
onrush_status onrush_session_reset(onrush_session *session);

/* How many positions the caches hold. */
onrush_status onrush_session_length(onrush_session *session, size_t *length);

/* Forgets all but the first `length` positions. Every state must be a cache that grows in place. */
onrush_status onrush_session_truncate(onrush_session *session, size_t length);

/* Makes a session on the same threads, with a copy of the states and nothing else. */
onrush_status onrush_session_clone(onrush_session *session, onrush_session **clone);

/* ---- Generating text ---- */

/* A decoder with its tokenizer. It makes any number of generations, which may run at the same time. */
typedef struct onrush_generator onrush_generator;

/* Reads the tokenizer that the artifact holds. `threads` may be NULL, as for a session. */
onrush_status onrush_generator_new(const onrush_model *model, const onrush_threads *threads,
                                   onrush_generator **generator);
void onrush_generator_free(onrush_generator *generator);

/* The most tokens that a prompt and what follows it may have together. */
onrush_status onrush_generator_context_length(const onrush_generator *generator, size_t *length);

/* Writes the tokens of a text to continue. If there are more than `capacity`, it sets `count` all the same and returns
 * ONRUSH_ERROR_BUFFER_TOO_SMALL. */
onrush_status onrush_generator_encode(const onrush_generator *generator, const char *text, uint32_t *tokens,
                                      size_t capacity, size_t *count);

/* The same for a conversation that the assistant is to answer. Each message has a role, such as "user", and content. */
onrush_status onrush_generator_encode_chat(const onrush_generator *generator, const char *const *roles,
                                           const char *const *contents, size_t messages, uint32_t *tokens,
                                           size_t capacity, size_t *count);

/* By default, a generation picks the likeliest token until the model stops or its context is full. */
typedef struct onrush_generation_options onrush_generation_options;

onrush_status onrush_generation_options_new(onrush_generation_options **options);
void onrush_generation_options_free(onrush_generation_options *options);

/* Values are checked when a generation is made. The temperature divides the logits, and 0 is greedy; unless it is set,
 * it is 1 if top-k, top-p or the seed is. The same seed, prompt and artifact give the same tokens. */
onrush_status onrush_generation_options_set_max_tokens(onrush_generation_options *options, size_t max_tokens);
onrush_status onrush_generation_options_set_temperature(onrush_generation_options *options, float temperature);
onrush_status onrush_generation_options_set_top_k(onrush_generation_options *options, size_t top_k);
onrush_status onrush_generation_options_set_top_p(onrush_generation_options *options, float top_p);
onrush_status onrush_generation_options_set_seed(onrush_generation_options *options, uint64_t seed);

/* The tokens that follow a prompt, each made when it is asked for. */
typedef struct onrush_generation onrush_generation;

/* `options` may be NULL. The model does not run yet. */
onrush_status onrush_generation_new(const onrush_generator *generator, const uint32_t *prompt, size_t count,
                                    const onrush_generation_options *options, onrush_generation **generation);
void onrush_generation_free(onrush_generation *generation);

/* Makes a token and returns ONRUSH_OK. Any other status but ONRUSH_ERROR_BUSY ends the generation, and later calls
 * repeat it. `text` is the whole characters that the token completes, which may be none, and is valid until the next
 * call. It has `size` bytes, some of which may be NUL, and then a NUL. All three results are optional. */
onrush_status onrush_generation_next(onrush_generation *generation, uint32_t *id, const char **text, size_t *size);

/* Why it has finished: "stop", "max_tokens" or "context". It is "" before then, after an error, and if cancelled.
 * The string is static. */
onrush_status onrush_generation_finish(onrush_generation *generation, const char **reason);

/* Makes onrush_generation_next() return ONRUSH_CANCELLED. A call that is under way first ends the model's step, which
 * covers at most 256 tokens of a prompt. Another thread or a signal handler may call this at any time. */
onrush_status onrush_generation_cancel(onrush_generation *generation);

#ifdef __cplusplus
}
#endif

#endif
