package routes

import (
	"slices"
	"testing"
)

const jail = `apiVersion: palisade/v1
name: jail
files:
  read: [$R/system/**, $R/lib/**, /proc/**]
  write: [$R/work/**, /dev/null]
  readOnly: [$R/work/locked/**, $R/work/repo/.git/hooks/**]
  deny:
    - $R/secret/**
    - "**/*.pem"
    - $R/work/alias
  kill: [$R/vault/**]
exec:
  allow: [$R/sbin/**, $R/work/bin/**]
  deny: [$R/bin/banned]
  kill: [$R/bin/fatal, $R/other/actor]
trace:
  ignore: [$R/work/cache/**]
`

// Jail checks a policy that reads the system, writes a workspace and runs a few programs.
func (target Target) Jail(t *testing.T) {
	t.Helper()
	r := target.Root
	target.try(t, jail, slices.Concat(
		opens(r), names(r), metadata(r), moves(r), sideDoors(r), mounts(r), sockets(r), programs(r), sensorRoutes(r),
	))
}
