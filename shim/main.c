#include "shim.h"

#include <string.h>

int main(int count, char **words)
{
	if (count > 1 && !strcmp(words[1], "view"))
		return view_main(count - 2, words + 2);
	die("this program is run by the container runtime, not by hand");
}
