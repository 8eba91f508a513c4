/* Calls every function of the API, rightly and wrongly. */

#define _POSIX_C_SOURCE 200809L
#include <unistd.h>

#include "check.h"

#define IS(text, expected) CHECK(strcmp(text, expected) == 0)

static void constants(void) {
    IS(onrush_error_message(), "");
    CHECK(strchr(onrush_version(), '.'));
    CHECK(onrush_dtype_size(ONRUSH_BFLOAT16) == 2 && onrush_dtype_size(8) == 0 && !onrush_dtype_name(-1));
    IS(onrush_dtype_name(ONRUSH_INT64), "int64");
}

static void loading(void) {
    onrush_model *model = (onrush_model *)&model;
    size_t size;
    char *bytes = read_file("probe.rush", &size), *shifted = malloc(size + 1);
    FAILS(onrush_model_load("absent.rush", NULL, &model), ONRUSH_ERROR_IO, "absent.rush: No such file");
    CHECK(model == NULL);
    FAILS(onrush_model_load("probe.onnx", NULL, &model), ONRUSH_ERROR_ARTIFACT, "not an Onrush artifact");
    FAILS(onrush_model_load_memory(bytes, size - 1, NULL, &model), ONRUSH_ERROR_ARTIFACT, "truncated");
    FAILS(onrush_model_load_memory(NULL, 0, NULL, &model), ONRUSH_ERROR_ARTIFACT, "not an Onrush artifact");
    REFUSED(onrush_model_load_memory(NULL, size, NULL, &model), "`data` is NULL");
    REFUSED(onrush_model_load_memory(bytes, SIZE_MAX, NULL, &model), "`data` cannot have");
    REFUSED(onrush_model_load(NULL, NULL, &model), "`path` is NULL");
    REFUSED(onrush_model_load("probe.rush", NULL, NULL), "`model` is NULL");

    OK(onrush_model_load_memory(memcpy(shifted + 1, bytes, size), size, NULL, &model));
    free(shifted);
    free(bytes);
    OK(onrush_model_check_weights(model));
    onrush_model_free(model);
    onrush_model_free(NULL);
}

static void load_options(void) {
    onrush_load_options *options;
    onrush_model *model;
    OK(onrush_load_options_new(&options));
    REFUSED(onrush_load_options_set_device(options, "tpu"), "'tpu' is not a device");
    REFUSED(onrush_load_options_set_device(options, "\xff"), "`device` is not UTF-8");
    OK(onrush_load_options_set_device(options, "cuda:1"));
    FAILS(onrush_model_load("probe.rush", options, &model), ONRUSH_ERROR_UNSUPPORTED, "cannot run on cuda:1");
    OK(onrush_load_options_set_device(options, "cpu"));
    OK(onrush_load_options_set_memory_budget(options, 1024));
    FAILS(onrush_model_load("budgeted.rush", options, &model), ONRUSH_ERROR_UNSUPPORTED, "which is more than");
    OK(onrush_load_options_set_memory_budget(options, 1 << 30));
    OK(onrush_load_options_set_spill_dir(options, "nowhere"));
    OK(onrush_load_options_set_perf_map(options, 1));
    OK(onrush_model_load("spilling.rush", options, &model));
    char perf_map[64];
    CHECK(sprintf(perf_map, "/tmp/perf-%d.map", (int)getpid()) > 0 && remove(perf_map) == 0);

    onrush_generator *generator;
    onrush_generation *generation;
    uint32_t prompt = 'a';
    OK(onrush_generator_new(model, NULL, &generator));
    OK(onrush_generation_new(generator, &prompt, 1, NULL, &generation));
    for (int again = 0; again < 2; again++) {
        FAILS(onrush_generation_next(generation, NULL, NULL, NULL), ONRUSH_ERROR_IO, "a file in nowhere");
    }
    onrush_generation_free(generation);
    onrush_generator_free(generator);
    onrush_model_free(model);

    OK(onrush_load_options_set_device_memory_budget(options, 1 << 30));
    FAILS(onrush_model_load("budgeted.rush", options, &model), ONRUSH_ERROR_UNSUPPORTED, "no device memory budget");
    onrush_load_options_free(options);
}

