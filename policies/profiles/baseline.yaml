# The least that every sandbox gets, all of it enforced on the host: no
# connection goes out or comes in. With no files, exec or syscalls section, it
# needs nothing of the guest's kernel.
apiVersion: palisade/v1
name: baseline
