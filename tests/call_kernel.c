/* Calls a kernel twice: with every buffer starting at a guard page, and with every buffer ending at one.
 *
 *     call_kernel LIBRARY SCRATCH_BYTES rBYTES... wBYTES... rBYTES...
 *
 * Standard input holds the buffers to read. Standard output gets the status, as a byte, and the written buffers.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { GUARD_BYTES = 1 << 18, POISON = 0xFF, CPU_SECONDS = 60 };

static void require(int holds, const char *complaint) {
    if (!holds) {
        fprintf(stderr, "%s\n", complaint);
        exit(2);
    }
}

/* Poison, or a copy of `values` that cannot be written. */
static char *guarded(size_t size, int at_end, const char *values) {
    size_t page = sysconf(_SC_PAGESIZE), open = (size + page - 1) / page * page;
    char *memory = mmap(NULL, open + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "out of memory");
    char *pages = memory + GUARD_BYTES, *buffer = at_end ? pages + open - size : pages;
    require(!open || !mprotect(pages, open, PROT_READ | PROT_WRITE), "cannot open the pages");
    memset(pages, POISON, open);
    if (values) {
        memcpy(buffer, values, size);
        require(!open || !mprotect(pages, open, PROT_READ), "cannot protect the pages");
    }
    return buffer;
}

int main(int argc, char **argv) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_CPU, &(struct rlimit){CPU_SECONDS, CPU_SECONDS});
    void *library = dlopen(argv[1], RTLD_NOW);
    require(library != NULL, dlerror());
    int (*kernel)(char **, char *) = dlsym(library, "kernel");

    int count = argc - 3, statuses[2];
    char **kinds = argv + 3, *buffers[2][count];
    size_t sizes[count];
    for (int n = 0; n < count; n++) {
        sizes[n] = atol(kinds[n] + 1);
        char *values = kinds[n][0] == 'r' ? malloc(sizes[n] + 1) : NULL;
        require(!values || fread(values, 1, sizes[n], stdin) == sizes[n], "the input is cut off");
        for (int side = 0; side < 2; side++) buffers[side][n] = guarded(sizes[n], side, values);
    }
    for (int side = 0; side < 2; side++) statuses[side] = kernel(buffers[side], guarded(atol(argv[2]), side, NULL));

    int is_same = statuses[0] == statuses[1];
    for (int n = 0; n < count; n++) is_same &= !memcmp(buffers[0][n], buffers[1][n], sizes[n]);
    require(is_same, "two calls gave different results");
    putchar(statuses[0]);
    for (int n = 0; n < count; n++) {
        if (kinds[n][0] == 'w') fwrite(buffers[0][n], 1, sizes[n], stdout);
    }
    return 0;
}
