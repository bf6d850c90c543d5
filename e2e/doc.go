// Package e2e tests the built palisade command on this machine's own kernel:
// microVMs, and processes as far as that kernel can confine them. Package host
// tests processes on kernels that have BPF LSM.
package e2e
