/* The createRuntime hook that attaches a claim's device. If it fails, so does the container. */
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STATE_LIMIT (4u << 20)
#define WAIT_SECONDS 45

static char *pair(const char *name, const char *value)
{
	char *text;

	if (asprintf(&text, "%s=%s", name, value) < 0)
		die("out of memory");
	return text;
}

/* The words are a claim's UID, a device, and the nodes that the container was given for it. */
int attach_main(int count, char **words)
{
	char path[48];
	struct reply reply;

	if (count < 2)
		die("attach takes a claim, a device and its nodes");
	struct span pid = json_member(read_all(STDIN_FILENO, STATE_LIMIT), "pid");
	size_t digits = 0;

	while (digits < pid.size && digits < 10 && pid.at[digits] >= '0' && pid.at[digits] <= '9')
		digits++;
	if (!digits)
		die("the container's state names no process");
	snprintf(path, sizeof path, "/proc/%.*s/ns/net", (int)digits, pid.at);
	int sandbox = open(path, O_RDONLY | O_CLOEXEC);

	if (sandbox < 0)
		die("cannot open %s: %s", path, strerror(errno));
	char *asked[] = {pair("claim", words[0]), pair("device", words[1]),
			 pair("nodes", count > 2 ? words[2] : ""), pair("netns", path), NULL};
	struct span request = make_request("verbena-attach", asked, (struct span){"", 0});

	if (!request.at || !call_agent(request, sandbox, WAIT_SECONDS, &reply))
		die("%s is not attached: the Verbena agent on this node does not answer", words[1]);
	write_all(STDERR_FILENO, reply.log.at, reply.log.size);
	return reply.failed;
}
