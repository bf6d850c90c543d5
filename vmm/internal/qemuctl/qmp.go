package qemuctl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/palisade-sandbox/palisade/vmm/internal/adapter"
	"github.com/palisade-sandbox/palisade/vmm/internal/proc"
)

// clientPatience is how long another client of a monitor is waited for, once.
const clientPatience = 300 * time.Millisecond

var errRefused = errors.New("QEMU refused")

// freeMonitor finds a QMP socket that has no client. A monitor serves one at a
// time, and connections that wait for it would fill the queue that its owner needs.
func (q *VMM) freeMonitor(ctx context.Context, v proc.View, f flags) (proc.Socket, error) {
	for deadline := time.Now().Add(clientPatience); ; {
		sockets, err := v.Sockets()
		if err != nil {
			return proc.Socket{}, err
		}
		var clients []string
		for _, address := range f.monitors() {
			monitor, ok := address.In(sockets)
			if !ok {
				continue
			}
			client := slices.IndexFunc(sockets, func(s proc.Socket) bool { return !s.Listening && s.Name == monitor.Name })
			if client < 0 {
				return monitor, nil
			}
			clients = append(clients, sockets[client].ID)
		}
		if len(clients) == 0 || slices.Equal(clients, q.clients) || time.Now().After(deadline) {
			q.clients = clients
			return proc.Socket{}, adapter.ErrNoAPI
		}
		select {
		case <-ctx.Done():
			return proc.Socket{}, context.Cause(ctx)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// converse has a monitor for as long as talk runs.
func (q *VMM) converse(ctx context.Context, v proc.View, f flags, talk func(*session) error) error {
	// QEMU may be waiting for its launcher to connect, and would take this for that.
	if !q.isSetUp(v) {
		return adapter.ErrNoAPI
	}
	monitor, err := q.freeMonitor(ctx, v, f)
	if err != nil {
		return err
	}
	connection, err := v.Dial(ctx, monitor)
	if err != nil {
		return err
	}
	defer connection.Close()
	defer context.AfterFunc(ctx, func() { _ = connection.Close() })()
	s := newSession(connection)
	if err = s.greet(); err == nil {
		err = talk(s)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// Once QEMU has closed its end, the monitor is free for the next client.
	if connection.CloseWrite() == nil && connection.SetReadDeadline(time.Now().Add(time.Second)) == nil {
		_, _ = io.CopyN(io.Discard, connection, adapter.MaxAnswer)
	}
	return err
}

type session struct {
	out io.Writer
	in  *json.Decoder
}

func newSession(connection io.ReadWriter) *session {
	return &session{connection, json.NewDecoder(io.LimitReader(connection, adapter.MaxAnswer))}
}

type message struct {
	Greeting json.RawMessage `json:"QMP"`
	Return   json.RawMessage
	Error    *struct{ Desc string }
	ID       string
}

// await skips events, and whatever was meant for an earlier client.
func (s *session) await(wanted func(message) bool) (message, error) {
	for {
		var m message
		err := s.in.Decode(&m)
		if _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !mistyped {
			return m, fmt.Errorf("read from QEMU's monitor: %s", adapter.Text(err.Error()))
		}
		if wanted(m) {
			return m, nil
		}
	}
}

func (s *session) greet() error {
	_, err := s.await(func(m message) bool { return m.Greeting != nil })
	if err == nil {
		_, err = s.execute("qmp_capabilities", "{}")
	}
	return err
}

// execute runs a command. arguments and the result are JSON.
func (s *session) execute(command, arguments string) (json.RawMessage, error) {
	id := "palisade-" + command
	if _, err := fmt.Fprintf(s.out, `{"execute":%q,"arguments":%s,"id":%q}`+"\n", command, arguments, id); err != nil {
		return nil, err
	}
	m, err := s.await(func(m message) bool { return m.ID == id })
	if err == nil && m.Error != nil {
		err = fmt.Errorf("%w %s: %s", errRefused, command, adapter.Text(m.Error.Desc))
	}
	return m.Return, err
}

func query[T any](s *session, command, arguments string) (result T, err error) {
	answer, err := s.execute(command, arguments)
	if err == nil && json.Unmarshal(answer, &result) != nil {
		err = fmt.Errorf("QEMU's answer to %s isn't what QMP specifies", command)
	}
	return result, err
}
