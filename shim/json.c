/* Finds values without validating the rest, and without recursion, so nesting costs no stack. */
#include "shim.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *skip_space(const char *at, const char *end)
{
	while (at < end && isspace((unsigned char)*at))
		at++;
	return at;
}

/* Where the value at `at` ends, or NULL if it does not. */
static const char *skip_value(const char *at, const char *end)
{
	size_t depth = 0;

	for (; at < end; at++) {
		if (*at == '"') {
			for (at++; at < end && *at != '"'; at++)
				if (*at == '\\' && at + 1 < end)
					at++;
			if (at == end)
				return NULL;
			if (!depth)
				return at + 1;
		} else if (*at == '{' || *at == '[') {
			depth++;
		} else if (*at == '}' || *at == ']') {
			if (!depth)
				return at;
			if (!--depth)
				return at + 1;
		} else if (*at == ',' && !depth) {
			return at;
		}
	}
	return NULL;
}

/* As in Go, whose programs write and read these documents: any case, and the last one wins. */
struct span json_member(struct span object, const char *key)
{
	struct span found = {0};

	if (!object.at)
		return found;
	const char *end = object.at + object.size, *at = skip_space(object.at, end);

	for (char opener = '{'; at < end && *at == opener; opener = ',') {
		const char *name = skip_space(at + 1, end), *name_end = skip_value(name, end);
		char text[64];

		if (!name_end || (at = skip_space(name_end, end)) == end || *at != ':')
			break;
		const char *value = skip_space(at + 1, end);

		if (!(at = skip_value(value, end)))
			break;
		if (json_string((struct span){name, (size_t)(name_end - name)}, text, sizeof text) &&
		    !strcasecmp(text, key))
			found = (struct span){value, (size_t)(at - value)};
		at = skip_space(at, end);
	}
	return found;
}

/* The character that the escape after a backslash stands for; 0 unless it is ASCII. */
static char unescape(const char **at, const char *end)
{
	static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
	char name = *(*at)++, digits[5] = {0}, *rest;
	const char *known = memchr(names, name, sizeof names - 1);

	if (known)
		return meanings[known - names];
	if (name != 'u' || end - *at < 4)
		return 0;
	memcpy(digits, *at, 4);
	*at += 4;
	unsigned long code = strtoul(digits, &rest, 16);

	return rest == digits + 4 && code < 0x80 ? (char)code : 0;
}

bool json_string(struct span value, char *text, size_t size)
{
	if (!value.at || value.size < 2 || value.at[0] != '"' || value.at[value.size - 1] != '"')
		return false;
	const char *at = value.at + 1, *end = value.at + value.size - 1;

	for (; at < end && size > 1; size--) {
		char character = *at++;

		if (character == '\\')
			character = at < end ? unescape(&at, end) : 0;
		if (!character)
			return false;
		*text++ = character;
	}
	*text = '\0';
	return at == end;
}
