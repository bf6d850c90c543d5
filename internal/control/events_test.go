package control_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/control"
	"github.com/palisade-sandbox/palisade/internal/control/controltest"
)

// event is the nth of all, at second n. Its sandbox's ID is the instance's first letter.
func event(instance string, n uint64) *api.Event {
	e := &api.Event{Sequence: n, TimeUnixNano: int64(n) * 1e9, Body: &api.Event_File{File: &api.File{}}}
	if instance != "" {
		e.Sandbox = &api.Sandbox{Id: instance[:1], Instance: instance, Labels: map[string]string{"team": instance[:1]}}
	}
	return e
}

func ended(instance string, n uint64) *api.Event {
	e := event(instance, n)
	e.Body = &api.Event_Ended{Ended: &api.Ended{}}
	return e
}

func TestMatches(t *testing.T) {
	type labels = map[string]string
	sandbox := &api.Sandbox{Id: "a", Labels: labels{"team": "x", "blank": ""}}
	for _, c := range []struct {
		selector       *api.Selector
		matches, ofNil bool
	}{
		{nil, true, true},
		{&api.Selector{}, true, true},
		{&api.Selector{Ids: []string{"b", "a"}}, true, false},
		{&api.Selector{Ids: []string{""}}, false, false},
		{&api.Selector{Labels: labels{"team": "x", "blank": ""}}, true, false},
		{&api.Selector{Labels: labels{"team": "x", "absent": ""}}, false, false},
		{&api.Selector{Labels: labels{"team": "xy"}}, false, false},
		{&api.Selector{Ids: []string{"a"}, Labels: labels{"team": "y"}}, false, false},
	} {
		if control.Matches(c.selector, sandbox) != c.matches || control.Matches(c.selector, nil) != c.ofNil {
			t.Errorf("%v is wrong", c.selector)
		}
	}
}

func TestReadEventsSelects(t *testing.T) {
	judged := func(e *api.Event, action api.Action, audited bool) *api.Event {
		e.Verdict = &api.Verdict{Action: action, Audited: audited}
		return e
	}
	agent := controltest.New(t)
	cursor := agent.Store(t, event("", 1), judged(event("a1", 2), api.Action_ACTION_ALLOW, false), judged(event("a1", 3), api.Action_ACTION_DENY, true))
	agent.Store(t, judged(event("b1", 4), api.Action_ACTION_KILL, false), ended("a1", 5), event("a2", 6))
	for _, c := range []struct {
		request *api.EventsRequest
		want    []uint64
	}{
		{&api.EventsRequest{}, []uint64{1, 2, 3, 4, 5, 6}},
		{&api.EventsRequest{Cursor: cursor}, []uint64{4, 5, 6}},
		{&api.EventsRequest{Selector: &api.Selector{Ids: []string{"a"}}}, []uint64{2, 3, 5, 6}},
		{&api.EventsRequest{Selector: &api.Selector{Labels: map[string]string{"team": "b"}}}, []uint64{4}},
		{&api.EventsRequest{Denied: true}, []uint64{3, 4}},
		{&api.EventsRequest{Since: timestamppb.New(time.Unix(5, 0))}, []uint64{5, 6}},
		// These end with their sandbox, whether or not its last event is selected.
		{&api.EventsRequest{Instance: "a1", Follow: true}, []uint64{2, 3, 5}},
		{&api.EventsRequest{Instance: "a1", Follow: true, Denied: true}, []uint64{3}},
	} {
		var got []uint64
		batches := 0
		err := agent.Events(t.Context(), c.request, func(batch *api.EventsResponse) error {
			if batches++; batches == 1 && c.request.Follow && len(batch.Events) > 0 {
				t.Errorf("%v doesn't begin with an empty response", c.request)
			}
			for _, e := range batch.Events {
				got = append(got, e.Sequence)
			}
			return nil
		})
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%v gives %v, %v", c.request, got, err)
		}
	}
	if err := agent.Events(t.Context(), &api.EventsRequest{Since: &timestamppb.Timestamp{Nanos: -1}}, nil); connect.CodeOf(err) != connect.CodeInvalidArgument {
		t.Errorf("a bad time gives %v", err)
	}
	socket, _ := serve(t, agent)
	enough := errors.New("enough")
	if err := dial(t, socket).Events(t.Context(), &api.EventsRequest{Follow: true}, func(*api.EventsResponse) error { return enough }); !errors.Is(err, enough) {
		t.Errorf("an error from send gives %v", err)
	}
}

// lateAgent stores the last events of a follow only once that has been told to end, as an unload may.
type lateAgent struct {
	*controltest.Agent
	store func()
}

func (a lateAgent) Events(ctx context.Context, request *api.EventsRequest, send func(*api.EventsResponse) error) error {
	err := a.Agent.Events(ctx, request, send)
	if request.Follow {
		a.store()
	}
	return err
}

func TestAFollowGetsTheLastEventsOfAnAgentThatStops(t *testing.T) {
	agent, socket := controltest.New(t), controltest.Socket(t)
	stop := controltest.Serve(t, control.ServerOptions{Socket: socket}, lateAgent{agent, func() { agent.Store(t, event("a", 1), ended("a", 2)) }})
	count := 0
	err := dial(t, socket).Events(t.Context(), &api.EventsRequest{Instance: "a", Follow: true}, func(batch *api.EventsResponse) error {
		count += len(batch.Events)
		go stop()
		return nil
	})
	if err != nil || count != 2 {
		t.Errorf("got %d events and %v", count, err)
	}
}

func TestAStalledReaderLetsTheServerStop(t *testing.T) {
	agent := controltest.New(t)
	for n := range uint64(1500) {
		e := event("a", n)
		e.GetFile().Path = bytes.Repeat([]byte("x"), 4000)
		agent.Store(t, e)
	}
	socket, stop := serve(t, agent)
	stream, err := protocolClients(t, socket)["connect"].Events(t.Context(), &api.EventsRequest{Follow: true})
	if err != nil || !stream.Receive() {
		t.Fatal(err, stream.Err())
	}
	defer stream.Close()
	stop()
	for stream.Receive() {
		if len(stream.Msg().Events) == 0 {
			t.Error("a batch is empty")
		}
	}
	if err := stream.Err(); err == nil || strings.Contains(err.Error(), "stopping") {
		t.Errorf("the stream was not cut: %v", err)
	}
}
