package sinks

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

// A sink's place is written to two files in turn, so that a kill leaves one whole. They
// are overwritten in place, which needs no room on a full disk. Each has, in little-endian order:
//
//	0   14  magic
//	14  1   version
//	15  4   CRC-32C of the rest
//	19  8   serial number; the higher is the later
//	27  4   length of the JSON
//	31  4   length of the protobuf
//	35      the place as JSON, and an EventsResponse whose first Skipped events are refused, and the rest pending
const (
	storeMagic   = "palisade-sink\n"
	storeVersion = 1
	checkedFrom  = 19
	headerBytes  = 35
	// reserveBytes holds all but the largest batches.
	reserveBytes = 1 << 20
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errTorn    = errors.New("it is damaged")
)

type store struct {
	names  [2]string
	files  [2]*os.File
	serial uint64
	buffer []byte
}

// openStore returns the last place that was saved, which is nil if there is none.
func openStore(dir, name string) (s *store, last *place, err error) {
	s = &store{names: [2]string{filepath.Join(dir, name+".0"), filepath.Join(dir, name+".1")}}
	torn := 0
	for _, name := range s.names {
		data, err := os.ReadFile(name)
		if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
			continue
		} else if err != nil {
			return nil, nil, err
		}
		switch p, serial, err := decodePlace(data); {
		case errors.Is(err, errTorn):
			torn++
		case err != nil:
			return nil, nil, fmt.Errorf("%s: %w", name, err)
		case serial > s.serial:
			last, s.serial = p, serial
		}
	}
	if torn > 0 && last == nil {
		// Repeats are better than a hole, so it starts from the oldest event that the spool has.
		last = &place{}
	}
	return s, last, nil
}

func decodePlace(data []byte) (*place, uint64, error) {
	if len(data) < headerBytes || !bytes.HasPrefix(data, []byte(storeMagic)) {
		return nil, 0, errTorn
	} else if version := data[len(storeMagic)]; version != storeVersion {
		return nil, 0, fmt.Errorf("it has version %d, and this build reads only version %d; run the build that wrote it, or remove the file", version, storeVersion)
	}
	order := binary.LittleEndian
	middle := headerBytes + int(order.Uint32(data[27:]))
	end := middle + int(order.Uint32(data[31:]))
	if end > len(data) || order.Uint32(data[15:]) != crc32.Checksum(data[checkedFrom:end], castagnoli) {
		return nil, 0, errTorn
	}
	p, batch := new(place), new(api.EventsResponse)
	if json.Unmarshal(data[headerBytes:middle], p) != nil || proto.Unmarshal(data[middle:end], batch) != nil {
		return nil, 0, errTorn
	}
	if batch.Skipped > uint64(len(batch.Events)) {
		return nil, 0, errTorn
	}
	p.refused, p.pending = batch.Events[:batch.Skipped:batch.Skipped], batch.Events[batch.Skipped:]
	return p, order.Uint64(data[19:]), nil
}

func (s *store) save(p *place) error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	data := append(append(s.buffer[:0], make([]byte, headerBytes)...), text...)
	batch := &api.EventsResponse{Events: slices.Concat(p.refused, p.pending), Skipped: uint64(len(p.refused))}
	if data, err = (proto.MarshalOptions{}).MarshalAppend(data, batch); err != nil {
		return err
	}
	if cap(data) <= reserveBytes {
		s.buffer = data
	}
	order, next := binary.LittleEndian, s.serial+1
	data[copy(data, storeMagic)] = storeVersion
	order.PutUint64(data[19:], next)
	order.PutUint32(data[27:], uint32(len(text)))
	order.PutUint32(data[31:], uint32(len(data)-headerBytes-len(text)))
	order.PutUint32(data[15:], crc32.Checksum(data[checkedFrom:], castagnoli))
	if err := s.create(); err != nil {
		return err
	}
	if _, err := s.files[next%2].WriteAt(data, 0); err != nil {
		return err
	}
	s.serial = next
	return nil
}

func (s *store) create() error {
	for i, name := range s.names {
		if s.files[i] != nil {
			continue
		}
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			return err
		}
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, reserveBytes) // without it, saving needs room
		s.files[i] = file
	}
	return nil
}

func (s *store) close() (err error) {
	for _, file := range s.files {
		if file != nil {
			err = errors.Join(err, file.Sync(), file.Close())
		}
	}
	return err
}
