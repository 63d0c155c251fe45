/* The shim: the one program that Verbena puts on the host. It is static, so the host needs nothing. */
#ifndef SHIM_H
#define SHIM_H

#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>

/* Bytes that are not NUL-terminated. `at` is NULL for "none". */
struct span {
	const char *at;
	size_t size;
};

/* io.c */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Everything up to the end of the file; none, with errno set, past `limit` bytes or on an error. */
struct span read_all(int fd, size_t limit);
bool write_all(int fd, const void *data, size_t size);

/* json.c: just enough to pick a value out of a document. */
struct span json_member(struct span object, const char *key);
/* False unless `value` is a string that fits in `size` bytes with its NUL. */
bool json_string(struct span value, char *text, size_t size);

/* agent.c */
struct reply {
	bool failed;
	struct span output, log; /* One allocation, which starts at output.at */
};

/* Whether the shim was run under the name of Verbena's IPAM plugin. */
bool is_ipam(const char *program);
/* None if the environment is over its limit. */
struct span make_request(const char *program, char **environment, struct span input);
/* `accept_by` is in milliseconds of CLOCK_MONOTONIC. */
bool receive_reply(int fd, long long accept_by, struct reply *reply);
/* Keeps trying for `seconds`. `passed` is a descriptor to send along, or -1. */
bool call_agent(struct span request, int passed, int seconds, struct reply *reply);
bool leave_tombstone(struct span request);

/* cni.c */
int cni_main(const char *program, const char *command);

/* container.c */
#define FOLDER (O_PATH | O_DIRECTORY | O_CLOEXEC)
#define NAMESPACE_PATH_SIZE 48

struct container {
	struct span config; /* The bundle's config.json */
	int rootfs;
};

/* What the runtime tells a hook on standard input. */
struct span read_state(void);
/* `name` is below /proc/PID, such as "ns/net". The namespace's path is left in `path`. */
int open_namespace(struct span state, const char *name, char path[static NAMESPACE_PATH_SIZE]);
/* False if the container has no mount namespace of its own. */
bool enter_mounts(struct span state);
struct container open_container(struct span state);
/* A folder below its root, or -1. A hook still sees the host's files, so it follows no link. */
int open_inside(const struct container *container, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
bool is_same_file(int fd, const char *path);
/* Whether a mount on this folder would propagate to other mounts. */
bool is_shared_mount(int folder);

/* hook.c */
int attach_main(int count, char **words);

/* view.c */
/* Without `hide`, it only adds to a view that another of the container's devices has made. */
int isolate_main(bool hide);
int view_main(int count, char **words);

#endif
