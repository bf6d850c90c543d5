// Command steady repeats a mix of allowed and denied actions until its input
// ends. It prints "wrong" and the cause for each that had the other outcome.
// Each denied action has a target of its own, made from the round's number.
//
// Its arguments are a directory, the resolver, and an address that is denied.
// Each line of input is echoed once a whole round has followed it.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"
)

const (
	pause = 50 * time.Millisecond
	// patience only keeps a hang from lasting. Nothing is sent again, so one lost datagram is a failure.
	patience = time.Minute
)

func main() {
	if len(os.Args) == 1 {
		return // It is also the program that it starts.
	}
	w := workload{dir: os.Args[1], resolver: os.Args[2], closed: os.Args[3]}
	var err error
	if w.lasting, err = w.dialByName(); err != nil {
		fmt.Println("wrong: the first connection:", err)
		os.Exit(1)
	}
	input := make(chan string)
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			input <- lines.Text()
		}
		close(input)
	}()
	for n := 0; ; n++ {
		select {
		case line, open := <-input:
			if !open {
				fmt.Println("rounds", n)
				return
			}
			w.round(n)
			fmt.Println(line)
		case <-time.After(pause):
			w.round(n)
		}
	}
}

type workload struct {
	dir, resolver, closed string
	lasting               net.Conn
}

var errNoSuchName = errors.New("no such name")

func (w *workload) round(n int) {
	expect := func(what string, got, want error) {
		if !errors.Is(got, want) {
			fmt.Printf("wrong: round %d at %s: %s: got %v, want %v\n", n, time.Now().Format(time.StampMilli), what, got, want)
		}
	}
	_, err := os.ReadFile(w.dir + "/open/file")
	expect("an allowed read", err, nil)
	expect("a denied write", os.WriteFile(fmt.Sprint(w.dir, "/sealed/", n), nil, 0o644), os.ErrPermission)
	expect("the lasting connection", echo(w.lasting), nil)

	conn, err := w.dialByName()
	if err == nil {
		err = errors.Join(echo(conn), conn.Close())
	}
	expect("an allowed connection", err, nil)
	_, err = w.lookUp(fmt.Sprint("n", n), "sealed", "test")
	expect("a denied lookup", err, errNoSuchName)
	// Nothing need listen there, as the test sees each packet that gets through.
	_, err = net.DialTimeout("tcp", net.JoinHostPort(w.closed, fmt.Sprint(1024+n)), patience)
	expect("a denied connection", err, syscall.ECONNREFUSED)

	if n%8 == 0 {
		expect("an allowed program", exec.Command(os.Args[0]).Run(), nil)
		expect("a denied program", (&exec.Cmd{Path: w.dir + "/open/banned", Args: []string{fmt.Sprint(n)}}).Run(), os.ErrPermission)
	}
}

func (w *workload) dialByName() (net.Conn, error) {
	ip, err := w.lookUp("web", "test")
	if err != nil {
		return nil, err
	}
	return net.DialTimeout("tcp", net.JoinHostPort(ip.String(), "7"), patience)
}

// lookUp sends one query, and takes the address from the end of its answer.
func (w *workload) lookUp(labels ...string) (net.IP, error) {
	query := []byte{0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0}
	for _, label := range labels {
		query = append(append(query, byte(len(label))), label...)
	}
	conn, err := net.Dial("udp", net.JoinHostPort(w.resolver, "53"))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	answer := make([]byte, 512)
	_, err = conn.Write(append(query, 0, 0, 1, 0, 1))
	if err = errors.Join(err, conn.SetDeadline(time.Now().Add(patience))); err != nil {
		return nil, err
	}
	n, err := conn.Read(answer)
	if err != nil {
		return nil, err
	}
	if answer[3]&15 == 3 {
		return nil, errNoSuchName
	}
	return answer[n-4 : n], nil
}

func echo(conn net.Conn) error {
	_, err := conn.Write([]byte{1})
	if err = errors.Join(err, conn.SetDeadline(time.Now().Add(patience))); err != nil {
		return err
	}
	_, err = io.ReadFull(conn, make([]byte, 1))
	return errors.Join(err, conn.SetDeadline(time.Time{}))
}
