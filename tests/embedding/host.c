/* A program that does what hosts do: takes signals, waits for them, and forks. */

#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static float *x, *y;
static volatile sig_atomic_t alarms;
static onrush_generation *generation;

static void count_alarm(int signal) {
    alarms += signal == SIGALRM;
}

static void cancel(int signal) {
    (void)signal;
    onrush_generation_cancel(generation);
}

/* Without SA_RESTART, so that any system call may fail with EINTR. */
static void handle(int signal, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler};
    CHECK(sigaction(signal, &action, NULL) == 0);
}

static void a_storm_of_signals_fails_no_call(void) {
    struct itimerval often = {{0, 200}, {0, 200}}, never = {{0, 0}, {0, 0}};
    handle(SIGALRM, count_alarm);
    CHECK(setitimer(ITIMER_REAL, &often, NULL) == 0);
    for (size_t round = 0; round < 10 || alarms < 500; round++) {
        onrush_session *session = open_session(round % 3 ? "budgeted.rush" : "plain.rush", 1 + round % 2);
        check_layers(session, x, y, 0, ROWS);
        onrush_session_free(session);
        onrush_model *model = load("spilling.rush");
        check_spelling(model, NULL);
        onrush_model_free(model);
    }
    CHECK(setitimer(ITIMER_REAL, &never, NULL) == 0);
}

/* A thread of the library that took the signal would end the process. */
static void a_signal_waits_for_the_program(void) {
    sigset_t set;
    int signal;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    CHECK(pthread_sigmask(SIG_BLOCK, &set, NULL) == 0 && kill(getpid(), SIGTERM) == 0);
    CHECK(sigwait(&set, &signal) == 0 && signal == SIGTERM);
}

static void a_handler_cancels_a_generation(void) {
    onrush_model *model = load("decoder.rush");
    onrush_generator *generator;
    uint32_t prompt = 'x';
    OK(onrush_generator_new(model, NULL, &generator));
    OK(onrush_generation_new(generator, &prompt, 1, NULL, &generation));
    OK(onrush_generation_next(generation, NULL, NULL, NULL));
    handle(SIGINT, cancel);
    raise(SIGINT);
    CHECK(onrush_generation_next(generation, NULL, NULL, NULL) == ONRUSH_CANCELLED);
    onrush_generation_free(generation);
    onrush_generator_free(generator);
    onrush_model_free(model);
}

static void both_sides_of_a_fork_go_on(onrush_session *session, int child_runs) {
    int status;
    pid_t child = fork();
    if (child || child_runs) check_layers(session, x, y, 0, ROWS);
    if (child == 0) {
        onrush_session_free(session);
        exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
    x = read_file("x.bin", NULL);
    y = read_file("y.bin", NULL);
    a_storm_of_signals_fails_no_call();
    a_handler_cancels_a_generation();

    /* The first has a worker, and the second has readers. */
    onrush_session *sessions[] = {open_session("plain.rush", 2), open_session("budgeted.rush", 1)};
    for (int i = 0; i < 4; i++) {
        check_layers(sessions[i / 2], x, y, 0, ROWS);
        both_sides_of_a_fork_go_on(sessions[i / 2], i % 2);
    }
    a_signal_waits_for_the_program();
    return 0;
}
