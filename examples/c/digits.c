/* Reads a handwritten digit.
 *
 *     onrush compile examples/digits/digits.onnx -o digits.rush
 *     cc examples/c/digits.c $(pkg-config --cflags --libs onrush) -o digits
 *     ./digits digits.rush
 */

#include <onrush.h>
#include <stdio.h>

static const float image[8][8] = {
    {0, 0, 2, 13, 16, 14, 1, 0},
    {0, 0, 11, 12, 7, 16, 3, 0},
    {0, 0, 9, 3, 2, 16, 3, 0},
    {0, 0, 0, 0, 9, 11, 0, 0},
    {0, 0, 2, 11, 15, 13, 3, 0},
    {0, 0, 4, 15, 16, 13, 3, 0},
    {0, 0, 0, 14, 8, 0, 0, 0},
    {0, 0, 5, 15, 4, 0, 0, 0},
};

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s digits.rush\n", argv[0]);
        return 2;
    }
    onrush_model *model = NULL;
    onrush_session *session = NULL;
    const size_t shape[] = {1, 1, 8, 8};
    float scores[10];

    int failed = onrush_model_load(argv[1], NULL, &model) ||
                 onrush_session_new(model, NULL, &session) ||
                 onrush_session_set_input(session, "image", ONRUSH_FLOAT32, shape, 4, image, sizeof image) ||
                 onrush_session_set_output(session, "probabilities", ONRUSH_FLOAT32, scores, sizeof scores) ||
                 onrush_session_run(session);
    if (failed) {
        fprintf(stderr, "error: %s\n", onrush_error_message());
    } else {
        int best = 0;
        for (int digit = 1; digit < 10; digit++) {
            if (scores[digit] > scores[best]) best = digit;
        }
        printf("It is a %d (%.1f%%)\n", best, 100 * scores[best]);
    }
    onrush_session_free(session);
    onrush_model_free(model);
    return failed;
}
