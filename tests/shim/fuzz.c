/* Feeds damaged input to the shim's parsers. Every buffer is exactly as long as its content. */
#include "shim.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char document[] =
	"{\"a\":[1,{\"b\":\"}\\\"\"}], \"root\" : {\"path\":\"\\u003c\\n\"},\"cniVersion\":\"1.0.0\"}";

static size_t below(size_t limit)
{
	return (size_t)random() % limit;
}

static struct span damaged(const char *original, size_t size)
{
	static const char telling[] = "\"\\{}[],:u0 ";
	size_t kept = below(3) ? size : below(size + 1);
	char *copy = memcpy(malloc(kept), original, kept);

	for (size_t edits = below(4); edits && kept; edits--)
		copy[below(kept)] = below(2) ? telling[below(sizeof telling)] : (char)random();
	return (struct span){copy, kept};
}

static bool pick(void)
{
	struct span input = damaged(document, sizeof document - 1);
	struct span value = json_member(json_member(input, "root"), "path");
	size_t size = 1 + below(8);
	char *text = malloc(size);

	assert(!value.at || (value.at > input.at && value.at + value.size <= input.at + input.size));
	bool found = json_string(value, text, size);

	assert(!found || strlen(text) < size);
	free((void *)input.at);
	input = damaged("\"\\u003c\\\\\"", 10);
	json_string(input, text, size);
	free((void *)input.at);
	free(text);
	return found;
}

static bool build(void)
{
	struct span input = damaged(document, sizeof document - 1);
	size_t length = below(50) ? below(40) : (256u << 10) - 16 + below(16);
	char *entry = memset(calloc(length + 1, 1), 'x', length);
	char *environment[] = {entry, "", "A=b", NULL};
	struct span request = make_request("sriov", environment, input);
	size_t expected = sizeof "sriov" + length + 1 + sizeof "A=b";
	bool built = request.at;

	assert(built == (expected <= 256u << 10));
	assert(!built || (request.size == 12 + expected + input.size &&
			  !memcmp(request.at + 12 + expected, input.at, input.size)));
	free((void *)request.at);
	free((void *)input.at);
	free(entry);
	return built;
}

static bool receive(void)
{
	static const char whole[] = "\6\0\0\0\1\0\0\0\2\0\0\0\3{}log";
	struct span input = damaged(whole, sizeof whole - 1);
	struct reply reply;
	int ends[2];

	assert(!pipe(ends) && write_all(ends[1], input.at, input.size) && !close(ends[1]));
	bool received = receive_reply(ends[0], 0, &reply);

	if (received) {
		assert(13 + reply.output.size + reply.log.size <= input.size);
		assert(!memcmp(reply.log.at, input.at + 13 + reply.output.size, reply.log.size));
		free((void *)reply.output.at);
	}
	close(ends[0]);
	free((void *)input.at);
	return received;
}

int main(void)
{
	bool (*const targets[])(void) = {pick, build, receive};
	const int rounds[] = {200000, 10000, 10000};

	srandom(1);
	for (int target = 0; target < 3; target++) {
		int accepted = 0;

		for (int round = 0; round < rounds[target]; round++)
			accepted += targets[target]();
		/* Both outcomes must have been reached. */
		assert(accepted && accepted < rounds[target]);
	}
	return 0;
}
