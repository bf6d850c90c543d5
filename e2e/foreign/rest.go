package foreign

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
)

// object is a request's JSON.
type object map[string]any

// dial connects to a VMM's socket, which may exist just before it listens, or have its queue full.
func dial(socket string) (net.Conn, error) {
	for tries := 0; ; tries++ {
		conn, err := net.Dial("unix", socket)
		if err == nil {
			return conn, conn.SetDeadline(time.Now().Add(daemon.Patience))
		}
		if tries == 100 || !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.EAGAIN) {
			return nil, err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// rest is the path of a socket that serves HTTP.
type rest string

// ask returns the body of a successful response.
func (r rest) ask(method, path string, body object) ([]byte, error) {
	var content []byte
	if body != nil {
		var err error
		if content, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequest(method, "http://localhost"+path, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	conn, err := dial(string(r))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}

func (r rest) put(path string, body object) error {
	_, err := r.ask(http.MethodPut, path, body)
	return err
}

func (r rest) patch(path string, body object) error {
	_, err := r.ask(http.MethodPatch, path, body)
	return err
}

// isRunning reads the state at path, which both APIs give alike.
func (r rest) isRunning(path string) (bool, error) {
	answer, err := r.ask(http.MethodGet, path, nil)
	if err != nil {
		return false, err
	}
	var info struct{ State string }
	err = json.Unmarshal(answer, &info)
	return info.State == "Running", err
}