static void describing(void) {
    onrush_model *model = load("probe.rush"), *stateful = load("stateful.rush");
    const char *name, *value;
    onrush_dtype dtype;
    size_t count, rank, min, max;
    int has_default;
    OK(onrush_model_port_count(model, ONRUSH_INPUTS, &count));
    OK(onrush_model_port(model, ONRUSH_INPUTS, 1, &name, &dtype, &rank, &has_default));
    CHECK(count == 2 && strcmp(name, "bias") == 0 && dtype == ONRUSH_FLOAT32 && rank == 1 && has_default);
    OK(onrush_model_port(model, ONRUSH_OUTPUTS, 1, &name, &dtype, NULL, &has_default));
    CHECK(strcmp(name, "places") == 0 && dtype == ONRUSH_INT64 && !has_default);
    OK(onrush_model_axis(model, ONRUSH_INPUTS, 0, 0, &min, &max, &name));
    CHECK(min == 0 && max == SIZE_MAX && strcmp(name, "n") == 0);
    OK(onrush_model_axis(model, ONRUSH_INPUTS, 0, 1, &min, &max, &name));
    CHECK(min == 3 && max == 3 && strcmp(name, "") == 0);
    REFUSED(onrush_model_port(model, ONRUSH_STATE_INPUTS, 0, NULL, NULL, NULL, NULL), "the number of states is 0");
    REFUSED(onrush_model_axis(model, ONRUSH_INPUTS, 0, 2, NULL, NULL, NULL), "the number of axes is 2");
    REFUSED(onrush_model_port_count(model, 4, &count), "4 is not an onrush_ports");
    REFUSED(onrush_model_port_count(model, ONRUSH_INPUTS, NULL), "`count` is NULL");
    OK(onrush_model_port(stateful, ONRUSH_STATE_INPUTS, 0, &name, NULL, NULL, NULL));
    OK(onrush_model_port(stateful, ONRUSH_STATE_OUTPUTS, 0, &value, NULL, NULL, NULL));
    CHECK(strcmp(name, "past") == 0 && strcmp(value, "all") == 0);

    const char *info[][2] = {{"producer", "a test"}, {"graph_name", "probe"}, {"version", "7"}, {"device", "cpu"}};
    for (int i = 0; i < 4; i++) {
        OK(onrush_model_info(model, info[i][0], &value));
        IS(value, info[i][1]);
    }
    REFUSED(onrush_model_info(model, "colour", &value), "not one of the keys target, device");
    OK(onrush_model_property_count(model, &count));
    OK(onrush_model_property(model, 0, &name, &value));
    CHECK(count == 1 && strcmp(name, "colour") == 0 && strcmp(value, "grün") == 0);
    REFUSED(onrush_model_property(model, 1, NULL, NULL), "out of range");
    onrush_model_free(model);
    onrush_model_free(stateful);
}

