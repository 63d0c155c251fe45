/* Talking to the agent. src/verbena/cni/wire.py is the other end. */
#include "shim.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define ENVIRONMENT_LIMIT (256u << 10)
#define REPLY_LIMIT (4u << 20)
#define HEADER_SIZE 12
#define ACCEPTED 6
#define WORK_MS 180000 /* Longer than the agent gives an IPAM plugin */
#define RETRY_US 50000

static const char *socket_path(void)
{
	const char *chosen = getenv("VERBENA_SOCKET");

	return chosen && *chosen ? chosen : "/var/run/verbena/agent.sock";
}

static long long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

/* The folder of the socket, and the socket's name in it. The folder is made if `create`. */
static int open_folder(const char **name, bool create)
{
	const char *path = socket_path(), *slash = strrchr(path, '/');
	char folder[PATH_MAX];

	*name = slash ? slash + 1 : path;
	snprintf(folder, sizeof folder, "%.*s.", (int)(*name - path), path);
	if (create && slash) {
		folder[strlen(folder) - 1] = '\0';
		mkdir(folder, 0700);
	}
	return open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static int connect_to_agent(void)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const char *name;
	int folder = -1, fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (strlen(socket_path()) < sizeof address.sun_path)
		strcpy(address.sun_path, socket_path());
	else if ((folder = open_folder(&name, false)) >= 0)
		snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", folder, name);
	if (fd >= 0 && (!*address.sun_path || connect(fd, (void *)&address, sizeof address))) {
		close(fd);
		fd = -1;
	}
	if (folder >= 0)
		close(folder);
	return fd;
}

static bool wait_for(int fd, short events, long long deadline)
{
	struct pollfd wanted = {fd, events, 0};
	long long left = deadline - now_ms();

	return left > 0 && (poll(&wanted, 1, (int)left) > 0 || errno == EINTR);
}

/* `passed` is a descriptor to send along, or -1. */
static bool send_all(int fd, struct span data, int passed, long long deadline)
{
	while (data.size) {
		union {
			struct cmsghdr header;
			char space[CMSG_SPACE(sizeof(int))];
		} control = {0};
		struct iovec part = {(void *)data.at, data.size};
		struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};

		if (passed >= 0) {
			message.msg_control = &control;
			message.msg_controllen = sizeof control;
			control.header.cmsg_level = SOL_SOCKET;
			control.header.cmsg_type = SCM_RIGHTS;
			control.header.cmsg_len = CMSG_LEN(sizeof(int));
			memcpy(CMSG_DATA(&control.header), &passed, sizeof(int));
		}
		ssize_t count = sendmsg(fd, &message, MSG_NOSIGNAL);

		if (count > 0) {
			data = (struct span){data.at + count, data.size - (size_t)count};
			passed = -1;
		} else if (errno != EAGAIN || !wait_for(fd, POLLOUT, deadline)) {
			return false;
		}
	}
	return true;
}

static bool receive_all(int fd, void *buffer, size_t size, long long deadline)
{
	for (char *rest = buffer; size;) {
		ssize_t count = read(fd, rest, size);

		if (count > 0) {
			rest += count;
			size -= (size_t)count;
		} else if (!count || errno != EAGAIN || !wait_for(fd, POLLIN, deadline)) {
			return false;
		}
	}
	return true;
}

bool receive_reply(int fd, long long accept_by, struct reply *reply)
{
	uint32_t header[3];
	char accepted;

	if (!receive_all(fd, &accepted, 1, accept_by) || accepted != ACCEPTED)
		return false;
	long long deadline = now_ms() + WORK_MS;

	if (!receive_all(fd, header, sizeof header, deadline))
		return false;
	size_t output = ntohl(header[1]), log = ntohl(header[2]);
	char *body = output <= REPLY_LIMIT && log <= REPLY_LIMIT ? malloc(output + log + 1) : NULL;

	if (!body || !receive_all(fd, body, output + log, deadline)) {
		free(body);
		return false;
	}
	*reply = (struct reply){header[0] != 0, {body, output}, {body + output, log}};
	return true;
}

bool is_ipam(const char *program)
{
	return !strcmp(basename(program), "verbena-ipam");
}

struct span make_request(const char *program, char **environment, struct span input)
{
	size_t size = strlen(program);

	for (char **entry = environment; *entry; entry++)
		size += 1 + strlen(*entry);
	char *request = size <= ENVIRONMENT_LIMIT ? malloc(HEADER_SIZE + size + input.size + 1) : NULL;

	if (!request)
		return (struct span){0};
	uint32_t lengths[] = {htonl((uint32_t)size), htonl((uint32_t)input.size)};
	/*
	 * Release 0.1.0 refuses this magic. It would take the call for one of the config's main
	 * plugin, and run that plugin's IPAM, which is this program, without end.
	 */
	const char *magic = is_ipam(program) ? "VRB2" : "VRB1";
	char *end = stpcpy(mempcpy(mempcpy(request, magic, 4), lengths, sizeof lengths), program);

	for (char **entry = environment; *entry; entry++)
		end = stpcpy(end + 1, *entry);
	memcpy(end, input.at, input.size);
	return (struct span){request, HEADER_SIZE + size + input.size};
}

bool call_agent(struct span request, int passed, int seconds, struct reply *reply)
{
	/* Also when the agent dies at work: its successor undoes that, and starts afresh. */
	for (long long deadline = now_ms() + seconds * 1000LL;; usleep(RETRY_US)) {
		int fd = connect_to_agent();
		bool answered = fd >= 0 && send_all(fd, request, passed, deadline) &&
				receive_reply(fd, deadline, reply);

		if (fd >= 0)
			close(fd);
		if (answered || now_ms() >= deadline)
			return answered;
	}
}

bool leave_tombstone(struct span request)
{
	const char *socket_name;
	char name[64];
	int parent = open_folder(&socket_name, true);

	mkdirat(parent, "tombstones", 0700);
	int folder = openat(parent, "tombstones", O_PATH | O_DIRECTORY | O_CLOEXEC);

	/* The agent takes them in order of name, and passes over those that start with a dot. */
	snprintf(name, sizeof name, ".%016lld-%d", now_ms(), (int)getpid());
	int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	return file >= 0 && write_all(file, request.at, request.size) && !close(file) &&
	       !renameat(folder, name, folder, name + 1);
}
