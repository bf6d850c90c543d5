// Package agent tests palisade agent with sandboxes on its own kernel, in lab hosts, which have BPF LSM.
package agent
