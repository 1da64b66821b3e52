// Package hostarch picks among the architectures: an ABI for a file, and an Arch for a thread of this machine.
package hostarch

import (
	"debug/elf"
	"runtime"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/arch/arm"
	"github.com/backstep-dev/backstep/arch/arm64"
)

// Triplet is GNU's name for this machine.
var Triplet = map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu", "arm": "arm-linux-gnueabihf"}[runtime.GOARCH]

var abis = []*arch.ABI{amd64.ABI64, amd64.ABI32, arm64.ABI, arm.ABI}

// ABI returns that of an ELF file, or nil if it is not known.
func ABI(header *elf.FileHeader) *arch.ABI {
	for _, abi := range abis {
		if abi.Machine == header.Machine && (abi.WordSize == 8) == (header.Class == elf.ELFCLASS64) {
			return abi
		}
	}
	return nil
}

// Arch returns that of this machine's 32-bit or 64-bit programs.
func Arch(is32Bit bool) *arch.Arch {
	if is32Bit {
		return narrow
	}
	return wide
}

// Of returns the Arch of the thread that has these registers.
func Of(regs *arch.Registers) *arch.Arch { return Arch(regs.Is32Bit()) }
