//go:build !amd64

package recorder

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// CallAt finds no call, since only x86-64 has histories.
func CallAt(syscalls.Reader, *arch.Registers) (abi *syscalls.ABI, number uint64, args syscalls.Args) {
	return nil, 0, args
}
