package bpf

import (
	"crypto/sha256"
	"encoding/hex"
	"hash/crc32"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// Variant is set by the linker or a test, to stand for a build with other programs. See Vary.
var Variant string

// Vary starts each program with a harmless instruction that depends on Variant, unless that is empty.
func Vary(spec *ebpf.CollectionSpec) {
	if Variant == "" {
		return
	}
	for _, program := range spec.Programs {
		first := program.Instructions[0]
		added := asm.Mov.Imm(asm.R0, int32(crc32.ChecksumIEEE([]byte(Variant))>>1))
		added = btf.WithFuncMetadata(added.WithSymbol(first.Symbol()).WithSource(first.Source()), btf.FuncMetadata(&first))
		first = btf.WithFuncMetadata(first.WithSymbol(""), nil)
		program.Instructions = append(asm.Instructions{added, first}, program.Instructions[1:]...)
	}
}

// TasksDigest names this build's task programs.
func TasksDigest() string { return digest(_TasksBytes) }

// digest names embedded objects as Vary leaves them. It can be part of a pin's name.
func digest(objects ...[]byte) string {
	sum := sha256.New()
	for _, object := range objects {
		sum.Write(object)
	}
	sum.Write([]byte(Variant))
	return hex.EncodeToString(sum.Sum(nil)[:8])
}
