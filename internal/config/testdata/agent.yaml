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
