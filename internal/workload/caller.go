package workload

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/user"
	"path"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"weak"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
)

var errCallerGone = errors.New("the process that made the connection has ended")

// launchedCgroup matches the paths in and under a cgroup that palisade run makes.
var launchedCgroup = regexp.MustCompile(`/palisade-[0-9a-f]{8,}(/|$)`)

// firstPeers has the identity that each open connection's peer had when it was first asked for.
var firstPeers sync.Map // by weak.Pointer[net.UnixConn]

// Identify returns the process that made a connection. It fails if that has ended,
// or has no PID in this namespace. Before Linux 6.5 it can tell only from its first
// call on whether the PID has been reused, so call it as soon as a connection is accepted.
func Identify(conn *net.UnixConn) (*api.Caller, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, fmt.Errorf("identify the caller: %w", err)
	}
	var caller *api.Caller
	var failure error
	err = raw.Control(func(fd uintptr) {
		var peer *unix.Ucred
		if peer, failure = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); failure != nil {
			return
		}
		if peer.Pid == 0 {
			failure = errors.New("it is outside the agent's PID namespace")
			return
		}
		// The check comes second, so that it vouches for what was read.
		caller = describeCaller(int(peer.Pid), peer.Uid)
		if failure = checkPeer(int(fd)); errors.Is(failure, unix.ENOPROTOOPT) {
			failure = checkFirstPeer(conn, int(peer.Pid))
		}
	})
	if err = errors.Join(err, failure); err != nil {
		return nil, fmt.Errorf("identify the caller: %w", err)
	}
	return caller, nil
}

// checkPeer fails unless the socket's peer still runs.
func checkPeer(socket int) error {
	pidfd, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PEERPIDFD)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ESRCH) {
		return errCallerGone
	} else if err != nil {
		return err
	}
	defer func() { _ = unix.Close(pidfd) }()
	for {
		ended, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		if ended > 0 {
			return errCallerGone
		}
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// checkFirstPeer fails unless pid still runs, and is the process that it was at the first call for conn.
func checkFirstPeer(conn *net.UnixConn, pid int) error {
	p, err := readProcess(pid)
	key := weak.Make(conn)
	first, known := firstPeers.LoadOrStore(key, p.identity)
	if !known {
		runtime.AddCleanup(conn, func(key weak.Pointer[net.UnixConn]) { firstPeers.Delete(key) }, key)
	}
	if isGone(err) || err == nil && (p.ended || first != p.identity) {
		return errCallerGone
	}
	return err
}

// Self describes this process as a caller.
func Self() *api.Caller { return describeCaller(os.Getpid(), uint32(os.Geteuid())) }

func describeCaller(pid int, uid uint32) *api.Caller {
	caller := &api.Caller{Pid: uint32(pid), Uid: uid, User: userName(uid), Program: []byte(readLink(pid, "exe"))}
	text, _ := os.ReadFile(procPath(pid, "loginuid")) // missing in a kernel without audit
	if login, err := strconv.ParseUint(string(text), 10, 32); err == nil && login != math.MaxUint32 && uint32(login) != uid {
		caller.LoginUser = userName(uint32(login))
	}
	return caller
}

// userName returns the number of a user who has no name.
func userName(uid uint32) string {
	number := strconv.FormatUint(uint64(uid), 10)
	if found, err := user.LookupId(number); err == nil {
		return strings.ToValidUTF8(found.Username, "?")
	}
	return number
}

// InLaunchedSandbox reports whether a process is in a cgroup that palisade run made, or that can't be told.
func InLaunchedSandbox(pid int) bool {
	p, err := readProcess(pid)
	if err != nil {
		return true
	}
	path, err := p.cgroup()
	return err != nil || launchedCgroup.MatchString(path)
}

// Origin says who runs a process, and where.
type Origin struct {
	User, Cgroup string
	// Own is set if palisade, as root, started it.
	Own bool
}

// OriginOf fails if the process has ended.
func OriginOf(pid int) (origin Origin, err error) {
	p, err := readProcess(pid)
	if err != nil {
		return origin, err
	}
	var own, parents unix.Stat_t
	if err := unix.Stat(procPath(pid, ""), &own); err != nil {
		return origin, err
	}
	origin.User = userName(own.Uid)
	program := strings.TrimSuffix(readLink(p.parent, "exe"), " (deleted)")
	origin.Own = path.Base(program) == "palisade" && unix.Stat(procPath(p.parent, ""), &parents) == nil && parents.Uid == 0
	origin.Cgroup, err = p.cgroup()
	return origin, err
}
