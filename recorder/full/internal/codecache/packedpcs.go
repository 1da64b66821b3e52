//go:build amd64

package codecache

import (
	"encoding/binary"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// packedPCs is the pc map of Translations. As a list of entries it would be half of them, and a run looks at little of it.
//
// A block's firstPC and lastPC bound its bytes. Each entry is told by its distance from the one before, or from the
// block's start. The boundary after an instruction that was copied is one byte, that instruction's length. Any other is
// spelledOut, the kind, state and borrowed register, and the two distances as varints.
type packedPCs struct {
	data   []byte
	blocks []block // in the order of their code
}

const spelledOut = 0xff

// packPCs appends a block's entries.
func packPCs(data []byte, b block, entries []pcMapEntry) []byte {
	last := pcMapEntry{pc: b.guest.Start, host: b.body}
	for _, m := range entries {
		step := m.host - last.host
		if step < spelledOut && m == (pcMapEntry{pc: last.pc + arch.Addr(step), host: m.host}) {
			data = append(data, byte(step))
		} else {
			data = append(data, spelledOut, byte(m.kind), byte(m.state), byte(m.borrowed))
			data = binary.AppendUvarint(data, uint64(step))
			data = binary.AppendVarint(data, int64(m.pc-last.pc))
		}
		last = m
	}
	return data
}

// appendEntries appends those of a block.
func (p *packedPCs) appendEntries(entries []pcMapEntry, b block) []pcMapEntry {
	m := pcMapEntry{pc: b.guest.Start, host: b.body}
	for data := p.data[b.firstPC:b.lastPC]; len(data) > 0; entries = append(entries, m) {
		if step := data[0]; step != spelledOut {
			m, data = pcMapEntry{pc: m.pc + arch.Addr(step), host: m.host + offset(step)}, data[1:]
			continue
		}
		m.kind, m.state, m.borrowed = pcKind(data[1]), state(data[2]), x86.Reg(data[3])
		hostStep, hostSize := binary.Uvarint(data[4:])
		pcStep, pcSize := binary.Varint(data[4+hostSize:])
		m.host, m.pc = m.host+offset(hostStep), m.pc+arch.Addr(pcStep)
		data = data[4+hostSize+pcSize:]
	}
	return entries
}

// appendAround appends the entries of the last block that starts at or before host, if there is one.
func (p *packedPCs) appendAround(entries []pcMapEntry, host offset) []pcMapEntry {
	after := sort.Search(len(p.blocks), func(i int) bool { return p.blocks[i].body > host })
	if after == 0 {
		return entries
	}
	return p.appendEntries(entries, p.blocks[after-1])
}
