/*
 * The createContainer hook that fills a container's view of /sys/class.
 *
 * CDI has put an empty tmpfs over each class. Bind mounts in it would break the relative links
 * inside each entry, so the entries are symlinks, as they are in sysfs.
 */
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define TMPFS_MAGIC 0x01021994
#define DOCUMENT_LIMIT (64u << 20)
#define FOLDER (O_PATH | O_DIRECTORY | O_CLOEXEC)

static int open_rootfs(void)
{
	char path[PATH_MAX];
	struct span state = read_all(STDIN_FILENO, DOCUMENT_LIMIT);

	if (!json_string(json_member(state, "bundle"), path, sizeof path))
		die("the container's state names no bundle");
	int bundle = open(path, FOLDER), file = openat(bundle, "config.json", O_RDONLY | O_CLOEXEC);
	struct span config = read_all(file, DOCUMENT_LIMIT);

	if (!json_string(json_member(json_member(config, "root"), "path"), path, sizeof path))
		die("the bundle's config.json is unreadable, or names no root");
	int rootfs = openat(bundle, path, FOLDER);

	if (rootfs < 0)
		die("cannot open the container's root %s: %s", path, strerror(errno));
	free((void *)state.at);
	free((void *)config.at);
	return rootfs;
}

/*
 * The tmpfs over a class, or -1 in a container that has none because no pool of its isolates.
 * The hook still sees the host's files, so no link of the image's may be followed.
 */
static int open_view(int rootfs, const char *class)
{
	const char *steps[] = {"sys", "class", class};
	struct statfs filesystem;
	int folder = dup(rootfs);

	for (size_t step = 0; step < 3 && folder >= 0; step++) {
		int next = openat(folder, steps[step], FOLDER | O_NOFOLLOW);

		close(folder);
		folder = next;
	}
	if (folder >= 0 && (fstatfs(folder, &filesystem) || filesystem.f_type != TMPFS_MAGIC)) {
		close(folder);
		return -1;
	}
	return folder;
}

static bool add_entry(int view, const char *name, const char *value)
{
	if (strcmp(name, "abi_version"))
		return !symlinkat(value, view, name);
	int file = openat(view, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);

	return file >= 0 && dprintf(file, "%s\n", value) > 0 && !close(file);
}

/* The words come in threes: a class, a name, and a link's target or abi_version's content. */
int view_main(int count, char **words)
{
	if (count % 3)
		die("view takes a class, a name and a value for each entry");
	int rootfs = open_rootfs();

	umask(0);
	for (; count; count -= 3, words += 3) {
		const char *class = words[0], *name = words[1];

		if (strchr(class, '/') || class[0] == '.' || strchr(name, '/'))
			die("%s/%s is not an entry of a class", class, name);
		int view = open_view(rootfs, class);

		/* Overlapping pools each add the adapters that they have in common. */
		if (view >= 0 && !add_entry(view, name, words[2]) && errno != EEXIST)
			die("cannot create /sys/class/%s/%s: %s", class, name, strerror(errno));
		if (view >= 0)
			close(view);
	}
	return 0;
}
