// Package vmms runs the scenarios of e2e/foreign against the firecracker, jailer and
// cloud-hypervisor on PATH. Its tests need the build tag vmms, which make test-vmms sets.
package vmms
