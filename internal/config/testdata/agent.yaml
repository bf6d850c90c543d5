# Every key that the agent supports.
dns: [10.96.0.10, "2001:db8::53"]
socketGroup: orchestrator
pins: /sys/fs/bpf/palisade
spool:
  maxBytes: 4GiB
  keep: 72h
discover: [firecracker, qemu]
defaultPolicy: baseline
vmmPaths: [/srv/snapshots]
deviceDelegates: [/usr/sbin/libvirtd]
silence: 20s
guestWait: 1m
metrics: 127.0.0.1:9464
heartbeat: 30s
redact: {builtin: false, patterns: {corp: "ck_[0-9a-f]{32}"}}
sinks:
  - {type: file, path: /var/log/palisade/events.jsonl, maxBytes: 1GiB, maxFiles: 3}
  - {type: splunk, url: "https://hec.example:8088", tokenFile: /etc/palisade/hec, index: main, events: [finding, denied, exec]}
  - type: kafka
    name: bus
    brokers: ["kafka.example:9093"]
    topic: events
    sasl: scram-sha-256
    username: u
    passwordFile: /p
    tls: {caFile: /ca, certFile: /c, keyFile: /k, serverName: "n"}
    maxEventBytes: 64KiB
    batchBytes: 128KiB
    batchWait: 5s
  - {type: syslog, address: "[2001:db8::1]:6514"}
