/* Stands between a process and its disk, by LD_PRELOAD. It does nothing until disk_watch().
 *
 * Of the calls that change or sync something below the watched folder, it can write a journal,
 * fail some, or kill the process after one. disk.py drives it and reads the journal.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static char root[PATH_MAX];
static int journal = -1;
static long calls, first_bad = -1, last_bad = -1;
static int bad_errno; /* 0 kills */
static pthread_mutex_t order = PTHREAD_MUTEX_INITIALIZER;

void disk_watch(const char *folder, int descriptor) {
    strcpy(root, folder);
    journal = descriptor;
}

/* Calls are counted from 0, and from now. */
void disk_break(long first, long last, int error) {
    calls = 0, first_bad = first, last_bad = last, bad_errno = error;
}

long disk_calls(void) { return calls; }

/* An entry: its kind, an offset, and two strings of bytes. */
static void note(char kind, int64_t offset, const char *path, const void *data, size_t size) {
    int64_t head[] = {kind, offset, strlen(path), size};
    struct iovec parts[] = {{head, sizeof head}, {(void *)path, head[2]}, {(void *)data, size}};
    if (journal >= 0 && REAL(writev)(journal, parts, 3) < 0) abort();
}

void disk_mark(const char *text) {
    pthread_mutex_lock(&order);
    note('!', 0, "", text, strlen(text));
    pthread_mutex_unlock(&order);
}

/* The full path of `name` in an open folder, or with no name, of the open file itself. */
static char *locate(char *path, int descriptor, const char *name) {
    char link[32];
    *path = 0;
    if (!*root) return path;
    if (name && *name == '/') return strcpy(path, name);
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t size = readlink(descriptor == AT_FDCWD ? "/proc/self/cwd" : link, path, PATH_MAX / 2);
    path[size < 0 ? 0 : size] = 0;
    return name ? strcat(strcat(path, "/"), name) : path;
}

static int is_watched(const char *path) { return *root && !strncmp(path, root, strlen(root)); }

/* Make the call, and if it is watched and succeeds, run `noting`. */
#define INTERCEPT(descriptor, name, call, noting)                     \
    char path[PATH_MAX];                                              \
    if (!is_watched(locate(path, descriptor, name))) return call;     \
    pthread_mutex_lock(&order);                                       \
    int is_bad = first_bad <= calls && calls <= last_bad;             \
    calls++;                                                          \
    long result = is_bad && bad_errno ? (errno = bad_errno, -1) : call; \
    int error = errno;                                                \
    if (result >= 0) { noting; }                                      \
    if (is_bad && !bad_errno) raise(SIGKILL);                         \
    pthread_mutex_unlock(&order);                                     \
    errno = error;                                                    \
    return result

static void wrote(int descriptor, const char *path, off_t offset, const void *data, size_t size) {
    note(fcntl(descriptor, F_GETFL) & O_DSYNC ? 'D' : 'w', offset, path, data, size);
}

static void wrote_parts(int descriptor, const char *path, const struct iovec *part, size_t size) {
    off_t offset = lseek(descriptor, 0, SEEK_CUR) - size;
    for (; size; part++) {
        size_t done = part->iov_len < size ? part->iov_len : size;
        wrote(descriptor, path, offset, part->iov_base, done);
        offset += done, size -= done;
    }
}

ssize_t write(int fd, const void *data, size_t size) {
    INTERCEPT(fd, NULL, REAL(write)(fd, data, size),
              wrote(fd, path, lseek(fd, 0, SEEK_CUR) - result, data, result));
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t offset) {
    INTERCEPT(fd, NULL, REAL(pwrite)(fd, data, size, offset), wrote(fd, path, offset, data, result));
}

ssize_t writev(int fd, const struct iovec *parts, int count) {
    INTERCEPT(fd, NULL, REAL(writev)(fd, parts, count), wrote_parts(fd, path, parts, result));
}

int fsync(int fd) { INTERCEPT(fd, NULL, REAL(fsync)(fd), note('s', 0, path, "", 0)); }

int fdatasync(int fd) { INTERCEPT(fd, NULL, REAL(fdatasync)(fd), note('s', 0, path, "", 0)); }

int truncate64(const char *name, off64_t size) {
    INTERCEPT(AT_FDCWD, name, REAL(truncate64)(name, size), note('t', size, path, "", 0));
}

int mkdir(const char *name, mode_t mode) {
    INTERCEPT(AT_FDCWD, name, REAL(mkdir)(name, mode), note('m', 0, path, "", 0));
}

int rename(const char *name, const char *new) { /* the store gives both in full */
    INTERCEPT(AT_FDCWD, name, REAL(rename)(name, new), note('r', 0, path, new, strlen(new)));
}

int unlinkat(int fd, const char *name, int flags) {
    INTERCEPT(fd, name, REAL(unlinkat)(fd, name, flags), note('u', 0, path, "", 0));
}

int unlink(const char *name) { return unlinkat(AT_FDCWD, name, 0); }

int rmdir(const char *name) { return unlinkat(AT_FDCWD, name, AT_REMOVEDIR); }

static int open_with(const char *name, int flags, mode_t mode) {
    if (!(flags & O_CREAT)) return REAL(open)(name, flags, mode);
    INTERCEPT(AT_FDCWD, name, REAL(open)(name, flags, mode),
              note('c', !!(flags & O_TRUNC), path, "", 0));
}

int open(const char *name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return open_with(name, flags, mode);
}

int open64(const char *name, int flags, ...) __attribute__((alias("open")));
