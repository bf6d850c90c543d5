package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strconv"
)

// event is the part of an OCSF line that the demo shows.
type event struct {
	ClassUID int `json:"class_uid"`
	Metadata struct {
		EventCode string `json:"event_code"`
	}
	File        struct{ Path string }
	DstEndpoint struct {
		IP   string
		Port int
	} `json:"dst_endpoint"`
	Unmapped struct {
		Source, Rule string
		Sandbox      struct{ ID string }
		Manifest     struct{ Boundary, Kernel string }
	}
}

func (e event) target() string {
	if to := e.DstEndpoint; to.IP != "" {
		return net.JoinHostPort(to.IP, strconv.Itoa(to.Port))
	}
	return e.File.Path
}

func (e event) String() string {
	return fmt.Sprintf("%s %s (%s kernel, OCSF %d, rule %s)", e.Metadata.EventCode, e.target(), e.Unmapped.Source, e.ClassUID, e.Unmapped.Rule)
}

func readEvents(name string) ([]event, error) {
	lines, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	var events []event
	for line := range bytes.Lines(lines) {
		var e event
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		events = append(events, e)
	}
	return events, nil
}
