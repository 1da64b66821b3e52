package amd64

import (
	"encoding/binary"
	"sync"

	"github.com/backstep-dev/backstep/arch"
)

var keyLayout = sync.OnceValue(hostLayout)

// HasProtectionKeys reports whether threads have a PKRU register.
func HasProtectionKeys() bool { return keyLayout()[pkruState].size != 0 }

// KeyPermits reports whether a thread with these registers may read, or write, memory that has a protection key.
func KeyPermits(state arch.ExtraRegisters, key int, writes bool) bool {
	const noAccess, noWrite = 1, 2
	layout := keyLayout()
	var pkru [4]byte
	field{&layout, pkruState, extent{layout[pkruState].offset, len(pkru)}}.Read(pkru[:], state)
	rights := binary.LittleEndian.Uint32(pkru[:]) >> (2 * key)
	return rights&noAccess == 0 && (!writes || rights&noWrite == 0)
}
