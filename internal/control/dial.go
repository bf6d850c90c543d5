package control

import (
	"context"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/api/client"
)

// ErrNoAgent is wrapped by Dial's error if nothing listens on the socket.
var ErrNoAgent = client.ErrNoAgent

// Dial returns the agent that root serves at socket. Its calls ride out a
// restart as those of package client do, and it needs no closing.
func Dial(ctx context.Context, socket string) (Service, error) {
	c := client.New(socket)
	if err := c.Ping(ctx); err != nil {
		return nil, err
	}
	return remote{c}, nil
}

type remote struct{ *client.Client }

func (r remote) Events(ctx context.Context, request *api.EventsRequest, send func(*api.EventsResponse) error) error {
	for batch, err := range r.Batches(ctx, request) {
		if err == nil {
			err = send(batch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
