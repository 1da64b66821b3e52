package pt

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// Config says how a trace was made. The zero value suits one with no MTC or CYC and no filter.
type Config struct {
	CPU CPU
	// MTCPeriod is the bit of the crystal clock at which MTC payloads begin.
	MTCPeriod uint8
	// The TSC advances TSCTicks for every CrystalTicks. Without them MTC is ignored.
	TSCTicks, CrystalTicks uint32
	// NominalRatio is the highest core-to-bus ratio without turbo. It scales CYC until MTC has.
	NominalRatio uint8
	// NearTSC is any reading of the TSC from the same weeks. It supplies the top 8 bits.
	NearTSC uint64
	// Filters are the only addresses that were traced, if there are any.
	Filters []arch.Range
	// Excludes, unless nil, is for filters that Filters cannot express, such as those that move with
	// a file. It reports whether they keep an address of an image out of the trace.
	Excludes func(Image, arch.Addr) bool
	// UnknownFilters says that there may have been address filters, but not where. See ShowsFilters.
	UnknownFilters bool
}

func (c *Config) knowsFilters() bool { return len(c.Filters) > 0 || c.Excludes != nil }

func (c *Config) excludes(image Image, addr arch.Addr) bool {
	return c.filtersOut(addr) || c.Excludes != nil && c.Excludes(image, addr)
}

// ShowsFilters reports whether a trace has a packet that only an address filter causes.
func ShowsFilters(data []byte, cpu CPU) bool {
	reader, packets := NewPacketReader(data, cpu), make([]Packet, 256)
	for reader.Offset() < len(data) {
		n, _ := reader.Read(packets) // damage is for the decoder to report
		for i := range n {
			if p := &packets[i]; p.Kind == TraceStop || p.Kind == TIPPGD && p.Detail != ipSuppressed {
				return true
			}
		}
	}
	return false
}

func (c *Config) filtersOut(addr arch.Addr) bool {
	return len(c.Filters) > 0 && !slices.ContainsFunc(c.Filters, func(r arch.Range) bool { return r.Contains(addr) })
}

// CPU names the Intel processor that made a trace. The zero value has no errata.
type CPU struct {
	Family          uint16
	Model, Stepping uint8
}

// errata are the faults whose workaround could misread a correct trace, and so needs the model.
// BDM70, SKD010, SKL014, SKL168, APL11 and APL12 are allowed for on every processor.
type errata uint8

const (
	bdm64  errata = 1 << iota // a wrong branch target just before a transaction aborts
	skd007                    // OVF cuts a long CYC short
	skd022                    // a FUP before the TIP.PGD of a VM entry
	skz84                     // TMA is corrupt in a guest whose TSC is offset or scaled
)

var errataByModel = []struct {
	errata errata
	family uint16
	models []uint8
}{
	{bdm64, 6, []uint8{0x3d, 0x47, 0x4f, 0x56}},
	{skd007 | skd022, 6, []uint8{0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6}},
	{skd022 | skz84, 6, []uint8{0x55, 0x6a, 0x6c, 0x8f, 0xad, 0xae, 0xcf}},
	{skd022, 6, []uint8{0x66, 0x7d, 0x7e, 0x8c, 0x8d, 0x97, 0x9a, 0xa7, 0xa8, 0xaa, 0xac, 0xb5, 0xb7, 0xba, 0xbd, 0xbf, 0xc5, 0xc6, 0xcc, 0xd5}},
	{skd022, 18, []uint8{1, 3}},
	{skd022 | skz84, 19, []uint8{1}},
}

func (c CPU) errata() errata {
	for _, row := range errataByModel {
		if c.Family == row.family && slices.Contains(row.models, c.Model) {
			return row.errata
		}
	}
	return 0
}