static void running(void) {
    onrush_session *session = open_session("probe.rush", 1);
    const float x[] = {0, 1, 0, 2, 0, 3}, sums[] = {10, 21, 30, 12, 20, 33};
    const int64_t nonzero[] = {0, 1, 1, 1, 0, 2};
    float y[7];
    int64_t places[6];
    const size_t *shape;
    size_t rank, size;
    const void *data;
    REFUSED(onrush_session_get_output(session, "y", NULL, NULL, NULL, NULL), "has no value");

    /* One buffer is too small. The other is filled all the same, and the result is kept. */
    OK(set_rows(session, x, 2, 3));
    OK(onrush_session_set_output(session, "places", ONRUSH_INT64, places, 8));
    OK(onrush_session_set_output(session, "y", ONRUSH_FLOAT32, y + 1, sizeof sums));
    FAILS(onrush_session_run(session), ONRUSH_ERROR_BUFFER_TOO_SMALL, "'places' has 48 bytes, and its buffer only 8");
    OK(onrush_session_get_output(session, "y", NULL, NULL, &data, NULL));
    CHECK(data == y + 1 && memcmp(y + 1, sums, sizeof sums) == 0);
    OK(onrush_session_get_output(session, "places", &shape, &rank, &data, &size));
    CHECK(rank == 2 && shape[0] == 2 && shape[1] == 3 && size == 48 && memcmp(data, nonzero, size) == 0);

    /* The run has forgotten its buffers. */
    REFUSED(onrush_session_run(session), "input 'x' is missing");
    OK(set_rows(session, x, 2, 3));
    OK(onrush_session_set_output(session, "places", ONRUSH_INT64, places, sizeof places));
    OK(onrush_session_run(session));
    OK(onrush_session_get_output(session, "y", NULL, NULL, &data, NULL));
    CHECK(data != y + 1 && memcmp(places, nonzero, sizeof places) == 0);

    /* An output in the session feeds the next run, which also replaces a default. */
    size_t three = 3;
    OK(set_rows(session, data, 2, 3));
    OK(onrush_session_set_input(session, "bias", ONRUSH_FLOAT32, &three, 1, x + 3, 12));
    OK(onrush_session_run(session));
    OK(onrush_session_get_output(session, "y", NULL, NULL, &data, NULL));
    CHECK(((const float *)data)[0] == 12 && ((const float *)data)[5] == 36);

    OK(set_rows(session, NULL, 0, 3));
    OK(onrush_session_set_output(session, "y", ONRUSH_FLOAT32, NULL, 0));
    OK(onrush_session_run(session));
    OK(onrush_session_get_output(session, "y", &shape, NULL, NULL, &size));
    CHECK(shape[0] == 0 && size == 0);
    onrush_session_free(session);
}

static void wrong_buffers(void) {
    onrush_session *session = open_session("probe.rush", 1);
    int64_t memory[8] = {0};
    float *x = (float *)memory;
    size_t shape[] = {2, 3}, huge[] = {SIZE_MAX, 3};
    REFUSED(onrush_session_set_input(session, "X", ONRUSH_FLOAT32, shape, 2, x, 24), "no input 'X'; it has 'x', 'bias'");
    REFUSED(onrush_session_set_input(session, NULL, ONRUSH_FLOAT32, shape, 2, x, 24), "`name` is NULL");
    REFUSED(onrush_session_set_input(session, "x", 99, shape, 2, x, 24), "99 is not an onrush_dtype");
    REFUSED(onrush_session_set_input(session, "x", ONRUSH_INT32, shape, 2, x, 24), "given as int32");
    REFUSED(onrush_session_set_input(session, "x", ONRUSH_FLOAT32, NULL, 2, x, 24), "`shape` is NULL");
    REFUSED(onrush_session_set_input(session, "x", ONRUSH_FLOAT32, shape, SIZE_MAX, x, 24), "`shape` cannot have");
    REFUSED(onrush_session_set_input(session, "x", ONRUSH_FLOAT32, huge, 2, x, 24), "exceeds the limit");
    REFUSED(onrush_session_set_input(session, "x", ONRUSH_FLOAT32, shape, 2, NULL, 24), "`data` is NULL");
    REFUSED(onrush_session_set_input(session, "x", ONRUSH_FLOAT32, shape, 2, x, 20), "takes 24 bytes");
    REFUSED(onrush_session_set_input(session, "x", ONRUSH_FLOAT32, shape, 2, (char *)x + 2, 24), "aligned to 4");
    REFUSED(onrush_session_set_output(session, "z", ONRUSH_FLOAT32, x, 24), "no output 'z'");
    REFUSED(onrush_session_set_output(session, "y", ONRUSH_FLOAT64, x, 24), "the model has float32");
    REFUSED(onrush_session_set_output(session, "y", ONRUSH_FLOAT32, NULL, 24), "`data` is NULL");
    REFUSED(onrush_session_set_output(session, "places", ONRUSH_INT64, x + 1, 24), "aligned to 8");

    OK(set_rows(session, x, 3, 2));
    REFUSED(onrush_session_run(session), "the size of axis 1 must be 3");
    OK(set_rows(session, x, 2, 3));
    OK(onrush_session_set_output(session, "y", ONRUSH_FLOAT32, x + 5, 24));
    REFUSED(onrush_session_run(session), "output 'y' overlaps input 'x'");
    OK(set_rows(session, x, 2, 3));
    OK(onrush_session_set_output(session, "y", ONRUSH_FLOAT32, x + 6, 24));
    OK(onrush_session_set_output(session, "places", ONRUSH_INT64, x + 10, 24));
    REFUSED(onrush_session_run(session), "output 'places' overlaps output 'y'");
    OK(set_rows(session, x, 2, 3));
    REFUSED(onrush_session_step(session), "the model has no state");
    onrush_session_free(session);
}

