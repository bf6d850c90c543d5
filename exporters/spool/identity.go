package spool

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/palisade-sandbox/palisade/api"
)

const maxIdentities = 4096

// owner is a digest that names one sandbox through changes of labels and policy.
type owner uint64

const (
	agentOwner  owner = 0 // events without a sandbox
	minorOwners owner = 1 // in a usage, the sum of those too small to list
)

func ownerOf(sandbox *api.Sandbox) owner {
	name := "instance " + sandbox.GetInstance()
	if sandbox.GetInstance() == "" {
		name = "id " + sandbox.GetId()
	}
	sum := sha256.Sum256([]byte(name))
	return max(owner(binary.LittleEndian.Uint64(sum[:])), minorOwners+1)
}

// identity is a sandbox as many events share it.
type identity struct {
	owner   owner
	encoded string
	sandbox *api.Sandbox // nil in one from a file, until decode
}

func (i *identity) decode() (*api.Sandbox, error) {
	if i.sandbox == nil {
		sandbox := &api.Sandbox{}
		if err := proto.Unmarshal([]byte(i.encoded), sandbox); err != nil {
			return nil, err
		}
		i.sandbox = sandbox
	}
	return i.sandbox, nil
}

type identityKey struct{ id, instance, policyName, policyVersion string }

// identify spares encoding the sandbox of each event. It needs s.mu.
func (s *Spool) identify(sandbox *api.Sandbox) (*identity, error) {
	key := identityKey{sandbox.GetId(), sandbox.GetInstance(), sandbox.GetPolicyName(), sandbox.GetPolicyVersion()}
	if known := s.identities[key]; known != nil && maps.Equal(known.sandbox.GetLabels(), sandbox.GetLabels()) {
		return known, nil
	}
	encoded, err := marshal(sandbox)
	if err != nil {
		return nil, err
	}
	who := &identity{owner: ownerOf(sandbox), encoded: string(encoded)}
	if _, err := who.decode(); err != nil {
		return nil, err
	}
	if len(s.identities) >= maxIdentities {
		clear(s.identities)
	}
	s.identities[key] = who
	return who, nil
}

// forget drops the identities of a sandbox that has ended. It needs s.mu.
func (s *Spool) forget(ended owner) {
	maps.DeleteFunc(s.identities, func(_ identityKey, who *identity) bool { return who.owner == ended })
}
