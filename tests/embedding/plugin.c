/* Opens the library as a plugin, and closes it while a thread that has used it still lives. */

#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <onrush.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static void *use_and_close(void *path) {
    void *library = dlopen(path, RTLD_NOW);
    onrush_status (*load)(const char *, const onrush_load_options *, onrush_model **);
    void (*release)(onrush_model *);
    onrush_model *model;
    assert(library);
    *(void **)&load = dlsym(library, "onrush_model_load");
    *(void **)&release = dlsym(library, "onrush_model_free");
    assert(load("absent.rush", NULL, &model) == ONRUSH_ERROR_IO);
    assert(load("plain.rush", NULL, &model) == ONRUSH_OK);
    release(model);
    assert(dlclose(library) == 0);
    return NULL;
}

int main(int count, char **arguments) {
    assert(count == 2);
    for (int round = 0; round < 3; round++) {
        pthread_t thread;
        assert(pthread_create(&thread, NULL, use_and_close, arguments[1]) == 0 && pthread_join(thread, NULL) == 0);
    }
    int status;
    if (fork() == 0) _exit(0);
    assert(wait(&status) > 0 && status == 0);
    return 0;
}
