package ptdump

import (
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
)

// setFilters tells the decoder of the address filters: those of --filter, or else the file's own.
// With neither, the packets may still show that there were some. code is what --code mapped.
func setFilters(file *perfdata.File, given perfdata.Filters, code []*perfdata.Mapping) error {
	for _, f := range given {
		inFile := slices.ContainsFunc(file.Mappings, func(m perfdata.Mapping) bool { return m.Path == f.Path })
		inCode := slices.ContainsFunc(code, func(m *perfdata.Mapping) bool { return m.Path == f.Path })
		if f.Path != "" && !inFile && !inCode {
			return fmt.Errorf("--filter: %s is not mapped in the trace; write the path as the perf.data or --code has it", f.Path)
		}
	}
	if len(given) > 0 {
		file.Filters = given
	}
	if len(file.Filters) == 0 {
		showsFilters := func(piece []byte) bool { return pt.ShowsFilters(piece, file.Config.CPU) }
		file.Config.UnknownFilters = file.Config.UnknownFilters || slices.ContainsFunc(piecesOf(file), showsFilters)
		return nil
	}
	file.Config.Excludes = func(code pt.Image, addr arch.Addr) bool {
		// A perf.data's filter names the file that was mapped, which --code may hide.
		im := code.(*image)
		shown, _, _ := im.find(addr)
		mapped, _, _ := im.findIn(addr, im.layers[:]...)
		if mapped != nil && slices.ContainsFunc(file.Filters, func(f perfdata.Filter) bool { return f.Path == mapped.Path }) {
			shown = mapped
		}
		return file.Filters.Exclude(addr, shown)
	}
	return nil
}
