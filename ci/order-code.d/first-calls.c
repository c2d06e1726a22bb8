// For LD_PRELOAD on x86-64: prints the address of each function of a program when it is first called.
// The file that FUNCTIONS names lists them in hexadecimal. Each gets a breakpoint, which its first call removes.
#define _GNU_SOURCE
#include <err.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define INT3 0xcc
#define PAGE 4096UL
#define MAX_PROGRAM_BYTES (64UL << 20)

static unsigned char *program;
static unsigned char original[MAX_PROGRAM_BYTES];

static void on_breakpoint(int signal, siginfo_t *info, void *context) {
    greg_t *next_instruction = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    *next_instruction -= 1;
    unsigned long address = (unsigned char *)*next_instruction - program;
    program[address] = original[address];
    // The signal comes only at the start of one of the program's own functions, never inside libc.
    dprintf(STDERR_FILENO, "called: %lx\n", address);
}

__attribute__((constructor)) static void set_breakpoints(void) {
    program = (unsigned char *)_r_debug.r_map->l_addr;
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_breakpoint, .sa_flags = SA_SIGINFO}, NULL);
    FILE *functions = fopen(getenv("FUNCTIONS"), "r");
    if (!functions)
        err(1, "FUNCTIONS");
    for (unsigned long address; fscanf(functions, "%lx", &address) == 1;) {
        if (address >= MAX_PROGRAM_BYTES)
            errx(1, "the program is larger than MAX_PROGRAM_BYTES");
        if (mprotect(program + address / PAGE * PAGE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC))
            err(1, "mprotect");
        original[address] = program[address];
        program[address] = INT3;
    }
    fclose(functions);
}
