package proc

import (
	"context"
	"encoding/binary"
	"errors"
	"math/bits"
	"os"

	"golang.org/x/sys/unix"
)

// The process events connector, as in linux/connector.h and linux/cn_proc.h.
const (
	connectorProc = 1 // its index, value and multicast group
	opListen      = 1
	opIgnore      = 2
	eventExec     = 2

	connectorHeader = 20
	eventOffset     = unix.NLMSG_HDRLEN + connectorHeader
	// processOffset is past the event's type, CPU, time and thread.
	processOffset = eventOffset + 20
)

// WatchExecs sends the PID of each process that starts a program, until ctx
// ends. It misses some under load, and all where the kernel won't tell:
// without CAP_NET_ADMIN, or outside its first namespaces.
func WatchExecs(ctx context.Context) <-chan int {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_CONNECTOR)
	if err != nil {
		return nil
	}
	socket := os.NewFile(uintptr(fd), "process events")
	// Forks and exits would wake the reader for nothing. A filter loads words in network order.
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: eventOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: bits.ReverseBytes32(eventExec), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: processOffset + 4},
		{Code: unix.BPF_RET | unix.BPF_K},
	}
	if unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}) != nil ||
		unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: connectorProc}) != nil ||
		subscribe(socket, opListen) != nil {
		_ = socket.Close()
		return nil
	}
	context.AfterFunc(ctx, func() {
		// Older kernels go on making events for a listener that only closes.
		_ = subscribe(socket, opIgnore)
		_ = socket.Close()
	})
	pids := make(chan int, 256)
	go func() {
		for message := make([]byte, processOffset+4); ; {
			n, err := socket.Read(message)
			if err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			if n == len(message) {
				select {
				case pids <- int(binary.NativeEndian.Uint32(message[processOffset:])):
				case <-ctx.Done():
				}
			}
		}
	}()
	return pids
}

func subscribe(socket *os.File, op uint32) error {
	message := make([]byte, eventOffset+4)
	order := binary.NativeEndian
	order.PutUint32(message, uint32(len(message)))
	order.PutUint16(message[4:], unix.NLMSG_DONE)
	order.PutUint32(message[unix.NLMSG_HDRLEN:], connectorProc)
	order.PutUint32(message[unix.NLMSG_HDRLEN+4:], connectorProc)
	order.PutUint16(message[unix.NLMSG_HDRLEN+16:], 4)
	order.PutUint32(message[eventOffset:], op)
	_, err := socket.Write(message)
	return err
}