static void budgets_and_threads(void) {
    float *x = read_file("x.bin", NULL), *y = read_file("y.bin", NULL);
    const char *paths[] = {"plain.rush", "budgeted.rush"};
    for (int i = 0; i < 4; i++) {
        onrush_session *session = open_session(paths[i / 2], 1 + i % 2);
        check_layers(session, x, y, 5, 13);
        check_layers(session, x, y, 0, 1);
        onrush_session_free(session);
    }
    free(x);
    free(y);
}

/* Steps with a row of ones, and gives how many rows the cache then holds, by the model's own count. */
static int step(onrush_session *session, size_t capacity, onrush_status expected) {
    float x[WIDTH], y[WIDTH];
    const void *data;
    for (int i = 0; i < WIDTH; i++) x[i] = 1;
    OK(set_rows(session, x, 1, WIDTH));
    OK(onrush_session_set_output(session, "y", ONRUSH_FLOAT32, y, capacity));
    CHECK(onrush_session_step(session) == expected);
    OK(onrush_session_get_output(session, "y", NULL, NULL, &data, NULL));
    return (int)((const float *)data)[WIDTH - 1] - 1;
}

static void stepping(void) {
    onrush_session *session = open_session("stateful.rush", 1), *clone;
    const size_t row = WIDTH * sizeof(float), *shape;
    size_t length, size;
    const void *data;
    float spare[WIDTH];
    REFUSED(onrush_session_get_state(session, "past", NULL, NULL, NULL, NULL), "before the first step");
    CHECK(step(session, row, ONRUSH_OK) == 1);
    CHECK(step(session, 4, ONRUSH_ERROR_BUFFER_TOO_SMALL) == 2);
    OK(onrush_session_set_output(session, "all", ONRUSH_FLOAT32, spare, row));
    REFUSED(onrush_session_step(session), "output 'all' is a state");
    CHECK(step(session, row, ONRUSH_OK) == 3);

    OK(onrush_session_clone(session, &clone));
    REFUSED(onrush_session_truncate(session, 4), "it holds 3 positions");
    OK(onrush_session_truncate(session, 1));
    CHECK(step(session, row, ONRUSH_OK) == 2 && step(clone, row, ONRUSH_OK) == 4);
    OK(onrush_session_length(clone, &length));
    OK(onrush_session_get_state(clone, "all", &shape, NULL, &data, &size));
    CHECK(length == 4 && shape[0] == 4 && size == 4 * row);
    REFUSED(onrush_session_get_state(clone, "y", NULL, NULL, NULL, NULL), "no state 'y'; it has 'past'");

    OK(onrush_session_set_input(session, "past", ONRUSH_FLOAT32, shape, 2, data, size));
    CHECK(step(session, row, ONRUSH_OK) == 5);
    OK(onrush_session_set_input(session, "past", ONRUSH_FLOAT32, shape, 2, data, size));
    OK(onrush_session_reset(session));
    onrush_session_free(clone);
    CHECK(step(session, row, ONRUSH_OK) == 1);
    onrush_session_free(session);
}

