//go:build amd64

package codecache

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
)

// Breakpoints are guest addresses at which translated code stops. A plain one is an int3 in the
// host code. One with a probe is compiled into its blocks, and stops unless the probe lets it pass.
type Breakpoints struct {
	blocks *blockTable
	pcs    *pcMap
	at     map[arch.Addr]*breakpoint
	probes int
	// version is that of the last Replace.
	version uint64
}

type breakpoint struct {
	probe   *agent.Probe
	patches []patch
}

// patch is a byte of host code that an int3 has replaced.
type patch struct {
	at       offset
	original byte
}

func (b *breakpoint) isAt(host offset) bool {
	return slices.ContainsFunc(b.patches, func(p patch) bool { return p.at == host })
}

// Set adds or replaces a breakpoint. The probe may be nil.
func (bs *Breakpoints) Set(addr arch.Addr, probe *agent.Probe) {
	if old := bs.at[addr]; old != nil && old.probe == probe {
		return
	}
	bs.Clear(addr)
	bs.at[addr] = &breakpoint{probe: probe}
	if probe != nil {
		bs.probes++
	}
	bs.blocks.traces.makeWayFor(addr, probe != nil)
	bs.arm(addr)
}

// arm makes a breakpoint take effect in the blocks that there are.
func (bs *Breakpoints) arm(addr arch.Addr) {
	if bs.at[addr].probe != nil {
		bs.blocks.eachBlockAt(addr, bs.blocks.unlink)
		return
	}
	bs.blocks.eachBlockAt(addr, func(id blockID) {
		for _, m := range bs.pcs.of(bs.blocks.blocks[id]) {
			if m.pc == addr {
				bs.patch(m)
			}
		}
	})
}

// armAgain follows the waking of the blocks in r.
func (bs *Breakpoints) armAgain(r arch.Range) {
	for addr := range bs.at {
		if r.Contains(addr) {
			bs.arm(addr)
		}
	}
}

// Clear undoes Set.
func (bs *Breakpoints) Clear(addr arch.Addr) {
	b := bs.at[addr]
	if b == nil {
		return
	}
	for _, p := range b.patches {
		bs.pcs.code[p.at] = p.original
	}
	delete(bs.at, addr)
	if b.probe != nil {
		bs.probes--
		bs.blocks.eachBlockAt(addr, bs.blocks.unlink)
	}
}

// Replace makes wanted the only breakpoints, unless it was last called with the same version.
func (bs *Breakpoints) Replace(wanted map[arch.Addr]*agent.Probe, version uint64) {
	if bs.version == version {
		return
	}
	bs.version = version
	for addr := range bs.at {
		if _, ok := wanted[addr]; !ok {
			bs.Clear(addr)
		}
	}
	for addr, probe := range wanted {
		bs.Set(addr, probe)
	}
}

// Probing reports whether any breakpoint has a probe.
func (bs *Breakpoints) Probing() bool { return bs.probes > 0 }

func (bs *Breakpoints) probeAt(addr arch.Addr) *agent.Probe {
	if bs.probes == 0 || bs.at[addr] == nil {
		return nil
	}
	return bs.at[addr].probe
}

// patchBlock puts the plain breakpoints into a new block.
func (bs *Breakpoints) patchBlock(b block) {
	if len(bs.at) == 0 {
		return
	}
	for _, m := range bs.pcs.of(b) {
		bs.patch(m)
	}
}

// patch puts an int3 at an entry of the pc map, if that is where a plain breakpoint belongs.
func (bs *Breakpoints) patch(m pcMapEntry) {
	if m.kind != boundary {
		return
	}
	if b := bs.at[m.pc]; b != nil && b.probe == nil && !b.isAt(m.host) {
		b.patches = append(b.patches, patch{m.host, bs.pcs.code[m.host]})
		bs.pcs.code[m.host] = opInt3
	}
}
