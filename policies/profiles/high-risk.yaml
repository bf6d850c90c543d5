# Code that may be hostile. It needs a confined VMM, and a process that reaches
# for the kernel is killed.
apiVersion: palisade/v1
name: high-risk
extends: [medium-risk]
risk: high
syscalls:
  deny: [io_uring] # Not killed, as runtimes probe for it and do without.
  kill: [bpf, module, kexec, mount]
