# An agent that works on a repository and installs packages from one mirror.
apiVersion: palisade/v1
name: coding-agent
extends: [medium-risk, git, npm, python]
files:
  # Git on the host would run what is put in these.
  readOnly: [/workspace/.git/hooks/**, /workspace/.git/config]
  deny: [/workspace/.env]
egress:
  allow:
    - {cidr: 192.0.2.10, ports: [443]}
