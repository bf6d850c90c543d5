package egress

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// open makes a connection that carries one HTTP request, and returns its two ends.
func (l *link) open() (client, accepted int, err error) {
	client = l.patient(unix.SOCK_STREAM)
	if err := connect(client, server); err != nil {
		return 0, 0, fmt.Errorf("connect: %w", err)
	}
	if accepted, err = accept(l.listener); err != nil {
		return 0, 0, fmt.Errorf("accept: %w", err)
	}
	if _, err := unix.Write(client, []byte("GET / HTTP/1.1\r\nHost: "+l.host+"\r\n\r\n")); err != nil {
		return 0, 0, err
	}
	if _, err := read(accepted, l.buffer); err != nil {
		return 0, 0, fmt.Errorf("read the request: %w", err)
	}
	if _, err := unix.Write(accepted, []byte("HTTP/1.1 200 OK\r\n\r\n")); err != nil {
		return 0, 0, err
	}
	_, err = read(client, l.buffer)
	return client, accepted, err
}

// reset ends a connection and leaves no port waiting.
func reset(client, accepted int) error {
	return errors.Join(unix.SetsockoptLinger(client, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), unix.Close(client), unix.Close(accepted))
}

func (l *link) request() error {
	client, accepted, err := l.open()
	if err != nil {
		return err
	}
	return reset(client, accepted)
}

func wireName(name string) (wire []byte) {
	for label := range strings.SplitSeq(name, ".") {
		wire = append(append(wire, byte(len(label))), label...)
	}
	return append(wire, 0)
}

// lookUp asks for the server's address from a new socket, as resolvers do, and answers.
func (l *link) lookUp() error {
	fd := l.patient(unix.SOCK_DGRAM)
	defer unix.Close(fd)
	l.lookups++
	id := binary.BigEndian.AppendUint16(nil, l.lookups)
	question := append(wireName(l.host), 0, 1, 0, 1)
	query := slices.Concat(id, []byte{0x01, 0, 0, 1, 0, 0, 0, 0, 0, 0}, question)
	record := append([]byte{0xc0, 12, 0, 1, 0, 1, 0, 0, 0x0e, 0x10, 0, 4}, server.Addr().AsSlice()...)
	answer := slices.Concat(id, []byte{0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0}, question, record)

	if err := unix.Sendto(fd, query, 0, sockaddr(nameServer)); err != nil {
		return err
	}
	var from unix.Sockaddr
	if _, err := retry(func() (n int, err error) { n, from, err = unix.Recvfrom(l.resolver, l.buffer, 0); return n, err }); err != nil {
		return fmt.Errorf("read the query: %w", err)
	}
	if err := unix.Sendto(l.resolver, answer, 0, from); err != nil {
		return err
	}
	n, err := read(fd, l.buffer)
	if err != nil {
		return fmt.Errorf("read the answer: %w", err)
	}
	if !bytes.Equal(l.buffer[:n], answer) {
		return fmt.Errorf("the answer is %x", l.buffer[:n])
	}
	return nil
}

const chunk = 128 << 10

var sent, received = make([]byte, chunk), make([]byte, chunk)

// stream moves size bytes from one socket to another, each served by a thread of its own.
func stream(from, to, size int) error {
	written := make(chan error, 1)
	go func() {
		var err error
		var n int
		for left := size; left > 0 && err == nil; left -= n {
			n, err = retry(func() (int, error) { return unix.Write(from, sent[:min(left, chunk)]) })
		}
		written <- err
	}()
	for left := size; left > 0; {
		n, err := read(to, received)
		if n <= 0 {
			return errors.Join(errors.New("the stream ended early"), err)
		}
		left -= n
	}
	return <-written
}
