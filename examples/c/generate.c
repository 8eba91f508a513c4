/* Continues a text with a language model, and prints each token as it comes. Ctrl-C stops it.
 *
 *     cc examples/c/generate.c $(pkg-config --cflags --libs onrush) -o generate
 *     ./generate smollm2.rush "Once upon a time"
 */

#include <onrush.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static onrush_generation *generation;

static void cancel(int signal_number) {
    (void)signal_number;
    onrush_generation_cancel(generation);
}

static onrush_status check(onrush_status status) {
    if (status < 0) {
        fprintf(stderr, "error: %s\n", onrush_error_message());
        exit(1);
    }
    return status;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL.rush PROMPT\n", argv[0]);
        return 2;
    }
    onrush_model *model;
    onrush_generator *generator;
    onrush_generation_options *options;
    uint32_t prompt[4096];
    size_t count, size;
    const char *text;

    check(onrush_model_load(argv[1], NULL, &model));
    check(onrush_generator_new(model, NULL, &generator));
    check(onrush_generator_encode(generator, argv[2], prompt, sizeof prompt / sizeof *prompt, &count));
    check(onrush_generation_options_new(&options));
    check(onrush_generation_options_set_max_tokens(options, 100));
    check(onrush_generation_new(generator, prompt, count, options, &generation));

    signal(SIGINT, cancel);
    while (check(onrush_generation_next(generation, NULL, &text, &size)) == ONRUSH_OK) {
        fwrite(text, 1, size, stdout);
        fflush(stdout);
    }
    signal(SIGINT, SIG_DFL);
    putchar('\n');

    onrush_generation_free(generation);
    onrush_generation_options_free(options);
    onrush_generator_free(generator);
    onrush_model_free(model);
    return 0;
}
