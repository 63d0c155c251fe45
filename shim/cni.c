/* The shim as a CNI plugin: it answers VERSION, and passes everything else to the agent. */
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONFIG_LIMIT (1u << 20)
#define LATEST "1.1.0"
#define WAIT_SECONDS 10

enum { IO_FAILURE = 5, INVALID_CONFIG = 7, TRY_AGAIN = 11, UNAVAILABLE = 50 };

static char version[16] = LATEST;

/* Only digits and dots are taken, so it can be printed into JSON as it is. */
static void note_version(struct span config)
{
	char given[sizeof version];

	if (json_string(json_member(config, "cniVersion"), given, sizeof given) && *given &&
	    strspn(given, "0123456789.") == strlen(given))
		strcpy(version, given);
}

static int fail(int code, const char *message, const char *details)
{
	printf("{\"cniVersion\":\"%s\",\"code\":%d,\"msg\":\"%s\",\"details\":\"%s\"}\n", version, code,
	       message, details);
	return 1;
}

static int without_agent(const char *command, struct span request)
{
	/* A pod must be able to end while the agent is down. */
	if (!strcmp(command, "DEL") && leave_tombstone(request))
		return 0;
	return fail(strcmp(command, "STATUS") ? TRY_AGAIN : UNAVAILABLE,
		    "the Verbena agent on this node does not answer",
		    "Check that it is running, and that it has the host's /var/run/verbena.");
}

/* An agent gives this code for a request that it cannot read, and this one was well formed. */
static bool is_unknown_to_agent(struct reply reply)
{
	struct span code = json_member(reply.output, "code");

	return reply.failed && code.size == 1 && *code.at == '0' + IO_FAILURE;
}

static int without_ipam(const char *command)
{
	/* A pod must be able to end. That agent's sweep drops the record with the sandbox. */
	if (!strcmp(command, "DEL"))
		return 0;
	return fail(strcmp(command, "STATUS") ? INVALID_CONFIG : UNAVAILABLE,
		    "the Verbena agent on this node is of a release that has no verbena-ipam",
		    "Upgrade Verbena, or give the network another type of ipam.");
}

int cni_main(const char *program, const char *command)
{
	struct span config = read_all(STDIN_FILENO, CONFIG_LIMIT);
	struct reply reply;

	note_version(config);
	if (!strcmp(command, "VERSION")) {
		printf("{\"cniVersion\":\"%s\",\"supportedVersions\":[\"0.1.0\",\"0.2.0\",\"0.3.0\","
		       "\"0.3.1\",\"0.4.0\",\"1.0.0\",\"" LATEST "\"]}\n", version);
		return 0;
	}
	if (!config.at)
		return fail(IO_FAILURE, "cannot read the config",
			    errno == EMSGSIZE ? "It is over the limit of 1 MiB." : strerror(errno));
	struct span request = make_request(program, environ, config);

	if (!request.at)
		return fail(IO_FAILURE, "the environment is over the limit of 256 KiB", "");
	/* The agent may not see this path. If it does not open, the agent says what that means. */
	const char *netns = getenv("CNI_NETNS");
	int sandbox = netns ? open(netns, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;

	if (!call_agent(request, sandbox, strcmp(command, "STATUS") ? WAIT_SECONDS : 1, &reply))
		return without_agent(command, request);
	if (is_ipam(program) && is_unknown_to_agent(reply))
		return without_ipam(command);
	write_all(STDERR_FILENO, reply.log.at, reply.log.size);
	return !write_all(STDOUT_FILENO, reply.output.at, reply.output.size) || reply.failed;
}
