// Repeats an operation and prints the CPU nanoseconds that one took.
//
//	repeat COUNT OPERATION PATH
//
// Exits with EXIT_DENIED if the kernel refuses the operation, so that a refusal is never measured as a success.
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define EXIT_DENIED 3
#define WARM_UP 1000

typedef int operation(const char *path);

static int open_and_close(const char *path)
{
	int fd = open(path, O_RDONLY);

	return fd < 0 ? fd : close(fd);
}

static operation *find(const char *name)
{
	if (!strcmp(name, "open"))
		return open_and_close;
	errx(EXIT_FAILURE, "no operation is called %s", name);
}

static double cpu_time(void)
{
	struct timespec now;

	if (clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now))
		err(EXIT_FAILURE, "read the clock");
	return now.tv_sec * 1e9 + now.tv_nsec;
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
	if (argc != 4 || atol(argv[1]) < 1)
		errx(EXIT_FAILURE, "usage: repeat COUNT OPERATION PATH");

	operation *run = find(argv[2]);

	mean_time(run, argv[3], WARM_UP);
	printf("%f\n", mean_time(run, argv[3], atol(argv[1])));
	return EXIT_SUCCESS;
}
