/* The C program that test_endurance.py watches. That file describes the arguments and the dialogue. */

#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>

#include "check.h"

enum { CALLERS = 16 };

static float *x, *y;
static size_t count;
static onrush_session *sessions[CALLERS];

static int next_round(void) {
    static int has_begun;
    struct mallinfo2 heap = mallinfo2();
    if (has_begun++) CHECK(printf("%zu\n", heap.uordblks + heap.hblkhd) > 0 && fflush(stdout) == 0);
    return scanf("%zu", &count) == 1;
}

static void *call(void *place) {
    onrush_session **session = place;
    unsigned seed = (unsigned)(session - sessions);
    for (size_t i = 1; i < count; i++) {
        size_t first = (size_t)rand_r(&seed) % ROWS;
        check_layers(*session, x, y, first, 1 + (size_t)rand_r(&seed) % (ROWS - first));
    }
    check_layers(*session, x, y, 0, ROWS);
    return NULL;
}

static void call_from_many_threads(const onrush_model *model, int shares) {
    onrush_threads *threads = NULL;
    for (int i = 0; i < CALLERS; i++) {
        if (!threads || !shares) OK(onrush_threads_new(2, &threads));
        OK(onrush_session_new(model, threads, &sessions[i]));
    }
    while (next_round()) {
        pthread_t callers[CALLERS];
        for (int i = 0; i < CALLERS; i++) CHECK(pthread_create(&callers[i], NULL, call, &sessions[i]) == 0);
        for (int i = 0; i < CALLERS; i++) CHECK(pthread_join(callers[i], NULL) == 0);
    }
}

static void use_once(const char *work, const onrush_model *model, const onrush_threads *threads) {
    onrush_session *session = NULL, *clone = NULL;
    size_t length;
    if (strcmp(work, "generate") == 0) {
        check_spelling(model, threads);
    } else if (strcmp(work, "run") == 0) {
        OK(onrush_session_new(model, threads, &session));
        check_layers(session, x, y, 0, 8);
    } else {
        OK(onrush_session_new(model, threads, &session));
        OK(set_rows(session, x, 1, WIDTH));
        OK(onrush_session_step(session));
        OK(onrush_session_clone(session, &clone));
        OK(set_rows(clone, x, 1, WIDTH));
        OK(onrush_session_step(clone));
        OK(onrush_session_length(clone, &length));
        CHECK(length == 2);
    }
    onrush_session_free(session);
    onrush_session_free(clone);
}

int main(int argument_count, char **arguments) {
    CHECK(argument_count == 3);
    const char *work = arguments[1], *artifact = arguments[2];
    size_t size;
    void *bytes = read_file(artifact, &size);
    x = read_file("x.bin", NULL);
    y = read_file("y.bin", NULL);
    if (strcmp(work, "shared") == 0 || strcmp(work, "separate") == 0) {
        call_from_many_threads(load(artifact), strcmp(work, "shared") == 0);
        return 0;
    }
    while (next_round()) {
        for (size_t cycle = 0; cycle < count; cycle++) {
            onrush_model *model;
            onrush_threads *threads;
            if (cycle % 4 < 2) {
                model = load(artifact);
            } else {
                OK(onrush_model_load_memory(bytes, size, NULL, &model));
            }
            OK(onrush_threads_new(1 + cycle % 2, &threads));
            use_once(work, model, threads);
            onrush_threads_free(threads);
            onrush_model_free(model);
        }
    }
    return 0;
}
