// fetch NAME prints the page / from port 8080 of each of the name's addresses.
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int fetch(const struct addrinfo *address, const char *name)
{
	int fd = socket(address->ai_family, SOCK_STREAM, 0);
	char reply[1024] = { 0 }, *body;

	if (fd < 0 || connect(fd, address->ai_addr, address->ai_addrlen) ||
	    dprintf(fd, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", name) < 0 ||
	    recv(fd, reply, sizeof(reply) - 1, MSG_WAITALL) < 0 || !(body = strstr(reply, "\r\n\r\n"))) {
		perror(name);
		return -1;
	}
	fputs(body + 4, stdout);
	return close(fd);
}

int main(int argc, char **argv)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *addresses;
	int err;

	if (argc != 2)
		return 2;
	err = getaddrinfo(argv[1], "8080", &hints, &addresses);
	if (err) {
		fprintf(stderr, "%s: %s\n", argv[1], gai_strerror(err));
		return 1;
	}
	for (struct addrinfo *address = addresses; address; address = address->ai_next)
		if (fetch(address, argv[1]))
			return 1;
	return 0;
}
