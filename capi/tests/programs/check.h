// Assertions for the test programs. One that fails ends the rank.
#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <udma.h>

static inline void check(bool holds, const char *text, const char *file, int line)
{
    if (holds)
        return;
    fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, text, udma_last_error());
    exit(1);
}

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) check((call) == UDMA_OK, #call, __FILE__, __LINE__)
// The call returns `code`, with `words` in its message.
#define FAILS(code, words, call)                                                                   \
    check((call) == (code) && strstr(udma_last_error(), words), #call, __FILE__, __LINE__)

#endif
