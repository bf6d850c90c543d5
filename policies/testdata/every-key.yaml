apiVersion: palisade/v1
name: reviewer
extends: [baseline]
match: {team: search, tier: 2}
mode: enforce
risk: medium
files:
  mode: enforce
  read: [/usr/**, /etc/**]
  write: [/workspace/**, /dev/null]
  readOnly: [/workspace/.git/hooks/**]
  deny: ["/home/*/.ssh/**", "**/*.pem"]
  kill: [/run/secrets/**]
exec:
  mode: enforce
  allow: [/usr/**]
  deny: [/usr/bin/socat]
  kill: []
syscalls:
  mode: audit
  deny: [ptrace, userns]
  kill: [kexec]
egress:
  mode: enforce
  allow:
    - {host: "**.example.com", ports: [443]}
    - {host: cache.corp.example, ports: [8443], inspect: tls, private: true}
    - cidr: 192.0.2.0/24
      ports: [5432, 8000-8100]
      protocol: tcp
  deny:
    - {host: upload.example.com}
    - {cidr: "2001:db8::/32", ports: [53], protocol: udp}
  proxies: ["10.1.0.2:3128"]
ingress:
  mode: enforce
  allow: [{cidr: 10.8.0.0/16, ports: [3000], protocol: tcp}]
  deny: [{cidr: 10.8.1.0/24, ports: [3000], protocol: tcp}]
credentials:
  - name: llm
    url: https://llm.example
    header: Authorization
    scheme: Bearer
    secret: llm-key
    methods: [POST]
    paths: [/v1/**]
    tools: {allow: ["list_*"], approve: [merge]}
devices: {vfio: ["0000:41:00.0", "10de:*"], max: 1}
limits: {duration: 30m, egressBytes: 1GiB, processes: 512, denials: 200, requests: 500, repeats: 10, tokens: 2000000}
onBreach: freeze
onSilence: isolate
trace: {files: all, ignore: ["**/node_modules/**"], syscalls: [ioctl]}
