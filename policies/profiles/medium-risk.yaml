# Code that nobody has reviewed. It needs a VM, and gets no debuggers, user
# namespaces or raw sockets.
apiVersion: palisade/v1
name: medium-risk
extends: [low-risk]
risk: medium
syscalls:
  deny: [ptrace, perf, userns, chroot, rawsocket]
