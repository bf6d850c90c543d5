// Workloads that keep running while a test changes their confinement. Each prints "ready", and goes on until its
// standard input ends.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static char **args;

static bool input_ends(int milliseconds)
{
	return poll(&(struct pollfd){ .events = POLLIN }, 1, milliseconds) > 0;
}

static bool opens(const char *path, int flags)
{
	int fd = open(path, flags);

	if (fd < 0 && errno != EACCES)
		err(1, "open %s", path);
	return fd >= 0 && !close(fd);
}

static pthread_t start(void *(*function)(void *))
{
	pthread_t thread;

	if ((errno = pthread_create(&thread, NULL, function, NULL)))
		err(1, "start a thread");
	return thread;
}

// mix ALLOWED DENIED MILLISECONDS: pauses between rounds. Prints them, and how many actions had the wrong result.
static int mix(void)
{
	int rounds = 0, wrong = 0, status;

	for (puts("ready"); !input_ends(atoi(args[4])); rounds++) {
		wrong += !opens(args[2], O_WRONLY) + opens(args[3], O_RDONLY);
		umask(0);
		if (rounds % 16)
			continue;
		if (!fork())
			_exit(execl(args[0], args[0], "probe", args[3], NULL));
		wrong += wait(&status) < 0 || status;
	}
	printf("%d %d\n", rounds, wrong);
	return 0;
}

static void *probe_later(void *unused)
{
	input_ends(-1);
	puts(opens(args[2], O_RDONLY) ? "opened" : "denied");
	return NULL;
}

static void *keep_forking(void *unused)
{
	for (int i = 0; i < 60 && !input_ends(1); i++)
		if (!fork())
			_exit(probe_later(NULL) != NULL);
	return NULL;
}

// family SECRET: has a thread, an io_uring thread and a growing number of children. In the end each tries the file.
static int family(void)
{
	struct io_uring_params p = { .flags = IORING_SETUP_SQPOLL, .sq_thread_idle = 1 };
	int ring = syscall(SYS_io_uring_setup, 1, &p);
	char *queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
	struct io_uring_sqe *entry = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
	pthread_t thread, forker;

	if (queues == MAP_FAILED || entry == MAP_FAILED)
		err(1, "make a ring");
	if (!fork())
		_exit(probe_later(NULL) != NULL);
	thread = start(probe_later);
	forker = start(keep_forking);
	puts("ready");
	pthread_join(forker, NULL);
	pthread_join(thread, NULL);
	probe_later(NULL);

	*entry = (struct io_uring_sqe){ .opcode = IORING_OP_OPENAT, .fd = AT_FDCWD, .addr = (__u64)args[2] };
	__atomic_store_n((__u32 *)(queues + p.sq_off.tail), 1, __ATOMIC_RELEASE);
	while (!__atomic_load_n((__u32 *)(queues + p.cq_off.tail), __ATOMIC_ACQUIRE))
		syscall(SYS_io_uring_enter, ring, 1, 0, IORING_ENTER_SQ_WAKEUP, NULL, 0);
	puts(((struct io_uring_cqe *)(queues + p.cq_off.cqes))->res == -EACCES ? "denied" : "opened");
	while (wait(NULL) > 0)
		;
	return 0;
}

static pid_t children[256];
static int born;

static void *fork_eight(void *unused)
{
	for (int i = 0; i < 8; i++) {
		pid_t pid = fork();

		if (!pid)
			_exit(pause());
		if (pid > 0)
			children[__atomic_fetch_add(&born, 1, __ATOMIC_RELAXED)] = pid;
		else if (errno != EAGAIN)
			err(1, "fork");
	}
	return NULL;
}

static void *exec_again(void *unused)
{
	err(execv(args[0], args), "exec");
}

static void *idle(void *unused)
{
	pause();
	return NULL;
}

// Starts threads until one is refused.
static void fill_with_threads(void)
{
	pthread_attr_t small;
	pthread_t thread;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 128 << 10);
	while (!pthread_create(&thread, &small, idle, NULL))
		;
}

// forks: obeys letters, and answers with its number of children. f has four threads race to fork eight each, s forks
// eight, k kills them all, t starts all the threads that it can, and x has a thread start the program again.
static int forks(void)
{
	pthread_t threads[4];
	char letter;

	for (puts("ready"); read(0, &letter, 1) == 1; printf("%d\n", born)) {
		if (letter == 'x')
			pthread_join(start(exec_again), NULL);
		if (letter == 't')
			fill_with_threads();
		if (letter == 's')
			fork_eight(NULL);
		for (int i = 0; letter == 'f' && i < 4; i++)
			threads[i] = start(fork_eight);
		for (int i = 0; letter == 'f' && i < 4; i++)
			pthread_join(threads[i], NULL);
		while (letter == 'k' && born) {
			kill(children[--born], SIGKILL);
			waitpid(children[born], NULL, 0);
		}
	}
	return 0;
}

// listen SOCKET: listens, and then does as forks does.
static int listen_at(void)
{
	struct sockaddr_un address = { AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);

	strncpy(address.sun_path, args[2], sizeof(address.sun_path) - 1);
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)) || listen(fd, 8))
		err(1, "listen at %s", args[2]);
	return forks();
}

int main(int argc, char **argv)
{
	args = argv;
	setlinebuf(stdout);
	if (!strcmp(argv[1], "mix"))
		return mix();
	if (!strcmp(argv[1], "family"))
		return family();
	if (!strcmp(argv[1], "forks"))
		return forks();
	if (!strcmp(argv[1], "listen"))
		return listen_at();
	// jail DIR: waits with that root.
	if (!strcmp(argv[1], "jail"))
		return chroot(argv[2]) || forks();
	// probe FILE [TIMES]: fails if the file opens.
	for (int i = argc > 3 ? atoi(argv[3]) : 1; i > 0; i--)
		if (opens(argv[2], O_RDONLY))
			return 1;
	return 0;
}