/* Continues "x" with 20 tokens, each of which is a letter. */
static const char *babble(const onrush_generator *generator, const onrush_generation_options *options, char *letters) {
    onrush_generation *generation;
    uint32_t prompt = 'x', id;
    const char *text;
    size_t size, count = 0;
    OK(onrush_generation_new(generator, &prompt, 1, options, &generation));
    while (onrush_generation_next(generation, &id, &text, &size) == ONRUSH_OK) {
        CHECK(count < 20 && size == 1 && text[0] == (char)id && text[1] == 0);
        letters[count++] = text[0];
    }
    letters[count] = 0;
    OK(onrush_generation_finish(generation, &text));
    CHECK(count == 20 && strcmp(text, "max_tokens") == 0);
    onrush_generation_free(generation);
    return letters;
}

static void generating(void) {
    onrush_model *model = load("decoder.rush"), *probe = load("probe.rush");
    onrush_generator *generator;
    onrush_generation *generation;
    onrush_generation_options *options;
    uint32_t tokens[400] = {0};
    size_t count;
    const char *roles[] = {"user", NULL}, *contents[] = {"hi", "ho"}, *reason;
    char first[21], second[21];
    FAILS(onrush_generator_new(probe, NULL, &generator), ONRUSH_ERROR_UNSUPPORTED, "cannot generate text");
    onrush_model_free(probe);
    check_spelling(model, NULL);
    OK(onrush_generator_new(model, NULL, &generator));
    onrush_model_free(model);
    OK(onrush_generator_context_length(generator, &count));
    CHECK(count == 320);

    FAILS(onrush_generator_encode(generator, "abc", NULL, 0, &count), ONRUSH_ERROR_BUFFER_TOO_SMALL, "has 4 tokens");
    CHECK(count == 4);
    REFUSED(onrush_generator_encode(generator, "", tokens, 400, &count), "the prompt is empty");
    REFUSED(onrush_generator_encode_chat(generator, roles, contents, 2, tokens, 400, &count), "`roles[1]` is NULL");
    OK(onrush_generator_encode_chat(generator, roles, contents, 1, tokens, 400, &count));
    CHECK(count == strlen("^[USER] hi$\n[ASSISTANT] ") && tokens[8] == 'h');
    REFUSED(onrush_generation_new(generator, tokens, 400, NULL, &generation), "longer than the model's context");
    REFUSED(onrush_generation_new(generator, NULL, 0, NULL, &generation), "the prompt is empty");

    OK(onrush_generation_options_new(&options));
    OK(onrush_generation_options_set_max_tokens(options, 20));
    IS(babble(generator, options, first), "xxxxxxxxxxxxxxxxxxxx");
    OK(onrush_generation_options_set_seed(options, 1));
    IS(babble(generator, options, first), babble(generator, options, second));
    CHECK(strchr(first, 'y'));
    OK(onrush_generation_options_set_top_k(options, 1));
    CHECK(!strchr(babble(generator, options, first), 'y'));
    OK(onrush_generation_options_set_top_k(options, 0));
    OK(onrush_generation_options_set_top_p(options, 0.3f));
    CHECK(!strchr(babble(generator, options, first), 'y'));
    OK(onrush_generation_options_set_temperature(options, -1));
    REFUSED(onrush_generation_new(generator, tokens, 1, options, &generation), "the temperature must be");
    onrush_generation_options_free(options);

    tokens[0] = 'x';
    OK(onrush_generation_new(generator, tokens, 1, NULL, &generation));
    OK(onrush_generation_next(generation, NULL, NULL, NULL));
    OK(onrush_generation_cancel(generation));
    CHECK(onrush_generation_next(generation, NULL, NULL, NULL) == ONRUSH_CANCELLED);
    OK(onrush_generation_finish(generation, &reason));
    IS(reason, "");
    onrush_generation_free(generation);
    onrush_generator_free(generator);
}

int main(void) {
    constants();
    loading();
    load_options();
    describing();
    running();
    wrong_buffers();
    budgets_and_threads();
    stepping();
    generating();
    return 0;
}
