# The policy behind `make run`: read the system, work in /workspace, reach one server.
apiVersion: palisade/v1
name: demo
risk: medium
files:
  read: [/etc/**, /proc/**]
  write: [/workspace/**, /tmp/**, /dev/null, /dev/tty]
  deny: ["**/*.pem"]
  kill: [/workspace/secrets/**]
exec:
  allow: [/bin/**, /sbin/**, /usr/**]
egress:
  allow:
    - {cidr: 192.0.2.10/32, ports: [80]}
trace:
  files: all # allowed reads are events too
