// Preloaded into weir to stage disk faults. Files in the directory $SHIM_DIR steer it:
//
//   full           writes in the data directory store half of their bytes, then fail with ENOSPC
//   fail-sync      fdatasync of a log segment or a set-aside bucket fails with EIO
//   fail-truncate  so does ftruncate
//   hold-sync      fdatasync of a segment creates `holding`, and waits until this file is gone
//
// It also notes there what a power cut would spare: a file for each segment whose directory entry
// has been synced, as long as the segment's synced part.

#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static __thread char note_path[PATH_MAX], file_path[PATH_MAX];

static const char *note(const char *name) {
    snprintf(note_path, PATH_MAX, "%s/%s", getenv("SHIM_DIR"), name);
    return note_path;
}

static int is_on(const char *name) { return access(note(name), F_OK) == 0; }

static void create_note(const char *name) { close(open(note(name), O_CREAT | O_WRONLY, 0600)); }

static const char *path_of(int fd) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, file_path, PATH_MAX - 1);
    file_path[length < 0 ? 0 : length] = 0;
    return file_path;
}

static int ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static int fail(int code) {
    errno = code;
    return -1;
}

ssize_t write(int fd, const void *bytes, size_t count) {
    if (fd > STDERR_FILENO && is_on("full") && strstr(path_of(fd), "/data/")) {
        syscall(SYS_write, fd, bytes, count / 2);
        return fail(ENOSPC);
    }
    return syscall(SYS_write, fd, bytes, count);
}

int ftruncate64(int fd, off64_t length) {
    return is_on("fail-truncate") ? fail(EIO) : syscall(SYS_ftruncate, fd, length);
}

int fdatasync(int fd) {
    struct stat before;
    int is_segment = ends_with(path_of(fd), ".wal");
    if ((is_segment || strstr(file_path, "/aside/")) && is_on("fail-sync")) return fail(EIO);
    if (!is_segment) return syscall(SYS_fdatasync, fd);
    while (is_on("hold-sync")) {
        create_note("holding");
        usleep(1000);
    }
    if (fstat(fd, &before) != 0 || syscall(SYS_fdatasync, fd) != 0) return -1;
    // Fails, as it should, if the segment's directory entry was never synced.
    return truncate(note(strrchr(file_path, '/') + 1), before.st_size) == 0 || errno == ENOENT ? 0 : -1;
}

int fsync(int fd) {
    DIR *dir = ends_with(path_of(fd), "/wal") ? opendir(file_path) : NULL;
    if (dir) {
        for (struct dirent *entry; (entry = readdir(dir));)
            if (ends_with(entry->d_name, ".wal")) create_note(entry->d_name);
        closedir(dir);
    }
    return syscall(SYS_fsync, fd);
}
