package enforcer

import (
	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// maxQueries is a sandbox's quota of UDP queries that await an answer.
const maxQueries = 1024

// prepareDNS readies the stages for UDP lookups, if the link has a resolver.
func (s *Sandbox) prepareDNS(l table.Link) error {
	if len(l.Resolvers) == 0 {
		return nil
	}
	objects, err := loadStage(s, "DNS", bpf.LoadDns, func(o *bpf.DnsObjects) stagePrograms {
		return stagePrograms{bpf.NetworkStageSTAGE_QUERY: o.DnsQuery, bpf.NetworkStageSTAGE_ANSWER: o.DnsAnswer}
	})
	if err != nil {
		return err
	}
	return s.addTable("query_tables", objects.QueryTables, maxQueries)
}
