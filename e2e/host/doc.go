// Package host tests palisade run --boundary process in lab hosts, whose kernels have BPF LSM.
package host
