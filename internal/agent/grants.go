package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

const (
	// The kernel holds one set of terms for each grant's expiry, and one for afterwards.
	maxGrants    = table.MaxTerms - 1
	maxGrantTime = 30 * 24 * time.Hour
)

// grant is a timed exception.
type grant struct {
	ID      string        `json:"id"`
	Until   table.Instant `json:"until"`
	Expires time.Time     `json:"expires"`
	Reason  string        `json:"reason"`

	Host     string   `json:"host,omitempty"`
	CIDR     string   `json:"cidr,omitempty"`
	Ports    []string `json:"ports,omitempty"`
	Protocol string   `json:"protocol,omitempty"`
	Private  bool     `json:"private,omitempty"`

	// Limit is a key under limits. Setting is KEY=VALUE as it was given.
	Limit   string `json:"limit,omitempty"`
	Value   uint64 `json:"value,omitempty"`
	Setting string `json:"setting,omitempty"`
}

func (g grant) message() *api.Grant {
	return &api.Grant{
		Id: g.ID, Expires: timestamppb.New(g.Expires), Reason: g.Reason,
		Host: g.Host, Cidr: g.CIDR, Ports: g.Ports, Protocol: g.Protocol, Private: g.Private, Limit: g.Setting,
	}
}

func (g grant) describe() string {
	what := "limit " + g.Setting
	if g.Limit == "" {
		what = strings.TrimSpace(fmt.Sprint(cmp.Or(g.Host, g.CIDR), " ", cmp.Or(g.Protocol, "tcp"), " ", strings.Join(g.Ports, ",")))
	}
	return fmt.Sprintf("%s: %s, until %s", g.ID, what, g.Expires.UTC().Format(time.RFC3339))
}

// parseGrant checks what doesn't depend on the sandbox.
func parseGrant(request *api.GrantRequest) (g grant, err error) {
	asked, lasts := request.GetGrant(), request.GetDuration().AsDuration()
	g = grant{
		Reason: asked.GetReason(), Host: asked.GetHost(), CIDR: asked.GetCidr(), Ports: asked.GetPorts(),
		Protocol: asked.GetProtocol(), Private: asked.GetPrivate(), Setting: asked.GetLimit(),
	}
	switch kinds := slices.DeleteFunc([]string{g.Host, g.CIDR, g.Setting}, func(s string) bool { return s == "" }); {
	case len(kinds) != 1:
		return g, errors.New("a grant is for one host, one cidr or one limit")
	case strings.TrimSpace(g.Reason) == "":
		return g, errors.New("a grant needs a reason")
	case lasts <= 0 || lasts > maxGrantTime:
		return g, fmt.Errorf("a grant needs a duration of up to %.0fh", maxGrantTime.Hours())
	case g.Setting == "":
		return g, nil
	case len(g.Ports) > 0 || g.Protocol != "" || g.Private:
		return g, errors.New("a limit has no ports or protocol")
	}
	g.Limit, g.Value, err = policies.ParseLimit(g.Setting)
	return g, err
}

// Grant implements control.Service.
func (a *Agent) Grant(ctx context.Context, request *api.GrantRequest) (*api.GrantResponse, error) {
	g, err := parseGrant(request)
	if err != nil {
		return nil, invalid(err)
	}
	why, err := motiveOf(ctx, g.Reason)
	if err != nil {
		return nil, err
	}
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	var warnings []string
	s, err := a.withSandbox(request.GetId(), func(s *sandbox) (err error) {
		if err := s.expireGrants(); err != nil {
			return err
		}
		r, lasts := s.now(), request.GetDuration().AsDuration()
		g.ID, g.Until, g.Expires = fmt.Sprint("g", r.Granted+1), table.Now().Add(lasts), time.Now().Add(lasts)
		if warnings, err = r.admitGrant(g); err != nil {
			return err
		}
		grants := slices.DeleteFunc(slices.Clone(r.Grants), func(old grant) bool { return g.Limit != "" && old.Limit == g.Limit })
		if len(grants) == maxGrants {
			return coded(connect.CodeResourceExhausted, fmt.Errorf("a sandbox can have %d grants at once; revoke one, or update its policy", maxGrants))
		}
		grants = append(grants, g)
		slices.SortStableFunc(grants, func(a, b grant) int { return cmp.Compare(a.Until, b.Until) })
		return s.setGrants(grants, api.ChangeKind_CHANGE_KIND_GRANT, why, g)
	})
	if err != nil {
		return nil, err
	}
	if g.Limit == processes {
		more, err := s.awaitGuest(ctx)
		if err != nil {
			return nil, err
		}
		warnings = append(warnings, more...)
	}
	return &api.GrantResponse{Grant: g.message(), Warnings: warnings}, nil
}

