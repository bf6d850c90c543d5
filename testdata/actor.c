// actor makes the system calls that a test asks for. The Go package of the same name writes its input.
//
//   actor                                   one action a line on stdin, one result a line on stdout
//   actor nop [ARG...]                      exits with 42, to show that it ran
//   actor storm PROCESSES ROUNDS GOOD BAD   opens both files at once from many processes; prints what went wrong
//
// An action is steps ended by ";", run in a new process until one fails. A step is "call", "call32", "uring",
// "receive" or "digest", a number, and arguments: nNUMBER, xHEX for bytes, vHEX,HEX for a vector, or rN for the result
// of step N.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_STEPS 64

static void *shared_memory(size_t size)
{
	// Low addresses, so that 32-bit calls can point at them.
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_32BIT, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

static char *arena;

static char *unhex(const char *hex)
{
	char *start = arena;

	for (; hex[0] && hex[1]; hex += 2)
		*arena++ = strtol((char[]){ hex[0], hex[1], 0 }, NULL, 16);
	do
		*arena++ = 0;
	while ((unsigned long)arena % 8);
	return start;
}

static long argument(char *word, const long *results)
{
	char **vector, *item;
	int n = 0;

	switch (*word++) {
	case 'n':
		return strtol(word, NULL, 10);
	case 'r':
		return results[atoi(word) % MAX_STEPS];
	case 'x':
		return (long)unhex(word);
	case 'v':
		vector = calloc(strlen(word) + 2, sizeof(*vector));
		while ((item = strsep(&word, ",")))
			vector[n++] = unhex(item);
		return (long)vector;
	}
	errx(1, "bad argument %s", word - 1);
}

static long call32(long number, const long *a)
{
	int result;

	__asm__ volatile("int $0x80"
			 : "=a"(result)
			 : "a"(number), "b"(a[0]), "c"(a[1]), "d"(a[2]), "S"(a[3]), "D"(a[4])
			 : "memory", "r8", "r9", "r10", "r11");
	return result;
}

// Has one of io_uring's worker threads do an operation, given its descriptor, address, length, offset and flags.
static long uring(long opcode, const long *a)
{
	struct io_uring_params p = { 0 };
	int fd = syscall(SYS_io_uring_setup, 1, &p);

	if (fd < 0)
		return -errno;
	char *ring = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, IORING_OFF_SQ_RING);
	struct io_uring_sqe *sqe = mmap(NULL, sizeof(*sqe), PROT_READ | PROT_WRITE, MAP_SHARED, fd, IORING_OFF_SQES);
	if (ring == MAP_FAILED || sqe == MAP_FAILED)
		err(1, "map the ring");
	*sqe = (struct io_uring_sqe){ .opcode = opcode,
				      .flags = IOSQE_ASYNC,
				      .fd = a[0],
				      .addr = a[1],
				      .len = a[2],
				      .off = a[3],
				      .rw_flags = a[4] };
	*(volatile unsigned *)(ring + p.sq_off.tail) = 1;
	if (syscall(SYS_io_uring_enter, fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) < 0)
		return -errno;
	return ((struct io_uring_cqe *)(ring + p.cq_off.cqes))->res;
}

// Gives a number that changes whenever one of the files does, or appears, or goes.
static long digest(char **paths)
{
	unsigned long sum = 0;

	for (; *paths; paths++) {
		struct stat s = { 0 };

		lstat(*paths, &s);
		long facts[] = { s.st_mode, s.st_uid, s.st_size, s.st_mtime, s.st_ctime, s.st_ctim.tv_nsec };
		for (size_t i = 0; i < sizeof(facts) / sizeof(*facts); i++)
			sum = sum * 1000003 + facts[i];
	}
	return sum >> 1;
}

struct progress {
	int step, error;
	long value;
};

static void act(char *line, struct progress *progress)
{
	long results[MAX_STEPS] = { 0 };
	char *kind;

	for (int step = 0; step < MAX_STEPS && (kind = strsep(&line, " \n")) && *kind; step++) {
		long number = atol(strsep(&line, " ")), a[6] = { 0 }, result;
		char *word;

		for (int n = 0; n < 7 && *(word = strsep(&line, " \n")) != ';'; n++)
			a[n % 6] = argument(word, results);
		progress->step = step;
		if (!strcmp(kind, "call32"))
			result = call32(number, a);
		else if (!strcmp(kind, "uring"))
			result = uring(number, a);
		else if (!strcmp(kind, "receive"))
			result = recvmsg(a[0], &(struct msghdr){ .msg_control = arena, .msg_controllen = 64 },
					 MSG_DONTWAIT);
		else if (!strcmp(kind, "digest"))
			result = digest((char **)a[0]);
		else if ((result = syscall(number, a[0], a[1], a[2], a[3], a[4], a[5])) == -1)
			result = -errno;
		if (result < 0) {
			progress->error = -result;
			break;
		}
		progress->value = results[step] = result;
	}
	_exit(0);
}

static int storm(int processes, int rounds, const char *good, const char *bad)
{
	int *wrong = shared_memory(3 * sizeof(int));

	for (int i = 0; i < processes; i++) {
		if (fork())
			continue;
		for (int round = 0; round < rounds; round++) {
			int fd = open(bad, O_RDONLY);

			__sync_fetch_and_add(&wrong[0], fd >= 0 || errno != EACCES);
			close(fd);
			for (int twin = 0; twin < 20; twin++) {
				fd = open(good, O_RDONLY);
				__sync_fetch_and_add(&wrong[1], fd < 0 || futimens(fd, NULL));
				close(fd);
			}
			__sync_fetch_and_add(&wrong[2], 1);
		}
		_exit(0);
	}
	while (wait(NULL) > 0)
		;
	printf("%d denied opens got through, %d allowed ones failed, in %d rounds\n", wrong[0], wrong[1], wrong[2]);
	return 0;
}

int main(int argc, char **argv)
{
	char *line = NULL;
	size_t size = 0;

	if (argc > 1 && !strcmp(argv[1], "nop"))
		return 42;
	if (argc == 6 && !strcmp(argv[1], "storm"))
		return storm(atoi(argv[2]), atoi(argv[3]), argv[4], argv[5]);

	struct progress *progress = shared_memory(sizeof(*progress));
	arena = shared_memory(1 << 20);
	while (getline(&line, &size, stdin) > 0) {
		int status;

		*progress = (struct progress){ 0 };
		pid_t pid = fork();
		if (pid == 0)
			act(line, progress);
		if (pid < 0 || waitpid(pid, &status, 0) < 0)
			err(1, "run an action");
		printf("%d %d %d %ld %d\n", pid, progress->step, progress->error, progress->value, status);
		fflush(stdout);
	}
	return 0;
}
