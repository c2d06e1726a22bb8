/* Spends three quarters of its CPU time in `hot` and one in `warm`. Usage: known SECONDS [STEP ARGUMENT]... */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

#define SPIN for (double end = cpu_seconds() + seconds; cpu_seconds() < end;) for (volatile int i = 0; i < 200000; i++)

__attribute__((noinline)) int hot(double seconds) { SPIN; return 1; }
__attribute__((noinline)) int warm(double seconds) { SPIN; return 2; }
__attribute__((noinline)) int both(double seconds) { return hot(0.75 * seconds) + warm(0.25 * seconds); }

__attribute__((noinline)) void touch(long pages) {
    long size = sysconf(_SC_PAGESIZE);
    volatile char *page = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (; pages > 0; pages--) *page = 1, madvise((void *)page, size, MADV_DONTNEED);
}

/* It refers to nothing outside itself, so a copy runs anywhere. */
__attribute__((noinline, no_stack_protector)) void movable(void) { for (volatile int i = 0; i < 200000; i++); }

/* Runs generated code. Its map names it `name`, or is a link to a file that does. */
static void compile(double seconds, const char *name, const char *link_to) {
    char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), map[64];
    memcpy(code, (void *)movable, 256);
    __builtin___clear_cache(code, code + 256);
    sprintf(map, "/tmp/perf-%d.map", getpid());
    if (link_to) {
        if (symlink(link_to, map)) abort();
    } else {
        FILE *file = fopen(map, "w");
        fprintf(file, "%lx 100 %s\n", (unsigned long)code, name);
        fclose(file);
    }
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;) ((void (*)(void))code)();
    unlink(map);
    exit(0);
}

int main(int count, char **arguments) {
    double seconds = atof(arguments[1]);
    for (int at = 2; at < count; at += 2) {
        char *step = arguments[at], *argument = arguments[at + 1];
        if (!strcmp(step, "become") && rename(argument, arguments[0])) abort();
        if (!strcmp(step, "load")) return ((int (*)(double))dlsym(dlopen(argument, RTLD_NOW), "late"))(seconds) - 1;
        if (!strcmp(step, "touch")) touch(atol(argument));
        if (!strcmp(step, "compile")) compile(seconds, argument, 0);
        if (!strcmp(step, "link-map")) compile(seconds, 0, argument);
    }
    return both(seconds) - 3;
}