// admitGrant refuses a grant that can do nothing for the sandbox.
func (r *record) admitGrant(g grant) (warnings []string, err error) {
	switch base := r.limit(g.Limit, nil); {
	case g.Limit != "" && base == 0:
		return nil, fmt.Errorf("policy %s has no limits.%s to raise", r.policy.Name(), g.Limit)
	case g.Limit != "" && g.Value <= base:
		return nil, invalid(fmt.Errorf("%s is not above the policy's %s; the value replaces that, and update lowers it", g.Setting, spell(g.Limit, base)))
	case g.Limit != "":
	case r.NoLink != "":
		return nil, fmt.Errorf("the sandbox has no link: %s", r.NoLink)
	case g.Host != "" && len(r.workingResolvers()) == 0:
		return nil, errors.New("the sandbox has no resolver at which to look the host up; grant a cidr")
	default:
		if _, warnings, err = r.policy.WithGrants([]*api.Grant{g.message()}); err != nil {
			return nil, invalid(err)
		}
	}
	if r.Frozen || r.Isolated {
		warnings = append(warnings, "the sandbox stays frozen or isolated until it is released")
	}
	return warnings, nil
}

// Revoke implements control.Service.
func (a *Agent) Revoke(ctx context.Context, request *api.RevokeRequest) (*api.RevokeResponse, error) {
	why, err := motiveOf(ctx, request.GetReason())
	if err != nil {
		return nil, err
	}
	if err := a.enter(); err != nil {
		return nil, err
	}
	defer a.calls.RUnlock()
	var revoked grant
	s, err := a.withSandbox(request.GetId(), func(s *sandbox) error {
		r := s.now()
		i := slices.IndexFunc(r.Grants, func(g grant) bool { return g.ID == request.GetGrant() })
		if i < 0 {
			return coded(connect.CodeNotFound, fmt.Errorf("sandbox %s has no grant %.60q; 'palisade inspect %s' lists them", r.ID, request.GetGrant(), r.ID))
		}
		revoked = r.Grants[i]
		return s.setGrants(slices.Delete(slices.Clone(r.Grants), i, i+1), api.ChangeKind_CHANGE_KIND_REVOKE, why, revoked)
	})
	if err == nil && revoked.Limit == processes {
		_, err = s.awaitGuest(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &api.RevokeResponse{}, nil
}

// expireGrants reports and forgets the grants that the kernel has ended.
func (s *sandbox) expireGrants() error {
	for grants := s.now().Grants; len(grants) > 0 && grants[0].Until <= table.Now(); grants = grants[1:] {
		if err := s.setGrants(grants[1:], api.ChangeKind_CHANGE_KIND_EXPIRE, motive{reason: grants[0].Reason}, grants[0]); err != nil {
			return err
		}
	}
	return nil
}

// setGrants puts grants in force, and reports what became of the one that makes the difference.
func (s *sandbox) setGrants(grants []grant, kind api.ChangeKind, why motive, subject grant) error {
	_, err := s.change(func(r *record) {
		if r.Grants = grants; kind == api.ChangeKind_CHANGE_KIND_GRANT {
			r.Granted++
		}
		r.because(kind, why, subject.describe())
	})
	if err == nil {
		s.reportChange()
	}
	return err
}
