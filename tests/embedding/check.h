/* What the C tests share. They run in the folder of artifacts that conftest.py makes. */

#include <onrush.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 64, WIDTH = 128 };

static inline void check(int holds, const char *what, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: %s\n    the last error was: %s\n", file, line, what, onrush_error_message());
        exit(1);
    }
}

#define CHECK(condition) check(!!(condition), #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == ONRUSH_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(onrush_error_message(), words))
#define REFUSED(call, words) FAILS(call, ONRUSH_ERROR_ARGUMENT, words)

/* `size` may be NULL. */
static inline void *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    CHECK(file && fseek(file, 0, SEEK_END) == 0);
    size_t length = (size_t)ftell(file);
    void *bytes = malloc(length);
    rewind(file);
    CHECK(bytes && fread(bytes, 1, length, file) == length && fclose(file) == 0);
    if (size) *size = length;
    return bytes;
}

static inline onrush_model *load(const char *path) {
    onrush_model *model;
    OK(onrush_model_load(path, NULL, &model));
    return model;
}

/* The session outlives the handles that it is made from. */
static inline onrush_session *open_session(const char *path, size_t thread_count) {
    onrush_model *model = load(path);
    onrush_threads *threads;
    onrush_session *session;
    OK(onrush_threads_new(thread_count, &threads));
    OK(onrush_session_new(model, threads, &session));
    onrush_model_free(model);
    onrush_threads_free(threads);
    return session;
}

static inline onrush_status set_rows(onrush_session *session, const float *x, size_t rows, size_t width) {
    size_t shape[] = {rows, width};
    return onrush_session_set_input(session, "x", ONRUSH_FLOAT32, shape, 2, x, rows * width * sizeof *x);
}

/* Runs the layers on some rows of x.bin, into a buffer with no byte to spare, and compares with those of y.bin. */
static inline void check_layers(onrush_session *session, const float *x, const float *y, size_t first, size_t rows) {
    size_t count = rows * WIDTH, wrong = 0;
    float *found = malloc(count * sizeof *found);
    OK(set_rows(session, x + first * WIDTH, rows, WIDTH));
    OK(onrush_session_set_output(session, "y", ONRUSH_FLOAT32, found, count * sizeof *found));
    OK(onrush_session_run(session));
    for (size_t i = 0; i < count; i++) {
        float error = found[i] - y[first * WIDTH + i];
        wrong += !(-1e-4f < error && error < 1e-4f);
    }
    CHECK(wrong == 0);
    free(found);
}

/* The decoder continues "a" with "bc", and stops. */
static inline void check_spelling(const onrush_model *model, const onrush_threads *threads) {
    onrush_generator *generator;
    onrush_generation *generation;
    uint32_t prompt[2];
    size_t count;
    const char *text;
    OK(onrush_generator_new(model, threads, &generator));
    OK(onrush_generator_encode(generator, "a", prompt, 2, &count));
    OK(onrush_generation_new(generator, prompt, count, NULL, &generation));
    onrush_generator_free(generator);
    const char *pieces[] = {"b", "c", ""};
    for (int i = 0; i < 3; i++) {
        OK(onrush_generation_next(generation, NULL, &text, NULL));
        CHECK(strcmp(text, pieces[i]) == 0);
    }
    CHECK(onrush_generation_next(generation, NULL, NULL, NULL) == ONRUSH_FINISHED);
    OK(onrush_generation_finish(generation, &text));
    CHECK(strcmp(text, "stop") == 0);
    onrush_generation_free(generation);
}
