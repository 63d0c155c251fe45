#include "shim.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void die(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fputs("verbena: ", stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	exit(1);
}

struct span read_all(int fd, size_t limit)
{
	/* Pages that are never touched cost nothing. */
	char *buffer = malloc(limit + 1);
	size_t size = 0;

	while (buffer) {
		ssize_t count = read(fd, buffer + size, limit + 1 - size);

		if (count == 0)
			return (struct span){buffer, size};
		if (count < 0 && errno != EINTR)
			break;
		if (count > 0 && (size += (size_t)count) > limit) {
			errno = EMSGSIZE;
			break;
		}
	}
	free(buffer);
	return (struct span){0};
}

bool write_all(int fd, const void *data, size_t size)
{
	const char *rest = data;

	while (size) {
		ssize_t count = write(fd, rest, size);

		if (count < 0 && errno != EINTR)
			return false;
		if (count > 0) {
			rest += count;
			size -= (size_t)count;
		}
	}
	return true;
}
