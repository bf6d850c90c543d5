// Repeats an operation and prints the CPU nanoseconds that one took, those of its children included.
//
//	repeat COUNT OPERATION PATH
//
// Exits with EXIT_DENIED if the kernel refuses the operation, so that a refusal is never measured as a success.
// With no arguments it does nothing, for the exec operation to run.
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define EXIT_DENIED 3

typedef int operation(const char *path);

static int open_and_close(const char *path, int flags)
{
	int fd = open(path, flags, 0600);

	return fd < 0 ? fd : close(fd);
}

static int open_to_read(const char *path)
{
	return open_and_close(path, O_RDONLY);
}

static int open_to_write(const char *path)
{
	return open_and_close(path, O_WRONLY);
}

// Succeeds if it may not create a file whose name is new.
static int be_denied(const char *prefix)
{
	static long tries;
	char path[256];

	snprintf(path, sizeof(path), "%s%ld", prefix, tries++);
	if (!open_and_close(path, O_WRONLY | O_CREAT))
		errx(EXIT_FAILURE, "%s was created", path);
	return errno != EACCES;
}

static int run_program(const char *path)
{
	int status;
	pid_t child = fork();

	if (!child)
		_exit(execl(path, path, (char *)NULL));
	return child < 0 || waitpid(child, &status, 0) < 0 || status;
}

static int ask_for_parent(const char *unused)
{
	return getppid() < 0;
}

static operation *find(const char *name)
{
	static const struct {
		const char *name;
		operation *run;
	} all[] = {
		{ "open", open_to_read }, { "write", open_to_write },	 { "denied", be_denied },
		{ "exec", run_program },  { "getppid", ask_for_parent },
	};

	for (size_t i = 0; i < sizeof(all) / sizeof(*all); i++)
		if (!strcmp(name, all[i].name))
			return all[i].run;
	errx(EXIT_FAILURE, "no operation is called %s", name);
}

static double nanoseconds(struct timeval t)
{
	return t.tv_sec * 1e9 + t.tv_usec * 1e3;
}

static double cpu_time(void)
{
	struct rusage children;
	struct timespec now;

	if (clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now) || getrusage(RUSAGE_CHILDREN, &children))
		err(EXIT_FAILURE, "read the clock");
	return now.tv_sec * 1e9 + now.tv_nsec + nanoseconds(children.ru_utime) + nanoseconds(children.ru_stime);
}

static double mean_time(operation *run, const char *path, long count)
{
	double before = cpu_time();

	for (long left = count; left; left--)
		if (run(path))
			err(errno == EACCES || errno == EPERM ? EXIT_DENIED : EXIT_FAILURE, "%s", path);
	return (cpu_time() - before) / count;
}

int main(int argc, char **argv)
{
	if (argc == 1)
		return EXIT_SUCCESS;
	if (argc != 4 || atol(argv[1]) < 1)
		errx(EXIT_FAILURE, "usage: repeat COUNT OPERATION PATH");

	operation *run = find(argv[2]);
	long count = atol(argv[1]);

	// A fiftieth more comes first, to warm up.
	mean_time(run, argv[3], count / 50);
	printf("%f\n", mean_time(run, argv[3], count));
	return EXIT_SUCCESS;
}
