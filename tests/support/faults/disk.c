/* Stands between a process and its disk, by LD_PRELOAD. It does nothing until disk_watch().
 *
 * Of the calls that change or sync something below the watched folder, it can write a journal,
 * fail some, cut a write short, or kill the process after one. disk.py drives it, reads the
 * journal, and checks that no change to the folder is missing from it.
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
enum { KILL = 0, SHORT = -1 };
static int mishap; /* one of those, or an errno */
enum { WRITES = 1, SYNCS = 2, OTHERS = 4 };
static int counted_kinds;
static pthread_mutex_t order = PTHREAD_MUTEX_INITIALIZER;

void disk_watch(const char *folder, int descriptor) {
    strcpy(root, folder);
    journal = descriptor;
}

/* Calls of these kinds are counted from 0, and from now. */
void disk_break(long first, long last, int what, int kinds) {
    calls = 0, first_bad = first, last_bad = last, mishap = what, counted_kinds = kinds;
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

static int is_next_bad(int kinds) {
    if (!(kinds & counted_kinds)) return 0;
    long number = calls++;
    return first_bad <= number && number <= last_bad;
}

/* If the call is watched, `watched` takes its place. It sets `result`, and minds `is_bad`. */
#define WATCH(descriptor, name, kinds, call, watched)             \
    char path[PATH_MAX];                                          \
    if (!is_watched(locate(path, descriptor, name))) return call; \
    pthread_mutex_lock(&order);                                   \
    int is_bad = is_next_bad(kinds);                              \
    long result;                                                  \
    watched;                                                      \
    int error = errno;                                            \
    if (is_bad && mishap == KILL) raise(SIGKILL);                 \
    pthread_mutex_unlock(&order);                                 \
    errno = error;                                                \
    return result

static long fail(void) { return errno = mishap, -1; }

/* A call that happens whole or not at all. If it does, run `noting`. */
#define INTERCEPT(descriptor, name, call, noting) \
    WATCH(descriptor, name, OTHERS, call,         \
          if ((result = is_bad && mishap > 0 ? fail() : call) >= 0) noting)

static int syncs_itself(int fd) { return fcntl(fd, F_GETFL) & O_DSYNC; }

/* An offset of -1 is the descriptor's own. */
static long write_parts(int fd, const char *path, const struct iovec *parts, int count,
                        off_t offset, int is_bad) {
    int fails = is_bad && mishap > 0, is_synced = syncs_itself(fd);
    /* An I/O error in a write that syncs itself comes late: the disk may have it all the same. */
    if (fails && !(is_synced && mishap == EIO)) return fail();
    size_t size = 0;
    for (int n = 0; n < count; n++) size += parts[n].iov_len;
    char *data = malloc(size), *end = data;
    for (int n = 0; n < count; n++) end = mempcpy(end, parts[n].iov_base, parts[n].iov_len);
    if (is_bad && mishap == SHORT) size -= size / 2;
    long done = offset < 0 ? REAL(write)(fd, data, size) : REAL(pwrite)(fd, data, size, offset);
    if (done > 0) {
        if (offset < 0) offset = lseek(fd, 0, SEEK_CUR) - done;
        note('w', offset, path, data, done);
        if (is_synced) note('S', offset, path, data, done);
    }
    free(data);
    return fails ? fail() : done;
}

#define WRITE(call, parts, count, offset)                         \
    WATCH(fd, NULL, WRITES | (syncs_itself(fd) ? SYNCS : 0), call, \
          result = write_parts(fd, path, parts, count, offset, is_bad))

ssize_t write(int fd, const void *data, size_t size) {
    struct iovec part = {(void *)data, size};
    WRITE(REAL(write)(fd, data, size), &part, 1, -1);
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t offset) {
    struct iovec part = {(void *)data, size};
    WRITE(REAL(pwrite)(fd, data, size, offset), &part, 1, offset);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset)
    __attribute__((alias("pwrite")));

ssize_t writev(int fd, const struct iovec *parts, int count) {
    WRITE(REAL(writev)(fd, parts, count), parts, count, -1);
}

/* The journal stands for the disk, so the real one need not be synced. */
static long sync_file(const char *path, int is_bad) {
    int fails = is_bad && mishap > 0;
    note(fails ? 'x' : 's', 0, path, "", 0);
    return fails ? fail() : 0;
}

int fsync(int fd) { WATCH(fd, NULL, SYNCS, REAL(fsync)(fd), result = sync_file(path, is_bad)); }

int fdatasync(int fd) {
    WATCH(fd, NULL, SYNCS, REAL(fdatasync)(fd), result = sync_file(path, is_bad));
}

int truncate64(const char *name, off64_t size) {
    INTERCEPT(AT_FDCWD, name, REAL(truncate64)(name, size), note('t', size, path, "", 0));
}

int ftruncate64(int fd, off64_t size) {
    INTERCEPT(fd, NULL, REAL(ftruncate64)(fd, size), note('t', size, path, "", 0));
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
