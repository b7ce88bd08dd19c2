// Preloaded into weir to step its system clock. The file $CLOCK_OFFSET_FILE holds the offset in
// milliseconds, as a native 64-bit integer. Monotonic clocks are unchanged, as in a real step.

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *offset_ms;

__attribute__((constructor)) static void map_offset_file(void) {
    int fd = open(getenv("CLOCK_OFFSET_FILE"), O_RDONLY);
    offset_ms = mmap(NULL, sizeof *offset_ms, PROT_READ, MAP_SHARED, fd, 0);
    if (offset_ms == MAP_FAILED) abort();
    close(fd);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock == CLOCK_REALTIME && offset_ms) {
        int64_t time_ns = time->tv_sec * INT64_C(1000000000) + time->tv_nsec + *offset_ms * 1000000;
        *time = (struct timespec){time_ns / 1000000000, time_ns % 1000000000};
    }
    return result;
}
