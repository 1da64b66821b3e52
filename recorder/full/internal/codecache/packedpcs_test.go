//go:build amd64

package codecache

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

func randomEntries(random *rand.Rand, b block) (entries []pcMapEntry) {
	m := pcMapEntry{pc: b.guest.Start, host: b.body}
	for range 1 + random.IntN(20) {
		entries = append(entries, m)
		step := []int{0, 3, 15, spelledOut - 1, spelledOut, 70000}[random.IntN(6)]
		m = pcMapEntry{pc: m.pc + arch.Addr(step), host: m.host + offset(step)}
		if random.IntN(2) == 0 {
			m.pc -= arch.Addr(random.IntN(300))
			m.kind, m.state, m.borrowed = pcKind(random.IntN(int(exitStep)+1)), state(random.IntN(64)), x86.Reg(random.IntN(16))
		}
	}
	return entries
}

func TestPackedPCsKeepEveryEntry(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	packed, want, next := packedPCs{blocks: []block{{}}}, [][]pcMapEntry{nil}, blocksAt
	for range 200 {
		b := block{guest: arch.Span(arch.Addr(random.Uint64N(1<<47)), 1), body: next, firstPC: uint32(len(packed.data))}
		entries := randomEntries(random, b)
		packed.data = packPCs(packed.data, b, entries)
		b.lastPC, next = uint32(len(packed.data)), entries[len(entries)-1].host+1
		packed.blocks, want = append(packed.blocks, b), append(want, entries)
	}
	for id, b := range packed.blocks[1:] {
		entries := want[id+1]
		for host, wanted := range map[offset][]pcMapEntry{b.body - 1: want[id], b.body: entries, entries[len(entries)-1].host: entries} {
			if got := packed.appendAround(nil, host); !slices.Equal(got, wanted) {
				t.Fatalf("around %#x: got %v, want %v", host, got, wanted)
			}
		}
	}
}
