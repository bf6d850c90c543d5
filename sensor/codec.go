package sensor

import (
	"bytes"
	"encoding/binary"

	"google.golang.org/protobuf/proto"
)

// codec writes values to data or, if reading, takes them from it. One function
// thus serves both ways, and they can't come to differ. Writing changes no value.
type codec struct {
	data    []byte
	reading bool
	// failed is set once data has made no sense. Whatever is read then is zero.
	failed bool
}

func (c *codec) fail() { c.failed, c.data = true, nil }

func number[T int | int64 | uint32 | uint64](c *codec, values ...*T) {
	for _, value := range values {
		if !c.reading {
			c.data = binary.AppendUvarint(c.data, uint64(*value))
		} else if read, size := binary.Uvarint(c.data); size > 0 {
			*value, c.data = T(read), c.data[size:]
		} else {
			*value = 0
			c.fail()
		}
	}
}

// upTo codes a number from 0 to limit. Only reading minds the limit.
func (c *codec) upTo(value, limit int) int {
	if number(c, &value); c.reading && (value < 0 || value > limit) {
		c.fail()
		return 0
	}
	return value
}

// count codes how many things follow, each of which takes at least a byte.
func (c *codec) count(value int) int {
	if number(c, &value); c.reading && (value < 0 || value > len(c.data)) {
		c.fail()
		return 0
	}
	return value
}

func (c *codec) flags(values ...*bool) {
	var bits uint64
	for i, value := range values {
		if *value {
			bits |= 1 << i
		}
	}
	if number(c, &bits); c.reading {
		for i, value := range values {
			*value = bits&(1<<i) != 0
		}
	}
}

func (c *codec) bytes(values ...*[]byte) {
	for _, value := range values {
		if size := c.count(len(*value)); c.reading {
			*value, c.data = bytes.Clone(c.data[:size]), c.data[size:]
		} else {
			c.data = append(c.data, *value...)
		}
	}
}

func (c *codec) text(value *string) {
	raw := []byte(*value)
	if c.bytes(&raw); c.reading {
		*value = string(raw)
	}
}

func (c *codec) message(value proto.Message) {
	var raw []byte
	if !c.reading {
		// Only a string that isn't UTF-8 fails, and reading then refuses it too.
		raw, _ = proto.MarshalOptions{Deterministic: true}.Marshal(value)
	}
	if c.bytes(&raw); c.reading && proto.Unmarshal(raw, value) != nil {
		c.fail()
	}
}
