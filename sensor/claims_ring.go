package sensor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/cilium/ebpf"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// ClaimRing reads the claims of this kernel's programs. Unlike a Ring, it frees each as it reads it.
type ClaimRing struct{ memory *ringMemory }

// NewClaimRing prepares to read an enforcer's ring of claims. The caller must Close it.
func NewClaimRing(claims *ebpf.Map) (*ClaimRing, error) {
	memory, err := mapRing(claims)
	if err != nil {
		return nil, fmt.Errorf("open the ring of claims: %w", err)
	}
	return &ClaimRing{memory: memory}, nil
}

// Wait returns when there may be claims to take, and always at once after Interrupt.
func (r *ClaimRing) Wait() error { return r.memory.wait() }

// Interrupt may be called during Wait.
func (r *ClaimRing) Interrupt() error { return r.memory.interrupt() }

// Close releases the ring. No other call may be under way.
func (r *ClaimRing) Close() error { return r.memory.close() }

// Take returns the claims that are queued.
func (r *ClaimRing) Take() (claims []*api.Claim) {
	m := r.memory
	position := m.consumed()
	for end := m.produced(); position < end; {
		raw, next, ready := m.record(position)
		if !ready {
			time.Sleep(time.Millisecond) // a program is still writing the record
		} else if record, _, err := split[bpf.ClaimsClaimRecord](raw); err == nil {
			claims = append(claims, decodeClaim(&record))
		}
		position = next
	}
	m.free(position)
	return claims
}

func decodeClaim(r *bpf.ClaimsClaimRecord) *api.Claim {
	claim := &api.Claim{
		Protocol: uint32(r.Flow.Protocol), SourcePort: uint32(r.Flow.LocalPort), DestinationPort: uint32(r.Flow.RemotePort),
		Repeat: r.Repeat != 0,
	}
	for i, word := range r.Flow.Remote.Words {
		if i == 0 || r.Flow.Ipv6 != 0 {
			claim.Destination = binary.NativeEndian.AppendUint32(claim.Destination, word)
		}
	}
	if p := &r.Process; p.Pid != 0 {
		name, _, _ := bytes.Cut(p.Name[:], []byte{0})
		claim.Process = &api.Process{
			ExecId: p.ExecId, StartTicks: p.StartTime, Pid: p.Pid, ParentPid: p.ParentPid, Uid: p.Uid, Gid: p.Gid,
			Name: bytes.Clone(name),
		}
	}
	return claim
}
