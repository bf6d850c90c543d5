package adapter

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/palisade-sandbox/palisade/vmm/internal/proc"
)

// Refusal is an HTTP API's answer other than success.
type Refusal struct {
	Status int
	Body   string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("the VMM answered %d: %s", r.Status, Text(r.Body))
}

// Get decodes the JSON of one resource of an HTTP API.
func Get[T any](ctx context.Context, v proc.View, api Address, resource string) (result T, err error) {
	body, err := Call(ctx, v, api, http.MethodGet, resource, "")
	if err != nil {
		return result, err
	}
	if err := json.Unmarshal(body, &result); err != nil {
		return result, fmt.Errorf("GET %s: the answer isn't what the API specifies: %s", resource, Text(err.Error()))
	}
	return result, nil
}

// Call makes one request on a connection of its own, since these servers take only a few at a time.
func Call(ctx context.Context, v proc.View, api Address, method, resource, body string) ([]byte, error) {
	sockets, err := v.Sockets()
	if err != nil {
		return nil, err
	}
	socket, ok := api.In(sockets)
	if !ok {
		return nil, ErrNoAPI
	}
	connection, err := v.Dial(ctx, socket)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	defer context.AfterFunc(ctx, func() { _ = connection.Close() })()
	answer, err := exchange(connection, method, resource, body)
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return nil, fmt.Errorf("%s %s: %w", method, resource, err)
	}
	return answer, nil
}

func exchange(connection io.ReadWriter, method, resource, body string) ([]byte, error) {
	request, err := http.NewRequest(method, "http://localhost"+resource, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	if err := request.Write(connection); err != nil {
		return nil, err
	}
	limited := &io.LimitedReader{R: connection, N: MaxAnswer}
	response, err := http.ReadResponse(bufio.NewReader(limited), request)
	var answer []byte
	if err == nil {
		defer response.Body.Close()
		// With no length there is no body: these servers don't end one by closing.
		if response.ContentLength >= 0 || len(response.TransferEncoding) > 0 {
			answer, err = io.ReadAll(response.Body)
		}
	}
	switch {
	case limited.N == 0:
		return nil, fmt.Errorf("the answer is longer than %d bytes", MaxAnswer)
	case err != nil:
		return nil, fmt.Errorf("read the answer: %s", Text(err.Error()))
	case response.StatusCode/100 != 2:
		return nil, &Refusal{response.StatusCode, string(answer)}
	}
	return answer, nil
}
